"""Notices where the mask chose against the model. Such a value fits, but the model had little say in it."""

import math

from tuichat.decoding.sampler import Sampler, best, log_total
from tuichat.decoding.writing import Writing
from tuichat.engines.base import Logits
from tuichat.language.generation import Override

LEAST_KEPT = 0.01  # of the model's probability; a mask that keeps less has overridden it
MOST_OVERRIDES = 3  # that a fill tells of
SHOWN_BEFORE = 24  # bytes or characters of the value


def override_at(
    writing: Writing, sampler: Sampler, logits: Logits, taken: int, is_certain: bool
) -> Override | None:
    """`taken` may start a spelling that the mask forbids. `is_certain` says that the model was seen to want
    another value, whatever the mask kept."""
    wanted, data, matcher = best(logits), writing.data, writing.matcher
    if not is_certain and (taken == wanted or sampler.allows(wanted)):
        return None
    if not data and matcher.layout and matcher.forced_tail().strip():
        return None  # a preamble or a code fence before an opening bracket changes no value
    masked = sampler.masked(logits)
    masked[taken] = masked[taken] if taken == wanted else logits[taken]
    kept = math.exp(log_total(masked) - log_total(logits))
    if kept >= LEAST_KEPT and not is_certain:
        return None
    text = b"" if wanted in sampler.ends else writing.vocabulary.tokens[wanted]
    return Override(data[-SHOWN_BEFORE:].decode(errors="ignore"), text.decode(errors="replace"), kept)
