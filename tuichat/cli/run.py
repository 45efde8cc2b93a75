"""`tuichat run`"""

from functools import partial

import click

from tuichat.bots.script import load_script
from tuichat.cli.console import Console
from tuichat.cli.each import run_each
from tuichat.cli.headless import files_option, is_piped, read_message, run_with_models, standard_input
from tuichat.cli.options import (
    ModelChoice,
    bot_and_conversation,
    complete_bot,
    model_options,
    parameters_option,
    resume_options,
)
from tuichat.language.attachments import Attachment, UserMessage, as_message
from tuichat.models.pool import ModelPool
from tuichat.runtime.chat import Chat


@click.command()
@click.argument("bot", shell_complete=complete_bot)
@click.argument("messages", nargs=-1, metavar="[MESSAGE]...")
@files_option
@click.option("--each", is_flag=True, help="A fresh conversation and a JSON row for each line of stdin.")
@click.option(
    "--input", "column", metavar="FIELD", help="With --each: stdin is JSONL or CSV; sends this field."
)
@click.option("--events", is_flag=True, help="Prints the event stream as JSON Lines.")
@click.option("--yes", is_flag=True, help="Approves every tool that has effects.")
@resume_options
@parameters_option
@model_options
def run(
    bot: str,
    messages: tuple[str, ...],
    paths: tuple[str, ...],
    each: bool,
    column: str | None,
    events: bool,
    yes: bool,
    latest: bool,
    resume: str | None,
    parameters: dict[str, str],
    choice: ModelChoice,
) -> None:
    """Run a bot without the screen: one turn for each message.

    With no message, stdin is one. Files join the first. Replies go to stdout, and all else to stderr.
    """
    if each and (messages or paths or events or latest or resume):
        raise click.UsageError(
            "--each reads stdin and writes rows: it takes no MESSAGE, -f, --events, -c or --resume."
        )
    if column is not None and not each:
        raise click.UsageError("--input names a field of the rows that --each reads: add --each.")
    path, conversation = bot_and_conversation(bot, latest, resume)
    files = as_message("", paths).files
    console = Console(replies=not each, as_events=events, yes=yes)
    new_chat = partial(
        Chat, parameters=parameters, approve=console.approve, on_event=console.show, **choice.defaults
    )

    async def converse(models: ModelPool) -> None:
        chat = new_chat(path, models, history=True, resume=conversation)
        try:
            await chat.open()
            await models.get()
            await chat.start()
            if messages or files or conversation or not chat.ended:
                for message in _messages(messages, files, console):
                    await chat.send(message)
        finally:
            await chat.close()

    async def each_line(models: ModelPool) -> None:
        await run_each(partial(new_chat, load_script(path), models), models, console, column)

    run_with_models(choice, console, each_line if each else converse)


def _messages(given: tuple[str, ...], files: tuple[Attachment, ...], console: Console) -> list[str]:
    if given:
        return [UserMessage(given[0], files), *given[1:]]
    if files:
        return [UserMessage(read_message() if is_piped() else "", files)]
    if standard_input().isatty():
        console.note("tuichat: type a message, then Ctrl+D.")
    message = read_message()
    if not message.strip():
        console.note("tuichat: standard input was empty, so no message was sent.")
        return []
    return [message]
