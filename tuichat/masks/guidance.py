"""Runs llguidance."""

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

NEVER = b"\xff"  # llguidance matches no text to a token that starts with this byte
_SHALLOW = 200
_STACK_SETTING = threading.Lock()
_STACK_PER_RULE = 16 * 1024

# The defaults are too low for as little as `words(1, 30) & ~contains(a) & ~contains(b)`.
_LIMITS = LLParserLimits(
    max_items_in_row=200_000,
    initial_lexer_fuel=50_000_000,
    step_lexer_fuel=20_000_000,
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


def start(tokenizer: LLTokenizer, grammar: Grammar, prefix: str = "") -> LLMatcher:
    """A matcher for `prefix` and then the grammar."""
    text = write_lark(grammar, prefix)
    depth = descent(text)
    check_limit("the number of rules that lead one to the next", depth, MAX_DESCENT)
    build = partial(LLMatcher, tokenizer, text, log_level=0, limits=_LIMITS)
    matcher = build() if depth < _SHALLOW else _on_a_deep_stack(build, depth)
    raise_any_error(matcher)
    return matcher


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


def raise_any_error(matcher: LLMatcher) -> None:
    """llguidance never raises, and a matcher past one of its limits seems only to reject."""
    if not matcher.is_error():
        return
    if is_dead_end(matcher):
        raise MaskError("no text that fits can follow")
    reason = matcher.get_error().splitlines()[0][:200]
    raise MaskError(f"it is too complex to enforce ({reason}): simplify it, or move a part into check=")


def is_dead_end(matcher: LLMatcher) -> bool:
    return matcher.get_error().startswith("NoExtension")
