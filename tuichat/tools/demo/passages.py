"""Reads a folder of text and Markdown as passages that know their file and line."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tuichat.language.errors import ToolError
from tuichat.threads import Job
from tuichat.tools.cleaning import plain

ENDINGS = (".md", ".markdown", ".mdx", ".txt", ".text", ".rst")
MAX_BYTES = 50_000_000  # of all the documents together
MAX_ENTRIES = 200_000  # files and folders of any kind
MAX_PASSAGE = 600  # characters

_NOT_DOCUMENTS = ("node_modules", "__pycache__", "site-packages")
_HEADING = re.compile(r"^#{1,6}[ \t]+(.*)", re.MULTILINE)
_BREAKS = (r"\n\n", r"\.\s", r"[\n。]", " ")  # best first
_CUTS = "|".join(f".{{{MAX_PASSAGE // 3},{MAX_PASSAGE - 2}}}{mark}" for mark in _BREAKS)
_PIECE = re.compile(rf".{{1,{MAX_PASSAGE}}}\Z|{_CUTS}|.{{{MAX_PASSAGE}}}", re.DOTALL)
_RULE = r"[ \t]*+\|?(?:[ \t]*+:?-++:?[ \t]*+\|)++(?:[ \t]*+:?-++:?)?[ \t]*+"
_TABLE = re.compile(rf"^(?P<head>(?=.*\|).*+)\n{_RULE}\n(?P<rows>(?:(?=.*\|).*(?:\n|\Z))+)", re.MULTILINE)


@dataclass(frozen=True)
class Passage:
    file: str  # from the folder
    line: int
    text: str
    heading: str = ""  # the last one above it
    columns: tuple[str, ...] = ()  # if the text is a row of a table

    @property
    def flat(self) -> str:
        """The text on one line, as a model would quote it."""
        return " ".join(self.text.split())

    @property
    def labelled(self) -> str:
        """The text on one line, with each cell of a row after its column's name."""
        cells = zip(self.columns, _cells(self.flat), strict=False)
        return "; ".join(f"{name}: {cell}" if name else cell for name, cell in cells if cell) or self.flat

    def line_of(self, quotation: str) -> int | None:
        """Where `quotation` starts in the file, if this passage has it."""
        pattern = r"\s+".join(map(re.escape, quotation.split()))
        match = re.search(rf"(?<!\w){pattern}", self.text) or re.search(pattern, self.text)
        return self.line + self.text.count("\n", 0, match.start()) if match and pattern else None


def read_folder(folder: Path, job: Job) -> tuple[list[Passage], list[str]]:
    """The passages, and a note on each file or folder that could not be read."""
    passages: list[Passage] = []
    skipped: list[str] = []
    for path in _documents(folder, skipped):
        job.check()
        try:
            text = path.read_text(encoding="utf-8-sig")
        except OSError as error:
            skipped.append(f"{_name(path, folder)} ({error.strerror})")
        except UnicodeError:
            skipped.append(f"{_name(path, folder)} (not UTF-8: save it as UTF-8)")
        else:
            passages += split(_name(path, folder), unicodedata.normalize("NFC", plain(text)))
    return passages, skipped


def _name(path: Path, folder: Path) -> str:
    return " ".join(plain(path.relative_to(folder).as_posix()).splitlines())


def _documents(folder: Path, skipped: list[str]) -> list[Path]:
    def unreadable(error: OSError) -> None:
        skipped.append(f"{_name(Path(error.filename), folder)} ({error.strerror})")

    documents, entries, size = [], 0, 0
    for parent, folders, files in os.walk(folder, onerror=unreadable):
        entries += len(folders) + len(files)
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _NOT_DOCUMENTS)
        names = [name for name in sorted(files) if name[0] != "." and name.lower().endswith(ENDINGS)]
        for path in (Path(parent, name) for name in folders + names):
            if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(folder):
                skipped.append(f"{_name(path, folder)} (a link out of the folder)")
            elif path.is_file():
                documents.append(path)
                size += path.stat().st_size
        if entries > MAX_ENTRIES or size > MAX_BYTES:
            raise ToolError(
                f"{folder} is past the limit of {MAX_BYTES // 10**6} MB of text or {MAX_ENTRIES:,} files. "
                "Name a smaller folder."
            )
    return documents


def split(file: str, text: str) -> Iterator[Passage]:
    """A heading starts a passage, and a table's row is one. Any other ends at a paragraph's end if it can."""
    line = 1
    for section in re.split(r"(?m)^(?=#{1,6}[ \t])", text):
        title = _HEADING.match(section)
        heading = title[1][:100].strip() if title else ""
        for piece, columns in _prose_and_rows(section):
            body = piece.strip()
            if any(character.isalnum() for character in _HEADING.sub("", body)):
                yield Passage(file, line + piece.count("\n", 0, piece.index(body)), body, heading, columns)
            line += piece.count("\n")


def _prose_and_rows(section: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """All of the section in pieces, each with its table's columns. A row too long for one piece is prose."""
    parts = [*_TABLE.split(section), "", ""]
    for prose, head, rows in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        yield from ((piece, ()) for piece in _PIECE.findall(prose))
        yield "\n\n" if head else "", ()  # the lines of the head and its rule
        columns = tuple(name[:100] for name in _cells(head))
        for row in re.findall(r".+\n?", rows):
            yield from ((piece, columns if piece == row else ()) for piece in _PIECE.findall(row))


def _cells(row: str) -> list[str]:
    inner = re.sub(r"^\||(?<!\\)\|$", "", row.strip())
    return [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", inner)]
