"""`tuichat train`"""

import click

from tuichat.cli.console import Console, json_line
from tuichat.cli.headless import run_with_models
from tuichat.cli.options import ModelChoice, case_options, complete_model, model_options, parameters_option
from tuichat.evaluation.run import Settings
from tuichat.models.pool import ModelPool
from tuichat.terminal import printable
from tuichat.training.recipe import DEFAULT_BASE
from tuichat.training.run import TrainingRun


@click.command("train")
@case_options
@click.option(
    "--base",
    default=DEFAULT_BASE,
    show_default=True,
    metavar="MODEL",
    shell_complete=complete_model,
    help="The checkpoint to start from.",
)
@click.option("--epochs", type=click.IntRange(min=1), metavar="N", help="Default: more for fewer cases.")
@click.option("--json", "as_json", is_flag=True, help="Prints the result as one object.")
@parameters_option
@model_options
def train(
    bot: str,
    cases: str | None,
    column: str,
    base: str,
    epochs: int | None,
    as_json: bool,
    parameters: dict[str, str],
    choice: ModelChoice,
) -> None:
    """Train a small model to fill a bot's holes that have train=True.

    It learns from CASES, by default NAME.cases.jsonl beside the bot, and is judged on some that it did not
    see. If it beats the bot as it is, it is kept as NAME.adapter. -m is the chat's model. No effect runs.
    """
    console = Console(replies=False)

    async def work(models: ModelPool) -> None:
        settings = Settings(column, parameters=parameters, defaults=choice.defaults)
        try:
            report = await TrainingRun(bot, cases, models, settings, console.show).run(base, epochs, True)
        finally:
            console.clear_progress()
        console.write((json_line(report.as_json()) if as_json else printable(repr(report))) + "\n")

    run_with_models(choice, console, work)
