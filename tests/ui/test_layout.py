import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuichat.kernel.messages import MemoryUsed
from tuichat.language.events import Progress
from tuichat.language.generation import ModelInfo
from tuichat.ui.keys import Keymap
from tuichat.ui.layout.markdown import MarkdownStream, code_blocks, markdown_rows
from tuichat.ui.layout.rows import Fragment, fit, width_of, wrap_text
from tuichat.ui.layout.status import status_row
from tuichat.ui.layout.trace import Surroundings, trace_rows
from tuichat.ui.layout.viewport import Viewport
from tuichat.ui.state.status import Status
from tuichat.ui.state.timeline import Note, PassageBlock

FRAGMENTS = [
    "\n",
    "\n\n",
    "word ",
    "```",
    "```python\n",
    "1. ",
    "- ",
    "  ",
    "> ",
    "# ",
    "**",
    "`",
    "| a | b |\n",
]
FRAGMENTS += [
    "|-|-|\n",
    "===",
    "[x](y)",
    "![x](y)",
    "<a:b>",
    "~~",
    "鱻",
    "\t",
    "\x1b",
    "&#27;",
    "\r",
    "\u2028",
]
markdown = st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join)


def lines(rows):
    return ["".join(piece.text for piece in row).rstrip() for row in rows]


@given(st.text("ab 鱻🦉\n", max_size=80), st.integers(2, 20))
def test_wrapping_keeps_every_character_within_the_width(text, width):
    wrapped = lines(wrap_text(text, width))
    assert "".join("".join(wrapped).split()) == "".join(text.split())
    assert all(width_of([Fragment(line)]) <= width for line in wrapped)


@given(st.lists(st.text("ab 鱻\n", max_size=12), max_size=3), st.integers(0, 20))
def test_a_fitted_row_has_exactly_the_width(texts, width):
    assert width_of(fit(map(Fragment, texts), width)) == width


@settings(max_examples=150)
@given(markdown)
def test_a_stream_looks_the_same_however_it_was_split(text):
    stream = MarkdownStream()
    for end in range(len(text) + 1):
        stream.rows(text[:end], 30)
    whole = text + "\n\nend"
    assert lines(stream.rows(whole, 30)) == lines(markdown_rows(whole, 30))
    assert "\x1b" not in "".join(lines(markdown_rows(whole, 30)))


def test_half_a_closing_fence_is_never_shown():
    assert lines(MarkdownStream().rows("```\nx = 1\n``", 20)) == [" x = 1"]


@pytest.mark.parametrize(
    "text",
    ["<think>hm</think>", "List<int> &amp; more", "see [/var/log] and [/INST] and [/", "[1]: a-source", "4."],
)
def test_what_only_looks_like_markup_stays(text):
    assert lines(markdown_rows(text, 60)) == [text]


def test_markdown_blocks():
    text = "# Title\none\ntwo\n\n3. a\n   - b\n\n| k | v |\n|-|-|\n| **x** | [y](z) |\n\n"
    text += "```py\nif x:\n\n\tpass\n```"
    assert lines(markdown_rows(text, 30)) == [
        *("Title", "", "one", "two", "", "3. a", "   • b", ""),
        *("k  │ v", "───┼──────", "x  │ y (z)", ""),
        *(" if x:", "", "     pass"),
    ]
    assert code_blocks(text) == ["if x:\n\n\tpass\n"]


def test_a_window_lays_out_only_what_it_shows():
    laid_out = []

    def lay_out(block, width):
        laid_out.append(block)
        return wrap_text(block.text, width)

    window = Viewport(lay_out)
    window.blocks, window.width, window.height = [Note(f"{n}a\n{n}b") for n in range(10_000)], 20, 3
    assert lines(window.visible()) == ["9998b", "9999a", "9999b"]
    window.scroll(-2)
    window.blocks.append(Note("new"))
    assert lines(window.visible()) == ["9997b", "9998a", "9998b"]
    assert len(laid_out) == 3
    window.scroll(100)
    assert window.anchor is None


@pytest.mark.parametrize("width", [78, 198])
def test_the_status_line_has_every_fact(width):
    model = ModelInfo("granite-3b", "llama.cpp", "cuda:0", 8192)
    status = Status(model, memory=MemoryUsed(int(2.6 * 2**30), 80 * 2**30), speed=61.2, context_used=812)
    [line] = lines([status_row(status, Keymap({}), width)])
    assert line.startswith("granite-3b · llama.cpp · cuda:0 2.6/80 GB · 61 tok/s · context 812/8192")


@pytest.mark.parametrize(
    ("model", "memory", "told"),
    [
        (ModelInfo("m", "transformers", "cpu", 8192, gpu_unused=True), None, "cpu (GPU unused)"),
        (
            ModelInfo("gemma-4-26b", "llama.cpp", "cuda:0,1 + 30% cpu", 32768),
            MemoryUsed(45 * 2**30, 48 * 2**30),
            "cuda:0,1 + 30% cpu 45.0/48 GB",
        ),
    ],
)
def test_the_status_line_says_where_the_model_is(model, memory, told):
    [line] = lines([status_row(Status(model, memory=memory, speed=12), Keymap({}), 78)])
    assert told in line


def test_a_download_shows_its_size():
    status = Status(progress=Progress("Downloading x", 500_000_000, 2_100_000_000, "bytes"))
    [line] = lines([status_row(status, Keymap({}), 78)])
    assert line.startswith("Downloading x") and line.endswith("0.50/2.10 GB")


def test_a_folded_text_without_spaces_keeps_its_start_and_end():
    passage = PassageBlock("user", ["请 " + "读" * 500 + " 完"], id="text")
    assert "".join(lines(trace_rows(passage, 80, Surroundings(True, None)))).count("读") > 150
