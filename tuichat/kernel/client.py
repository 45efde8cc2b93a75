"""The screen's end: starts the kernel, passes commands and events, and brings it back if it dies.

The kernel leads a process group of its own, which is killed when it exits. Its end is known from the process
itself: a tool's forked workers keep its socket and its pipes open.
"""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tuichat.journal.locks import OWNER_VARIABLE
from tuichat.kernel import messages, wire
from tuichat.kernel.messages import Command, Launch
from tuichat.language.events import Event, TurnStarted

SIGNAL_AFTER = 0.4  # seconds without an answer to Stop
KILL_AFTER = 4.0
EXIT_SECONDS = 4.0
DRAIN_SECONDS = 1.0  # for the last events and output, should a process have left the group with the pipes
LOG_TAIL = 4096


class _Process(asyncio.SubprocessProtocol):
    """The kernel's exit, and the end of what it wrote."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = loop.create_future()
        self.drained: asyncio.Future[None] = loop.create_future()
        self.log = b""

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.log = (self.log + data)[-LOG_TAIL:]

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set_result(None)


class KernelClient:
    """Owns the kernel's process group, and the messages that no kernel has taken yet."""

    def __init__(self, launch: Launch, on_event: Callable[[Event], None]) -> None:
        self._launch = launch  # kept current, so that a new kernel goes on where the last one was
        self._on_event = on_event
        self._transport: asyncio.SubprocessTransport | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._supervisor: asyncio.Task[None] | None = None
        self._escalation: asyncio.Task[None] | None = None
        self._queued: list[Command] = []  # for the next kernel
        self._pending: list[str] = []  # messages whose turns have not begun
        self._had_work = False
        self._closing = False

    @property
    def pid(self) -> int | None:
        return self._transport.get_pid() if self._transport else None

    async def start(self) -> None:
        self._supervisor = asyncio.create_task(self._supervise())

    def send(self, command: Command) -> None:
        self._pending += _messages([command])
        if isinstance(command, messages.SwitchModel):
            self._launch = replace(self._launch, model=command.model)
        self._had_work |= isinstance(command, messages.Work)
        if self._writer:
            self._writer.write(wire.frame(command))
            if isinstance(command, messages.Stop) and not self._escalation:
                self._escalation = asyncio.create_task(self._escalate())
        elif not isinstance(command, messages.ReadAhead | messages.Stop):
            self._queued.append(command)
            if self._supervisor and self._supervisor.done() and not self._closing:
                self._supervisor = asyncio.create_task(self._supervise())

    async def close(self) -> None:
        """The kernel stops its turn, saves and exits; failing that, it is killed."""
        self._closing = True
        if self._writer:
            self._writer.write_eof()
        if self._supervisor:
            await asyncio.wait([self._supervisor], timeout=EXIT_SECONDS)
            self._signal(signal.SIGKILL)
            await self._supervisor

    async def _supervise(self) -> None:
        while not self._closing:
            reason = await self._run_kernel()
            if self._closing:
                return
            # Don't restart a kernel that crashed before its first command: it would only crash again.
            restarting, self._had_work = self._had_work, False
            # Messages sent after it died are not lost: they are queued for the next kernel.
            waiting = _messages(self._queued)
            lost, self._pending = self._pending[: len(self._pending) - len(waiting)], waiting
            self._on_event(messages.KernelDied(reason, restarting))
            self._on_event(messages.Idle())
            for message in lost:
                self._on_event(messages.Refused("The message was not sent.", message))
            if not restarting and not self._queued:
                return

    async def _run_kernel(self) -> str:
        """Returns why it ended."""
        ours, theirs = socket.socketpair()
        with theirs:
            transport, process = await asyncio.get_running_loop().subprocess_exec(
                _Process,
                *(sys.executable, "-P", "-m", "tuichat.kernel", str(theirs.fileno())),  # -P: not this folder
                stdin=asyncio.subprocess.PIPE,  # never written: it tells the kernel's watchdog that we live
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # the terminal's signals are the screen's to handle
                env={**os.environ, OWNER_VARIABLE: str(os.getpid())},
            )
        self._transport = transport
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        writer.writelines(wire.frame(value) for value in (self._launch, *self._queued))
        self._writer, self._queued = writer, []
        if self._closing:
            writer.write_eof()
        reading = asyncio.create_task(self._read(reader))
        await asyncio.wait([process.exited, reading], return_when=asyncio.FIRST_COMPLETED)
        unresponsive = self._escalation is not None
        self._end_escalation()
        self._writer = None
        await asyncio.wait([process.exited], timeout=DRAIN_SECONDS)  # its socket may close a moment before
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
            os.killpg(transport.get_pid(), signal.SIGKILL)
        await process.exited
        await asyncio.wait([reading, process.drained], timeout=DRAIN_SECONDS)
        reading.cancel()
        writer.close()
        transport.close()
        self._transport = None
        if unresponsive:
            return "The script would not stop, so its kernel was ended."
        return _death(transport.get_returncode() or 0, process.log)

    async def _read(self, reader: asyncio.StreamReader) -> None:
        with suppress(EOFError, ConnectionError):
            while True:
                for event in await wire.receive(reader):
                    self._deliver(event)

    def _deliver(self, event: Event) -> None:
        match event:
            case wire.Stopped():
                self._end_escalation()
                return
            case messages.Opened(conversation, bot):
                own = self._launch.parameters if bot == self._launch.bot else {}
                self._launch = replace(
                    self._launch, bot=bot, conversation=conversation or None, parameters=own
                )
            case messages.ScriptLoaded(path):
                self._launch = replace(self._launch, bot=path)
            case messages.Configured(parameters, defaults):
                self._launch = replace(self._launch, parameters=parameters, defaults=defaults, from_form=True)
            case TurnStarted(message=str(text)) | messages.Refused(unsent=str(text)) if text in self._pending:
                self._pending.remove(text)
        self._on_event(event)

    async def _escalate(self) -> None:
        """Interrupts a script that ignores Stop, and in the end kills its kernel."""
        await asyncio.sleep(SIGNAL_AFTER)
        for _ in range(round(KILL_AFTER / SIGNAL_AFTER)):
            self._signal(signal.SIGUSR1)
            await asyncio.sleep(SIGNAL_AFTER)
        self._signal(signal.SIGKILL)

    def _end_escalation(self) -> None:
        if self._escalation:
            self._escalation.cancel()
            self._escalation = None

    def _signal(self, number: int) -> None:
        if self._transport and self._transport.get_returncode() is None:
            with suppress(ProcessLookupError):
                os.kill(self._transport.get_pid(), number)


def _messages(commands: list[Command]) -> list[str]:
    """What the user wrote in them: new messages, and edits of old ones."""
    carriers = (command for command in commands if isinstance(command, messages.Send | messages.Redo))
    return [command.message for command in carriers if command.message is not None]


def _death(status: int, log: bytes) -> str:
    if status == -signal.SIGKILL:
        return "The kernel was killed. If memory ran out, try a smaller model or a lower --context."
    how = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
    last_lines = log.decode(errors="replace").strip().splitlines()[-3:]
    return "\n".join([f"The kernel {how}.", *last_lines])
