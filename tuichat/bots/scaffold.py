"""Starts a new bot."""

import os
from pathlib import Path

from tuichat import paths
from tuichat.language.errors import TuichatError

SCAFFOLD = '''\
"""Notes the user's mood, then answers to suit it."""

from tuichat import answer, assistant, choice, end_message, hole, listen, system


async def bot():
    yield system("You are a helpful assistant. Answer briefly.")
    while True:
        yield listen()
        # A hole is hidden from the user: watch it in the trace.
        mood = yield assistant("The user seems ", hole("mood", choice("happy", "curious", "upset")), ".")
        yield end_message()
        if mood == "upset":
            yield system("Be especially kind.")
        yield answer(max_tokens=300)
'''


def is_path(name: str) -> bool:
    return name.lower().endswith(".py") or os.sep in name


def create_bot(name: str) -> Path:
    """Writes `name` among the user's own bots, or at that path. Never overwrites.

    Raises `ValueError` for a name that the list of bots would leave out.
    """
    if not is_path(name) and (not name.strip() or name[0] in "._-"):
        raise ValueError("it must start with a letter or a digit")
    path = Path(name).expanduser() if is_path(name) else paths.user_bots() / name
    path = path if path.suffix.lower() == ".py" else path.with_name(path.name + ".py")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(SCAFFOLD)
    except OSError as error:
        raise TuichatError(f"Cannot write {path}: {error.strerror}. Choose another name.") from None
    return path
