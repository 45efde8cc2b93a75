import asyncio
import threading
from dataclasses import dataclass
from datetime import date

import pytest

from tuichat import Chat, Denied, ToolError, call, done, hole, listen, parallel, say, tool
from tuichat.testing import ScriptedModel


def bot_that(act):
    """Says all that `act(message)` has given so far, so that a replay's values show too."""

    async def bot():
        seen = []
        while True:
            message = yield listen()
            try:
                seen.append(await act(message))
            except ToolError as error:
                seen.append(error)
            yield say(repr(seen))

    return bot


class Mail:
    def __init__(self, **options):
        self.sent, self.questions, self.verdict = [], [], True

        @tool(**options)
        async def send(text: str) -> None:
            self.sent.append(text)
            if text == "hang":
                await asyncio.Event().wait()

        self.send = send

    def approve(self, question):
        self.questions.append(question)
        return self.verdict

    def chat(self, act=None):
        return Chat(bot_that(act or self.send), ScriptedModel({}), approve=self.approve)


@dataclass
class Page:
    day: date
    size: tuple[int, int]


class Throttled(ToolError):
    def __init__(self, service, seconds):
        super().__init__(f"{service}: wait {seconds}")


async def test_results_and_failures_are_the_same_live_and_replayed():
    runs = []

    @tool(read_only=True)
    def fetch(name: str) -> Page:
        runs.append(name)
        if name == "busy":
            raise Throttled("wiki", 3)
        return {"page": {"day": "2020-01-02", "size": [1, 2]}, "junk": 5}[name]

    async with Chat(bot_that(fetch), ScriptedModel({})) as chat:
        for name in ("page", "busy", "missing", "junk"):
            live = await chat.send(name)
        assert live.startswith(
            "[Page(day=datetime.date(2020, 1, 2), size=(1, 2)), Throttled('wiki: wait 3'), "
        )
        assert "fetch failed: KeyError" in live and "return annotation" in live
        assert [(use.name, use.arguments) for use in chat.last.calls] == [("fetch", {"name": "junk"})]
        assert await chat.redo() == live
    assert runs == ["page", "busy", "missing", "junk", "junk"]


async def test_a_tool_that_hangs_leaves_the_conversation_usable():
    release = threading.Event()

    @tool(read_only=True, timeout=0.05)
    def stall(text: str) -> bool:
        return release.wait() if text == "hang" else True

    async with Chat(bot_that(stall), ScriptedModel({})) as chat:
        assert "no result within 0.05 seconds" in await chat.send("hang")
        assert (await chat.send("go")).endswith("True]")
    release.set()


async def test_an_effect_needs_approval_once_or_for_the_conversation():
    mail = Mail()
    async with mail.chat() as chat:
        for mail.verdict in (False, "no", "once", "always", False):
            reply = await chat.send(f"to {len(chat.turns)}")
    assert mail.sent == ["to 3", "to 4", "to 5"]
    assert [question.arguments for question in mail.questions] == [{"text": f"to {n}"} for n in (1, 2, 3, 4)]
    assert reply.count("Denied") == 2


async def test_with_nobody_to_ask_an_effect_is_refused():
    mail = Mail()

    async def bot():
        await mail.send("hello")
        yield listen()

    with pytest.raises(Denied):
        async with Chat(bot, ScriptedModel({})):
            pass
    assert mail.sent == []


async def test_redoing_an_effect_asks_whatever_its_confirm():
    mail = Mail(confirm=False)
    async with mail.chat() as chat:
        await chat.send("one")
        await chat.reload(redo=True)
        assert (mail.sent, mail.questions) == (["one"], [])
        mail.verdict = False
        assert "Denied" in await chat.redo()
        assert "Denied" in await chat.redo()
        assert "already ran send" in mail.questions[1].caution
        await chat.send("two")
    assert mail.sent == ["one", "two"]


async def test_an_effect_without_a_result_may_have_happened():
    mail = Mail(confirm=False)
    async with mail.chat() as chat:
        turn = asyncio.create_task(chat.send("hang"))
        while not mail.sent:
            await asyncio.sleep(0)
        turn.cancel()
        await asyncio.wait([turn])
        mail.verdict = False
        await chat.send("hang")
        await chat.send("hang")
    assert mail.sent == ["hang"]
    assert all("may have happened" in question.caution for question in mail.questions)


async def test_redoing_a_stopped_turn_asks_if_its_message_was_sent_again_and_had_the_effect():
    mail, waiting = Mail(confirm=False), asyncio.Event()

    async def act(text):
        if not waiting.is_set():
            waiting.set()
            await asyncio.Event().wait()
        await mail.send(text)

    async with mail.chat(act) as chat:
        turn = asyncio.create_task(chat.send("one"))
        await waiting.wait()
        turn.cancel()
        await asyncio.wait([turn])
        stopped, mail.verdict = chat.turns[-1], False
        await chat.send("one")
        assert "Denied" in await chat.redo(stopped.id)
    assert mail.sent == ["one"]


@pytest.mark.parametrize("in_thread", [False, True])
async def test_only_the_outermost_tool_is_recorded_but_an_inner_effect_still_asks(in_thread):
    mail = Mail()

    def threaded(text: str) -> None:
        asyncio.run(mail.send(text))

    async def awaited(text: str) -> None:
        await mail.send(text)

    async with mail.chat(tool(read_only=True)(threaded if in_thread else awaited)) as chat:
        await chat.send("one")
        assert [use.effect for use in chat.last.calls] == [True]
        mail.verdict = False
        assert "Denied" in await chat.send("two")
    assert mail.sent == ["one"]


@pytest.mark.parametrize("read_only", [True, False])
async def test_each_inner_effect_asks_for_itself(read_only):
    mail = Mail()

    @tool(read_only=read_only)
    async def tidy(text: str) -> None:
        for letter in text:
            await mail.send(letter)

    def approve(question):
        mail.questions.append(question.arguments["text"])
        return question.arguments["text"] in ("abc", "a")

    async with Chat(bot_that(tidy), ScriptedModel({}), approve=approve) as chat:
        assert "Denied" in await chat.send("abc")
    assert (mail.sent, mail.questions[-2:]) == (["a"], ["a", "b"])


async def test_concurrent_calls_replay_by_their_arguments():
    @tool(read_only=True)
    async def slow(turns: int) -> int:
        for _ in range(turns):
            await asyncio.sleep(0)
        return turns

    async with Chat(bot_that(lambda text: asyncio.gather(slow(9), slow(1))), ScriptedModel({})) as chat:
        await chat.send("a")
        assert await chat.reload() is None
        assert await chat.send("b") == "[[9, 1], [9, 1]]"


async def test_a_chosen_call_runs_its_stub_and_replays():
    @tool(read_only=True)
    def double(number: int) -> int:
        raise NotImplementedError

    async def bot():
        while True:
            yield listen()
            chosen = yield hole("call", call(double))
            yield say(str(await chosen.run()))

    model = ScriptedModel({"call": ['{"function": "double", "arguments": {"number": 4}}']})
    async with Chat(bot, model, tools={"double": lambda number: number * 2}) as chat:
        assert await chat.send("go") == "8"
        assert await chat.reload() is None


CART = """
    import asyncio
    from functools import partial

    SHARED = []

    class Basket:
        def __init__(self):
            self.items = {}

        @tool(read_only=True)
        def put(self, item: str) -> None:
            self.items[item] = 1

    @tool(read_only=True)
    def add(cart: list[str], item: str) -> None:
        cart.append(item)

    @tool(read_only=True)
    def share(item: str) -> None:
        SHARED.append(item)

    @tool(read_only=True)
    async def count(cart: list[str]) -> int:
        return len(cart)

    async def bot():
        cart, basket, total, kept = [], Basket(), 0, keep(Basket)

        @tool(read_only=True)
        def capture(item: str) -> None:
            cart.append(item)

        @tool(read_only=True)
        def tally() -> None:
            nonlocal total
            total += 1

        item = yield listen()
        await CALL
        yield say(str([cart, SHARED]))
"""


@pytest.mark.parametrize(
    ("made", "changed"),
    [
        ("add(cart, item)", "cart"),
        ("asyncio.gather(capture(item), tally())", "cart total"),
        ("tool(partial(list.append, cart), name='push', read_only=True)(item)", "cart"),
        ("basket.put(item)", "basket"),
        ("share(item)", "SHARED"),
        ("count(cart)", ""),
        ("kept.put(item)", ""),
    ],
)
async def test_a_tool_that_changes_the_script_s_state_is_told_of_at_its_line(script, events, made, changed):
    path = script(CART.replace("CALL", made))
    async with Chat(path, ScriptedModel({}), on_event=events.append) as chat:
        await chat.send("tea")
    line = len(path.read_text().splitlines()) - 1
    told = sorted(text.partition(" changed while")[0] for text in events.warnings)
    assert told == [f"bot.py, line {line}: {name}" for name in changed.split()]


async def test_a_change_to_a_branch_s_own_variable_is_told_of_too(events):
    async def branch():
        found = []
        await tool(lambda: found.append(1), read_only=True)()
        yield done(found)

    async def bot():
        yield listen()
        yield parallel(branch())

    async with Chat(bot, ScriptedModel({}), on_event=events.append) as chat:
        await chat.send("Hi")
    [warning] = events.warnings
    assert "found changed while" in warning
