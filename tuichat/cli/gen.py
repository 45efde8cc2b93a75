"""`tuichat gen`"""

import json
from pathlib import Path
from typing import Any

import click

from tuichat.cli.console import Console
from tuichat.cli.headless import files_option, is_piped, read_message, run_with_models
from tuichat.cli.options import ModelChoice, model_options
from tuichat.language import shapes, steps
from tuichat.language.attachments import UserMessage, as_message
from tuichat.models.pool import ModelPool
from tuichat.runtime.chat import Chat


@click.command()
@click.argument("words", nargs=-1, metavar="[PROMPT]...")
@files_option
@click.option("--system", metavar="TEXT", help="The system prompt.")
@click.option(
    "--grammar",
    type=click.Path(path_type=Path, dir_okay=False),
    help="A GBNF or Lark file, or a shipped one such as json.gbnf.",
)
@click.option("--schema", type=click.Path(), metavar="FILE|JSON", help="A JSON Schema, or its file.")
@click.option("--regex", metavar="PATTERN", help="A Python regex that the whole reply matches.")
@click.option("--choice", "options", multiple=True, metavar="TEXT", help="One of the replies allowed.")
@model_options
def gen(
    words: tuple[str, ...],
    paths: tuple[str, ...],
    system: str | None,
    grammar: Path | None,
    schema: str | None,
    regex: str | None,
    options: tuple[str, ...],
    choice: ModelChoice,
) -> None:
    """Write one constrained reply. Piped stdin joins the prompt."""
    shape = _shape(grammar, schema, regex, options)
    files = as_message("", paths).files
    prompt = "\n\n".join(filter(None, [" ".join(words), read_message() if is_piped() else None]))
    text = UserMessage(prompt, files)
    if not (files or text.strip()):
        raise click.UsageError("Give a PROMPT, or pipe one in.")
    console = Console(exact=shape is not str)  # stripping control characters could break the shape

    async def bot() -> steps.Steps:
        if system:
            yield steps.system(system)
        yield steps.listen()
        yield steps.answer(shape)

    async def reply(models: ModelPool) -> None:
        await models.get()
        async with Chat(bot, models, on_event=console.show, **choice.defaults) as chat:
            await chat.send(text)

    run_with_models(choice, console, reply)


def _shape(grammar: Path | None, schema: str | None, regex: str | None, options: tuple[str, ...]) -> Any:
    if sum(given is not None for given in (grammar, schema, regex, options or None)) > 1:
        raise click.UsageError("Give only one of --grammar, --schema, --regex and --choice.")
    if grammar:
        return shapes.grammar(grammar)
    if schema is not None:
        return shapes.schema(_schema(schema))
    if regex is not None:
        return shapes.regex(regex)
    return shapes.choice(*options) if options else str


def _schema(given: str) -> Any:
    if not given.lstrip().startswith("{"):
        return Path(given)
    try:
        return json.loads(given)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"it is not JSON: {error}.", param_hint="--schema") from None
