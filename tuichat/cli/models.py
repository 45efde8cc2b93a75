"""`tuichat models`"""

import asyncio
from typing import Literal

import click

from tuichat.cli.console import Console
from tuichat.cli.options import catalogue_option, complete_model, engine_option
from tuichat.language.generation import ModelOptions
from tuichat.models import loader
from tuichat.models.store.listing import list_models
from tuichat.terminal import printable

Engine = Literal["llama", "transformers"] | None
_WIDEST_NAME = 48  # a longer one pushes only its own row out of line


@click.group(invoke_without_command=True)
@engine_option
@catalogue_option
@click.pass_context
def models(context: click.Context, engine: Engine, catalogue: str | None) -> None:
    """List the catalogue and the models on this machine, or fetch one."""
    context.obj = ModelOptions(engine, catalogue=catalogue)
    if context.invoked_subcommand:
        return
    found = list_models(context.obj)
    width = max((len(model.name) for model in found if len(model.name) <= _WIDEST_NAME), default=0)
    fit_width = max((len(model.fit_text) for model in found), default=0)
    for model in found:
        state = "ready" if model.ready else "to fetch"
        facts = f"{state:8}  {model.size_text:>8}  {model.fit_text:{fit_width}}  {model.source}"
        line = f"{model.name:{width}}  {facts}{'  (default)' if model.default else ''}"
        click.echo(printable(line).replace("\n", " "))


@models.command()
@click.argument("name", shell_complete=complete_model)
@engine_option
@catalogue_option
@click.option("--force", is_flag=True, help="Even if it does not fit this machine.")
@click.pass_obj
def pull(outer: ModelOptions, name: str, engine: Engine, catalogue: str | None, force: bool) -> None:
    """Download a model, and print where it is."""
    options = ModelOptions(engine or outer.engine, catalogue=catalogue or outer.catalogue)
    path = asyncio.run(loader.pull(name, options, Console().progress, must_fit=not force))
    click.echo(printable(str(path)))
