"""The script's variables at the end of each turn."""

import pytest

from tuichat import Chat, ScriptError
from tuichat.language.events import Rebuilt, VariablesRead
from tuichat.runtime import variables
from tuichat.testing import ScriptedModel

BOT = """
    async def confirm(state):
        question = "Sure?"
        yield done((yield listen()))

    async def bot():
        state, limit = {"slots": {}}, 3
        while True:
            text = yield listen()
            if text == "book":
                sure = yield confirm(state)
            elif text != "nothing":
                state["slots"][text] = 1 / len(text)
"""


def changed(event):
    return {f"{one.function}.{one.name}": one.text for one in event.variables if one.changed}


async def test_each_turn_gives_them_as_they_were_then_live_and_on_replay(script, events):
    path = script(BOT)
    async with Chat(path, ScriptedModel({}), on_event=events.append, variables=True, history=True) as chat:
        for message in ("a", "nothing", "", "nothing", "book", "yes"):
            try:
                await chat.send(message)
            except ScriptError:
                assert message == ""
    live = events.of(VariablesRead)
    assert [changed(event) for event in live] == [
        {"bot.state": "{'slots': {}}", "bot.limit": "3"},
        {"bot.state": "{'slots': {'a': 1.0}}", "bot.text": "'a'"},
        {"bot.text": "'nothing'"},
        {},
        {"bot.text": "'book'", "confirm.state": "{'slots': {'a': 1.0}}", "confirm.question": "'Sure?'"},
        {"bot.sure": "'yes'"},
    ]
    assert {one.name for one in live[3].variables} == {"state", "limit", "text"}
    async with Chat(path, ScriptedModel({}), on_event=events.append, variables=True, resume=chat.id):
        assert [event for event in events.of(Rebuilt)[-1].events if isinstance(event, VariablesRead)] == live


VALUES = """
    import datetime, enum, threading
    from dataclasses import dataclass, field
    from pydantic import BaseModel, SecretStr

    class Stuck:
        def __init__(self):
            self.items = []

        def __repr__(self):
            raise SystemExit

        __reduce__ = __reduce_ex__ = __repr__

    class Hostile:
        def __getattribute__(self, name):
            raise RuntimeError

    @dataclass(slots=True)
    class Slots:
        day: datetime.date
        key: str = field(default="hidden", repr=False)

    class Login(BaseModel):
        name: str
        key: SecretStr

    def doubled(times):
        return [inner := doubled(times - 1), inner] if times else []

    async def bot():
        x = FIRST
        yield listen()
        yield listen()
        CHANGE
        yield listen()
"""


@pytest.mark.parametrize(
    ("first", "change", "shown"),
    [
        ("Stuck()", "x.items.append(1)", "Stuck(items=[1])"),
        ("[Hostile()]", "x.append(1)", "[<Hostile>, 1]"),
        ("Slots(datetime.date.min)", "x.key = 'other'", "Slots(day=datetime.date(1, 1, 1))"),
        ("Login(name='a', key='k')", "x.name = 'b'", "Login(name='b', key=SecretStr('**********'))"),
        ("{1: threading.Lock()}", "x[2] = {enum.Enum('E', 'A').A}", "{1: <lock>, 2: {E.A}}"),
        ("dict.fromkeys(range(2000), 0)", "x[1500] = 1", "19: 0, … 1,980 more}"),
        ("list(range(1_000_000))", "x[-1] = 'new'", "999998, 'new']"),
        ("{'text': 'a' * 10**7, 'step': 1}", "x['step'] = 2", "aaa'…, 'step': 2}"),
        ("[0]; x.append(x)", "x[0] = 1", "[1, [1, "),
        ("doubled(200)", "x.append(1)", ", 1]"),
        ("10**5000", "x += 1", "<int>"),
        ("ValueError('no')", "x = ValueError('\\x1b')", "ValueError('\\x1b')"),
    ],
)
async def test_any_value_gives_a_short_text_and_shows_its_change(script, events, first, change, shown):
    path = script(VALUES.replace("FIRST", first).replace("CHANGE", change))
    async with Chat(path, ScriptedModel({}), on_event=events.append, variables=True) as chat:
        await chat.send("same")
        await chat.send("change")
    _, same, after = events.of(VariablesRead)
    text = changed(after)["bot.x"]
    assert not changed(same) and shown in text and len(text) <= 2 * variables.LENGTH + 1


async def test_they_are_read_only_when_asked_for(script, events, monkeypatch):
    monkeypatch.delattr(variables.Variables, "read")
    async with Chat(script(BOT), ScriptedModel({}), on_event=events.append, inspect=True) as chat:
        await chat.send("a")
        await chat.reload()
    assert not events.of(VariablesRead)
