"""`tuichat serve`"""

import ipaddress
import os
import secrets
import socket

import click

from tuichat.bots.parameters import arguments_for, check_names
from tuichat.bots.script import load_script
from tuichat.cli.console import MEGABYTE, Console
from tuichat.cli.headless import run_with_models
from tuichat.cli.options import ModelChoice, complete_bot, model_options, parameters_option
from tuichat.models.pool import ModelPool

KEY_VARIABLE = "TUICHAT_API_KEY"


@click.command()
@click.argument("bot", shell_complete=complete_bot)
@click.option("--host", default="127.0.0.1", show_default=True, metavar="H", help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8642,
    show_default=True,
    metavar="N",
    help="0 takes a free one.",
)
@click.option(
    "--queue",
    type=click.IntRange(min=0),
    default=32,
    show_default=True,
    metavar="N",
    help="Requests that may wait.",
)
@click.option(
    "--memory",
    type=click.IntRange(min=1),
    default=256,
    show_default=True,
    metavar="MB",
    help="For stored conversations.",
)
@parameters_option
@model_options
def serve(
    bot: str, host: str, port: int, queue: int, memory: int, parameters: dict[str, str], choice: ModelChoice
) -> None:
    """Serve a bot behind an OpenAI-compatible endpoint.

    Clients need the key in TUICHAT_API_KEY. If that is not set, one is made and printed.
    """
    # Not at the top: `tuichat --help` imports every command.
    from tuichat.serve.app import build_app
    from tuichat.serve.memory import Memory
    from tuichat.serve.server import bind, serve_on, url_of
    from tuichat.serve.service import Service

    console = Console(replies=False)
    given_key = os.environ.get(KEY_VARIABLE, "").strip()
    key = given_key or f"tuichat-{secrets.token_urlsafe(24)}"

    def log(text: str) -> None:
        console.note(f"tuichat: {text}")

    async def work(models: ModelPool) -> None:
        script = load_script(bot)
        check_names(script, parameters)
        arguments_for(script, parameters)
        with bind(host, port) as listener:
            model = await models.get()
            service = Service(script, models, parameters, choice.defaults, Memory(memory * MEGABYTE), log)
            log(f"serving {service.name} on {model.info.name} at {url_of(listener)}")
            log(f"the key is in {KEY_VARIABLE}" if given_key else f"the key is {key}")
            if not _is_loopback(listener):
                log("other machines can reach it, over plain HTTP. Use an SSH tunnel or a TLS proxy.")
            await serve_on(listener, build_app(service, key, queue))

    run_with_models(choice, console, work)


def _is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback
