"""`tuichat doctor`: what this machine and terminal offer, and the fix for each problem."""

import locale
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import click
from huggingface_hub import constants

from tuichat import installation, paths
from tuichat.engines import hardware, llama_library
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.store.catalogue import RemoteEntry, load_catalogue, user_catalogue
from tuichat.models.store.listing import list_entries
from tuichat.terminal import printable

_TMUX_CONF = "to ~/.tmux.conf, then run: tmux source-file ~/.tmux.conf"
_LOW_DISK = 4e9  # the default model, with room to spare


@dataclass(frozen=True)
class Finding:
    subject: str
    state: str
    fix: str | None = None  # set if this is a problem
    fatal: bool = False


@click.command()
@click.option("--models", "catalogue", metavar="FILE", help="Also check this models.toml.")
def doctor(catalogue: str | None) -> None:
    """Check the engines, devices, models, folders and terminal."""
    sections = {
        "Engines": _engines(),
        "Models": _models(ModelOptions(catalogue=catalogue)),
        "Folders": _folders(),
        "Terminal": _terminal(),
    }
    problems = []
    for title, findings in sections.items():
        click.secho(title, bold=True)
        for finding in findings:
            mark = click.style("!!", fg="yellow") if finding.fix else click.style("ok", fg="green")
            click.echo(f"  {mark}  {finding.subject:<14}{printable(finding.state)}")
            if finding.fix:
                click.echo(f"{'':20}Fix: {printable(finding.fix)}")
                problems.append(finding)
    click.echo(f"\n{len(problems) or 'No'} problem{'s' * (len(problems) != 1)} found.")
    if any(problem.fatal for problem in problems):
        sys.exit(1)


def _engines() -> Iterator[Finding]:
    yield Finding(
        "CPU", f"{hardware.thread_count()} threads, {hardware.total_memory() / 1e9:.0f} GB of memory"
    )
    gpus = hardware.installed_cards()
    if hardware.has_gpu() and not gpus:
        yield Finding("GPU", "cannot be used", hardware.driver_fix())
    else:
        each = (f"{card.name} ({card.free / 1e9:.1f} of {card.total / 1e9:.0f} GB free)" for card in gpus)
        yield Finding("GPU", ", ".join(each) or "none found")
    yield _llama(bool(gpus))
    if state := installation.unfinished():
        is_running = installation.is_held("packages")
        yield Finding("engines", state, "wait for it" if is_running else installation.make_command("run"))
    else:
        yield _transformers(bool(gpus))


def _llama(has_gpu: bool) -> Finding:
    if not llama_library.installed():
        state = "not installed: no GGUF files, and several times slower on a CPU"
        return Finding("llama.cpp", state, llama_library.install_command())
    try:
        gpus = list(llama_library.gpus())
    except ModelError as error:
        return Finding("llama.cpp", f"does not load: {error.__cause__}", llama_library.rebuild_command())
    state = f"llama-cpp-python {llama_library.library().__version__} on {', '.join(['cpu', *gpus])}"
    return Finding("llama.cpp", state, llama_library.gpu_fix() if has_gpu and not gpus else None)


def _transformers(has_gpu: bool) -> Finding:
    try:
        from tuichat.engines.transformers import usable_gpus
    except (ImportError, OSError) as error:
        fix = "pip install --force-reinstall torch transformers"
        return Finding("transformers", f"does not load: {error}", fix, fatal=True)
    gpus = usable_gpus()
    state = f"{version('transformers')} with torch {version('torch')} on {', '.join(['cpu', *gpus])}"
    return Finding("transformers", state, hardware.torch_fix() if has_gpu and not gpus else None)


def _models(options: ModelOptions) -> Iterator[Finding]:
    try:
        entries, listings = load_catalogue(options).entries, list_entries(options)
    except ModelError as error:
        yield Finding("catalogue", "cannot be read", str(error), fatal=True)
        return
    own = "" if user_catalogue().exists() else ", which does not exist yet"
    yield Finding("catalogue", f"{len(entries)} models; yours go in {user_catalogue()}{own}")
    default = next(listing for listing in listings if listing.default)
    if default.ready:
        yield Finding("default", f"{default.name}, from {default.source}")
    else:
        fix = f"tuichat models pull {default.name}, or let the first start fetch a model"
        yield Finding("default", f"{default.name}, not downloaded", fix)
    for name, entry in entries.items():
        if isinstance(entry, RemoteEntry) and entry.api_key_env and not os.environ.get(entry.api_key_env):
            yield Finding("key", f"{name} has none", f"export {entry.api_key_env}=...")


def _folders() -> Iterator[Finding]:
    yield _folder("settings", paths.config_folder(), "TUICHAT_HOME")
    yield _folder("history", paths.data_folder(), "TUICHAT_HOME")
    yield _folder("conversions", paths.cache_folder(), "TUICHAT_CACHE", _LOW_DISK)
    yield _folder("downloads", Path(constants.HF_HUB_CACHE), "HF_HOME", _LOW_DISK)


def _folder(subject: str, folder: Path, variable: str, room: float = 1e7) -> Finding:
    existing = next(path for path in (folder, *folder.absolute().parents) if os.access(path, os.F_OK))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        return Finding(subject, f"{folder} cannot be written", f"set {variable} to a folder that you own")
    free = shutil.disk_usage(existing).free
    fix = f"make room, or set {variable} to a larger disk" if free < room else None
    return Finding(subject, f"{folder} ({free / 1e9:.1f} GB free)", fix)


def _terminal() -> Iterator[Finding]:
    yield _colours()
    columns, lines = shutil.get_terminal_size()
    small = columns < 80 or lines < 24
    yield Finding("size", f"{columns}x{lines}", "enlarge the window to 80x24 or more" if small else None)
    encoding = locale.getencoding()
    is_utf8 = encoding.lower().replace("-", "") == "utf8"
    yield Finding("encoding", encoding, None if is_utf8 else "export LC_ALL=C.UTF-8")
    if os.environ.get("TMUX"):
        yield from _tmux()


def _colours() -> Finding:
    term = os.environ.get("TERM", "")
    if term in ("", "dumb"):
        return Finding("colours", f"TERM={term} cannot show the app", "export TERM=xterm-256color")
    if os.environ.get("NO_COLOR"):
        return Finding("colours", "none, as NO_COLOR asks")
    if os.environ.get("COLORTERM") in ("truecolor", "24bit"):
        return Finding("colours", "true colour")
    if "256color" in term or term.endswith("kitty"):
        return Finding("colours", f"256 (TERM={term})")
    in_tmux = f"add 'set -g default-terminal tmux-256color' {_TMUX_CONF}"
    fix = in_tmux if os.environ.get("TMUX") else "export TERM=xterm-256color"
    return Finding("colours", f"16 (TERM={term})", fix)


def _tmux() -> Iterator[Finding]:
    if clipboard := _tmux_option("set-clipboard"):
        fix = f"so that tmux keeps what the app copies, add 'set -s set-clipboard on' {_TMUX_CONF}"
        yield Finding("tmux", f"set-clipboard is {clipboard}", None if clipboard == "on" else fix)
    if (delay := _tmux_option("escape-time")).isdecimal():
        fix = f"so that Esc stops a reply at once, add 'set -s escape-time 10' {_TMUX_CONF}"
        yield Finding("tmux", f"escape-time is {delay} ms", None if int(delay) <= 50 else fix)


def _tmux_option(name: str) -> str:
    try:
        asked = subprocess.run(
            ["tmux", "show-options", "-sv", name], capture_output=True, text=True, timeout=3
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return asked.stdout.strip()
