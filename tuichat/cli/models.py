"""`tuichat models`"""

import asyncio
from typing import Literal

import click

from tuichat.cli.console import Console
from tuichat.cli.options import catalogue_option, complete_model, engine_option
from tuichat.language.generation import ModelOptions
from tuichat.models import loader
from tuichat.terminal import printable

Engine = Literal["llama", "transformers"] | None


@click.group(invoke_without_command=True)
@engine_option
@catalogue_option
@click.pass_context
def models(context: click.Context, engine: Engine, catalogue: str | None) -> None:
    """List the models in the catalogue, or fetch one."""
    context.obj = ModelOptions(engine, catalogue=catalogue)
    if context.invoked_subcommand:
        return
    found = loader.list_models(context.obj)
    width = max((len(model.name) for model in found), default=0)
    for model in found:
        state = "ready" if model.ready else "to fetch"
        line = f"{model.name:{width}}  {state:8}  {model.source}{'  (default)' if model.default else ''}"
        click.echo(printable(line))


@models.command()
@click.argument("name", shell_complete=complete_model)
@engine_option
@catalogue_option
@click.pass_obj
def pull(outer: ModelOptions, name: str, engine: Engine, catalogue: str | None) -> None:
    """Download a model, and print where it is."""
    options = ModelOptions(engine or outer.engine, catalogue=catalogue or outer.catalogue)
    path = asyncio.run(loader.pull(name, options, Console().progress))
    click.echo(printable(str(path)))
