"""`tuichat serve`"""

import asyncio
import ipaddress
import math
import os
import secrets
import signal
from functools import partial

import click

from tuichat.bots.parameters import arguments_for, check_names
from tuichat.bots.resolve import with_links
from tuichat.bots.script import load_script
from tuichat.cli.console import MEGABYTE, Console
from tuichat.cli.headless import EXIT_SECONDS, run_with_models
from tuichat.cli.options import ModelChoice, complete_bot, model_options, parameters_option
from tuichat.models.pool import ModelPool
from tuichat.signals import handling

KEY_VARIABLE = "TUICHAT_API_KEY"

_number_option = partial(click.option, show_default=True, metavar="N")


@click.command()
@click.argument("bot", shell_complete=complete_bot)
@click.option("--host", default="127.0.0.1", show_default=True, metavar="H", help="The address to listen on.")
@_number_option("--port", type=click.IntRange(0, 65535), default=8642, help="0 takes a free one.")
@_number_option("--queue", type=click.IntRange(min=0), default=32, help="Requests that may wait.")
@_number_option(
    "--keep",
    type=click.FloatRange(0, 36_500),
    default=30,
    metavar="DAYS",
    help="How long chats stay in the history. 0 keeps them in memory only.",
)
@_number_option("--memory", type=click.IntRange(min=1), default=256, metavar="MB", help="With --keep 0.")
@click.option("--reload", is_flag=True, help="Follows saves of the script, its helpers and its adapter.")
@parameters_option
@model_options
def serve(
    bot: str,
    host: str,
    port: int,
    queue: int,
    keep: float,
    memory: int,
    reload: bool,
    parameters: dict[str, str],
    choice: ModelChoice,
) -> None:
    """Serve a bot behind an OpenAI-compatible endpoint.

    Clients need the key in TUICHAT_API_KEY. If that is not set, one is made and printed.
    """
    # Not at the top: `tuichat --help` imports every command.
    from tuichat.serve.app import build_app
    from tuichat.serve.ledger import Ledger
    from tuichat.serve.server import bind, serve_on, url_of
    from tuichat.serve.service import Service

    if math.isnan(keep):
        raise click.BadParameter("it is not a number.", param_hint="--keep")
    console = Console(replies=False)
    given_key = os.environ.get(KEY_VARIABLE, "").strip()
    key = given_key or f"tuichat-{secrets.token_urlsafe(24)}"

    def log(text: str) -> None:
        for line in text.splitlines():  # each is marked, so that no quoted text passes for a request's line
            console.note(f"tuichat: {line}")

    async def work(models: ModelPool) -> None:
        script = load_script(bot)
        check_names(script, parameters)
        arguments_for(script, parameters)
        with bind(host, port) as listener, Ledger(with_links(bot), keep, memory * MEGABYTE) as ledger:
            service = Service(script, models, parameters, choice.defaults, ledger, log)
            ending, loop = asyncio.Event(), asyncio.get_running_loop()

            async def maintain() -> None:
                await service.start()
                log(f"serving {service.name} on {(await models.get()).info.name} at {url_of(listener)}")
                log(f"the key is in {KEY_VARIABLE}" if given_key else f"the key is {key}")
                stored = f"in {ledger.database.path} for {keep:g} days. --keep changes that"
                log(f"chats are kept {stored if keep else 'in memory only'}")
                if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
                    log("other machines can reach it, over plain HTTP. Use an SSH tunnel or a TLS proxy.")
                saves = service.follow_saves() if reload else ending.wait()
                await asyncio.gather(ledger.delete_old(log), saves)

            def end(*_: object) -> None:
                signal.alarm(EXIT_SECONDS)  # a busy script never returns to the event loop
                loop.call_soon_threadsafe(ending.set)

            maintaining = asyncio.create_task(maintain())
            maintaining.add_done_callback(lambda _: ending.set())  # if it fails
            try:
                with handling(end, signal.SIGTERM):
                    await serve_on(listener, build_app(service, key, queue, console.note), ending)
            finally:
                maintaining.cancel()
            if maintaining.done():
                maintaining.result()
            signal.raise_signal(signal.SIGTERM)  # now for its usual ending

    run_with_models(choice, console, work)
