"""Runs `tuichat train` beside the chat. The process is in the kernel's group, so it ends with the kernel."""

import asyncio
import json
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tuichat.kernel import form, messages
from tuichat.kernel.model_loader import described
from tuichat.language.errors import TuichatError
from tuichat.language.events import Event
from tuichat.runtime.chat import Chat

COMMAND = (sys.executable, "-P", "-m", "tuichat", "train")  # -P: not this folder
STOP_SECONDS = 5.0  # to clean up in, before it is killed


class TrainingProcess:
    """Owns the training process. `on_kept` gets the bot, and the ids of cases fixed and broken."""

    def __init__(self, emit: Callable[[Event], None], on_kept: Callable[[Path, Any, Any], None]) -> None:
        self._emit = emit
        self._on_kept = on_kept
        self._task: asyncio.Task[None] | None = None

    def start(self, chat: Chat | None) -> None:
        if chat is None:
            raise TuichatError("The script does not load, so it cannot be trained.")
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._train(chat.script.path, list(_arguments(chat))))

    def stop(self) -> None:
        if self._task and not self._task.cancelling():
            self._task.cancel()

    async def _train(self, bot: Path, arguments: list[str]) -> None:
        self._emit(messages.TrainingProgress("Starting to train…"))
        try:
            report = json.loads(await self._run(arguments))
            self._emit(messages.Reported(report["summary"], "success" if report["kept"] else "note"))
            if report["kept"]:
                self._on_kept(bot, report["fixed"], report["broken"])
        except asyncio.CancelledError:
            self._emit(messages.Reported("Training was stopped.", "note"))
        except Exception as error:
            self._emit(messages.Refused(f"Training failed. {described(error)}"))
        self._emit(messages.TrainingProgress(None))

    async def _run(self, arguments: list[str]) -> bytes:
        process = await asyncio.create_subprocess_exec(
            *COMMAND, *arguments, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
        assert process.stdout and process.stderr
        output, last = asyncio.create_task(process.stdout.read()), ""
        try:
            async for line in process.stderr:
                last = line.decode(errors="replace").strip() or last
                self._emit(messages.TrainingProgress(last))
            status = await process.wait()
        finally:
            with suppress(ProcessLookupError, TimeoutError):
                process.send_signal(signal.SIGINT)
                await asyncio.wait_for(process.wait(), STOP_SECONDS)
            with suppress(ProcessLookupError):
                process.kill()
        if status < 0:
            raise TuichatError(f"Its process was ended ({signal.strsignal(-status)}): memory may be short.")
        if status:
            raise TuichatError(last.removeprefix("tuichat: "))
        return await output


def _arguments(chat: Chat) -> Iterator[str]:
    """The chat's bot, model and parameters, as the command line takes them."""
    models, defaults = chat.config.models, chat.config.defaults
    given = {"model": models.lasting_name, **asdict(models.options)}
    given["models"] = given.pop("catalogue")
    given |= {name.replace("_", "-"): defaults.get(name) for name in ("temperature", "max_tokens", "think")}
    yield from (str(chat.script.path), "--json", *["--untrained"] * (defaults.get("trained") is False))
    yield from (
        f"--{name}={messages.option_text(value)}" for name, value in given.items() if value is not None
    )
    yield from (f"--set={name}={form.as_typed(value)}" for name, value in chat.config.parameters.items())
