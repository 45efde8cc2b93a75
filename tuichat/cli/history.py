"""`tuichat history` and `tuichat export`"""

from datetime import datetime
from pathlib import Path

import click

from tuichat.journal import export as exporting
from tuichat.journal.history import History
from tuichat.terminal import printable


@click.command()
@click.argument("query", nargs=-1)
@click.option("--served", is_flag=True, help="Lists the chats of `serve`, troubled ones first.")
@click.option("--rename", nargs=2, metavar="ID TITLE", help="Gives a conversation a new title.")
@click.option("--delete", metavar="ID", help="Deletes a conversation for good.")
def history(query: tuple[str, ...], served: bool, rename: tuple[str, str] | None, delete: str | None) -> None:
    """List or search saved conversations.

    Newest first: all, or those with every word of QUERY, each with the text that matches.
    """
    if sum(map(bool, (query, rename, delete is not None))) > 1:
        raise click.UsageError("Give only one of QUERY, --rename and --delete.")
    with History() as store:
        if rename:
            store.rename(*rename)
        elif delete is not None:
            store.delete(delete)
        else:
            for found in store.search(" ".join(query), served):
                when = datetime.fromtimestamp(found.updated).strftime("%Y-%m-%d %H:%M")
                about = found.title + f"  “{found.excerpt}”" * (found.excerpt not in found.title)
                about += f"  ({found.trouble})" if served and found.trouble else ""
                click.echo(printable(f"{found.id}  {when}  {Path(found.bot).stem:12}  {about}"))


@click.command()
@click.argument("id")
@click.option("--format", type=click.Choice(["markdown", "json"]), default="markdown", show_default=True)
def export(id: str, format: exporting.Format) -> None:
    """Print a conversation as Markdown or JSON.

    Markdown has what the user saw, and JSON the whole journal."""
    with History() as store:
        click.echo(exporting.export(store, id, format), nl=False)
