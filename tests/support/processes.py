"""A bot that forks, and a way to see what it leaves behind."""

import subprocess

POOL_BOT = """
    import asyncio, multiprocessing, os, time
    from concurrent.futures import ProcessPoolExecutor
    from pathlib import Path
    from tuichat.testing import ScriptedModel

    FORK = multiprocessing.get_context("fork")
    POOL = ProcessPoolExecutor(1, FORK)

    def own_pid():
        print("in a worker")
        return os.getpid()

    @tool(read_only=True)
    def work() -> int:
        return POOL.submit(own_pid).result()

    @tool(read_only=True)
    def terminate() -> str:
        with FORK.Pool(1) as pool:
            pool.apply(os.getpid)
            pool.apply_async(time.sleep, [100])
            time.sleep(0.1)
        return "terminated"

    @tool(read_only=True)
    async def slow() -> None:
        Path(__file__).with_name("waiting").touch()
        await asyncio.sleep(100)

    async def bot():
        while True:
            text = yield listen()
            if text == "slow":
                yield answer(model=ScriptedModel({"answer": "Well."}))
                yield say("Wait.")
                await slow()
            if text == "sum":
                Path(__file__).with_name("summing").touch()
                sum(range(10**12))
            yield say(await terminate() if text == "terminate" else str(await work()))
"""


def is_running(pid):
    """A zombie is not: in a container, nothing may reap an orphan."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")
