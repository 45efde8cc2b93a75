"""Makes a case of a conversation, and puts it among a bot's cases."""

import json
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, zip_longest
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from tuichat import paths
from tuichat.evaluation.cases import Case, CaseError, cases_in, cases_path, files_folder, find_cases
from tuichat.evaluation.conversations import listed
from tuichat.evaluation.judging import settled
from tuichat.evaluation.kept import results_in
from tuichat.evaluation.rows import BadFile, Row, read_rows
from tuichat.evaluation.turns import CaseTurn, InlineFile, Json
from tuichat.evaluation.values import alternatives, first_of, plain
from tuichat.journal.records import HoleRecord, ToolRecord, Turn
from tuichat.language.attachments import Attachment, UserMessage, as_message
from tuichat.language.errors import TuichatError
from tuichat.runtime.chat import Chat

ID_WORDS = 4


@dataclass(frozen=True)
class Pin:
    path: Path
    case: Case  # as the file now has it
    change: Literal["added", "extended", "unchanged"]


def hole_values(turn: Turn, values: Mapping[str, Any]) -> dict[str, Any]:
    """What each hole of the turn could be pinned to, as JSON. `values` is from `Chat.values`.

    A distribution gives its likeliest option, and a hole that has no value there gives its text.
    """
    found = settled(turn, {hole.name: values.get(hole.name, hole.text) for hole in _holes(turn)})
    return {name: one.strip() if isinstance(one, str) else plain(one) for name, one in found.items()}


def set_by_hand(turn: Turn) -> list[str]:
    holes = (hole for hole in _holes(turn) if hole.ending == "set" and not _is_from_case(hole))
    return list(dict.fromkeys(hole.name for hole in holes))


def _is_from_case(hole: HoleRecord) -> bool:
    return hole.enforced_by in ("given", "expected")


def _holes(turn: Turn) -> list[HoleRecord]:
    return [record for record in turn.without_losers if isinstance(record, HoleRecord) and record.succeeded]


async def case_from(
    chat: Chat,
    turn_id: str,
    holes: Collection[str] | None = None,
    reply: bool | str | dict[str, str] = False,
    calls: bool = False,
) -> Case:
    """The conversation through that turn. Earlier turns expect what was set by hand, and give their replies.

    `holes` names those that must hold in that turn: by default, those that were set by hand. `reply` is True
    for the whole reply, or an expectation as a case writes it.
    """
    path = chat.turns
    end = next((index for index, turn in enumerate(path) if turn.id == turn_id), None)
    if end is None:
        raise TuichatError("That turn is no longer on this branch, so it was not pinned.")
    # A script forgets the turns that did not end, and an opening that was run again.
    heard = [turn for turn in path[:end] if turn.status == "done"]
    openings = [turn for turn in heard if turn.is_opening]
    last = path[end]
    earlier = [] if last.is_opening else openings[:1] + [turn for turn in heard if not turn.is_opening]
    turns = [await _case_turn(chat, turn, set_by_hand(turn), gives_reply=True) for turn in earlier]
    own = await _case_turn(chat, last, set_by_hand(last) if holes is None else holes, gives_reply=False)
    made = listed([one for one in last.records if isinstance(one, ToolRecord)]) if calls else None
    said = last.reply if reply is True else reply or None
    turns.append(_combined(own, CaseTurn(own.input, reply=said, calls=made)))
    return _trimmed(Case(tuple(turns), results_in(openings[1:])))


async def _case_turn(chat: Chat, turn: Turn, expected: Collection[str], gives_reply: bool) -> CaseTurn:
    answers = [hole for hole in _holes(turn) if hole.visible]
    given = {hole.name for hole in _holes(turn) if _is_from_case(hole)}
    # Each value costs a replay, which the text of a plain answer does not need.
    needs_values = expected or given - {"answer"} or any(hole.shape != "str" for hole in answers)
    values = hole_values(turn, await chat.values(turn.id) if needs_values else {})
    if gives_reply and len(answers) == 1:
        given.add("answer")
    elif gives_reply and not answers and turn.reply and not turn.is_opening:
        values["answer"] = turn.reply  # no hole takes it, but the next turn's example has it
        given.add("answer")
    holes = {name: value for name, value in values.items() if name in expected}
    others = {name: value for name, value in values.items() if name in given and name not in holes}
    message = turn.message and _self_contained(turn.message, chat.script.path)
    return CaseTurn(message, holes, results=results_in([turn]), given=others)


def _self_contained(message: str, bot: Path) -> UserMessage:
    """With the text of its files inline, and each picture under the name of the copy to keep."""
    folder, sent = files_folder(cases_path(bot)).name, as_message(message)
    files: list[Attachment] = [InlineFile(file.name, file.text) for file in sent.files if file.fenced]
    for image in sent.images:
        files.append(Attachment(f"{folder}/{image.digest[:16]}.{image.format}", images=(image,)))
    return UserMessage(sent.words, files)


def _trimmed(case: Case) -> Case:
    """Without an opening that has nothing to say."""
    first, *rest = case.turns
    if first.input is not None or first.expects or first.given or not rest:
        return case
    return replace(case, turns=tuple(rest), results=first.results + case.results)


def _combined(old: CaseTurn, new: CaseTurn) -> CaseTurn:
    """What either expects, and `new` where they differ. Nothing that is judged is given as well."""

    def newer(before: Any, after: Any) -> Any:
        """A `one_of` that holds the new value stays."""
        return before if after in alternatives(before) or after == first_of(before) else after

    def judged(turn: CaseTurn) -> set[str]:
        return {name.partition(".")[0] for name in turn.holes} | ({"answer"} if turn.reply else set())

    holes = {name: one for name, one in old.holes.items() if name.partition(".")[0] not in new.holes}
    holes |= {name: newer(old.holes.get(name), value) for name, value in new.holes.items()}
    given = {name: one for name, one in new.given.items() if name not in judged(old)}
    given |= {
        name: newer(one, given.get(name, one)) for name, one in old.given.items() if name not in judged(new)
    }
    return CaseTurn(
        old.input,
        holes,
        old.reply if new.reply is None else newer(old.reply, new.reply),
        old.calls if new.calls is None else newer(old.calls, new.calls),
        new.results + [one for one in old.results if one not in new.results],
        given,
    )


def _extended(old: Case, new: Case) -> Case:
    both = ((CaseTurn(None),) * (case.turns[0].input is not None) + case.turns for case in (old, new))
    turns = tuple(_combined(*pair) if all(pair) else pair[0] or pair[1] for pair in zip_longest(*both))
    kept = _results(new)
    return _trimmed(
        replace(old, turns=turns, results=new.results + [one for one in old.results if one not in kept])
    )


def _results(case: Case, turns: int | None = None) -> list[Json]:
    return case.results + [one for turn in case.turns[:turns] for one in turn.results]


def _same_chat(new: Case, cases: Sequence[Case]) -> Case | None:
    """The case that was pinned from this chat: one's messages start the other's, and their tools agree."""

    def agrees(old: Case) -> bool:
        known = _results(old)
        calls = [(one["name"], one.get("arguments")) for one in known]
        others = (one for one in _results(new, len(old.turns)) if one not in known)
        return not any((one["name"], one.get("arguments")) in calls for one in others)

    sent = new.messages
    along = [
        old
        for old in cases
        if old.messages[: len(sent)] == sent[: len(old.messages)]
        # A case's fields are about its last turn, and one with no message is the start of every chat.
        and (len(old.messages) >= len(sent) or (old.messages and not old.fields))
    ]
    if named := [old for old in along if old.id == new.name]:
        return named[0]
    along = [old for old in along if agrees(old) and (sent or not old.messages)]
    if starts := [old for old in along if len(old.messages) <= len(sent)]:
        return max(reversed(starts), key=lambda old: len(old.messages))
    return along[0] if len(along) == 1 else None


def pin(bot: Path, case: Case) -> Pin:
    """Adds the case to the bot's file, or extends the one of the same chat, or with the case's `name`.

    No other line changes. The first pin for a shipped bot copies the shipped cases.
    """
    path = cases_path(bot)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(paths.private_folder(paths.data_folder()) / "pins.lock"):
            source = find_cases(bot)
            if source and source != path and files_folder(source).is_dir():
                shutil.copytree(files_folder(source), files_folder(path), dirs_exist_ok=True)
            content, pinned = _with_case(source.read_bytes() if source else b"", case, path)
            if pinned.change != "unchanged":
                paths.replace_file(path, content)
    except OSError as error:
        raise CaseError(f"Cannot write {path}: {error.strerror}.") from None
    return pinned


def _with_case(content: bytes, case: Case, path: Path) -> tuple[bytes, Pin]:
    lines = content.splitlines(keepends=True)
    texts = (line.decode("utf-8-sig", "surrogateescape") for line in lines)
    try:
        rows = {row.line: row for row in read_rows(texts, "input")}
    except BadFile as error:
        raise CaseError(f"Nothing was pinned: {path.name}, {error}.") from None
    if any(row.in_table for row in rows.values()):
        raise CaseError(f"Nothing was pinned: {path.name} holds a table, not JSON Lines.")
    known: list[Case] = []
    for row in rows.values():
        with suppress(CaseError):  # a bad line is no reason to lose the correction
            known += cases_in([row], "input", path.name, path.parent)
    end = b"\r\n" if b"\r\n" in content else b"\n"
    if old := _same_chat(case, known):
        case, start, height = _extended(old, case), old.line - 1, rows[old.line].height
        if case.as_json() == old.as_json():
            return content, Pin(path, old, "unchanged")
    else:
        case, start, height = replace(case, name=_free_name(case, rows.values())), len(lines), 0
        if lines and not lines[-1].endswith((b"\n", b"\r")):
            lines[-1] += end
    for file in (file for turn in case.turns for file in turn.files if file.images):
        if (copy := path.parent / file.name).parent == files_folder(path) and not copy.exists():
            paths.replace_file(copy, file.images[0].data)
    line = json.dumps(case.as_json(), ensure_ascii=False)
    row = Row(start + 1, json.loads(line))
    (read,) = cases_in([row], "input", f"Nothing was pinned: {path.name}", path.parent)
    lines[start : start + height] = [line.encode(errors="backslashreplace") + end]
    return b"".join(lines), Pin(path, read, "extended" if old else "added")


def _free_name(case: Case, rows: Collection[Row]) -> str:
    words = re.findall(r"\w{1,20}", as_message(case.input).words.casefold())[:ID_WORDS]
    stem = case.name if isinstance(case.name, str) else "-".join(words) or "case"
    taken = {str(row.fields.get("id")) for row in rows}
    return next(one for number in count(1) if (one := stem + f"-{number}" * (number > 1)) not in taken)
