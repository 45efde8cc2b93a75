"""The kernel as a process: its socket, its signals and its end.

Two threads serve the socket, so that it is read and written even while a script holds the main thread.
Neither can run while a script is in C code that holds the GIL, so a watchdog process outlasts the app.
"""

import asyncio
import gc
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from io import BufferedIOBase
from queue import SimpleQueue
from types import FrameType
from typing import NoReturn

from tuichat.bots.namespace import in_script
from tuichat.kernel import wire
from tuichat.kernel.dispatcher import Dispatcher
from tuichat.kernel.messages import Command, Launch
from tuichat.kernel.prints import PrintCatcher
from tuichat.language.events import Event
from tuichat.signals import handling

BATCH_SECONDS = 0.025  # each batch wakes the screen, which competes with the model for a core
INTERRUPT_SECONDS = 0.3
ORPHAN_SECONDS = 1  # to save in, once the app has died; less than a new app waits for the lock


def main(descriptor: int) -> NoReturn:
    _start_watchdog()
    connection = socket.socket(fileno=descriptor)
    connection.set_inheritable(False)
    stream = connection.makefile("rb")
    try:
        launch = wire.read(stream)
    except (EOFError, OSError):
        os._exit(0)
    outbox: SimpleQueue[Event] = SimpleQueue()
    threading.Thread(target=_write, args=(connection, outbox), daemon=True).start()
    gc.freeze()
    asyncio.run(_serve(launch, stream, outbox.put))


def _start_watchdog() -> None:
    """Standard input is a pipe that only the app holds open. When it closes, our process group is killed."""
    watch = f"read _; sleep {ORPHAN_SECONDS}; kill -s KILL -- -{os.getpid()}"
    subprocess.Popen(watch, shell=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)


async def _serve(launch: Launch, stream: BufferedIOBase, emit: Callable[[Event], None]) -> NoReturn:
    loop = asyncio.get_running_loop()
    prints = PrintCatcher(emit)
    prints.install()
    dispatcher = Dispatcher(launch, emit, prints.reset)

    def deliver(command: Command | None) -> None:
        loop.call_soon_threadsafe(dispatcher.receive, command)

    def on_signal(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGTERM:
            deliver(None)
        if in_script(frame):  # which may never come back to the event loop
            loop.call_soon_threadsafe(dispatcher.interrupt)
            raise asyncio.CancelledError

    with handling(on_signal, signal.SIGTERM, signal.SIGUSR1):
        threading.Thread(target=_read, args=(stream, deliver), daemon=True).start()
        await dispatcher.serve()
        os._exit(0)  # all is saved; waiting for a model or a tool would only hold the GPU longer


def _read(stream: BufferedIOBase, deliver: Callable[[Command | None], None]) -> NoReturn:
    with suppress(EOFError, OSError):
        while True:
            deliver(wire.read(stream))
    deliver(None)
    while True:  # until we exit, or the client or the watchdog kills us
        time.sleep(INTERRUPT_SECONDS)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)


def _write(connection: socket.socket, outbox: SimpleQueue[Event]) -> None:
    with suppress(OSError):
        while True:
            batch = [outbox.get()]
            batch += [outbox.get() for _ in range(outbox.qsize())]
            connection.sendall(wire.frame(batch))
            time.sleep(BATCH_SECONDS)
