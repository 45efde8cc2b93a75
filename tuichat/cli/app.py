"""`tuichat [BOT]`"""

import sys

import click

from tuichat.cli.options import (
    ModelChoice,
    bot_and_conversation,
    complete_bot,
    model_options,
    parameters_option,
    resume_options,
)
from tuichat.kernel.messages import Launch


@click.command("open")
@click.argument("bot", required=False, shell_complete=complete_bot)
@resume_options
@parameters_option
@model_options
def open_app(
    bot: str | None, latest: bool, resume: str | None, parameters: dict[str, str], choice: ModelChoice
) -> None:
    """Open the app on a bot, by name or path."""
    path, conversation = bot_and_conversation(bot, latest, resume)
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise click.UsageError("The app needs a terminal. In a pipe use `tuichat run`; over SSH, `ssh -t`.")
    from tuichat.ui.app import run

    sys.exit(run(Launch(str(path), conversation, choice.model, choice.options, parameters, choice.defaults)))
