"""The kernel as a process: its socket, its signals and its end.

Two threads serve the socket, so that it is read and written even while a script holds the main thread.
"""

import asyncio
import gc
import os
import signal
import socket
import sys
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
from tuichat.kernel.dispatch import Dispatcher
from tuichat.kernel.messages import Command, Launch
from tuichat.kernel.printing import PrintCatcher
from tuichat.language.events import Event

BATCH_SECONDS = 0.025  # each batch wakes the screen, which competes with the model for a core
EXIT_SECONDS = 3.0


def main(descriptor: int) -> NoReturn:
    connection = socket.socket(fileno=descriptor)
    connection.set_inheritable(False)
    stream = connection.makefile("rb")
    try:
        launch = wire.read(stream)
    except (EOFError, OSError):
        os._exit(0)
    outbox: SimpleQueue[Event] = SimpleQueue()
    threading.Thread(target=_write, args=(connection, outbox), daemon=True).start()
    signal.signal(signal.SIGUSR1, _interrupt_script)
    gc.freeze()
    asyncio.run(_serve(launch, stream, outbox.put))
    os._exit(0)


async def _serve(launch: Launch, stream: BufferedIOBase, emit: Callable[[Event], None]) -> None:
    loop = asyncio.get_running_loop()
    prints = PrintCatcher(emit)
    sys.stdout, sys.stderr = prints.stdout, prints.stderr
    dispatcher = Dispatcher(launch, emit, prints.reset)

    def deliver(command: Command | None) -> None:
        loop.call_soon_threadsafe(dispatcher.receive, command)

    loop.add_signal_handler(signal.SIGTERM, dispatcher.receive, None)
    threading.Thread(target=_read, args=(stream, deliver), daemon=True).start()
    await dispatcher.serve()
    os._exit(0)  # all is saved; waiting for a model or a tool would only hold the GPU longer


def _read(stream: BufferedIOBase, deliver: Callable[[Command | None], None]) -> NoReturn:
    try:
        with suppress(EOFError, OSError):
            while True:
                deliver(wire.read(stream))
        deliver(None)
        for _ in range(10):
            time.sleep(EXIT_SECONDS / 10)
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
    finally:
        os._exit(1)


def _write(connection: socket.socket, outbox: SimpleQueue[Event]) -> None:
    with suppress(OSError):
        while True:
            batch = [outbox.get()]
            batch += [outbox.get() for _ in range(outbox.qsize())]
            connection.sendall(wire.frame(batch))
            time.sleep(BATCH_SECONDS)


def _interrupt_script(number: int, frame: FrameType | None) -> None:
    if in_script(frame):
        raise asyncio.CancelledError
