from tests.support.screen import running
from tests.support.scripts import write_bot
from tuichat.bots.resolve import find_bot
from tuichat.journal.history import History
from tuichat.kernel.messages import Form, Open
from tuichat.language.events import TurnEnded
from tuichat.testing import ScriptedModel
from tuichat.ui.dialogs.form import FormDialog

BOT = """
    async def bot(times: int, word: str = "ha"):
        while True:
            yield listen()
            yield say(word * times)
"""


def replies(user):
    return [end.reply for end in user.kernel.events.of(TurnEnded) if end.reply]


def is_open(user):
    return isinstance(user.app.screen, FormDialog)


async def test_a_missing_parameter_opens_the_form_and_a_wrong_value_keeps_it_open(tmp_path):
    bot = write_bot(tmp_path / "laugh.py", BOT)
    async with running(bot, ScriptedModel({})) as user:
        await user.until(lambda: is_open(user))
        await user.do("x", "enter")
        assert is_open(user) and "'x' is no value for 'times'" in user.words
        await user.do("backspace", "2", "down", "down", "down", *"-1", "enter")
        assert is_open(user) and "temperature must be a number from 0" in user.words
        await user.do("backspace", "backspace", "enter")
        assert not is_open(user)
        await user.say("a")
        assert replies(user) == ["haha"]

        bot.write_text(bot.read_text().replace("times: int", "times: int, end").replace("* times", "+ end"))
        await user.until(lambda: is_open(user))
        await user.do("!", "enter")
        await user.say("b")
        assert replies(user)[-1] == "ha!" and user.app.session.problem is None

        write_bot(bot, BOT)
        await user.until(lambda: len(user.kernel.events.of(Form)[-1].parameters) == 2)
        await user.until(lambda: not user.app.session.busy)
        await user.do("ctrl+n")
        assert not is_open(user) and user.app.session.problem is None


async def test_settings_hold_for_this_chat_and_new_ones_but_not_for_saved_ones():
    model = ScriptedModel({"answer": "ok"})
    async with running(find_bot("chat"), model) as user:
        await user.say("old")
        old = user.app.session.conversation
        await user.do("ctrl+n")
        await user.say("one")
        await user.press(*"/sampling", "enter")
        await user.do(*"Be odd.", "tab", *"off", "tab", "0", "enter")
        await user.say("two")
        prompt = model.prompts[-1]
        assert [message.text for message in prompt.messages[:4]] == ["Be odd.", "one", "ok", "two"]
        with History() as history:
            setup = history.read(user.app.session.conversation).setup
        assert (setup.parameters, setup.options) == (
            {"system": "Be odd."},
            {"think": False, "temperature": 0},
        )
        await user.do("ctrl+n")
        await user.say("new")
        assert model.prompts[-1].messages[0].text == "Be odd." and model.prompts[-1].think is False
        user.app.session.send(Open(conversation=old))
        await user.until(lambda: user.app.session.conversation == old and not user.app.session.busy)
        await user.say("again")
        assert "helpful" in model.prompts[-1].messages[0].text
        assert user.kernel.events.of(Form)[-1].options == {}
