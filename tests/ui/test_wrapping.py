from random import Random

from rich.cells import cell_len
from textual.document._document import Document

from tests.support.screen import using
from tuichat.ui.widgets.wrapping import HangingDocument

LONG = "        yield say(" + ", ".join(f"word{number}" for number in range(20)) + ")"


def test_every_row_fits_and_every_place_has_a_cell_of_its_own():
    random = Random(0)
    for _ in range(60):
        pieces = random.choices(["a", "word", " ", "(", ")", "語", "x" * 30], k=random.randrange(30))
        line, width = random.choice(["", "    ", "\t", " " * 40]) + "".join(pieces), random.randrange(12, 50)
        wrapped = HangingDocument(Document(f"short\n{line}"), width)
        sections = wrapped.get_sections(1)
        for y, section in enumerate(sections, 1):
            assert section or not line
            assert wrapped.hang_at(y) + cell_len(section.expandtabs(4)) <= width
        for column in range(0, len(line) + 1, 3):
            assert wrapped.offset_to_location(wrapped.location_to_offset((1, column))) == (1, column)


async def test_a_wrapped_line_is_indented_and_the_cursor_and_mouse_follow(bot):
    bot.write_text(f"if x:\n{LONG}\nend\n")
    async with using(bot, (80, 24)) as user:
        editor = user.editor
        await user.press("f2")
        first, second = user.screen.split("\n")[2:4]
        assert len(second) - len(second.lstrip()) == first.index("yield") + 2

        def under(x):
            return LONG.index(second[x:].split()[0]), x - editor.region.x

        start, x = under(second.index("word"))
        await user.pilot.click(editor, offset=(x + 1, 2))
        assert editor.cursor_location == (1, start + 1)
        assert editor.cursor_screen_offset == (editor.region.x + x + 1, 3)
        await user.press("shift+up")
        assert editor.selection == ((1, start + 1), (1, LONG.index("yield") + 3))
        await user.pilot.click(editor, offset=(x - 3, 2))
        await user.press("Z")
        assert editor.document[1] == f"{LONG[:start]}Z{LONG[start:]}"
        assert user.screen.split("\n")[3].index("Z") == second.index("word")
        await user.press("home")
        assert editor.cursor_location == (1, 8)
        await user.press("end")
        assert editor.cursor_location == (1, len(LONG) + 1)
