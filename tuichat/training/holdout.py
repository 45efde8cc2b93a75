"""Chooses the cases that a trained model is judged on, and so does not learn."""

import hashlib
from collections.abc import Sequence

from tuichat.evaluation.cases import Case, CaseError
from tuichat.models.adapter import Training

FEWEST_CASES = 8
_USUAL = 10  # held out, unless that is over a quarter or under a tenth of the cases
_MOST = 200


def split(cases: Sequence[Case], earlier: Training | None, seed: int) -> tuple[list[Case], list[Case]]:
    """The cases to train on, and those to hold out. Duplicates, and a dialogue's start, stay with it.

    The model to beat may be an `earlier` adapter, so the cases that it learnt are held out last.
    The file's last case is as a rule the latest correction, so that is learnt.
    """
    starts = {case.gist[:length] for case in cases for length in range(len(case.gist))}
    whole = {case.gist: case for case in cases if case.gist not in starts}
    if len(whole) < FEWEST_CASES:
        raise CaseError(
            f"Too few cases to train on: {len(whole)} different ones expect a value of a train=True hole. "
            f"It takes {FEWEST_CASES} to hold some out, and about 30 to learn much. Pin more in the app."
        )
    trained, held = (set(earlier.trained_on), set(earlier.held_out)) if earlier else (set(), set())

    def rank(case: Case) -> tuple[bool, bool, bool, bytes]:
        luck = hashlib.sha256(f"{seed} {case.digest}".encode()).digest()
        return case.gist == cases[-1].gist, case.digest in trained, case.digest not in held, luck

    count = min(max(_USUAL, len(whole) // 10), len(whole) // 4, _MOST)
    chosen = sorted(whole.values(), key=rank)[:count]
    out = {case.gist[:length] for case in chosen for length in range(len(case.gist) + 1)}
    return [case for case in cases if case.gist not in out], [case for case in cases if case.gist in out]
