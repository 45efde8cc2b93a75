"""The one error of this package. The layers above turn it into their own."""


class MaskError(Exception):
    """A constraint is invalid, impossible or past a limit, or a token broke it."""
