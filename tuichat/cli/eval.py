"""`tuichat eval`"""

from pathlib import Path

import click

from tuichat.cli.console import Console, json_line
from tuichat.cli.headless import run_with_models
from tuichat.cli.options import ModelChoice, case_options, complete_bot, parameters_option, two_model_options
from tuichat.evaluation.judging import score_in
from tuichat.evaluation.report import Report, failure_text, summary
from tuichat.evaluation.results import Result
from tuichat.evaluation.run import Evaluation, Settings
from tuichat.language.errors import TuichatError
from tuichat.language.events import Progress
from tuichat.models.pool import ModelPool
from tuichat.models.store.catalogue import load_catalogue
from tuichat.terminal import printable


def _share(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 <= value <= 1:
        raise click.BadParameter(f"{value:g} is not a share from 0 to 1, such as 0.9.")
    return value


@click.command("eval")
@case_options
@click.option(
    "--against",
    metavar="OTHER.py",
    shell_complete=complete_bot,
    help='Compares with this bot, or "untrained".',
)
@click.option("--min", "least", type=float, callback=_share, metavar="SHARE", help="Fails below this share.")
@click.option("--repeat", type=click.IntRange(min=1), default=1, metavar="N", help="Runs each case N times.")
@click.option(
    "--score",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    metavar="FILE.py",
    help="Its function score(case, output) must hold too. By default, NAME.score.py beside the bot.",
)
@click.option("--only", multiple=True, metavar="ID", help="Runs just that case. May be repeated.")
@click.option("--failed", is_flag=True, help="Runs just the cases that failed in the last whole run.")
@click.option("--fresh", is_flag=True, help="Fills every hole anew.")
@click.option("--json", "as_json", is_flag=True, help="Prints the report as one object.")
@parameters_option
@two_model_options
def evaluate(
    bot: str,
    cases: str | None,
    column: str,
    against: str | None,
    least: float | None,
    repeat: int,
    score: Path | None,
    only: tuple[str, ...],
    failed: bool,
    fresh: bool,
    as_json: bool,
    parameters: dict[str, str],
    choice: ModelChoice,
) -> None:
    """Run a bot on its cases, and compare with its last run.

    CASES is a JSONL, CSV or TSV file: by default, NAME.cases.jsonl beside the bot. With -m A -m B, the run on
    A is compared with one on B. No tool with effects runs.
    """
    console = Console(replies=False)

    async def work(models: ModelPool) -> None:
        judge = score_in(score) if score else None
        settings = Settings(
            column, repeat, judge, fresh, parameters, defaults=choice.defaults, only=only, failed=failed
        )
        own = Evaluation(bot, cases, models, settings, console.show)
        if not own.cases:
            console.note("tuichat: no case failed in the last run.")
            console.write(json_line(Report(own.script.path.name, []).as_json()) + "\n" if as_json else "")
            return
        rival = None
        if against or choice.rival:  # it runs first, so that each failure can say whether it is new
            others = ModelPool(choice.rival, choice.options, console.show) if choice.rival else models
            if choice.rival and models.name:
                load_catalogue(choice.options).entry(models.name)  # a wrong name is told before any run
            try:
                rival = await _shown(own.with_another(against, others), console, "Cases, to compare with")
            finally:
                if others is not models:
                    await others.close()  # two models seldom fit on one GPU
            own.baseline = rival.as_baseline()
        report = await _shown(own, console, "Cases", prints=not as_json)
        report = report.against(rival) if rival else report
        console.write((json_line(report.as_json()) if as_json else printable(summary(report))) + "\n")
        if least is not None and report.share < least:
            raise TuichatError(
                f"{report.passed:,} of {report.total:,} passed, which is below --min {least:g}."
            )

    run_with_models(choice, console, work)


async def _shown(evaluation: Evaluation, console: Console, title: str, prints: bool = False) -> Report:
    done = 0

    def count(result: Result) -> None:
        nonlocal done
        done += 1
        if prints and not result.passed:
            console.clear_progress()
            console.write(printable(failure_text(result)) + "\n\n")
        console.progress(Progress(f"{title}:", done, len(evaluation.cases)))

    try:
        return await evaluation.run(count)
    finally:
        console.clear_progress()
