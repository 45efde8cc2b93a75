"""Which model wrote which reply."""

from tuichat.kernel.messages import Opened
from tuichat.language.events import Event, Rebuilt, TurnEnded, TurnStarted


class Authors:
    """Remembers the branches that have left the screen too, since a reply is compared with those."""

    def __init__(self) -> None:
        self.previous: dict[str, str] = {}  # by turn: the model of the reply that it redoes
        self._by_reply: dict[str, str] = {}
        self._models: set[str] = set()

    @property
    def differ(self) -> bool:
        return len(self._models) > 1

    def apply(self, event: Event) -> None:
        match event:
            case Opened():
                self.previous, self._by_reply, self._models = {}, {}, set()
            case Rebuilt(past):
                for happened in past:
                    self.apply(happened)
            case TurnStarted(turn=turn, previous_reply=str(reply)):
                self.previous[turn] = self._by_reply.get(reply, "")
            case TurnEnded(reply=reply, model=model) if reply and model:
                self._by_reply[reply] = model
                self._models.add(model)
