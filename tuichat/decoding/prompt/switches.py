"""The variables with which a chat template switches thinking, and sets its effort or its budget.

Families name them differently, so the names come from the template's source. One counts only if the template
takes its values and writes something else for them.
"""

import re
from collections.abc import Sequence

from tuichat.decoding.prompt.template import ChatTemplate, Variables
from tuichat.language.generation import Think

_SWITCH = re.compile(r"\b(?:enable_|disable_)?(?:thinking|reasoning)(?:_mode)?\b")
_EFFORT = re.compile(r"\b(?:thinking|reasoning)_(?:effort|strength)\b")
_BUDGET = re.compile(r"\b(?:thinking|reasoning)_budget\b")
_POSITIONS = ((True, False), ("enabled", "disabled"))
_LEAST = ("none", "no_think", "minimal")
_LEVELS = ("low", "medium", "high", "xhigh", "max")
_NONSENSE = "\ue002"


class Switches:
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._on, self.off = self._probe_switch()
        self._budget = self._probe_budget()
        self._efforts = self._probe_efforts()
        self.off = self.off or self._efforts.get("none") or ({self._budget: 0} if self._budget else {})
        self.exist = bool(self.off or self._efforts)

    def takes(self, effort: str) -> bool:
        return effort in self._efforts

    def variables(self, think: Think | None) -> Variables:
        """What a prompt is rendered with."""
        return {} if think is None else self.off if self.off and not think else self.on(think)

    def on(self, think: Think | None) -> Variables:
        """The same, with the switch on. Where there is no way to say off, that gets the least effort."""
        if think is False and not self.off:
            think = "low"
        if isinstance(think, str) and self.takes(think):
            return {**self._on, **self._efforts[think]}
        budget = {self._budget: think} if self._budget and type(think) is int else {}
        return {**self._on, **budget}

    def _text(self, variables: Variables) -> str:
        return self._template.probe([self._template.message("user", "Hi")], variables)

    def _differ(self, first: Variables, second: Variables) -> bool:
        return len({"", self._text(first), self._text(second)}) == 3

    def _names(self, pattern: re.Pattern[str]) -> Sequence[str]:
        return sorted(set(pattern.findall(self._template.source)))

    def _probe_switch(self) -> tuple[Variables, Variables]:
        for name in self._names(_SWITCH):
            for on, off in _POSITIONS:
                if self._differ({name: on}, {name: off}):
                    return (
                        ({name: off}, {name: on}) if name.startswith("disable") else ({name: on}, {name: off})
                    )
        return {}, {}

    def _probe_budget(self) -> str | None:
        return next((name for name in self._names(_BUDGET) if self._differ({name: 0}, {name: 512})), None)

    def _probe_efforts(self) -> dict[str, Variables]:
        """By level. "none" is there if a level means no thought at all."""
        for name in self._names(_EFFORT):
            if efforts := self._levels_of(name):
                # Where the default is no thought, "on" needs a level too.
                if "none" in efforts and not self._on and not self._differ({}, efforts["none"]):
                    self._on = efforts.get("medium", {})
                return efforts
        flags = {
            level: {f"{level}_effort": True}
            for level in _LEVELS
            if f"{level}_effort" in self._template.source
        }
        return {level: flag for level, flag in flags.items() if self._differ(self._on, {**self._on, **flag})}

    def _levels_of(self, name: str) -> dict[str, Variables]:
        def text(level: str) -> str:
            return self._text({**self._on, name: level})

        unknown = text(_NONSENSE)
        if _NONSENSE in unknown:  # it prints any word, and its model knows these
            return {level: {name: level} for level in _LEVELS[:3]}
        known = [level for level in (*_LEAST, *_LEVELS) if text(level) not in ("", unknown)]
        efforts: dict[str, Variables] = {}
        for index, level in enumerate(_LEVELS[:3]):
            # A template that refuses a level gets the next above it. One that ignores it keeps its default.
            if taken := [one for one in ((level,) if unknown else _LEVELS[index:]) if one in known]:
                efforts[level] = {name: taken[0]}
        if known and known[0] in _LEAST:
            efforts["none"] = {name: known[0]}
        return efforts
