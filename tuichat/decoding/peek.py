"""Looks at how the model would begin with no mask, such as with a thought or a tool call."""

from collections.abc import Callable, Collection

from tuichat.decoding.sampler import best
from tuichat.decoding.sequence import Reads, Sequence
from tuichat.engines.base import Engine, Logits


def begins_with(
    signs: Collection[str],
    prompt: list[int],
    sequence: Sequence,
    engine: Engine,
    choose: Callable[[Logits], int] = best,
) -> Reads[bool]:
    """Do the tokens that it chooses after `prompt` spell one of `signs`?"""
    wanted, spellings = [sign.encode() for sign in signs], engine.vocabulary.tokens
    tokens, written = list(prompt), b""
    while len(tokens) < engine.context:
        back_to = len(prompt) if written else None
        tokens.append(token := choose((yield from sequence.logits(tokens, back_to=back_to))))
        written += spellings[token]
        if any(written.startswith(sign) for sign in wanted):
            return True
        if not spellings[token] or not any(sign.startswith(written) for sign in wanted):
            break
    return False
