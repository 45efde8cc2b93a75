"""`tuichat bots` and `tuichat new`"""

import shlex

import click

from tuichat.bots.resolve import list_bots
from tuichat.bots.scaffold import create_bot, is_path
from tuichat.terminal import printable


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
    try:
        path = create_bot(name)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="NAME") from None
    click.echo(printable(str(path)))
    click.echo(
        printable(f"Open it with: tuichat open {shlex.quote(str(path) if is_path(name) else name)}"), err=True
    )
