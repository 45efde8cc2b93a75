"""The two lines under the editor: completions, or the signature of the call at the cursor."""

from tuichat.kernel.messages import PublicName
from tuichat.ui.layout.rows import BLANK, Fragment, Row, fit, width_of
from tuichat.ui.state.completion import Help, OpenCall


def help_lines(found: Help, key: str, width: int) -> list[Row]:
    if found.candidates:
        first, *others = found.candidates
        offer = [
            Fragment(f"{key} ", "key"),
            Fragment(first.text, "accent strong"),
            Fragment("".join(f"  {other.text}" for other in others), "muted"),
        ]
        if first.name:
            return [fit(offer, width), fit([Fragment(first.name.summary, "muted")], width)]
        return [fit(offer, width), *help_lines(Help(called=found.called, call=found.call), key, width)[:1]]
    if not (found.called and found.call):
        return [BLANK, BLANK]
    name, call = found.called, found.call
    current = _current(name, call)
    is_in_options = current is not None and name.parameters[current].startswith("**")
    shown = call.given | {parameter.partition("=")[0] for parameter in name.parameters}
    options = " ".join(f"{keyword}=" for keyword in name.keywords if keyword not in shown)
    below = options if is_in_options and options and not call.keyword else name.summary
    return [_signature(name, current, width), fit([Fragment(below, "muted")], width)]


def _current(name: PublicName, call: OpenCall) -> int | None:
    """The index of the parameter that is being given."""
    for index, parameter in enumerate(name.parameters):
        if call.keyword:
            is_it = parameter.partition("=")[0] == call.keyword
        else:
            is_it = index == call.position or parameter.startswith("*")
        if is_it or parameter.startswith("**"):
            return index
    return None


def _signature(name: PublicName, current: int | None, width: int) -> Row:
    """Where room is short, the parameters before the current one give way."""
    head = [Fragment(name.name, "function"), Fragment("(")]
    pieces = [
        piece
        for index, parameter in enumerate(name.parameters)
        for piece in (Fragment(", " * bool(index)), Fragment(parameter, "accent strong" * (index == current)))
    ]
    if current and width_of([*head, *pieces[: 2 * current + 2]]) >= width:
        pieces = [Fragment("…"), *pieces[2 * current :]]
    return fit([*head, *pieces, Fragment(")")], width)
