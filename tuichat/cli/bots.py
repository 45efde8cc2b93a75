"""`tuichat bots` and `tuichat new`"""

import os
import shlex
from pathlib import Path

import click

from tuichat import paths
from tuichat.bots.resolve import list_bots
from tuichat.language.errors import TuichatError
from tuichat.terminal import printable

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


@click.command()
def bots() -> None:
    """List the shipped bots and your own."""
    found = list_bots()
    width = max((len(bot.name) for bot in found), default=0)
    for bot in found:
        click.echo(printable(f"{bot.name:{width}}  {bot.description}{'' if bot.shipped else ' (yours)'}"))


@click.command()
@click.argument("name")
def new(name: str) -> None:
    """Start a new bot.

    It is NAME among your own bots, or a path that ends in .py."""
    is_path = name.lower().endswith(".py") or os.sep in name
    if not is_path and (not name.strip() or name[0] in "._-"):
        raise click.BadParameter("it must start with a letter or a digit", param_hint="NAME")
    path = Path(name).expanduser() if is_path else paths.user_bots() / name
    path = path if path.suffix.lower() == ".py" else path.with_name(path.name + ".py")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(SCAFFOLD)
    except OSError as error:
        raise TuichatError(f"Cannot write {path}: {error.strerror}. Choose another name.") from None
    click.echo(printable(str(path)))
    click.echo(
        printable(f"Open it with: tuichat open {shlex.quote(str(path) if is_path else name)}"), err=True
    )
