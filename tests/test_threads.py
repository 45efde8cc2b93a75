import asyncio
import threading

import pytest

from tuichat import threads
from tuichat.threads import in_thread, reports


async def test_reports_come_in_order_before_the_error():
    def work(job):
        for number in range(1000):
            job.report(number)
        raise SystemExit(3)

    seen = []
    with pytest.raises(RuntimeError, match="SystemExit"):
        await in_thread(work, seen.append)
    assert seen == list(range(1000))


async def test_only_the_first_two_reports_and_the_end_wake_the_loop_at_once(monkeypatch):
    monkeypatch.setattr(threads, "BATCH_SECONDS", 3600)
    loop, wakes, taken = asyncio.get_running_loop(), [], threading.Semaphore(0)
    wake = loop.call_soon_threadsafe
    monkeypatch.setattr(loop, "call_soon_threadsafe", lambda *call: wakes.append(1) or wake(*call))

    def work(job):
        for number in range(100):
            job.report(number)
            assert number > 1 or taken.acquire(timeout=30)

    seen = []
    async for number in reports(work):
        seen.append(number)
        taken.release()
    assert (seen, len(wakes)) == (list(range(100)), 3)
