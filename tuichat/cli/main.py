"""The `tuichat` command. Exit status: 0 done, 1 failed, 2 wrong usage."""

import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from typing import Any, NoReturn

import click
from click.shell_completion import BashComplete, CompletionItem, FishComplete, ZshComplete

from tuichat.cli.options import (
    ModelChoice,
    bot_and_conversation,
    complete_bot,
    model_options,
    parameters_option,
    resume_options,
)
from tuichat.language.errors import ParameterError, TuichatError
from tuichat.terminal import printable

# Each is imported when it is used, so that the app's first frame waits for none of the others.
_MODULES = {
    "open": "main",
    "run": "run",
    "eval": "eval",
    "train": "train",
    "gen": "gen",
    "serve": "serve",
    "new": "bots",
    "bots": "bots",
    "models": "models",
    "history": "history",
    "export": "history",
    "doctor": "doctor",
    "completion": "main",
}
_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f"tuichat.cli.{_MODULES[cmd_name]}")
        found = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in found if command.name == cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = args and args[0] in (*_MODULES, "-h", "--help", "--version")
        return super().parse_args(
            ctx, args if own or (ctx.resilient_parsing and not args) else ["open", *args]
        )

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        commands = super().shell_complete(ctx, incomplete)
        bots = complete_bot(ctx, None, incomplete)
        return commands + [item for item in bots if item.type == "plain" or not commands]

    def invoke(self, ctx: click.Context) -> Any:
        # Caught here, before click turns them into "Aborted!" and status 1.
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
        except KeyboardInterrupt as interrupt:
            _exit_now(128 + getattr(interrupt, "number", signal.SIGINT))
        except BrokenPipeError:
            _exit_now(128 + signal.SIGPIPE)
        except TuichatError as error:
            click.echo(f"tuichat: {printable(str(error))}", err=True)
            ctx.exit(2 if isinstance(error, ParameterError) else 1)
        return result


def _exit_now(status: int) -> NoReturn:
    """Waits for no thread, and flushes nothing. A tool's worker processes would wait for work for good."""
    if multiprocessing := sys.modules.get("multiprocessing"):
        for worker in multiprocessing.active_children():
            worker.kill()
    os._exit(status)


@click.group(
    cls=_Commands,
    subcommand_metavar="[BOT | COMMAND] [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="tuichat", message="tuichat %(version)s")
def tuichat() -> None:
    """A terminal workshop for scripted chatbots.

    With no command, opens the app: `tuichat BOT` is short for `tuichat open BOT`.
    """
    if not gc.isenabled():  # the command is imported by now, and what that made need never be scanned
        gc.freeze()
        gc.enable()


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
    from tuichat.kernel.messages import Launch
    from tuichat.ui.app import run

    sys.exit(run(Launch(str(path), conversation, choice.model, choice.options, parameters, choice.defaults)))


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the shell completion script.

    Use it as: eval "$(tuichat completion bash)"
    """
    click.echo(_SHELLS[shell](context.find_root().command, {}, "tuichat", "_TUICHAT_COMPLETE").source())


def main() -> None:
    gc.disable()
    if sys.stderr is None:  # closed
        sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    if sys.stdout is None:
        sys.exit("tuichat: Standard output is closed. To discard it, send it to /dev/null.")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as standard input is, whatever the locale
    try:
        tuichat(prog_name="tuichat")
    except OSError as error:  # a full disk, or a stream that is not open that way
        cause = ": ".join(map(str, filter(None, [error.filename, error.strerror or error])))
        with suppress(OSError):
            click.echo(f"tuichat: {printable(cause)}.", err=True)
        _exit_now(1)
