"""A JSON Schema, ready to mask with and to check against."""

import json
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from tuichat.masks.constraint import Constraint
from tuichat.masks.errors import MaskError
from tuichat.masks.expressions import NOTHING, Expression, Lexeme, Text, chain, either
from tuichat.masks.json.compiler import Compiler
from tuichat.masks.json.document import Document, read_json
from tuichat.masks.json.escapes import standard_json
from tuichat.masks.json.keywords import NOTES, Content, Omit, Subschema, subschemas
from tuichat.masks.json.punctuation import CallSyntax
from tuichat.masks.json.scalars import number
from tuichat.masks.json.variants import Variants, listed_names, values_of
from tuichat.masks.json.writer import JsonWriter, Unpack

_JOINING = {"allOf", "if", "dependencies", "dependentSchemas"}


class Single(NamedTuple):
    """All that a schema allows, where that is one number or one string."""

    expression: Expression  # of the number's digits, or of the string's content
    is_number: bool
    takes_null: bool


class CompiledSchema:
    def __init__(self, text: str, exact: bool, contents: Mapping[str, Content]) -> None:
        self._document = Document(text, exact, contents)
        self.source = self._document.source
        grammar = Compiler(self._document, exact).grammar()
        if grammar.start == NOTHING and not exact:  # the useful subset is empty, but the schema may not be
            exact, grammar = True, Compiler(self._document, True).grammar()
        self.is_exact = exact
        self.constraint = Constraint(grammar, json.dumps(_for_servers(self.source, exact)))
        self.constraint.check()

    def check(self, text: str) -> None:
        """Raises `MaskError` unless the schema allows `text` as it stands."""
        self._document.check(read_json(text))

    def standard(self, text: str) -> str:
        """`text` on one line, less the properties that are `null` where they may be absent but not null.

        Raises `MaskError` unless the schema allows that.
        """
        value = read_json(text)
        try:
            self._document.check(value)
        except MaskError:
            if self.is_exact or not self._document.drop_stray_nulls(value):
                raise
        return standard_json(value)

    def arranged(self, value: Any, unpack: Unpack, omit: Omit) -> Any:
        """`value` as JSON data, in the order that the mask wants."""
        writer = JsonWriter(Compiler(self._document, self.is_exact), unpack, omit)
        return writer.arranged([self._document.root], value)

    def single(self) -> Single | None:
        """For a schema in which each subschema has at most one `type`, as Pydantic writes them."""
        compiler = Compiler(self._document, False)
        variants = compiler.variants.of([self._document.root])
        others = [one for one in variants if values_of(one, "type") != ["null"]]
        kinds = {str(next(iter(values_of(one, "type")), None)) for one in others}
        if kinds == {"string"}:
            options = list(map(compiler.texts, others))
        elif kinds and kinds <= {"integer", "number"} and not any(map(compiler.variants.listed, others)):
            options = [number(one, "integer" in values_of(one, "type"), False) for one in others]
        else:
            return None
        return Single(either(*options), kinds != {"string"}, len(others) < len(variants))

    def converted(self, value: Any, readers: Mapping[str, Callable[[Any], Any]]) -> Any:
        """A value that fits, with each part passed through the readers that its subschema's notes name."""
        document, variants = self._document, Variants(self._document)

        def convert(parts: list[Subschema], value: Any) -> Any:
            options = variants.of(parts)
            if len(options) > 1:  # the innermost subschema is the quickest to refuse
                options = [one for one in options if document.allows(one[::-1], value)]
            # Of several records that fit, Pydantic too takes the one that uses the most keys.
            keys = set(value) if isinstance(value, dict) else set()
            variant = max(options, key=lambda option: len(keys.intersection(listed_names(option))))
            if isinstance(value, dict):
                value = {key: convert(variants.member(variant, key), value[key]) for key in value}
            elif isinstance(value, list):
                value = [convert(variants.item(variant, at), one) for at, one in enumerate(value)]
            for notes in reversed(values_of(variant, NOTES)):  # from the innermost subschema
                for key in notes:
                    value = readers[key](value) if key in readers else value
            return value

        return convert([document.root], value)


class CompiledCalls:
    """A schema of calls, each `{"function": NAME, "arguments": ...}`, in another syntax. It has no null."""

    def __init__(self, schema: CompiledSchema, syntax: CallSyntax) -> None:
        self._syntax, self._document = syntax, schema._document
        compiler = Compiler(self._document, schema.is_exact)
        variants = self._variants = compiler.variants
        self._arguments = {
            name: variants.member(call, "arguments")
            for call in variants.of([self._document.root])
            for name in values_of(variants.of(variants.member(call, "function"))[0], "const")
        }
        calls = (
            chain(Lexeme(Text(syntax.start(name))), compiler.value(parts, syntax.punctuation))
            for name, parts in self._arguments.items()
        )
        start = chain(either(*calls), *[Lexeme(Text(syntax.tail))] * bool(syntax.tail))
        as_json = None if syntax.punctuation.tag else schema.constraint.json_schema
        self.constraint = Constraint(compiler.grammar(start), as_json, syntax.tags)
        self.constraint.check()

    def read(self, text: str) -> str:
        """A text that passed the mask, as the schema's own JSON."""
        syntax = self._syntax
        name = max((name for name in self._arguments if text.startswith(syntax.start(name))), key=len)

        def allows(key: str, written: str) -> bool:
            try:
                value = read_json(written)
            except MaskError:
                return False
            members = (self._variants.member(one, key) for one in self._variants.of(self._arguments[name]))
            return any(self._document.allows(parts, value) for parts in members)

        arguments = syntax.punctuation.read(text[len(syntax.start(name)) :].removesuffix(syntax.tail), allows)
        return f'{{"function": {standard_json(name)}, "arguments": {arguments}}}'


def _for_servers(source: Any, exact: bool) -> dict[str, Any]:
    """The useful subset as a schema, unless it is put together from parts that closing would set at odds."""
    schema: dict[str, Any] = deepcopy(source) if isinstance(source, dict) else {}
    parts = list(subschemas(schema))
    for part in parts:
        part.pop(NOTES, None)
    if exact or any(_is_assembled(part) for part in parts):
        return schema
    for part in parts:
        if isinstance(listed := part.get("properties"), dict) and isinstance(part.get("required", []), list):
            always = [name for name, inner in listed.items() if isinstance(inner, dict) and "const" in inner]
            if required := list(dict.fromkeys(part.get("required", []) + always)):
                part["required"] = required
            if listed and set(required) <= set(listed) and part.get("minProperties", 0) <= len(listed):
                part.setdefault("additionalProperties", False)
    return schema


def _is_assembled(part: dict[str, Any]) -> bool:
    return bool(
        part.keys() & {"not", *_JOINING}
        or ("properties" in part and part.keys() & {"$ref", "anyOf", "oneOf"})
    )
