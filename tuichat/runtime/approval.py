"""Decides whether a tool may run for real."""

import asyncio
from difflib import get_close_matches

from tuichat.journal.records import ToolRecord
from tuichat.language.errors import Denied, TuichatError
from tuichat.language.events import Approval, Notice
from tuichat.language.tools import LISTING, Tool
from tuichat.runtime.config import Config
from tuichat.runtime.turn import TurnRun


class Approvals:
    """Owns one turn's questions to the user, and asks them one at a time."""

    def __init__(self, config: Config, run: TurnRun) -> None:
        self._config = config
        self._run = run
        self._asking = asyncio.Lock()

    async def require(self, tool: Tool, call: ToolRecord, outermost: ToolRecord, is_approved: bool) -> None:
        """Returns if the call may go ahead. Each effect is asked about for itself, however deep it is.

        One that `is_approved` already is asked about only if it may be a repeat.
        """
        self.check_stubs(tool)
        if tool.read_only:
            return
        async with self._asking:
            approved = self._run.journal.approved
            caution = None if self._config.effects else self._caution(call, outermost)
            if not caution and (is_approved or not tool.confirm or tool.approval_key in approved):
                return
            with self._run.failing():  # the caller's fault, which a script must not take for the tool's
                verdict = await self._config.ask(Approval(tool.name, call.arguments, caution))
            if verdict == "deny":
                raise Denied(f"{tool.name} was not approved. {caution or ''}".strip())
            if verdict == "always" and tool.approval_key not in approved:
                approved.append(tool.approval_key)

    def _caution(self, call: ToolRecord, outermost: ToolRecord) -> str | None:
        """Why this effect may be a repeat, if it may."""
        journal = self._run.journal
        earlier = journal.effects_at_risk(self._run.turn)
        earlier += [
            effect for effect in journal.abandoned_effects() if effect.key in (call.key, outermost.key)
        ]
        for effect in earlier:
            if not effect.has_outcome:
                return f"An earlier call to {effect.name} gave no result: it may have happened."
        if ran := [effect for effect in earlier if effect.effect]:
            return f"An earlier try at this turn already ran {ran[-1].name}."
        return f"A case or a rerun withheld {earlier[-1].name}. It may have run before." if earlier else None

    def check_stubs(self, tool: Tool) -> None:
        """A stub whose name fits no tool may have been meant for this one."""
        stubs, namespace = self._config.stubs, self._run.script.namespace
        if not stubs or tool.name in stubs or tool.name == LISTING:  # its tools do not exist yet
            return
        names = {other.name for other in Tool.instances if namespace.sees(other.__module__)}
        for name in sorted(stubs.keys() - names):
            near = get_close_matches(name, names, n=1)
            problem = f"There is a stub for {name!r}, but no tool of that name."
            problem += f" Did you mean {near[0]!r}?" if near else ""
            if not tool.read_only:
                self._run.fail(TuichatError(f"{tool.name} did not run. {problem}"))
            self._run.notify(Notice(problem, warning=True))
