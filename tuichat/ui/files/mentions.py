"""`@path` in the input: which words name a file, and how such a path goes on.

Only an `@` that the user types attaches a file. Text from anywhere else, such as a paste or an old message,
is `escaped` as it enters the input, and `resolved` gives it back as it was.
"""

import os
import re
from itertools import islice
from typing import NamedTuple

_START = r"(?<![^\s(\[])"  # so not in an e-mail address, nor after a backtick
_BARE = r"(?:\\ |\S)"
_MENTION = re.compile(rf"""{_START}(\\*)@(?:"([^"\n]{{1,4096}})"|'([^'\n]{{1,4096}})'|({_BARE}+))""")
_UNFINISHED = re.compile(rf"""{_START}@(?:["']([^"'\n]*)|({_BARE}*))\Z""")
# What may follow a path within a word: a line number, and punctuation.
_SUFFIX = re.compile(r"""(?:['’]s|(?::|#L)\d[-:L\d]{0,20})?[.,;:!?)\]"'’”…，。？！]{0,4}\Z""")
# A word like this is meant as a file even if there is none, so that a typo is not sent as text.
_LIKE_A_FILE = re.compile(
    r"(~|\.{0,2})/.+|[\w./-]+\.(py|js|ts|rs|go|c|h|cpp|java|sh|md|txt|log|csv|jsonl?|toml|ya?ml|html"
    r"|(?i:pdf|png|jpe?g|webp|gif))"
)
_MOST_ENTRIES = 20_000  # read of a folder, so that typing stays fast


class Mention(NamedTuple):
    start: int
    end: int
    path: str
    is_escaped: bool


def mentions(text: str) -> list[Mention]:
    found = []
    for match in _MENTION.finditer(text):
        escapes, double, single, bare = match.groups()
        end = match.end()
        if bare and not _is_file(_unspaced(bare)):
            bare = _SUFFIX.sub("", bare, count=1)
            end = match.start(4) + len(bare)
        path = double or single or _unspaced(bare)
        if _is_meant(path):
            found.append(Mention(match.start(), end, path, bool(escapes)))
    return found


def _unspaced(word: str) -> str:
    return word.replace("\\ ", " ")


def _is_file(path: str) -> bool:
    """Devices count, so that they are refused. A folder does not: `@docs` may be a person."""
    path = os.path.expanduser(path)
    return os.path.exists(path) and not os.path.isdir(path)


def _is_meant(path: str) -> bool:
    if "\0" in path:
        return False
    in_a_folder = os.path.isdir(os.path.dirname(path))
    return in_a_folder or _is_file(path) or bool(_LIKE_A_FILE.fullmatch(path.replace(" ", "_")))


def escaped(text: str, before: str = "") -> str:
    """With a backslash before each `@` that would attach a file. It will follow `before`."""
    cuts = [found.start - len(before) for found in mentions(before + text) if found.start >= len(before)]
    return "\\".join(text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))


def unescaped(text: str) -> str:
    cuts = [found.start for found in mentions(text) if found.is_escaped]
    return "".join(text[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, None], strict=True))


def resolved(text: str) -> tuple[str, list[str]]:
    """The words to send, with a plain path for each `@path`, and the paths to attach."""
    pieces, paths, done = [], [], 0
    for start, end, path, is_escaped in mentions(text):
        pieces += [text[done:start], text[start + 1 : end] if is_escaped else path]
        paths += [] if is_escaped else [path]
        done = end
    return "".join(pieces) + text[done:], paths


def completions(line: str) -> tuple[int, list[str]]:
    """If `line` ends in an `@path`: where that starts, and the paths that begin with it."""
    if not (match := _UNFINISHED.search(line)):
        return len(line), []
    return match.start(), paths_from(_unspaced(match[1] or match[2] or ""))


def paths_from(start: str) -> list[str]:
    """Those that begin so, and go no deeper. A folder's ends in a slash."""
    folder, slash, stem = start.rpartition("/")
    try:
        with os.scandir(os.path.expanduser(folder + slash) or ".") as entries:
            names = [
                entry.name + "/" * entry.is_dir()
                for entry in islice(entries, _MOST_ENTRIES)
                if entry.name.startswith(stem) and (stem or not entry.name.startswith("."))
            ]
    except (OSError, ValueError):
        names = []
    typable = (name for name in names if name.isprintable())
    return [folder + slash + name for name in sorted(typable)]


def written(path: str) -> str:
    return "@" + path.replace(" ", "\\ ")
