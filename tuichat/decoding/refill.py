"""Fills a hole with a text that differs from those already rejected.

The model first writes freely, a little warmer for each rejection. If it repeats a rejected text all the
same, it is sent back to the choice of which it was least sure, and takes its second choice there.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuichat.decoding.loop import Attempt, Choice, Task
from tuichat.decoding.sampling import top
from tuichat.engines.base import Logits
from tuichat.language.errors import ConstraintError
from tuichat.language.shapes.json_text import unspaced

_ATTEMPTS = 16
_RUNNERS_UP = 64


@dataclass(frozen=True)
class _Fork:
    leaves: bool  # if not, it stays on a rejected text, but may open a later fork
    odds: float  # log, against the choice that was made
    before: Sequence[Choice]
    choice: Choice


def refill(task: Task) -> Attempt:
    warmer = replace(task.request, sampling=task.request.warmed)
    return _Search(replace(task, request=warmer)).run()


class _Search:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._is_json = task.request.shape.constraint.json_schema is not None
        self._rejected = {self._plain(text.encode()) for text in task.request.rejected}
        self._values = set(map(self._value, task.request.rejected))
        self._forks: list[_Fork] = []
        self._tried: set[tuple[bytes, int]] = set()

    def run(self) -> Attempt:
        given: list[Choice] = []
        for _ in range(_ATTEMPTS + len(self._rejected)):
            attempt = Attempt(self._task, given=given, on_choice=self._note_forks)
            attempt.run()
            # A number that cannot fit is not forced into one that can: 4.5 must not become 4.
            if attempt.misfit or self._value(attempt.writing.value.decode()) not in self._values:
                return attempt
            if not self._forks:
                break
            fork = max(self._forks, key=lambda fork: (fork.leaves, fork.odds))
            self._forks.remove(fork)
            given = [*fork.before, fork.choice]
        name, last = self._task.request.name, self._task.request.rejected[-1]
        raise ConstraintError(
            f"The hole {name!r} has no value but those that failed its check, as {last!r} did"
        )

    def _note_forks(self, attempt: Attempt, logits: Logits, chosen: int) -> None:
        """Notes the best token that leaves the rejected texts, and the shortest step along each of them."""
        if not self._is_on_course(attempt.writing.data):
            return
        ranked = top(attempt.chooser.masked(logits), _RUNNERS_UP).tolist()
        others = [token for token in ranked if token != chosen and not attempt.is_too_early(token)]
        if self._is_json:  # another layout is no other value
            so_far = self._plain(attempt.writing.data)
            others = [token for token in others if self._plain(attempt.writing.data_with(token)) != so_far]
        leaving = next((token for token in others if self._leaves(attempt, token)), None)
        staying = [
            token for token in others if not (token in self._task.ends or self._leaves(attempt, token))
        ]
        spellings = self._task.reader.engine.vocabulary.tokens
        longest_first = sorted([*staying, chosen], key=lambda token: -len(spellings[token]))
        shortest = {spellings[token][:1]: token for token in longest_first}
        for token in (leaving, *shortest.values()):
            if token is not None and token != chosen and (attempt.writing.data, token) not in self._tried:
                self._tried.add((attempt.writing.data, token))
                odds, choice = float(logits[token] - logits[chosen]), attempt.describe(token, logits)
                self._forks.append(_Fork(token == leaving, odds, tuple(attempt.choices), choice))

    def _leaves(self, attempt: Attempt, token: int) -> bool:
        if token in self._task.ends:
            return self._plain(attempt.writing.data) not in self._rejected
        return not self._is_on_course(attempt.writing.data_with(token))

    def _is_on_course(self, data: bytes) -> bool:
        plain = self._plain(data)
        return any(text.startswith(plain) for text in self._rejected)

    def _plain(self, data: bytes) -> bytes:
        return unspaced(data.decode("latin-1")).encode("latin-1") if self._is_json else data

    def _value(self, text: str) -> str:
        """The same for every spelling of one value."""
        try:
            standard = self._task.request.shape.normalize(text)
        except ConstraintError:
            return self._plain(text.encode()).decode()
        return json.dumps(json.loads(standard), sort_keys=True) if self._is_json else standard
