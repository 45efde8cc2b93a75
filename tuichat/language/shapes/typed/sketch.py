"""A type's JSON in few words, for a model: the form to write, with each value's rules in angle brackets."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from tuichat.language.shapes.json_text import dumped
from tuichat.language.shapes.typed.value_writer import SchemaNote
from tuichat.masks.json.keywords import NOTES, subschemas

Schema = dict[str, Any]

_BOUNDS = {
    "minimum": "minimum",
    "exclusiveMinimum": "above",
    "maximum": "maximum",
    "exclusiveMaximum": "below",
    "multipleOf": "multiple of",
}
_COUNTED = {"Length": "character", "Items": "item", "Properties": "key"}
_FORMATS = {"uuid": "UUID", "ipv4": "IPv4 address", "ipv6": "IPv6 address", "email": "email address"}
_FORMATS |= {"binary": "string", "password": "string"}


class Sketch:
    def __init__(self, whole: Schema, notes: Mapping[str, SchemaNote]) -> None:
        self._whole = whole
        self._notes = notes
        self._definitions: Schema = whole.get("$defs", {})
        self._uses = Counter(_name(part) for part in subschemas(whole) if isinstance(part.get("$ref"), str))
        self._named: dict[str, None] = {}  # the records that are used twice, and so told of once, at the end

    def form(self) -> str:
        noun, phrases = self._words(self._whole)
        return ", ".join([noun, *phrases])

    def fields(self, record: Schema) -> str:
        required = record.get("required", ())
        members = (
            f"{dumped(name)}: {self._slot(part, name not in required and 'const' not in part)}"
            for name, part in record.get("properties", {}).items()
        )
        others = record.get("additionalProperties")
        keys = self._slot(record.get("propertyNames", {"type": "string"}))
        more = [f"{keys}: {self._slot(others)}", "..."] if others else []
        return f"{{{', '.join([*members, *more])}}}"

    def definitions(self) -> list[str]:
        """A line for each record that the text so far has named."""
        lines: list[str] = []
        while len(lines) < len(self._named):
            name = list(self._named)[len(lines)]
            noun, phrases = self._words(self._definitions[name])
            lines.append(f"where {name} is {', '.join([noun, *phrases])}")
        return lines

    def _slot(self, part: Any, optional: bool = False) -> str:
        noun, phrases = self._words(part)
        phrases += ["optional"] * optional
        is_as_written = isinstance(part, dict) and "const" in part
        is_as_written |= noun.startswith(("{", "[")) and noun[-1] in "}]" and "anyOf" not in part
        return noun if is_as_written and not phrases else f"<{', '.join([noun, *phrases])}>"

    def _words(self, part: Any) -> tuple[str, list[str]]:
        """What it is, and then its rules and its description."""
        if not isinstance(part, dict):
            return "any", []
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

    def _is_named(self, name: str) -> bool:
        parts = subschemas(self._definitions.get(name))
        is_large = any(part.keys() & {"$ref", "properties"} for part in parts)
        if is_named := self._uses[name] > 1 and is_large:
            self._named[name] = None
        return is_named or name not in self._definitions

    def _noun(self, part: Schema) -> str:
        kind = part.get("type", "any")
        if "$ref" in part:
            return _name(part)
        if "const" in part or "enum" in part:
            return " or ".join(map(dumped, part.get("enum", [part.get("const")])))
        if options := part.get("anyOf") or part.get("oneOf"):
            words = [self._words(option) for option in options]
            if len(words) == 2 and words[1] == ("null", []) and words[0][1]:
                return ", ".join([words[0][0], *words[0][1], "or null"])
            return " or ".join(f"{noun} ({', '.join(rules)})" if rules else noun for noun, rules in words)
        if isinstance(kind, list):
            return " or ".join(self._noun(part | {"type": one}) for one in kind)
        if kind == "object":
            return self.fields(part)
        if kind == "array":
            rest = [self._slot(part.get("items")), "..."] if "items" in part else []
            needed = part.get("minItems", 0)
            firsts = [self._slot(one, at >= needed) for at, one in enumerate(part.get("prefixItems", ()))]
            return f"[{', '.join(firsts + rest)}]"
        return str(_FORMATS.get(part.get("format", "")) or part.get("format") or kind)


def _rules(part: Schema) -> list[str]:
    phrases = [f"{words} {part[keyword]}" for keyword, words in _BOUNDS.items() if keyword in part]
    for counted, unit in _COUNTED.items():
        low, high = part.get(f"min{counted}"), part.get(f"max{counted}")
        if (low or high is not None) and ("prefixItems" not in part or "items" in part):
            amount = f"exactly {low}" if low == high else f"{low} to {high}"
            amount = f"at least {low}" if high is None else amount if low else f"at most {high}"
            phrases.append(f"{amount} {unit}{'s' * ((high or low) != 1)}")
    return phrases + ["none twice"] * bool(part.get("uniqueItems"))


def _name(part: Schema) -> str:
    return str(part["$ref"]).rpartition("/")[2]
