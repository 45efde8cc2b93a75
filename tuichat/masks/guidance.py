"""Runs llguidance."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from types import SimpleNamespace

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from tuichat.masks.dialect import descent, write_lark
from tuichat.masks.errors import MaskError
from tuichat.masks.limits import MAX_DESCENT, check_limit
from tuichat.masks.rules import Grammar

# With RUST_BACKTRACE set, llguidance would trace its stack at each forbidden token: a hundred times the work.
os.environ.setdefault("RUST_LIB_BACKTRACE", "0")

NEVER = b"\xff"  # llguidance matches no text to a token that starts with this byte
END_OF_BYTES = 256  # the end token of `byte_tokenizer`
_SHALLOW = 200
_STACK_SETTING = threading.Lock()
_STACK_PER_RULE = 16 * 1024

# The defaults are too low for as little as `words(1, 30) & ~contains(a) & ~contains(b)`.
_LIMITS = LLParserLimits(
    max_items_in_row=200_000,
    initial_lexer_fuel=100_000_000,
    step_lexer_fuel=100_000_000,
    step_max_items=20_000_000,
    max_lexer_states=2_000_000,
    max_grammar_size=2_000_000,
    precompute_large_lexemes=False,
    verbose_errors=False,
)


def make_tokenizer(
    tokens: Sequence[bytes], tokenize: Callable[[bytes], list[int]], slices: list[str] | None = None
) -> LLTokenizer:
    """Its end token is one of its own, after `tokens`."""

    class Source(SimpleNamespace):
        def __call__(self, data: bytes) -> list[int]:
            return tokenize(data)

    source = Source(tokens=[*tokens, NEVER + b"end"], eos_token_id=len(tokens), bos_token_id=None)
    return LLTokenizer(TokenizerWrapper(source), slices=slices)


@cache
def byte_tokenizer() -> LLTokenizer:
    return make_tokenizer([bytes([byte]) for byte in range(256)], list, slices=[])


class Guide:
    """An llguidance matcher that raises. On its own it never does: past a limit it seems only to reject."""

    def __init__(self, matcher: LLMatcher, origin: LLMatcher, probe: int) -> None:
        self._matcher = matcher
        self._origin = origin
        self._probe = probe

    def copy(self) -> "Guide":
        return Guide(self._matcher.deep_copy(), self._origin, self._probe)

    @property
    def can_end(self) -> bool:
        return self._matcher.is_accepting()

    @property
    def must_end(self) -> bool:
        _raise_any_error(self._matcher)
        return self._matcher.is_stopped()

    def seems_to_take(self, tokens: list[int]) -> bool:
        """Far quicker to say no than `takes`, which also finds out whether a limit was the reason."""
        return self._matcher.validate_tokens(tokens) == len(tokens)

    def takes(self, tokens: list[int]) -> bool:
        if self.seems_to_take(tokens):
            return True
        _raise_any_error(self._matcher)
        if spoilt := self.lexer_error():
            raise _too_complex(spoilt)
        return False

    def lexer_error(self) -> str:
        """Asking about a token hides it; consuming one shows it."""
        twin = self._origin.deep_copy()
        twin.consume_token(self._probe)
        return twin.get_error() if twin.get_error().startswith("lexer error") else ""

    def consume(self, tokens: list[int]) -> None:
        self._matcher.consume_tokens(tokens)
        _raise_any_error(self._matcher)

    def rewind(self, count: int) -> None:
        self._matcher.rollback(count)
        _raise_any_error(self._matcher)

    def forced_bytes(self) -> bytes:
        return b"" if self.must_end else self._matcher.compute_ff_bytes()

    def forced(self) -> list[int]:
        tokens = [] if self.must_end else self._matcher.compute_ff_tokens()
        _raise_any_error(self._matcher)
        return tokens

    def mask(self) -> bytes | None:
        """A bit for each token; None where nothing may follow, not even the end."""
        bits = self._matcher.compute_bitmask()
        if self._matcher.get_error().startswith("NoExtension"):
            return None
        _raise_any_error(self._matcher)
        return bits


class Prototype:
    """Hands out guides for `prefix` and then the grammar.

    Copies of a matcher share its lexer, whose tables only grow, whose fuel only a whole mask refills, and
    whose error is every copy's. So the original is built anew when it is spoilt, and after `uses` copies.
    """

    def __init__(self, tokenizer: LLTokenizer, grammar: Grammar, prefix: str, uses: int) -> None:
        self._tokenizer = tokenizer
        self._text = write_lark(grammar, prefix)
        self._uses = uses
        try:
            self._renew()
        except MaskError as error:
            if "(panic" not in str(error):
                raise
            # llguidance panics on merging two options that differ only in brackets: `a b c* | a (b c*)`.
            self._text = write_lark(grammar, prefix, opaque=True)
            self._renew()

    def guide(self) -> Guide:
        if self._left <= 0 or self._original.lexer_error():
            self._renew()
        self._left -= 1
        return self._original.copy()

    def _renew(self) -> None:
        depth = descent(self._text)
        check_limit("the number of rules that lead one to the next", depth, MAX_DESCENT)
        build = partial(LLMatcher, self._tokenizer, self._text, log_level=0, limits=_LIMITS)
        matcher = build() if depth < _SHALLOW else _on_a_deep_stack(build, depth)
        _raise_any_error(matcher)
        self._original = Guide(matcher, matcher, self._tokenizer.greedy_tokenize("a")[0])
        self._left: int = self._uses


def _on_a_deep_stack(build: Callable[[], LLMatcher], depth: int) -> LLMatcher:
    """llguidance reads rules by recursion, and a few thousand in a row would overflow the usual stack."""
    with ThreadPoolExecutor(1) as pool:
        with _STACK_SETTING:
            usual = threading.stack_size((depth + 512) * _STACK_PER_RULE)
            try:
                future = pool.submit(build)
            finally:
                threading.stack_size(usual)
        return future.result()


def _raise_any_error(matcher: LLMatcher) -> None:
    if matcher.is_error():
        raise _too_complex(matcher.get_error())


def _too_complex(error: str) -> MaskError:
    reason = error.partition("\n")[0][:200]
    return MaskError(f"it is too complex to enforce ({reason}): simplify it, or move a part into check=")
