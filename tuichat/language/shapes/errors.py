"""How shapes report a bad definition, an unreadable file or a text that does not fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from reprlib import Repr

from tuichat.language.errors import ConstraintError, ShapeError
from tuichat.language.scope import read_beside_bot
from tuichat.masks.errors import MaskError

_repr = Repr()
_repr.maxstring = 80
_repr.maxlevel = 2
brief = _repr.repr


@contextmanager
def refusing(what: object) -> Iterator[None]:
    try:
        yield
    except MaskError as error:
        raise ShapeError(f"{what}: {error}") from None


def misfit(text: object, shape: object, reason: str = "") -> ConstraintError:
    return ConstraintError(f"{brief(text)} does not fit {shape!r}" + (f": {reason}" if reason else ""))


def not_text(sign: str, operand: object) -> ShapeError:
    return ShapeError(f"{sign} is for text shapes, such as regex(...) or choice(...), not {brief(operand)}")


def read_source(path: Path) -> tuple[Path, str]:
    try:
        return read_beside_bot(path)
    except FileNotFoundError:
        raise ShapeError(f"There is no file {path} beside the bot or among the shipped grammars") from None
    except OSError as error:
        raise ShapeError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise ShapeError(f"{path} is not UTF-8 text: save it as UTF-8") from None
