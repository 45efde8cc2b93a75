"""Which bot and which conversation a command line means."""

from pathlib import Path

import click

from tuichat.bots.resolve import DEFAULT_BOT, bot_today, find_bot


def bot_and_conversation(bot: str | None, latest: bool, resume: str | None) -> tuple[Path, str | None]:
    """Without a bot, `-c` means the last conversation of any. With none to continue, it starts one."""
    if latest and resume:
        raise click.UsageError("Give either -c or --resume, not both.")
    if not latest and resume is None:
        return find_bot(bot or DEFAULT_BOT), None
    from tuichat.journal.history import History

    with History() as history:
        if resume is not None:
            found = history.find(resume)
            return find_bot(bot) if bot else bot_today(Path(found.bot)), found.id
        if bot:
            return find_bot(bot), history.latest(find_bot(bot))
        for found in history.search():
            return bot_today(Path(found.bot)), found.id
    return find_bot(DEFAULT_BOT), None
