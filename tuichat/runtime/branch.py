"""Where in a turn a step runs: in the script's main line, or in a branch of `parallel`, `vote` or `best`."""

import hashlib
from dataclasses import dataclass, field

from tuichat.journal.records import BranchPath, HoleRecord
from tuichat.language.events import branch_id
from tuichat.language.generation import Sampling
from tuichat.language.options import HoleOptions
from tuichat.language.request import BranchPlace
from tuichat.language.steps import Branches, Steps
from tuichat.runtime.stack import Stack
from tuichat.runtime.turn import Outcome

# Primes, for a random stream of each branch's own that is small enough to add to a server's seed.
_STREAM_STEP, _STREAMS = 1_009, 1_000_003


@dataclass(eq=False)
class Branch:
    """Owns what its steps have given so far. With the defaults, it is the main line."""

    stack: Stack
    outcome: Outcome = field(default_factory=Outcome)
    path: BranchPath = ()
    id: str | None = None  # in the events
    stream: int = 0
    places: tuple[BranchPlace, ...] = ()
    must_vary: bool = False  # it is, or is in, a sample after the first
    has_varied: bool = False  # a hole has been written since that sample began
    is_scored: bool = False  # a `best` needs its holes' logprobs
    is_spare: bool = False  # the journal says that it did not count, so it goes only as far as its records
    is_over: bool = False
    forks: int = 0  # how many of its steps have branched
    holes: list[HoleRecord] = field(default_factory=list)  # that gave a value
    hidden: "hashlib._Hash" = field(default_factory=hashlib.sha256)  # of its hidden text

    def child(self, step: Branches, fork: str, index: int, count: int, generator: Steps) -> "Branch":
        """One of the `count` branches of its latest fork, which has that id."""
        is_sample = step.kind != "parallel"
        return Branch(
            self.stack.fork(generator),
            path=(*self.path, self.forks, index),
            id=branch_id(fork, index),
            stream=(self.stream * _STREAM_STEP + index) % _STREAMS,
            places=(*self.places, BranchPlace(fork, is_sample, index, count)),
            must_vary=self.must_vary or (is_sample and index > 0),
            has_varied=self.has_varied and not is_sample,
            is_scored=self.is_scored or (step.kind == "best" and not step.key),
            is_spare=self.is_spare,
        )

    def adopt(self, child: "Branch", keeps_text: bool) -> None:
        """Takes a finished branch's values as its own."""
        self.stack.window.join(child.stack.window, keeps_text)
        self.outcome.holes.update(child.outcome.holes)
        self.outcome.prompt = child.outcome.prompt or self.outcome.prompt
        self.holes += child.holes
        self.has_varied |= child.has_varied

    def options(self, defaults: HoleOptions, own: HoleOptions) -> HoleOptions:
        """A hole's options here. Greedy samples would all be the same, so all but the first are warmed.

        A hole may still ask to be greedy after one that has sampled, as when it reads off an answer.
        """
        options: HoleOptions = {**defaults, **own}
        stays_greedy = self.has_varied and "temperature" in own
        if self.must_vary and options.get("temperature") == 0 and not stays_greedy:
            return {"seed": 0, **options, "temperature": Sampling().temperature}
        return options
