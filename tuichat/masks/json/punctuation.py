"""The punctuation round a value's parts: JSON's, or one that a family of models writes arguments in.

Each gives the compiler its terminals, writes a value, and reads a text back into JSON. Only JSON has escapes.
The others end a string with a tag, so no string of theirs can hold that tag.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tuichat.masks.expressions import (
    EMPTY,
    NOTHING,
    Expression,
    Lexeme,
    Text,
    both,
    chain,
    containing,
    either,
    lexeme,
    negated,
    optional,
)
from tuichat.masks.json.escapes import is_possible, quoted, standard_json
from tuichat.masks.regex import whole_match

# Takes a key and a JSON text: does the schema allow that value there?
Allows = Callable[[str, str], bool]

# Room for any usual layout, yet too little for a model to spend its budget on. Each gap between two tokens
# belongs to one of them: were it shared, extra whitespace would commit the model to whatever comes next.
_GAP = whole_match(r"[ \t]{1,8}|[ \t]?(?:\r?\n){1,2}[ \t]{0,64}")
_COMMA: Expression = Lexeme(chain(Text(","), optional(_GAP)))
_COLON = Lexeme(chain(optional(Text(" ")), Text(":"), optional(_GAP)))
_PYTHON = {"True": "true", "False": "false", "None": "null"}  # as templates without `tojson` print them
_BARE_KEY = r"[^{}\[\],:<]+"
_TAGGED_KEY = r'[^<>"\n]+'
_OPEN_WORD = re.compile(r"(?<=:) ?[-0-9.]+,\Z|(?<=[\[:,]) ?[-\w.]*\Z")  # the comma may be that of 48,500


class OpenValue(NamedTuple):
    """The string, number or word that a text ends in, or that comes next."""

    written: str  # so far
    quote: str  # round a string there
    ends: tuple[str, ...]  # what may follow it
    end: str  # a regex for where it ends, unless it is quoted


@dataclass(frozen=True)
class Punctuation:
    """JSON's."""

    comma = _COMMA
    tag: str = ""  # what ends a string that has no escapes

    @property
    def inner(self) -> "Punctuation":
        """That of the values in an object or an array."""
        return JSON

    def string(self, content: Expression) -> Expression:
        return lexeme(Text(standard_json(content.text)) if isinstance(content, Text) else quoted(content))

    def word(self, value: Any) -> Lexeme:
        """A number, a boolean or null."""
        return Lexeme(Text(json.dumps(value)))

    def ended(self, value: Expression) -> Expression:
        return value

    def item(self, value: Expression) -> Expression:
        return chain(value, optional(Lexeme(_GAP)))

    def member(self, key: Expression, value: Expression) -> Expression:
        return chain(JSON.string(key), _COLON, self.item(value))

    def within(self, brackets: str, content: Expression) -> Expression:
        return chain(Lexeme(chain(Text(brackets[0]), optional(_GAP))), content, Lexeme(Text(brackets[1])))

    def write(self, value: Any) -> str:
        return standard_json(value)

    def read(self, text: str, allows: Allows) -> str:
        """As JSON, with each number's own digits. It may be invalid, for the schema's check to refuse."""
        return text

    def closed(self, text: str) -> int:
        """How many times `tag` has ended a value in `text`."""
        return text.count(self.tag)

    @property
    def followers(self) -> tuple[str, ...]:
        """What may come after `tag`, besides the end of the call."""
        return ()

    def open_value(self, text: str) -> OpenValue | None:
        """Of an object or an array, as far as it is written."""
        quote, ends = self.tag or '"', (",", "}", "]")
        *before, last = (text if self.tag else re.sub(r"\\.", "__", text)).split(quote)
        if len(before) % 2:
            return OpenValue(text[-len(quote + last) :], quote, ends, r"[,}\]]")
        if not (found := _OPEN_WORD.search(last, max(0, len(last) - 64))):
            return None
        is_member = last[found.start() - 1] == ":"
        return OpenValue(found[0], quote, ends, r",[^0-9]|}" if is_member else r"[,}\]]")


JSON = Punctuation()


@dataclass(frozen=True)
class _Unescaped(Punctuation):
    """Its strings stand as they are."""

    def _without_tag(self, content: Expression) -> Expression:
        if isinstance(content, Text):
            return NOTHING if self.tag in content.text else content
        return both(content, negated(containing(Text(self.tag)))) if is_possible(content) else NOTHING


@dataclass(frozen=True)
class Quoted(_Unescaped):
    """Gemma 4's: `{city:<|"|>Oslo<|"|>,days:[1,2]}`."""

    comma = Lexeme(Text(","))

    @property
    def inner(self) -> Punctuation:
        return self

    def string(self, content: Expression) -> Expression:
        return lexeme(chain(Text(self.tag), self._without_tag(content), Text(self.tag)))

    def word(self, value: Any) -> Lexeme:
        return Lexeme(either(Text("null"), Text("None"))) if value is None else JSON.word(value)

    def item(self, value: Expression) -> Expression:
        return value

    def member(self, key: Expression, value: Expression) -> Expression:
        """A key is quoted only if it could not be read bare."""
        odd = self.string(key) if isinstance(key, Text) and not re.fullmatch(_BARE_KEY, key.text) else None
        return chain(odd or lexeme(_matching(key, _BARE_KEY)), Lexeme(Text(":")), value)

    def within(self, brackets: str, content: Expression) -> Expression:
        return chain(Lexeme(Text(brackets[0])), content, Lexeme(Text(brackets[1])))

    def write(self, value: Any) -> str:
        if isinstance(value, dict):
            keys = (key if re.fullmatch(_BARE_KEY, key) else self.write(key) for key in value)
            return "{" + ",".join(map("{}:{}".format, keys, map(self.write, value.values()))) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self.write, value)) + "]"
        return self.tag + value + self.tag if isinstance(value, str) else standard_json(value)

    def read(self, text: str, allows: Allows) -> str:
        def as_json(found: re.Match[str]) -> str:
            string, key, word = found.groups()
            return _word(word) if word else standard_json(key or string)

        tag = re.escape(self.tag)
        return re.sub(rf"(?s){tag}(.*?){tag}|({_BARE_KEY})(?=:)|({_BARE_KEY})", as_json, text)

    def closed(self, text: str) -> int:
        return text.count(self.tag) // 2

    @property
    def followers(self) -> tuple[str, ...]:
        return ",", ":", "}", "]"


@dataclass(frozen=True)
class Tagged(Punctuation):
    """Qwen 3.5's and GLM's. Each argument is `before_key`, its key, `after_key`, its value, `gap` and `tag`.

    A string stands bare there, and any other value is JSON.
    """

    comma = EMPTY
    before_key: str = ""
    after_key: str = ""
    gap: str = ""

    @property
    def inner(self) -> Punctuation:
        return _Bare(tag=self.tag, gap=self.gap)

    def member(self, key: Expression, value: Expression) -> Expression:
        return chain(
            lexeme(chain(Text(self.before_key), _matching(key, _TAGGED_KEY), Text(self.after_key))), value
        )

    def within(self, brackets: str, content: Expression) -> Expression:
        return content

    def write(self, value: Any) -> str:
        texts = {key: one if isinstance(one, str) else standard_json(one) for key, one in value.items()}
        return "".join(
            self.before_key + key + self.after_key + texts[key] + self.gap + self.tag for key in texts
        )

    def read(self, text: str, allows: Allows) -> str:
        """`5` or `null` is a string only where the schema takes that, and not the number or null."""

        def as_json(found: re.Match[str]) -> str:
            key, bare = found[1], found[2].removesuffix(self.gap)
            string, other = standard_json(bare), _word(bare)
            is_other = not bare.lstrip().startswith('"') and allows(key, other)
            is_absent = other == "null" and not allows(key, string)
            return f"{standard_json(key)}: {other if is_other or is_absent else string}, "

        # A string inside JSON may hold the tag, so only one that ends an argument counts.
        argument = rf"(?s){self._key}(.*?){re.escape(self.tag)}(?={self._key}|\Z)"
        return "{" + re.sub(argument, as_json, text).removesuffix(", ") + "}"

    def open_value(self, text: str) -> OpenValue | None:
        *before, value = re.split(self._key, text.rpartition(self.tag)[2], maxsplit=1)
        if before and value.startswith(("[", "{")):
            return JSON.open_value(value)
        return OpenValue(value, "", (self.gap + self.tag,), rf"\n|{re.escape(self.tag)}") if before else None

    @property
    def _key(self) -> str:
        return f"{re.escape(self.before_key)}({_TAGGED_KEY}){re.escape(self.after_key)}"

    @property
    def followers(self) -> tuple[str, ...]:
        return (self.before_key,)


@dataclass(frozen=True)
class _Bare(_Unescaped):
    """The value of a tagged argument."""

    gap: str = ""

    def string(self, content: Expression) -> Expression:
        return lexeme(self._without_tag(content))

    def word(self, value: Any) -> Lexeme:
        return Lexeme(either(Text(json.dumps(value)), Text(str(value))))

    def ended(self, value: Expression) -> Expression:
        """The tag is a part of a single value's terminal, or a greedy string would swallow its start."""
        end = chain(optional(Text(self.gap)), Text(self.tag))
        return Lexeme(chain(value.body, end)) if isinstance(value, Lexeme) else chain(value, Lexeme(end))


@dataclass(frozen=True)
class CallSyntax:
    """A call is `lead`, the tool's name, `head`, the arguments and `tail`."""

    lead: str = ""
    head: str = ""
    tail: str = ""
    punctuation: Punctuation = JSON
    tags: tuple[str, ...] = ()  # the control tokens among all those

    def start(self, name: str) -> str:
        return self.lead + (standard_json(name)[1:-1] if self.lead else name) + self.head

    def write(self, name: str, arguments: dict[str, Any]) -> str:
        return self.start(name) + self.punctuation.write(arguments) + self.tail


def _word(text: str) -> str:
    return _PYTHON.get(text, text)


def _matching(key: Expression, pattern: str) -> Expression:
    if isinstance(key, Text):
        return key if re.fullmatch(pattern, key.text) else NOTHING
    return found if is_possible(found := both(key, whole_match(pattern))) else NOTHING
