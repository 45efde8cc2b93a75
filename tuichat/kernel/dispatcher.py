"""Carries out the screen's commands: work in order, one piece at a time, and the rest at once."""

import asyncio
import itertools
import os
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tuichat.bots.saves import POLL_SECONDS, watch
from tuichat.journal.export import export
from tuichat.journal.history import History
from tuichat.kernel import messages, pinning, wire
from tuichat.kernel.cases import CaseRunner
from tuichat.kernel.messages import Command
from tuichat.kernel.model_loader import ModelLoader, described
from tuichat.kernel.names import public_names
from tuichat.kernel.training import TrainingProcess
from tuichat.kernel.workspace import Workspace
from tuichat.language.errors import ContextError, HistoryError, TuichatError
from tuichat.language.events import Approval, Event, TurnEnded, TurnStarted, Verdict

MOST_SERVED = 1_000  # in the list of conversations
_NOT_SENT = "Stopped before the message was sent."


class Dispatcher:
    """Owns the queue of work, the task that runs it, and the approvals that wait for an answer."""

    def __init__(
        self, launch: messages.Launch, emit: Callable[[Event], None], after_work: Callable[[], None]
    ) -> None:
        self._send = emit
        self._after_work = after_work
        self._models = ModelLoader(launch, self._emit, self._read_ahead)
        self._workspace = Workspace(launch, self._models, self._emit, self._ask)
        self._cases = CaseRunner(self._workspace, self._models.pool, emit)
        self._trainer = TrainingProcess(emit, self._cases.run_trained)
        self._waiting: deque[Command] = deque([messages.Open(launch.bot, launch.conversation)])
        self._wake = asyncio.Event()
        self._work: asyncio.Task[None] | None = None
        self._reading_ahead: asyncio.Task[None] | None = None
        self._typed = ""
        self._questions: dict[int, asyncio.Future[Verdict]] = {}
        self._question_numbers = itertools.count(1)
        self._became_turn = self._error_reported = self._closing = False

    async def serve(self) -> None:
        """Runs queued work until `receive(None)`."""
        saves = watch(self._workspace.changes, self._on_save, POLL_SECONDS)
        watchers = [asyncio.create_task(saves), asyncio.create_task(self._cases.watch())]
        while not self._closing:
            if not self._waiting:
                self._read_ahead()
                await self._wake.wait()
                self._wake.clear()
                continue
            if self._reading_ahead:
                self._reading_ahead.cancel()
            self._send(messages.Busy())
            self._work = asyncio.create_task(self._attempt(self._waiting.popleft()))
            self._share_model()
            await asyncio.wait([self._work])
            self._work = None
            self._share_model()
            self._after_work()
            self._models.report_memory()
            self._send(messages.Idle())
        for watcher in watchers:
            watcher.cancel()
        await self._workspace.close()

    def receive(self, command: Command | None) -> None:
        if command is None:
            self._closing = True
            self._cases.stop()
            self._trainer.stop()
            self._stop()
            self._wake.set()
        elif self._is_work(command):
            if isinstance(command, messages.SwitchModel) and self._work:
                self._models.pool.cancel_loading()  # a turn may be waiting for the old one's download
            self._waiting.append(command)
            self._wake.set()
        else:
            try:
                self._answer(command)
            except TuichatError as error:
                self._send(messages.Refused(str(error)))

    def interrupt(self) -> None:
        """A script would not give way. It may be the chat's, or a case's."""
        self._cases.stop()
        if self._work and not self._work.cancelling():
            self._work.cancel()

    def _is_work(self, command: Command) -> bool:
        if isinstance(command, messages.Delete):
            chat = self._workspace.chat
            return bool(chat and command.conversation in (chat.id, chat.original))
        return isinstance(command, messages.Work | messages.SwitchModel)

    def _answer(self, command: Command) -> None:
        match command:
            case messages.Stop(cases=True):
                self._cases.stop()
                self._send(wire.Stopped())
            case messages.Stop():
                self._stop()
            case messages.RunCases(asked):
                self._cases.run(asked)
            case messages.Train(stop=True):
                self._trainer.stop()
            case messages.Train():
                self._trainer.start(self._workspace.chat)
            case messages.Answer(question, verdict):
                if (future := self._questions.get(question)) and not future.done():
                    future.set_result(verdict)
            case messages.ReadAhead(text):
                self._typed = text
                self._read_ahead()
            case messages.Inspect(hole) if self._workspace.chat:
                details = self._workspace.chat.details(hole)
                self._send(messages.Inspected(hole, details.prompt, details.tokens))
            case messages.ListNames():
                self._send(messages.NamesListed(public_names()))
            case messages.ListModels():
                self._models.list_models()
            case _ if isinstance(command, messages.HistoryCommand):
                _on_history(command, self._send)

    async def _attempt(self, command: Command) -> None:
        self._became_turn = self._error_reported = False
        unsent = command.message if isinstance(command, messages.Send | messages.Redo) else None
        try:
            with self._cases.around(command):
                await self._do(command)
        except asyncio.CancelledError:
            if unsent is not None and not self._became_turn:
                self._send(messages.Refused(_NOT_SENT, unsent))
        except TuichatError as error:
            if unsent is not None and (not self._became_turn or isinstance(error, ContextError)):
                self._send(messages.Refused(str(error), unsent))
            elif not self._error_reported:
                self._send(messages.Refused(str(error)))
        except BaseException as error:  # report even our own bugs and go on: a restart would reload the model
            self._send(messages.Refused(described(error), None if self._became_turn else unsent))

    async def _do(self, command: Command) -> None:
        workspace = self._workspace
        match command:
            case messages.Open(bot, conversation):
                await workspace.open(Path(bot) if bot else None, conversation)
            case messages.Reload(path):
                await workspace.reload(Path(path) if path else None)
            case messages.Configure(parameters, options):
                if await workspace.configure(parameters, options):
                    self._cases.run_if_wanted()
            case messages.Send(message):
                self._typed = ""
                await (await workspace.open_chat()).send(message)
            case messages.Redo(turn, message):
                await (await workspace.open_chat()).redo(turn, message)
            case messages.Rerun():
                self._send(await pinning.rerun(await workspace.open_chat()))
            case messages.OfferPin(turn):
                self._send(await pinning.offer(await workspace.open_chat(), turn))
            case messages.PinTurn():
                self._send(await pinning.add(await workspace.open_chat(), command, self._cases.opened))
                self._cases.run()
            case messages.OpenCase(id):
                await self._cases.open(id)
            case messages.SetHole(hole, text):
                await (await workspace.open_chat()).set_hole(hole, text)
            case messages.Pick(branch):
                await (await workspace.open_chat()).pick(branch)
            case messages.SwitchBranch(turn):
                await (await workspace.open_chat()).switch(turn)
            case messages.SwitchModel(model):
                await self._cases.leave_model()
                await self._models.switch(model)
            case messages.Delete():
                await workspace.close()
                try:
                    _on_history(command, self._send)
                finally:
                    await workspace.open(None, None)

    def _stop(self) -> None:
        # Only messages leave the queue. A reload stays, since it may fix the turn that is being stopped.
        for command in list(self._waiting):
            if isinstance(command, messages.Send | messages.Redo):
                self._waiting.remove(command)
                if command.message is not None:
                    self._send(messages.Refused(_NOT_SENT, command.message))
        if self._work:
            self._work.cancel()
            self._work.add_done_callback(lambda task: self._send(wire.Stopped()))
        else:
            self._models.pool.cancel_loading()
            self._send(wire.Stopped())

    def _on_save(self) -> None:
        if not self._work and not self._waiting:
            self.receive(messages.Reload())

    def _emit(self, event: Event) -> None:
        self._became_turn |= isinstance(event, TurnStarted) and event.message is not None
        self._error_reported |= isinstance(event, TurnEnded) and event.error is not None
        self._send(event)
        self._cases.hear(event)

    async def _ask(self, approval: Approval) -> Verdict:
        number = next(self._question_numbers)
        self._questions[number] = asyncio.get_running_loop().create_future()
        self._send(messages.Asked(number, approval))
        self._share_model()
        try:
            return await self._questions[number]
        finally:
            del self._questions[number]
            self._share_model()

    def _share_model(self) -> None:
        """The cases have the model unless there is work, and it does not wait for the user."""
        if self._work and not self._questions:
            self._cases.gate.close()
        else:
            self._cases.gate.open()

    def _read_ahead(self) -> None:
        if self._reading_ahead:
            self._reading_ahead.cancel()
        if self._workspace.chat and not self._work and not self._waiting:
            self._reading_ahead = asyncio.create_task(self._workspace.chat.read_ahead(self._typed))


def _on_history(command: messages.HistoryCommand, emit: Callable[[Event], None]) -> None:
    with History() as history:
        match command:
            case messages.ListConversations(query, served):
                found = history.search(query, served, MOST_SERVED if served else -1)
                emit(messages.ConversationsListed(query, tuple(found)))
            case messages.Rename(conversation, title):
                history.rename(conversation, title)
            case messages.Delete(conversation):
                if history.has(conversation):  # a new one is not saved yet
                    history.delete(conversation)
            case messages.Export(conversation, format, path):
                emit(_write_new(Path(path).expanduser().absolute(), export(history, conversation, format)))


def _write_new(path: Path, text: str) -> messages.Reported:
    try:
        with open(path, "x", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
            file.write(text)
    except OSError as error:
        raise HistoryError(f"Cannot write {path}: {error.strerror}. Choose another name.") from error
    return messages.Reported(f"Exported to {path}.")
