"""`tuichat completion`"""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the shell completion script.

    Use it as: eval "$(tuichat completion bash)"
    """
    click.echo(_SHELLS[shell](context.find_root().command, {}, "tuichat", "_TUICHAT_COMPLETE").source())
