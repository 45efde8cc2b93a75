"""How large a shape may be. Each limit is far above real use, and is checked before the costly work."""

from tuichat.masks.errors import MaskError

MAX_SOURCE = 1_000_000  # characters of a grammar, a schema or a list of choices
MAX_PATTERN = 50_000  # characters of a regex
MAX_SETS = 500  # different [...] in a regex; one with \w holds some 700 ranges
MAX_QUOTED = 200_000  # characters of the source of a quote
MAX_NESTING = 50  # groups within groups
MAX_JSON_NESTING = 100  # objects and arrays within each other, in a schema's own text
MAX_REPEAT = 100_000  # a count in {m,n}, and the length of the shortest text that fits
MAX_RULES = 20_000
MAX_SEQUENCE = 1_000  # parts in a row; where they are optional, the cost grows with their square
MAX_DESCENT = 20_000  # rules and groups, each of which is used by the one before
MAX_LARK_STEPS = 4_000_000  # function calls and returns, while lark loads a grammar
MAX_DIGITS = 1_000  # of a whole number


def check_limit(what: str, amount: float, limit: int) -> None:
    if amount > limit:
        raise MaskError(f"{what} is past the limit of {limit:,}: make it smaller or split it up")
