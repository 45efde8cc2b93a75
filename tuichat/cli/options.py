"""Options that several commands share."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click
from click.shell_completion import CompletionItem

from tuichat.bots.resolve import DEFAULT_BOT, bot_today, find_bot, list_bots
from tuichat.language.generation import ModelOptions, parse_think

if TYPE_CHECKING:  # it imports the shapes, which the first frame must not wait for
    from tuichat.language.options import DefaultOptions

Command = Callable[..., Any]


@dataclass(frozen=True)
class ModelChoice:
    """What `model_options` hands a command, as `choice`."""

    model: str | None
    options: ModelOptions
    defaults: "DefaultOptions"
    rival: str | None = None  # a second -m, to compare with


def complete_bot(context: click.Context, parameter: object, start: str) -> list[CompletionItem]:
    return _completions([CompletionItem(bot.name, help=bot.description) for bot in list_bots()], start)


def complete_model(context: click.Context, parameter: click.Parameter, start: str) -> list[CompletionItem]:
    from tuichat.models.store.listing import list_models

    return _completions([CompletionItem(entry.name) for entry in list_models(ModelOptions())], start)


def _completions(items: list[CompletionItem], start: str) -> list[CompletionItem]:
    """With no name that fits, the shell offers files."""
    return [item for item in items if item.value.startswith(start)] or [CompletionItem(start, type="file")]


def _finite(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a finite number.")
    return value


catalogue_option = click.option(
    "--models",
    "catalogue",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="Another models.toml to read.",
)
engine_option = click.option(
    "--engine", type=click.Choice(["llama", "transformers"]), help="Default: the fastest that is here."
)

_model_option = functools.partial(
    click.option,
    "-m",
    "--model",
    metavar="MODEL",
    shell_complete=complete_model,
    help="A name from `tuichat models`, a .gguf file, a folder, owner/repo[:Q4_K_M], a URL or ollama:NAME.",
)
_MODEL_OPTIONS = (
    engine_option,
    click.option(
        "--device", metavar="DEVICE", help="cpu, cuda:N, cuda:0,1 or mps. Default: where there is room."
    ),
    click.option("--context", type=click.IntRange(min=16), metavar="N", help="The context, in tokens."),
    catalogue_option,
    click.option(
        "--temperature",
        type=click.FloatRange(min=0),
        metavar="T",
        callback=_finite,
        help="For holes that set none.",
    ),
    click.option("--seed", type=click.IntRange(min=0), metavar="N", help="For holes that set none."),
    click.option("--max-tokens", type=click.IntRange(min=1), metavar="N", help="For holes that set none."),
    click.option(
        "--think",
        metavar="LEVEL",
        type=parse_think,
        help="off, on, low, medium, high or a budget in tokens, for holes that set none.",
    ),
    click.option("--trained/--untrained", default=None, help="Uses the bot's adapter, or leaves it out."),
)


def model_options(command: Command, takes_two: bool = False) -> Command:
    @functools.wraps(command)
    def gather(**values: Any) -> Any:
        options = ModelOptions(*(values.pop(name) for name in ("engine", "device", "context", "catalogue")))
        given = {name: values.pop(name) for name in ("temperature", "seed", "max_tokens", "think", "trained")}
        defaults = cast("DefaultOptions", {name: value for name, value in given.items() if value is not None})
        names = values.pop("model") if takes_two else [values.pop("model")]
        if len(names) > 2:
            raise click.UsageError("Give -m at most twice: two models are compared at a time.")
        model, rival = [*names, None, None][:2]
        return command(choice=ModelChoice(model, options, defaults, rival), **values)

    own = (_model_option(multiple=takes_two), *_MODEL_OPTIONS)
    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(own), gather)


two_model_options = functools.partial(model_options, takes_two=True)


def _pairs(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"{value!r} should have the form name=value")
    return dict(value.split("=", 1) for value in values)


parameters_option = click.option(
    "--set",
    "parameters",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_pairs,
    help="Fills a bot's parameter.",
)


def case_options(command: Command) -> Command:
    text = "The column that has the message."
    command = click.option("--input", "column", default="input", metavar="COLUMN", help=text)(command)
    command = click.argument("cases", required=False, type=click.Path())(command)
    return click.argument("bot", shell_complete=complete_bot)(command)


def resume_options(command: Command) -> Command:
    command = click.option("--resume", metavar="ID", help="Goes on with this conversation.")(command)
    latest = click.option("-c", "--continue", "latest", is_flag=True, help="Goes on with the bot's last one.")
    return latest(command)


def bot_and_conversation(bot: str | None, latest: bool, resume: str | None) -> tuple[Path, str | None]:
    """Without a bot, `-c` means the last conversation of any. With none to continue, it starts one."""
    if latest and resume:
        raise click.UsageError("Give either -c or --resume, not both.")
    if not latest and resume is None:
        return find_bot(bot or DEFAULT_BOT), None
    from tuichat.journal.history import History  # only now, for the first frame's sake

    with History() as history:
        if resume is not None:
            found = history.find(resume)
            return find_bot(bot) if bot else bot_today(Path(found.bot)), found.id
        if bot:
            return find_bot(bot), history.latest(find_bot(bot))
        for found in history.search():
            return bot_today(Path(found.bot)), found.id
    return find_bot(DEFAULT_BOT), None
