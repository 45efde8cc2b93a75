"""Bots written to files, for tests that edit and reload them."""

from textwrap import dedent

from tuichat.language.events import Notice


def write_bot(path, source):
    """The bot's source starts on line 2."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("from tuichat import *\n" + dedent(source).lstrip("\n"))
    return path


def edit(path, old, new):
    source = path.read_text()
    assert old in source
    path.write_text(source.replace(old, new))


class Events(list):
    def of(self, kind):
        return [event for event in self if isinstance(event, kind)]

    @property
    def warnings(self):
        return [notice.text for notice in self.of(Notice) if notice.warning]
