from random import Random

import pytest
from textual import events

from tuichat.ui.input import InputParser

START, END, REPORT = "\x1b[200~", "\x1b[201~", "\x1b[3;7R"


def parsed(*reads, silence=0.0, answers=True):
    """Keys by name and pastes in a list. `silence` follows each read, and a long one the last."""
    parser, got = InputParser(lambda: None), []
    for read in (REPORT * answers, *reads):
        got += [*parser.feed(read), *parser.tick(silence)]
    got += [*parser.tick(60), *parser.tick(60)]
    return [
        one.key if isinstance(one, events.Key) else [one.text]
        for one in got
        if isinstance(one, events.Key | events.Paste)
    ]


@pytest.mark.parametrize("silence", [0, 0.5])
def test_a_paste_is_text_whatever_it_holds_and_however_it_is_split(silence):
    random = Random(0)
    pieces = ["a", "\r", "\x0f", "\x1b", "\x1b[31m", "\x1b[A", "\x1bOP", "\x1b[<0;1;1M", "\x1b[I", START, END]
    for _ in range(300):
        text = "".join(random.choices(pieces, k=random.randrange(12)))
        stream = START + text + END + REPORT
        cuts = sorted(random.sample(range(2, len(stream)), 6))
        reads = [stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        whole = text.replace(START, "").replace(END, "")
        assert parsed("x", *reads, "\r", silence=silence) == ["x", [whole], "enter"]


def test_a_stall_after_the_first_byte_looks_like_esc_but_the_paste_is_still_text():
    assert parsed(*START, "\x0f\r", END, silence=0.5) == ["escape", ["\x0f\r"]]
    assert parsed("\x1b", "[2", "00~\x0f", END, silence=5)[-1] == ["\x0f"]


def test_a_paste_cannot_end_itself_with_an_answer_of_its_own():
    assert parsed(START + "a" + END + REPORT + "\x0f" + END, silence=0.5) == [["a\x0f"]]


def test_a_terminal_that_never_answers_is_not_waited_for():
    assert parsed(START + "a" + END, "b", START + "c" + END, silence=0.5, answers=False) == [
        ["a"],
        "b",
        ["c"],
    ]


@pytest.mark.parametrize(
    ("reads", "keys"),
    [
        (["\x1b"], ["escape"]),
        (["\x1b", "[", "2"], ["escape", "left_square_bracket", "2"]),
        (["\x1b", "\x1b", "a"], ["escape", "escape", "a"]),
        (["\x1b[20", "~", "\x1b[A"], ["f9", "up"]),
    ],
)
def test_keys_that_begin_like_a_paste_stay_keys(reads, keys):
    assert parsed(*reads, silence=0.5) == keys
