"""The fields of a request, without those that this server's model has refused."""

import re
from dataclasses import dataclass, field, replace

from tuichat.language.generation import Think
from tuichat.models.remote.connection import BadRequest
from tuichat.models.remote.dialects import Dialect, Json

_OPTIONAL = ("stream_options", "min_tokens", "max_completion_tokens")
_ABOUT_THINKING = re.compile(r"think|reasoning|chat_template_kwargs", re.IGNORECASE)


@dataclass(frozen=True)
class Fields:
    dialect: Dialect
    limit_field: str
    refused: frozenset[str] = frozenset()
    # What is sent in place of a setting that was refused. By its repr, since True equals 1.
    thinks: dict[str, Think | None] = field(default_factory=dict)

    def taken(self, think: Think | None) -> Think | None:
        while repr(think) in self.thinks:
            think = self.thinks[repr(think)]
        return think

    def for_think(self, think: Think | None) -> Json:
        if (think := self.taken(think)) is None:
            return {}
        budget = self.dialect.budget_field
        return self.dialect.think(think) | ({budget: think} if budget and type(think) is int else {})

    def body(self, sampling: Json, think: Think | None, limit: int, extras: Json) -> Json:
        """`sampling` has the options' own names."""
        dialect = self.dialect
        body = {name: sampling[own] for own, name in dialect.sampling.items() if own in sampling}
        if dialect.has_min_tokens:  # to these servers, -1 is no top_k, and a top_p of 0 is an error
            body |= {name: off for name, off in (("top_k", -1), ("top_p", 1e-6)) if body.get(name) == 0}
        body |= {self.limit_field: limit, "stream_options": {"include_usage": True}}
        body |= self.for_think(think) | extras
        if "min_tokens" in body:
            body["min_tokens"] = min(body["min_tokens"], limit)
        return {name: value for name, value in body.items() if name not in self.refused}

    def after(self, refusal: BadRequest, body: Json, think: Think | None) -> "Fields | None":
        """Without one field that the refusal names, whatever it says of it. None if it names none."""
        named = {str(refusal.parameter), *re.findall(r"\w+", refusal.reason)}
        if "max_tokens" in named and "max_tokens" in body:
            return replace(self, limit_field="max_completion_tokens")
        if "max_tokens" in named:  # OpenAI's name for either field
            named.add("max_completion_tokens")
        # Of two that cannot both be set, temperature stays.
        for name in reversed((*self.dialect.sampling.values(), *_OPTIONAL)):
            if name in named and name in body:
                return replace(self, refused=self.refused | {name})
        think = self.taken(think)
        if think is None or not _ABOUT_THINKING.search(" ".join(named)):
            return None
        plainer = None if isinstance(think, bool) else True
        return replace(self, thinks=self.thinks | {repr(think): plainer})

    def joined(self, other: "Fields") -> "Fields":
        """Requests in flight each learn by themselves."""
        limit_field = min(self.limit_field, other.limit_field, key=self.dialect.max_tokens.__eq__)
        return Fields(self.dialect, limit_field, self.refused | other.refused, self.thinks | other.thinks)

    def notes(self, model: str, sampling: Json, think: Think | None) -> tuple[str, ...]:
        names = self.dialect.sampling
        lost = [own for own in sampling if own not in names or names[own] in self.refused]
        notes = [f"{model} takes no {', '.join(lost)}, so it got none"] if lost else []
        if repr(think) in self.thinks and not (type(think) is int and self.taken(think)):
            notes.append(f"{model} does not take think={think!r}, so it thinks as much as it does by itself")
        return tuple(notes)
