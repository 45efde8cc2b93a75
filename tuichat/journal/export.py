"""A saved conversation, written for people or for programs."""

import json
import re
from pathlib import Path
from typing import Any, Literal

from tuichat.journal import encoding
from tuichat.journal.database import FORMAT_VERSION
from tuichat.journal.history import History
from tuichat.journal.records import Setup, Turn
from tuichat.journal.tree import Journal
from tuichat.language.attachments import as_message
from tuichat.terminal import printable
from tuichat.text import file_text

Format = Literal["markdown", "json"]


def export(history: History, conversation: str, format: Format) -> str:
    title, journal = history.find(conversation).title, history.read(conversation)
    return _markdown(title, journal) if format == "markdown" else _json(title, journal)


def _markdown(title: str, journal: Journal) -> str:
    """What the user saw, on the current path. The pictures are embedded, at the end."""
    blocks, addresses = [f"# {title}"], {}
    for turn in journal.path(journal.head):
        if turn.message is not None:
            blocks.append("## You")
            for image in as_message(turn.message).images:
                name, key = re.sub(r"[\[\]\\`<]", r"\\\g<0>", image.name), image.digest[:16]
                blocks.append(f"![{name}][{key}]")
                addresses[key] = f"[{key}]: {image.url}"
            blocks.append(turn.message)
        marks: list[str] = [turn.status] if turn.status in ("stopped", "failed") else []
        marks += [f"{cut} was cut at the token limit" for cut in turn.cuts]
        marks += [f"the hole {name!r} was overridden" for name in turn.overridden]
        if turn.reply or marks:
            blocks += [f"## {Path(journal.setup.bot).stem}", turn.reply, *(f"*({mark})*" for mark in marks)]
    return printable("\n\n".join(filter(len, [*blocks, *addresses.values()]))) + "\n"


def _json(title: str, journal: Journal) -> str:
    """Every turn, with hidden holes and tool calls. A turn's `setup` is an index into `setups`."""
    setups: list[Setup] = []
    for turn in journal.turns.values():
        if turn.setup and turn.setup not in setups:
            setups.append(turn.setup)
    document = {
        "format": FORMAT_VERSION,
        "id": journal.id,
        "title": title,
        **_plain_setup(journal.setup),
        "source": file_text(journal.setup.files.get(journal.setup.bot, b"")),
        "approved": journal.approved,
        "created": journal.created,
        "head": journal.head,
        "setups": [_plain_setup(setup) for setup in setups],
        "turns": [_plain_turn(turn, setups) for turn in journal.turns.values()],
    }
    return json.dumps(document, indent=2) + "\n"


def _plain_turn(turn: Turn, setups: list[Setup]) -> dict[str, Any]:
    plain = encoding.plain_turn(turn, without={"setup"})
    for record in plain["records"]:
        record.pop("exact", None)  # it may hold a result's secrets
    return {**plain, "setup": turn.setup and setups.index(turn.setup)}


def _plain_setup(setup: Setup) -> dict[str, Any]:
    return {
        **encoding.plain(setup),
        "files": {path: file_text(content) for path, content in setup.files.items()},
    }
