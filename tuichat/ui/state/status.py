"""The facts behind the status line."""

import math
from dataclasses import dataclass, field

from tuichat.kernel.messages import KernelDied, MemoryUsed, ModelFailed, Opened, TrainingProgress
from tuichat.language.events import Event, HoleEnded, ModelReady, Progress, Rebuilt, TurnEnded, TurnStarted
from tuichat.language.generation import ModelInfo


@dataclass
class Status:
    model: ModelInfo | None = None
    model_failed: bool = False
    progress: Progress | None = None
    training: str | None = None  # its latest line, while it runs
    memory: MemoryUsed | None = None
    speed: float | None = None  # tokens a second, over the last turn's holes
    context_used: int = 0
    _hole_seconds: float = field(default=0.0, repr=False)

    def apply(self, event: Event) -> None:
        match event:
            case Progress():
                self.progress = None if event.finished else event
            case ModelReady(info):
                self.model, self.model_failed, self.progress = info, False, None
                self.memory = self.speed = None
            case ModelFailed() | KernelDied():
                self.model = self.progress = self.memory = self.speed = None
                self.model_failed = isinstance(event, ModelFailed) or not event.restarting
                self.training = None if isinstance(event, KernelDied) else self.training
            case TrainingProgress(progress):
                self.training = progress
            case MemoryUsed():
                self.memory = event
            case Opened():
                self.context_used = 0
            case Rebuilt(past):
                self.context_used = next((_used(e) for e in reversed(past) if _used(e)), 0)
            case TurnStarted():
                self._hole_seconds = 0.0
            case HoleEnded():
                self._hole_seconds += event.seconds
            case TurnEnded():
                self.context_used = _used(event) or self.context_used
                if event.generated_tokens and self._hole_seconds and event.status == "done":
                    seconds = min(self._hole_seconds, event.seconds or math.inf)  # branches' holes overlap
                    self.speed = event.generated_tokens / seconds


def _used(event: Event) -> int:
    return event.prompt_tokens + event.generated_tokens if isinstance(event, TurnEnded) else 0
