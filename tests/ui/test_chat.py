import asyncio

from tests.support.screen import turn, using
from tuichat.kernel import messages
from tuichat.kernel.messages import Answer, Asked, Busy, Redo, Refused, Send
from tuichat.language import events
from tuichat.language.events import Approval, Rebuilt, Shown, TurnEnded, TurnStarted
from tuichat.language.generation import ModelInfo

MARKUP = "see [/var/log] and [/INST] and [/"


async def test_keys_in_a_burst_keep_their_order(bot):
    async with using(bot) as user:
        await user.press(*"ab", "backspace", "c", "ctrl+j", "d", "enter", *"next")
        assert user.sent(Send) == [Send("ac\nd")]
        assert user.composer.text == "next"
        assert "waiting: ac d" in user.screen


async def test_a_refused_message_comes_back_before_what_was_typed_since(bot):
    async with using(bot) as user:
        await user.press(*"long", "enter", *"more")
        await user.work(Refused("It does not fit.", "long"))
        assert user.composer.text == "long\nmore"
        assert "✗ It does not fit." in user.screen and "waiting" not in user.screen


async def test_a_paste_does_not_send_and_a_huge_one_is_folded(bot):
    huge = "word " * 200_000
    async with using(bot) as user:
        await user.paste("one\r\ntwo\rthree\x1b\n")
        await user.paste(huge)
        assert user.sent(Send) == [] and "1,000,000 characters" in user.screen
        await user.press("enter")
        assert user.sent(Send) == [Send("one\ntwo\nthree\n" + huge)]


async def test_drafts_go_out_while_typing_goes_on(bot):
    async with using(bot) as user, asyncio.timeout(30):
        while len(user.sent(messages.ReadAhead)) < 2:
            await user.press("a")
        assert user.composer.text.startswith(user.sent(messages.ReadAhead)[-1].text)


async def test_recall_and_editing_leave_the_draft_as_it_was(bot):
    async with using(bot) as user:
        await user.work(*turn("t1", "first", "1"), *turn("t2", "second", "2"))
        await user.press(*"draft", "up", "up")
        assert user.composer.text == "first"
        await user.press("down", "down")
        assert user.composer.text == "draft"
        await user.press("shift+tab", "up", "e", "!", "enter")
        assert user.sent(Redo) == [Redo("t1", "first!")]
        assert user.composer.text == "draft"


async def test_branches(bot):
    async with using(bot) as user:
        await user.work(*turn("b", "hi", "new words", branches=("a", "b", "c"), previous_reply="old words"))
        assert "Was old words" in user.words and "Bot new words" in user.words and "2/3" in user.screen
        await user.press("shift+tab", "right")
        await user.work(Rebuilt(tuple(turn("c", "hi", "third", branches=("a", "b", "c")))))
        assert "3/3" in user.screen and "new words" not in user.screen
        await user.press("r", "escape", "ctrl+r")
        assert user.sent(messages.Work) == [messages.SwitchBranch("c"), Redo("c"), Redo()]


async def test_stopped_failed_and_cut_replies_are_marked(bot):
    async with using(bot) as user:
        await user.work(*turn("1", "a", "x", status="stopped"), *turn("2", "b", "y", cuts=("the answer",)))
        await user.work(*turn("3", "c", "", status="failed", error="Boom.", line=7))
        for mark in ("■ stopped", "✂ the answer was cut short", "✗ failed at line 7: Boom.", "7✗"):
            assert mark in user.screen
        await user.emit(Busy(), TurnStarted("4", "d"), Shown("half"))
        await user.press("escape")
        await user.emit(messages.KernelDied("The kernel crashed.", True))
        assert user.sent(messages.Stop) and "Bot half ■ stopped" in " ".join(user.chat.split())
        await user.emit(messages.Idle())
        await user.work(Rebuilt(tuple(turn("5", "e", "", status="failed", error="a.py, line 2: No", line=2))))
        assert "The kernel crashed." in user.chat and "✗ failed: a.py, line 2: No" in user.chat


async def test_markup_is_literal_everywhere(bot):
    async with using(bot, (240, 50)) as user:
        await user.work(*turn("1", MARKUP, MARKUP), Refused(MARKUP))
        await user.emit(Asked(1, Approval(MARKUP, {"text": MARKUP})))
        assert user.screen.count(MARKUP) == 7  # chat 3, trace 2, question 2
        await user.press("ctrl+n", "f8")
        listed = events.ConversationListing("c9", MARKUP, str(bot), 0)
        await user.emit(messages.ConversationsListed("", (listed,)))
        assert f"▸ {MARKUP}" in user.screen
        await user.press("ctrl+d")
        assert f"Delete “{MARKUP}”?" in user.screen


async def test_a_fence_split_over_chunks_ends_as_the_same_screen(bot):
    chunks = ["Try:\n``", "`python\nx = '''a\nb'''\n`", "`", "`\nDone."]
    reply, end = "".join(chunks), TurnEnded("1", "done", "".join(chunks))
    async with using(bot) as user:
        await user.emit(TurnStarted("1", "hi"))
        for chunk in chunks:
            await user.emit(Shown(chunk))
        await user.emit(end)
        streamed = user.screen
        await user.emit(Rebuilt((TurnStarted("1", "hi"), Shown(reply), end)))
        assert user.screen == streamed and "b'''" in streamed and "`" not in streamed


async def test_a_reader_who_scrolled_up_stays_there(bot):
    past = [event for n in range(250) for event in turn(f"t{n}", f"question {n}", f"reply {n}")]
    async with using(bot, (80, 24)) as user:
        await user.emit(Rebuilt(tuple(past)), Busy(), TurnStarted("live", "code"), Shown("```python\n"))
        await user.press("pageup", "pageup")
        reading = user.screen.splitlines()[:18]
        for n in range(3):
            await user.emit(Shown("x = 1\n" * 100))
            await user.press(str(n))
        assert [line.rstrip(" ▐") for line in user.screen.splitlines()[:18]] == [
            x.rstrip(" ▐") for x in reading
        ]
        assert "012" in user.screen and "more below" in user.screen
        await user.press("shift+tab", "home")
        assert "question 0" in user.screen
        await user.press("end")
        assert "x = 1" in user.screen


async def test_typing_cannot_answer_a_question(bot):
    approval = Approval(
        "send_mail", {"to": "a@b.c", "body": "x " * 900 + "\u202eEND"}, "It may have happened."
    )
    async with using(bot, (80, 24)) as user:
        await user.emit(Busy(), Asked(7, approval))
        await user.press(*"yes a", "enter", "y", "tab", "enter", "escape")
        assert user.sent(Answer) == []
        await user.press("f3")
        assert "Run send_mail?" in user.screen and "may have happened" in user.screen
        assert "there is more" in user.screen and user.composer.text == "y"
        await user.press(*["pagedown"] * 5)
        assert r"\u202eEND" in user.screen
        await user.press("ctrl+g", "ctrl+g")
        await user.emit(Asked(8, Approval("carry_over", caution="Begin again?", kind="carry_over")))
        await user.press("ctrl+n")
        assert "Answer the question first" in user.screen and not user.sent(messages.Open)
        await user.press("ctrl+d")
        await user.emit(Asked(9, approval), messages.Idle())
        await user.press("ctrl+o")
        assert user.sent(Answer) == [Answer(7, "always"), Answer(8, "deny")]


async def test_a_reply_or_its_code_is_copied_or_written_to_a_file(bot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reply = "é🦉\n```\none\n```\n```\ntwo\n```"
    async with using(bot) as user:
        await user.work(*turn("1", "hi", reply))
        await user.press("shift+tab", "c")
        assert user.app.clipboard == reply
        await user.press("b", "down", "enter")
        assert user.app.clipboard == "two\n"
        await user.press("w", "enter", "enter", "w", "down", "enter", *"reply.md", "enter")
        assert "File exists" in user.screen
        assert (tmp_path / "reply.md").read_text() == reply


async def test_the_model_and_why_it_was_taken(bot):
    info = ModelInfo("small", "llama.cpp", "cpu", 2048, True, ("big cannot be downloaded.",))
    async with using(bot, (80, 24)) as user:
        await user.emit(events.ModelReady(info))
        await user.work(*turn("1", "a", "b", prompt_tokens=80, generated_tokens=20))
        assert "big cannot be downloaded." in user.screen
        assert "small · llama.cpp (converted) · cpu · 40 tok/s · context 100/2048" in user.screen


async def test_the_input_follows_the_cursor_past_its_last_row(bot):
    async with using(bot) as user:
        for number in range(12):
            await user.paste(f"\nrow-{number}")
            assert f"row-{number}" in user.screen


async def test_a_slash_opens_the_palette_and_a_path_can_still_be_typed(bot):
    async with using(bot) as user:
        await user.press("/")
        assert "Commands" in user.screen
        await user.press(*"new conv", "enter", *"/home/me is a/b", "enter", "/")
        await user.paste("etc\nhosts")
        assert user.sent(messages.Work) == [messages.Open(str(bot)), Send("/home/me is a/b")]
        assert user.composer.text == "/etc\nhosts"


async def test_only_the_code_in_a_message_is_styled(bot):
    async with using(bot) as user:
        await user.work(*turn("1", "# is *`f`* ok?\n```python\ndef f(): pass\n```\n- yes", "Yes."))
        styles = {piece.text: piece.style for row in user.app.bench.chat.view.rows for piece in row}
        assert styles["def"] == "block keyword" and styles["# is *"] == styles["- yes"] == "strong"
        assert "# is *f* ok?" in user.chat and "`" not in user.chat


async def test_replies_name_their_models_once_there_are_two(bot):
    async with using(bot, (80, 24)) as user:
        first = turn("1", "a", "first", model="small")
        await user.work(*first, *turn("2", "b", "old", model="small"))
        assert "by small" not in user.chat
        await user.work(Rebuilt(tuple(first)), *turn("3", "b", "new", model="large", previous_reply="old"))
        assert "first by small You b Was old by small Bot new by large" in " ".join(user.chat.split())


async def test_a_search_of_the_history_shows_what_matched(bot):
    async with using(bot, (80, 24)) as user:
        await user.press("f8", *"owl")
        listed = [
            events.ConversationListing(f"c{n}", f"chat {n}", str(bot), 0, f"Owl {n}") for n in range(20)
        ]
        await user.emit(messages.ConversationsListed("owl", tuple(listed)))
        await user.press(*["down"] * 19)
        lines = user.screen.splitlines()
        assert "Owl 19" in lines[next(y for y, line in enumerate(lines) if "▸ chat 19" in line) + 1]
