"""A call to one of several tools, written as {"function": ..., "arguments": {...}}."""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from inspect import Parameter
from typing import Annotated, Any

from pydantic import ConfigDict, Field, create_model
from pydantic.fields import FieldInfo

from tuichat.language.errors import ShapeError
from tuichat.language.generation import NO_CALL, Part, ToolCall, ToolList, ToolSpec
from tuichat.language.shapes.base import REMEMBERED
from tuichat.language.shapes.errors import brief, misfit
from tuichat.language.shapes.schemas import SchemaShape, closed_object, schema_text
from tuichat.language.shapes.typed.shape import UNFIT, Noted, TypeSchema, reason_of, validating
from tuichat.language.shapes.typed.sketch import Sketch
from tuichat.language.shapes.typed.value_writer import SchemaNote
from tuichat.language.tools import Call, SchemaTool, Tool, told_apart
from tuichat.masks.json.keywords import NOTES, Omit, subschemas

# What `describe` has given for tools, the latest last. A script puts it into an f-string, which keeps only
# the text, so `system` and `user` look it up here.
_described: dict[str, tuple[ToolSpec, ...]] = {}
_MOST_DESCRIBED = 4096


class Signature:
    """A tool's parameters, as a schema for the model and as a reader of what it wrote."""

    def __init__(self, tool: Tool, schema: dict[str, Any], notes: dict[str, SchemaNote]) -> None:
        self.tool, self.schema, self.notes = tool, schema, notes
        self._description = " ".join(tool.description.split())

    def read(self, arguments: Any) -> Call:
        return Call(self.tool.name, arguments, self.tool)

    def written(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Under the keys that a model writes."""
        return arguments

    def describe(self) -> str:
        sketch = Sketch(self.schema, self.notes)
        heading = f"{self.tool.name}: {self._description}".removesuffix(": ")
        form = f'{{"function": "{self.tool.name}", "arguments": {sketch.arguments()}}}'
        return "\n".join([heading, form, *sketch.definitions()])

    @cached_property
    def spec(self) -> ToolSpec:
        """What only our notes hold goes into the descriptions."""
        parameters = json.loads(schema_text(self.schema))
        for part in subschemas(parameters):
            if part.get("additionalProperties") is False:
                del part["additionalProperties"]
            rules = [phrase for key in part.pop(NOTES, ()) for phrase in self.notes[key].phrases]
            if rules:
                part["description"] = ", ".join(filter(None, [part.get("description"), *rules]))
        return ToolSpec(self.tool.name, self._description, schema_text(parameters))


class TypedSignature(Signature):
    """That of a Python function, whose arguments are read into its parameters' types."""

    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        if tool.is_unbound:
            raise ShapeError(
                f"A model cannot call the method {tool.name} without its object: take it from one"
            )
        # Fields go by number, since a parameter may be named like a member of BaseModel.
        self._names = {
            f"field_{number}": parameter.name
            for number, parameter in enumerate(tool.signature.parameters.values())
            if self._is_open_to_models(parameter)
        }
        try:
            fields: dict[str, Any] = {key: self._field(name) for key, name in self._names.items()}
            model = create_model(tool.name, __config__=ConfigDict(extra="forbid"), **fields)
            self.typed = TypeSchema(model, prefix=f"{tool.name}.")
        except UNFIT as error:
            reason = reason_of(error)
            raise ShapeError(f"A model cannot call {tool.name} ({reason}): give it JSON-like types") from None
        self._keys = {name: fields[key][1].alias for key, name in self._names.items()}
        super().__init__(tool, self.typed.source, self.typed.notes)
        self.schema.pop("title", None)

    def _is_open_to_models(self, parameter: Parameter) -> bool:
        if parameter.kind is Parameter.POSITIONAL_ONLY:
            raise ShapeError(f"A model cannot call {self.tool.name}: {parameter.name} is positional-only")
        return parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

    def _field(self, name: str) -> tuple[Any, FieldInfo]:
        declared = self.tool.parameter(name)
        key = declared.validation_alias if isinstance(declared.validation_alias, str) else name
        hint = Annotated[declared.annotation, declared]  # type: ignore[name-defined]
        if declared.default_factory:  # the tool calls its factory when it runs
            declared.default_factory = lambda: None
        return hint, Field(alias=key, validation_alias=key, validate_default=False)

    def read(self, arguments: Any) -> Call:
        values = self.typed.instance(arguments)
        given = {self._names[key]: value for key, value in values if key in values.model_fields_set}
        return Call(self.tool.name, given, self.tool)

    def written(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {self._keys.get(name, name): value for name, value in arguments.items()}


@lru_cache(maxsize=REMEMBERED)
def signature_of(tool: Tool) -> Signature:
    return Signature(tool, tool.schema, {}) if isinstance(tool, SchemaTool) else TypedSignature(tool)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class CallShape(SchemaShape):
    signatures: dict[str, Signature] = field(compare=False)
    optional: bool
    may_talk: bool
    noted: Noted = field(compare=False)

    may_close = False

    def parse(self, text: str) -> Call | None:
        value = self.noted.read(self.normalize(text))
        with validating(text, self):
            return value and self.signatures[value["function"]].read(value["arguments"])

    def _arranged(self, value: Any, omit: Omit) -> Any:
        if value is None:
            return None
        call = vars(value) if isinstance(value, Call) else value if isinstance(value, dict) else {}
        name, arguments = call.get("name", call.get("function")), call.get("arguments", {})
        if not isinstance(name, str) or name not in self.signatures or not isinstance(arguments, dict):
            tools = " or ".join(self.signatures)
            raise misfit(value, self, f'a call is {{"name": {tools}, "arguments": {{...}}}}')
        signature = self.signatures[name]
        written = {"function": name, "arguments": signature.written(arguments)}
        return _noted((signature,), False, self.source).arranged(written, omit)

    def describe(self) -> str:
        tools = "\n\n".join(signature.describe() for signature in self.signatures.values())
        return tools + (f"\n\nIf no function is needed: {NO_CALL}" if self.optional else "")

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(signature.spec for signature in self.signatures.values())

    def parts(self, text: str, said: str) -> tuple[Part, ...]:
        """A text that fits it, and the words that the model `said` first, as parts of a message."""
        if written := json.loads(self.normalize(text)):
            return said, ToolCall(written["function"], json.dumps(written["arguments"]), text, self.specs)
        # A model that talked wrote no null. Its words are left to the answer, which a null is set off from.
        return (ToolCall("", "{}", "" if said.strip() else text + "\n\n" * self.may_talk, self.specs),)


def call(*tools: Tool, optional: bool = False, may_talk: bool = False) -> CallShape:
    """A call to one of `tools`, not yet run; or None, if it is `optional` and the model writes null.

    With `may_talk` it is optional, and also None if the model would begin its message with words instead.
    """
    for tool in tools:
        if not isinstance(tool, Tool):
            raise ShapeError(f"call() takes functions that are marked with @tool, not {brief(tool)}")
    if not tools:
        raise ShapeError("call() needs at least one tool")
    return _call(tuple(dict.fromkeys(tools)), optional or may_talk, may_talk)


def described(subject: Signature | CallShape) -> str:
    """Its description, which `with_tool_lists` will know again."""
    text = subject.describe()
    _described.pop(text, None)
    _described[text] = subject.specs if isinstance(subject, CallShape) else (subject.spec,)
    if len(_described) > _MOST_DESCRIBED:
        del _described[next(iter(_described))]
    return text


def with_tool_lists(text: str) -> tuple[Part, ...]:
    """A script's text, with a `ToolList` wherever it holds exactly what `describe` gave for tools."""
    held = {one: tools for one, tools in _described.copy().items() if one in text}
    if not held:
        return (text,)
    longest_first = "|".join(map(re.escape, sorted(held, key=len, reverse=True)))
    parts: list[Part] = []
    end = 0
    for found in re.finditer(rf"({longest_first})\n*", text):
        parts += text[end : found.start()], ToolList(held[found[1]], found[0])
        end = found.end()
    return (*parts, text[end:])


@lru_cache(maxsize=REMEMBERED)
def _call(tools: tuple[Tool, ...], optional: bool, may_talk: bool) -> CallShape:
    option = ", may_talk=True" if may_talk else ", optional=True" if optional else ""
    source = f"call({', '.join(tool.name for tool in tools)}{option})"
    signatures = {tool.name: signature_of(tool) for tool in told_apart(tools)}
    if len(signatures) < len(tools):
        raise ShapeError(f"{source}: two tools have the same name, so a model could not tell them apart")
    noted = _noted(tuple(signatures.values()), optional, source)
    return CallShape(
        noted.compile, source, signatures=signatures, optional=optional, may_talk=may_talk, noted=noted
    )


@lru_cache(maxsize=REMEMBERED)
def _noted(signatures: tuple[Signature, ...], optional: bool, source: str) -> Noted:
    options = []
    definitions: dict[str, Any] = {}
    for number, signature in enumerate(signatures):
        # Two tools may each have a type of the same name.
        text = schema_text(signature.schema).replace('"$ref": "#/$defs/', f'"$ref": "#/$defs/{number}.')
        arguments = json.loads(text)
        definitions |= {f"{number}.{key}": value for key, value in arguments.pop("$defs", {}).items()}
        name = {"type": "string", "const": signature.tool.name}
        options.append(closed_object({"function": name, "arguments": arguments}))
    whole: dict[str, Any] = {"anyOf": options + [{"type": "null"}] * optional}
    if definitions:
        whole["$defs"] = definitions
    notes = {key: note for signature in signatures for key, note in signature.notes.items()}
    return Noted(schema_text(whole), notes, source)
