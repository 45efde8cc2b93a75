"""A type's JSON in few words, for a model: the form to write, with each value's rules in angle brackets."""

from collections import Counter
from collections.abc import Mapping
from functools import reduce
from typing import Any

from pydantic.json_schema import JsonSchemaValue

from tuichat.language.shapes.json_text import dumped
from tuichat.language.shapes.typed.value_writer import SchemaNote, without
from tuichat.masks.json.keywords import NOTES, subschemas

_BOUNDS = {
    "minimum": "minimum",
    "exclusiveMinimum": "above",
    "maximum": "maximum",
    "exclusiveMaximum": "below",
    "multipleOf": "multiple of",
}
_FIELDS = ("properties", "required")
_COUNTED = {"Length": "character", "Items": "item", "Properties": "key"}
_FORMATS = {"uuid": "UUID", "ipv4": "IPv4 address", "ipv6": "IPv6 address", "email": "email address"}
_FORMATS |= {"binary": "string", "password": "string"}


class Sketch:
    def __init__(self, whole: JsonSchemaValue, notes: Mapping[str, SchemaNote]) -> None:
        self._whole = whole
        self._notes = notes
        self._definitions: JsonSchemaValue = whole.get("$defs", {})
        self._uses = Counter(_name(part) for part in subschemas(whole) if isinstance(part.get("$ref"), str))
        self._named: dict[str, None] = {}  # the records that are used twice, and so told of once, at the end

    def form(self) -> str:
        noun, phrases = self._words(self._whole)
        return ", ".join([noun, *phrases])

    def _fields(self, record: JsonSchemaValue) -> str:
        required = record.get("required", ())
        listed = record.get("properties", {})
        members = [
            f"{dumped(name)}: {self._slot(part, name not in required and not _is_constant(part))}"
            for name, part in (listed | {name: True for name in required if name not in listed}).items()
        ]
        for pattern, part in record.get("patternProperties", {}).items():
            members.append(f"<string, pattern {pattern}>: {self._slot(part)}")
        others = record.get("additionalProperties", not listed and not record.get("patternProperties"))
        if others is not False:
            members += [
                f"{self._slot(record.get('propertyNames', {'type': 'string'}))}: {self._slot(others)}",
                "...",
            ]
        return f"{{{', '.join(members)}}}"

    def arguments(self) -> str:
        """A tool's. Its own description is told already."""
        return self._slot({key: value for key, value in self._whole.items() if key != "description"})

    def definitions(self) -> list[str]:
        """A line for each record that the text so far has named."""
        lines: list[str] = []
        while len(lines) < len(self._named):
            name = list(self._named)[len(lines)]
            noun, phrases = self._words(self._definitions[name])
            lines.append(f"where {name} is {', '.join([noun, *phrases])}")
        return lines

    def _slot(self, part: Any, optional: bool = False) -> str:
        part = self._merged(part)
        noun, phrases = self._words(part)
        phrases += ["optional"] * optional
        is_as_written = _is_constant(part)
        is_as_written |= noun.startswith(("{", "[")) and noun[-1] in "}]" and not _options(part)
        return noun if is_as_written and not phrases else f"<{', '.join([noun, *phrases])}>"

    def _words(self, part: Any) -> tuple[str, list[str]]:
        """What it is, and then its rules and its description."""
        if not isinstance(part, dict):
            return "any", []
        part = self._merged(part)
        if "$ref" in part and not self._is_named(_name(part)):
            inner = self._definitions[_name(part)]
            return self._words(inner | {key: value for key, value in part.items() if key != "$ref"})
        notes = [self._notes[key] for key in part.get(NOTES, ())]
        noun = next((note.noun for note in notes if note.noun), "") or self._noun(part)
        phrases = [] if any(note.tells_all for note in notes) else _rules(part)
        phrases += [phrase for note in notes for phrase in note.phrases]
        if "pattern" in part and not notes:
            phrases.append(f"pattern {part['pattern']}")
        if "contentSchema" in part:
            phrases.append(f"holds the JSON text of {self._slot(part['contentSchema'])}")
        phrases += [" ".join(part["description"].split())] if part.get("description") else []
        if isinstance(part.get("examples"), list):
            phrases.append(f"such as {' or '.join(map(dumped, part['examples']))}")
        return noun, phrases

    def _merged(self, part: Any) -> Any:
        """With its `allOf` put together, and the fields beside a union put into each option."""
        if not isinstance(part, dict):
            return part
        pieces = [one for one in part.get("allOf", ()) if isinstance(one, dict)]
        part = {key: value for key, value in part.items() if key != "allOf"}
        if len(pieces) > 1 or part.keys() & _FIELDS:
            part, *pieces = map(self._inlined, [part, *pieces])
        part = reduce(_both, map(self._merged, pieces), part)
        if _options(part) and part.keys() & _FIELDS:
            shared = {key: part.pop(key) for key in ("type", *_FIELDS) if key in part}
            options = [{"allOf": [shared, option]} for option in _options(part)]
            return without(part, "oneOf") | {"anyOf": options}
        return part

    def _inlined(self, part: JsonSchemaValue) -> JsonSchemaValue:
        """A definition that leads back to itself stays a name."""
        if "$ref" not in part or not isinstance(found := self._definitions.get(_name(part)), dict):
            return part
        reached = [found]
        for one in reached:  # it grows
            names = {_name(inner) for inner in subschemas(one) if isinstance(inner.get("$ref"), str)}
            if _name(part) in names:
                return part
            reached += [new for new in map(self._definitions.get, names) if new and new not in reached]
        return _both(self._merged(self._inlined(found)), without(part, "$ref"))

    def _is_named(self, name: str) -> bool:
        parts = subschemas(self._definitions.get(name))
        is_large = any(part.keys() & {"$ref", "properties"} for part in parts)
        if is_named := self._uses[name] > 1 and is_large:
            self._named[name] = None
        return is_named or name not in self._definitions

    def _noun(self, part: JsonSchemaValue) -> str:
        kind = part.get("type") or (
            "object" if part.keys() & _FIELDS else "array" if "items" in part else "any"
        )
        if "$ref" in part:
            return _name(part)
        if "const" in part or "enum" in part:
            return " or ".join(map(dumped, part.get("enum", [part.get("const")])))
        if options := _options(part):
            words = [self._words(option) for option in options]
            if len(words) == 2 and words[1] == ("null", []) and words[0][1]:
                return ", ".join([words[0][0], *words[0][1], "or null"])
            return " or ".join(f"{noun} ({', '.join(rules)})" if rules else noun for noun, rules in words)
        if isinstance(kind, list):
            return " or ".join(self._noun(part | {"type": one}) for one in kind)
        if kind == "object":
            return self._fields(part)
        if kind == "array":
            rest = [self._slot(part.get("items")), "..."] if "items" in part else []
            needed = part.get("minItems", 0)
            firsts = [self._slot(one, at >= needed) for at, one in enumerate(part.get("prefixItems", ()))]
            return f"[{', '.join(firsts + rest)}]"
        return str(_FORMATS.get(part.get("format", "")) or part.get("format") or kind)


def _both(first: JsonSchemaValue, second: JsonSchemaValue) -> JsonSchemaValue:
    """One schema for what fits the two. Of other keywords that clash, the first one's stands."""
    joined = second | first
    for key in first.keys() & second.keys():
        one, other = first[key], second[key]
        if key == "properties":
            joined[key] = (
                one | other | {name: {"allOf": [one[name], other[name]]} for name in one if name in other}
            )
        elif key == "required":
            joined[key] = one + other
        elif key == "enum":
            joined[key] = [value for value in one if value in other]
        elif key.startswith(("min", "max")) and isinstance(one, int | float):
            joined[key] = max(one, other) if key.startswith("min") else min(one, other)
    return joined


def _options(part: JsonSchemaValue) -> list[Any]:
    return list(part.get("anyOf") or part.get("oneOf") or ())


def _is_constant(part: Any) -> bool:
    return isinstance(part, dict) and "const" in part


def _rules(part: JsonSchemaValue) -> list[str]:
    phrases = [f"{words} {part[keyword]}" for keyword, words in _BOUNDS.items() if keyword in part]
    for counted, unit in _COUNTED.items():
        low, high = part.get(f"min{counted}"), part.get(f"max{counted}")
        if (low or high is not None) and ("prefixItems" not in part or "items" in part):
            amount = f"exactly {low}" if low == high else f"{low} to {high}"
            amount = f"at least {low}" if high is None else amount if low else f"at most {high}"
            phrases.append(f"{amount} {unit}{'s' * ((high or low) != 1)}")
    return phrases + ["none twice"] * bool(part.get("uniqueItems"))


def _name(part: JsonSchemaValue) -> str:
    return str(part["$ref"]).rpartition("/")[2]
