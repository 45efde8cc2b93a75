"""The Python types whose values are written bare, without JSON around them."""

import json
from datetime import date
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from tuichat.language.shapes.scalars import Scalar, fixed, integer, iso_date, number

# The mask has these too, since a model that is led to a verdict finds them far likelier than "true".
_TRUTHS = {"yes": "true", "Yes": "true", "True": "true", "no": "false", "No": "false", "False": "false"}


def bare(kind: Any, name: str) -> Scalar[Any] | None:
    if kind is int or kind is float:
        return integer() if kind is int else number()
    if kind is date:
        return iso_date()
    if kind is bool:
        return fixed({"true": True, "false": False}, name, _TRUTHS)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return _listed(list(kind), name)
    if get_origin(kind) is Literal:
        return _listed(list(get_args(kind)), name)
    others = [member for member in get_args(kind) if member is not NoneType]
    if get_origin(kind) in (Union, UnionType) and len(others) == 1:
        inner = bare(others[0], getattr(others[0], "__name__", name))
        return inner.or_none() if inner and not inner.accepts("null") else None
    return None


def _listed(values: list[Any], name: str) -> Scalar[Any] | None:
    """None where two of them would read alike when bare, as 1 and "1" do."""
    written = {_written(value): value for value in values}
    return fixed(written, name) if len(written) == len(values) else None


def _written(value: Any) -> str:
    plain = value.value if isinstance(value, Enum) else value
    if isinstance(plain, int | float | None):
        return json.dumps(plain)
    return plain if isinstance(plain, str) else value.name if isinstance(value, Enum) else str(plain)
