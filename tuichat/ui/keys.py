"""Every action that a key can ask for, and how a key reaches it. Help, hints and the palette read the table.

Each key goes to its action, or to the text box with the focus, before the next is looked at. Textual passes
a key through several queues, so that in a burst Enter or Backspace would act after the letters that follow.

A handler names the scopes that it takes keys from in `KEY_SCOPES`, and has an `action_<name>` method for
each action that it does, or a widget that does it in `delegates`. An action that returns False
passes the key on.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from textual import events

SCOPES = {
    "app": "Anywhere",
    "input": "Writing a message",
    "question": "When tuichat asks",
    "chat": "In the chat",
    "trace": "In the trace",
    "inspector": "In the inspector",
    "editor": "In the script",
    "find": "Finding",
    "view": "In the chat, the trace and lists",
    "history": "In the list of conversations",
    "cases": "In the list of cases",
    "pin": "Pinning a turn",
}
_SCOPES_WITHOUT_TYPING = {"chat", "trace", "inspector", "pin"}
# These are newer than some people's settings, so their default keys give way to a setting.
_GIVE_WAY = {"cases", "complete_path", "jump_to_line", "pin_last", "pin_turn", "rerun"}


@dataclass(frozen=True)
class Action:
    scope: str
    name: str
    keys: str  # separated by spaces
    title: str


ACTIONS = (
    Action("app", "help", "f1", "Help"),
    Action("app", "palette", "ctrl+p", "Search all commands"),
    Action("app", "stop", "escape", "Stop the reply or download, or go back to the message"),
    Action("app", "interrupt", "ctrl+c", "Copy the selected text, or stop"),
    Action("app", "redo", "ctrl+r", "Redo the last turn"),
    Action("app", "edit_last", "ctrl+up", "Edit the last message"),
    Action("app", "inspect_last", "ctrl+l", "Inspect the last hole"),
    Action("app", "pin_last", "ctrl+down", "Pin the last turn as a case"),
    Action("app", "rerun", "ctrl+b f11", "Rerun every message on a new branch, with no effects"),
    Action("app", "cases", "f10", "Show the cases"),
    Action("app", "run_all_cases", "", "Run the cases now"),
    Action("app", "train", "", "Train a small model on the cases, or stop that"),
    Action("app", "save", "ctrl+s", "Save the script and reload the bot"),
    Action("app", "find", "ctrl+f", "Find in the script"),
    Action("app", "jump_to_line", "alt+g", "Go to a line of the script"),
    Action("app", "external_editor", "f12", "Edit the script in $EDITOR"),
    Action("app", "revert", "", "Take the script from disk again"),
    Action("app", "go_script", "f2", "Go to the script"),
    Action("app", "go_chat", "f3", "Go to the chat"),
    Action("app", "go_trace", "f4", "Go to the trace"),
    Action("app", "focus_next", "tab ctrl+t", "Go to the next part"),
    Action("app", "focus_previous", "shift+tab", "Go to the previous part"),
    Action("app", "zoom", "f5", "Zoom this pane, or show all again"),
    Action("app", "hide", "f9", "Hide this pane"),
    Action("app", "bots", "f6", "Choose a bot"),
    Action("app", "settings", "", "Open the settings: the bot's parameters, sampling and thinking"),
    Action("app", "new_bot", "", "Start a new bot"),
    Action("app", "models", "f7", "Choose a model"),
    Action("app", "conversations", "f8", "Resume, rename, export or delete a conversation"),
    Action("app", "new_conversation", "ctrl+n", "New conversation"),
    Action("app", "export_current", "", "Export this conversation"),
    Action("app", "themes", "", "Choose a theme"),
    Action("app", "quit", "ctrl+q", "Quit"),
    Action("input", "send", "enter", "Send"),
    Action("input", "newline", "ctrl+j shift+enter", "Add a line"),
    Action("input", "complete_path", "tab", "Complete the @path of a file to attach"),
    Action("input", "slash", "/", "Search all commands, if the input is empty"),
    Action("input", "recall_older", "up", "Recall an earlier message"),
    Action("input", "recall_newer", "down", "Recall a later message"),
    Action("question", "approve", "ctrl+o", "Approve once"),
    Action("question", "approve_always", "ctrl+g", "Approve this tool for the conversation"),
    Action("question", "deny", "ctrl+d", "Deny"),
    Action("chat", "redo_turn", "r", "Redo the selected turn"),
    Action("chat", "edit_message", "e enter", "Edit the selected message"),
    Action("chat", "pin_turn", "p", "Pin the selected turn as a case"),
    Action("chat", "previous_branch", "left", "Switch to the previous branch"),
    Action("chat", "next_branch", "right", "Switch to the next branch"),
    Action("chat", "copy_reply", "c", "Copy the reply"),
    Action("chat", "copy_code", "b", "Copy a code block"),
    Action("chat", "save_reply", "w", "Write the reply or a code block to a file"),
    Action("trace", "inspect", "enter", "Inspect the selected hole or tool call, or open or close a fold"),
    Action("trace", "unfold", "right", "Open the selected fold"),
    Action("trace", "fold", "left", "Close the fold around the selection"),
    Action("trace", "pick", "p", "Pick the selected sample as the winner and go on from there"),
    Action("trace", "set_hole", "s", "Set the hole's value by hand and go on from there"),
    Action("trace", "go_to_line", "g", "Go to its line in the script"),
    Action("inspector", "previous_token", "left up", "Previous token"),
    Action("inspector", "next_token", "right down", "Next token"),
    Action("inspector", "next_doubt", "n", "Next token that the model doubted or the mask chose"),
    Action("inspector", "copy_prompt", "c", "Copy the exact prompt"),
    Action("editor", "indent", "tab", "Complete a name, or indent"),
    Action("editor", "dedent", "shift+tab", "Dedent"),
    # Most terminals send Ctrl+/ as Ctrl+_.
    Action("editor", "comment", "ctrl+slash ctrl+underscore", "Comment or uncomment the lines"),
    Action("editor", "select_script", "ctrl+a", "Select all"),
    Action("editor", "first_line", "ctrl+home", "Go to the first line"),
    Action("editor", "last_line", "ctrl+end", "Go to the last line"),
    Action("editor", "undo_edit", "ctrl+z", "Undo"),
    Action("editor", "redo_edit", "ctrl+y", "Redo the edit"),
    Action("find", "next_match", "enter down", "Next match"),
    Action("find", "previous_match", "up", "Previous match"),
    Action("view", "previous", "up", "Select the previous item"),
    Action("view", "next", "down", "Select the next item"),
    Action("view", "line_up", "shift+up", "Scroll up a line"),
    Action("view", "line_down", "shift+down", "Scroll down a line"),
    Action("view", "page_up", "pageup", "Scroll up a page"),
    Action("view", "page_down", "pagedown", "Scroll down a page"),
    Action("view", "first", "home", "Go to the start"),
    Action("view", "last", "end", "Go to the end, and follow it"),
    Action("history", "served", "tab", "List the served chats, or your own again"),
    Action("history", "rename", "ctrl+r", "Rename"),
    Action("history", "export", "ctrl+e", "Export"),
    Action("history", "delete", "ctrl+d", "Delete"),
    Action("cases", "next_failure", "tab", "Select the next case that fails"),
    Action("cases", "run_cases", "ctrl+r", "Run the cases, or stop their run"),
    Action("cases", "edit_cases", "f12", "Edit their file in $EDITOR"),
    Action("pin", "tick", "space", "Tick or untick what must hold"),
)
_BY_NAME = {action.name: action for action in ACTIONS}
_NAMED = (
    "enter|escape|space|tab|backspace|delete|insert|home|end|page(up|down)|up|down|left|right|f[1-9]|f1[0-2]"
)
_KEY = re.compile(
    rf"\S|(alt\+)?(ctrl\+)?(shift\+)?({_NAMED})"
    r"|(alt\+|ctrl\+|alt\+ctrl\+)(shift\+)?([a-z0-9]|slash|underscore)"
)
_SAME_BYTE = {"ctrl+m": "enter", "ctrl+i": "tab", "ctrl+h": "backspace"}
_LABELS = {
    "escape": "Esc",
    "pageup": "PgUp",
    "pagedown": "PgDn",
    "slash": "/",
    "underscore": "_",
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
}


class Keymap:
    """The table with the user's changes. A change that cannot work is left out and named in `problems`."""

    def __init__(self, changes: Mapping[str, object]) -> None:
        self.problems: list[str] = []
        wanted: dict[str, list[str]] = {}
        for name, value in changes.items():
            try:
                wanted[name] = _checked(name, value)
            except ValueError as error:
                self.problems.append(str(error))
        while clash := next(_clashes(wanted), None):
            name, key, holder = clash
            self.problems.append(f"{name} cannot have {key}, which {holder} has. Give {holder} another key.")
            del wanted[name]
        self._keys = _with_defaults(wanted)
        self._actions = {(a.scope, key): a.name for a in ACTIONS for key in self._keys[a.name]}

    def action(self, scope: str, key: str) -> str | None:
        return self._actions.get((scope, key))

    def labels(self, name: str) -> list[str]:
        return [_label(key) for key in self._keys[name]]

    def label(self, name: str) -> str:
        return next(iter(self.labels(name)), "")


def _label(key: str) -> str:
    return key if len(key) == 1 else "+".join(_LABELS.get(part, part.capitalize()) for part in key.split("+"))


def _with_defaults(wanted: dict[str, list[str]]) -> dict[str, list[str]]:
    taken = {(_BY_NAME[name].scope, key) for name, keys in wanted.items() for key in keys}
    taken_anywhere = {key for name, keys in wanted.items() if name.startswith("approve") for key in keys}

    def defaults(action: Action) -> list[str]:
        keys = action.keys.split()
        free = [key for key in keys if (action.scope, key) not in taken and key not in taken_anywhere]
        return free if action.name in _GIVE_WAY else keys

    return {action.name: wanted.get(action.name, defaults(action)) for action in ACTIONS}


def _checked(name: str, value: object) -> list[str]:
    if name not in _BY_NAME:
        near = get_close_matches(name, _BY_NAME, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else "The help lists the names."
        raise ValueError(f"There is no action named {name!r}. {hint}")
    given = value if isinstance(value, list) else [value]
    keys = [key if len(key) == 1 else key.lower() for key in given if isinstance(key, str)]
    if len(keys) < len(given):
        raise ValueError(f'{name} takes a key in quotes, such as "ctrl+x", or a list of them.')
    for key in keys:
        if not _KEY.fullmatch(key):
            raise ValueError(f'{name}: {key!r} is no key. Write one like "ctrl+x", "alt+enter" or "f5".')
        if key in _SAME_BYTE:
            raise ValueError(f"{name}: a terminal sends {key} as {_SAME_BYTE[key]}. Choose another key.")
        is_typed = (len(key) == 1 or key == "space") and (name, key) != ("slash", "/")  # which hands it back
        if is_typed and _BY_NAME[name].scope not in _SCOPES_WITHOUT_TYPING:
            raise ValueError(f"{name}: {key!r} is needed for typing. Choose a key with ctrl or alt.")
    return keys


def _clashes(wanted: dict[str, list[str]]) -> Iterator[tuple[str, str, str]]:
    keys = _with_defaults(wanted)
    for name in wanted:
        scope = _BY_NAME[name].scope
        for other in ACTIONS:
            # A question can appear under any key press, so a key that approves must mean nothing else.
            approves = name.startswith("approve") or other.name.startswith("approve")
            if other.name != name and (other.scope == scope or approves):
                yield from ((name, key, other.name) for key in keys[name] if key in keys[other.name])


Route = Iterable[tuple[str, object]]  # scopes, each with a handler, the nearest first


def own_scopes(handlers: Iterable[object]) -> list[tuple[str, object]]:
    return [(scope, handler) for handler in handlers for scope in getattr(handler, "KEY_SCOPES", ())]


def press(keys: Keymap, route: Route, key: events.Key) -> bool:
    """Whether an action took the key."""
    is_typed = key.is_printable and "+" not in key.key and key.key != "space"
    name = key.character if is_typed and key.character else key.key
    return any((action := keys.action(scope, name)) and perform(action, handler) for scope, handler in route)


def perform(action: str, handler: object) -> bool:
    handler = getattr(handler, "delegates", {}).get(action, handler)
    # Textual's widgets inherit actions of their own, some with the same names as ours.
    method = getattr(handler, f"action_{action}", None)
    if method is None or not method.__module__.startswith("tuichat."):
        return False
    return method() is not False
