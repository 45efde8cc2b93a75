"""`tuichat serve`"""

import ipaddress
import os
import secrets
from functools import partial

import click

from tuichat.bots.parameters import arguments_for, check_names
from tuichat.bots.script import load_script
from tuichat.cli.console import MEGABYTE, Console
from tuichat.cli.headless import run_with_models
from tuichat.cli.options import ModelChoice, complete_bot, model_options, parameters_option
from tuichat.models.pool import ModelPool

KEY_VARIABLE = "TUICHAT_API_KEY"

_number_option = partial(click.option, show_default=True, metavar="N")


@click.command()
@click.argument("bot", shell_complete=complete_bot)
@click.option("--host", default="127.0.0.1", show_default=True, metavar="H", help="The address to listen on.")
@_number_option("--port", type=click.IntRange(0, 65535), default=8642, help="0 takes a free one.")
@_number_option("--queue", type=click.IntRange(min=0), default=32, help="Requests that may wait.")
@_number_option(
    "--memory", type=click.IntRange(min=1), default=256, metavar="MB", help="For stored conversations."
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
            if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
                log("other machines can reach it, over plain HTTP. Use an SSH tunnel or a TLS proxy.")
            await serve_on(listener, build_app(service, key, queue))

    run_with_models(choice, console, work)
