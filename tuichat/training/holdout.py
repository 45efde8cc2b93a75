"""Chooses the cases that a trained model is judged on, and so does not learn."""

import hashlib
from collections.abc import Iterable, Sequence

from tuichat.evaluation.cases import Case, CaseError
from tuichat.models.adapter import Training

FEWEST_CASES = 8
_USUAL = 10  # held out, unless that is over a quarter or under a tenth of the cases
_MOST = 200


def split(cases: Sequence[Case], earlier: Training | None, seed: int) -> tuple[list[Case], list[Case]]:
    """The cases to train on, and those to hold out. Duplicates stay together.

    A case that is the start of a dialogue is held out only if no dialogue that is learnt starts so.
    The model to beat may be an `earlier` adapter, so the cases that it learnt are held out last.
    The file's last case is as a rule the latest correction, so that is learnt.
    """
    starts = _starts(case.gist[:-1] for case in cases)
    whole = {case.gist: case for case in cases if case.gist not in starts}
    if len(whole) < FEWEST_CASES:
        raise CaseError(
            f"Too few cases to train on: {len(whole)} different ones expect a value of a train=True hole. "
            f"It takes {FEWEST_CASES} to hold some out, and about 30 to learn much. Pin more in the app."
        )
    trained, held = (set(earlier.trained_on), set(earlier.held_out)) if earlier else (set(), set())
    latest = cases[-1].gist

    def rank(case: Case) -> tuple[bool, bool, bool, bytes]:
        luck = hashlib.sha256(f"{seed} {case.digest}".encode()).digest()
        is_latest = case.gist[: len(latest)] == latest
        return is_latest, not trained.isdisjoint(case.digests), case.digest not in held, luck

    count = min(max(_USUAL, len(whole) // 10), len(whole) // 4, _MOST)
    learnt = _starts(case.gist for case in sorted(whole.values(), key=rank)[count:])
    unseen = [case for case in cases if case.gist not in learnt]
    return [case for case in cases if case.gist in learnt], unseen


def _starts(gists: Iterable[tuple[str, ...]]) -> set[tuple[str, ...]]:
    return {gist[:length] for gist in gists for length in range(len(gist) + 1)}
