"""A call to one of several tools, written as {"function": ..., "arguments": {...}}."""

import json
from dataclasses import dataclass
from functools import lru_cache
from inspect import Parameter
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUndefinedAnnotation,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic.fields import FieldInfo

from tuichat.language.errors import ShapeError
from tuichat.language.shapes.building import REMEMBERED, brief, misfit
from tuichat.language.shapes.python_types import first_problem, schema_of
from tuichat.language.shapes.schemas import SchemaShape, as_text, compiled
from tuichat.language.tools import Call, Tool


class Signature:
    """A tool's parameters, as a schema for the model and as a reader of what it wrote."""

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
            self._model: type[BaseModel] = create_model(
                tool.name, __config__=ConfigDict(extra="forbid"), **fields
            )
            self.schema = schema_of(TypeAdapter(self._model))
        except (PydanticUserError, PydanticUndefinedAnnotation, NameError) as error:
            reason = str(error).split(". ")[0]
            raise ShapeError(f"A model cannot call {tool.name} ({reason}): give it JSON-like types") from None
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
        values = self._model.model_validate_json(json.dumps(arguments))
        given = {self._names[key]: value for key, value in values if key in values.model_fields_set}
        return Call(self.tool.name, given, self.tool)

    def describe(self) -> str:
        required = self.schema.get("required", ())
        arguments = ", ".join(
            f'"{name}": <{_sketch(part)}{"" if name in required else ", optional"}>'
            for name, part in self.schema["properties"].items()
        )
        lines = [f"{self.tool.name}: {' '.join(self.tool.description.split())}".removesuffix(": ")]
        lines.append(f'{{"function": "{self.tool.name}", "arguments": {{{arguments}}}}}')
        if "$defs" in self.schema:
            lines.append(f"where {json.dumps(self.schema['$defs'], ensure_ascii=False)}")
        return "\n".join(lines)


def _sketch(part: dict[str, Any]) -> str:
    """A parameter's type in a few words."""
    if "enum" in part:
        kind = " or ".join(json.dumps(value, ensure_ascii=False) for value in part["enum"])
    elif "anyOf" in part:
        kind = " or ".join(map(_sketch, part["anyOf"]))
    elif "items" in part:
        kind = f"list of {_sketch(part['items'])}"
    elif "$ref" in part:
        kind = part["$ref"].rpartition("/")[2]
    else:
        examples = {"date": "YYYY-MM-DD", "iso-time": "HH:MM", "iso-date-time": "YYYY-MM-DDTHH:MM"}
        kind = examples.get(part.get("format", ""), part.get("format") or part.get("type", "any"))
    shown = ("minimum", "maximum", "pattern", "description")
    return ", ".join(
        [kind, *(f"{key} {part[key]}".removeprefix("description ") for key in shown if key in part)]
    )


signature_of = lru_cache(maxsize=REMEMBERED)(Signature)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class CallShape(SchemaShape):
    signatures: dict[str, Signature]
    optional: bool

    may_close = False

    def parse(self, text: str) -> Call | None:
        value = super().parse(text)
        try:
            return value and self.signatures[value["function"]].read(value["arguments"])
        except ValidationError as error:
            raise misfit(text, self, first_problem(error)) from None

    def describe(self) -> str:
        tools = "\n\n".join(signature.describe() for signature in self.signatures.values())
        return tools + ("\n\nIf no function is needed: null" if self.optional else "")


def call(*tools: Tool, optional: bool = False) -> CallShape:
    """A call to one of `tools`, not yet run; or None, if it is `optional` and the model writes null."""
    for tool in tools:
        if not isinstance(tool, Tool):
            raise ShapeError(f"call() takes functions that are marked with @tool, not {brief(tool)}")
    if not tools:
        raise ShapeError("call() needs at least one tool")
    return _call(tuple(dict.fromkeys(tools)), optional)


@lru_cache(maxsize=REMEMBERED)
def _call(tools: tuple[Tool, ...], optional: bool) -> CallShape:
    source = f"call({', '.join(tool.name for tool in tools)}{', optional=True' if optional else ''})"
    signatures = {tool.name: signature_of(tool) for tool in tools}
    if len(signatures) < len(tools):
        raise ShapeError(f"{source}: two tools have the same name, so a model could not tell them apart")
    options = []
    definitions: dict[str, Any] = {}
    for number, (name, signature) in enumerate(signatures.items()):
        # Two tools may each have a type of the same name.
        text = as_text(signature.schema).replace('"$ref": "#/$defs/', f'"$ref": "#/$defs/{number}.')
        arguments = json.loads(text)
        definitions |= {f"{number}.{key}": value for key, value in arguments.pop("$defs", {}).items()}
        properties = {"function": {"type": "string", "const": name}, "arguments": arguments}
        options.append(
            {
                "type": "object",
                "properties": properties,
                "required": [*properties],
                "additionalProperties": False,
            }
        )
    whole = {"anyOf": options + [{"type": "null"}] * optional} | (
        {"$defs": definitions} if definitions else {}
    )
    return CallShape(
        compiled(as_text(whole), False, source), source, signatures=signatures, optional=optional
    )
