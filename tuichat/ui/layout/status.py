"""The two bottom lines: the keys that apply, and the state of the model."""

from collections.abc import Iterable
from pathlib import Path

from tuichat.language.events import Progress
from tuichat.ui.keys import Keymap
from tuichat.ui.layout.rows import Fragment, Row, bar, spread, width_of
from tuichat.ui.state.status import Status

Hint = tuple[str, str]  # the names of actions, separated by spaces, and what their keys do


def hint_row(keys: Keymap, hints: Iterable[Hint], width: int) -> Row:
    """As many of the hints as fit, but for those whose actions have no key."""
    row: Row = ()
    for actions, meaning in hints:
        label = "".join(map(keys.label, actions.split()))
        longer = (*row, Fragment("   " * bool(row)), Fragment(label, "key"), Fragment(f" {meaning}", "muted"))
        if (label or not actions) and width_of(longer) <= width:
            row = longer
    return row


def status_row(status: Status, keys: Keymap, width: int, cases: Fragment | None = None) -> Row:
    """The tally of the `cases` keeps its place at the right. Where room is short, the engine's name goes."""
    if status.progress:
        return spread([Fragment(status.progress.text, "accent")], _progress(status.progress), width)
    tally = (Fragment(" "), cases) if cases else ()
    right = (*tally, Fragment("   " * bool(cases)), *hint_row(keys, [("help", "help")], width))
    if status.training:
        return spread([Fragment(status.training, "accent")], right, width)
    if not status.model:
        state = Fragment("✗ no model", "error") if status.model_failed else Fragment("starting…", "muted")
        return spread([state], right, width)
    facts, name = _facts(status), model_label(status.model.name)
    layouts = [(" · ", facts, right), (" · ", facts, tally), (" · ", facts[bool(cases) :], tally)]
    for separator, told, tail in [*layouts, ("·", facts[bool(cases) :], tally)]:
        rest = [piece for fact in told for piece in (Fragment(separator, "faint"), fact)]
        room = width - width_of(rest) - width_of(tail) - 1
        if room >= min(len(name), 40 if tail is right else 14):
            break
    name = name if len(name) <= room else "…" + name[len(name) - max(room, 6) + 1 :]
    return spread([Fragment(name, "accent strong"), *rest], tail, width)


def model_label(name: str) -> str:
    """A path goes by its last part. So does `owner/repo`, and a URL stays whole."""
    return name if "://" in name else Path(name).name or name


def _facts(status: Status) -> list[Fragment]:
    if not (model := status.model):
        return []
    device = (
        Fragment(f"{model.device} (GPU unused)", "warning") if model.gpu_unused else Fragment(model.device)
    )
    if memory := status.memory:
        device = Fragment(f"{model.device} {memory.used / 2**30:.1f}/{memory.total / 2**30:.0f} GB")
    facts = [Fragment(model.engine + (" (converted)" if model.converted else "")), device]
    if status.speed:
        facts.append(Fragment(f"{status.speed:.{0 if status.speed >= 10 else 1}f} tok/s"))
    used = min(status.context_used, model.context)
    return [
        *facts,
        Fragment(f"context {used}/{model.context}", "warning" if used > 0.9 * model.context else ""),
    ]


def _progress(progress: Progress) -> Row:
    done, total = progress.done, progress.total
    if done is None:
        return ()
    scale, unit, digits = 1.0, "", 0
    if progress.unit == "bytes":
        scale, unit, digits = (1e9, " GB", 2) if (total or done) >= 1e9 else (1e6, " MB", 0)
    amount = "/".join(f"{count / scale:,.{digits}f}" for count in (done, total) if count is not None) + unit
    return (Fragment(" "), *(bar(done / total, 16, "accent") if total else ()), Fragment(f" {amount}"))
