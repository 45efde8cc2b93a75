"""What a mask enforces, apart from any model."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from tuichat.masks import guidance
from tuichat.masks.errors import MaskError
from tuichat.masks.export import to_gbnf, to_regex
from tuichat.masks.expressions import NOTHING, Expression
from tuichat.masks.limits import MAX_REPEAT, check_limit
from tuichat.masks.rules import Grammar, cost


@dataclass(frozen=True)
class Constraint:
    grammar: Grammar
    json_schema: str | None = None  # for servers, if the values are JSON; as text, to stay hashable
    tags: tuple[str, ...] = ()  # texts in it that a model may write as its control tokens of the same text

    @staticmethod
    def of(expression: Expression) -> "Constraint":
        return Constraint(Grammar(expression))

    def matches(self, text: str) -> bool:
        """Runs the real mask over the bytes of `text`."""
        return _matches(self, text)

    def check(self) -> None:
        """Raises `MaskError` unless some text fits, within the limits."""
        if self.grammar.start != NOTHING:
            shortest = cost(self.grammar.start, self.grammar.costs)
            check_limit("the length of the shortest text that fits", int(shortest), MAX_REPEAT)
        if self.is_impossible():
            raise MaskError("no text fits it")

    def is_impossible(self) -> bool:
        return self.guide().mask() is None

    def guide(self) -> guidance.Guide:
        """Its tokens are single bytes."""
        return self._over_bytes.guide()

    def as_gbnf(self) -> str | None:
        """For servers. It may allow more than the mask does, and has required keys in their order."""
        return to_gbnf(self.grammar, is_json=self.json_schema is not None)

    def as_regex(self) -> str | None:
        """In the syntax that all regex engines share. It may allow more than the mask does."""
        return to_regex(self.grammar)

    @cached_property
    def _over_bytes(self) -> guidance.Prototype:
        return guidance.Prototype(guidance.byte_tokenizer(), self.grammar, "", uses=1_024)


@lru_cache(maxsize=4_096)  # a replay checks every recorded value again
def _matches(constraint: Constraint, text: str) -> bool:
    data = text.encode(errors="surrogatepass")
    return constraint.guide().takes([*data, guidance.END_OF_BYTES])
