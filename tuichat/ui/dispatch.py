"""Gives each key to its action, or to the text box with the focus, before the next key is looked at.

Textual passes a key through several queues, so that in a burst, as over a slow link, Enter or
Backspace would act after the letters that follow it.

A handler names the scopes that it takes keys from in `KEY_SCOPES`, and has an `action_<name>` method for
each action that it does. An action that returns False passes the key on.
"""

from collections.abc import Iterable

from textual import events

from tuichat.ui.keys import Keymap

Route = Iterable[tuple[str, object]]  # scopes, each with a handler, the nearest first


def own_scopes(handlers: Iterable[object]) -> list[tuple[str, object]]:
    return [(scope, handler) for handler in handlers for scope in getattr(handler, "KEY_SCOPES", ())]


def press(keys: Keymap, route: Route, key: events.Key) -> bool:
    """Whether an action took the key."""
    is_typed = key.is_printable and "+" not in key.key and key.key != "space"
    name = key.character if is_typed and key.character else key.key
    return any((action := keys.action(scope, name)) and perform(action, handler) for scope, handler in route)


def perform(action: str, handler: object) -> bool:
    # Textual's widgets inherit actions of their own, some with the same names as ours.
    method = getattr(handler, f"action_{action}", None)
    if method is None or not method.__module__.startswith("tuichat."):
        return False
    return method() is not False
