"""Tool policy: the format that a `call(...)` hole is written in, and how a model declines to call."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tuichat.decoding.prompt.prompter import Marked, Prompter
from tuichat.decoding.prompt.tool_format import CALL_SIGNS, CALL_START
from tuichat.language.request import Request
from tuichat.language.shapes.calls import CallShape
from tuichat.language.shapes.text import FreeText, starts_with
from tuichat.masks.vocabulary import Vocabulary


class Posed(NamedTuple):
    """A hole as the model is given it."""

    request: Request
    rendered: Marked
    opener: str = ""  # the template's text before a call
    signs: frozenset[str] = frozenset()  # if there are any, a model that begins with none calls nothing
    ours: Callable[[str], str] = str  # from what the model wrote to tuichat's form
    theirs: Callable[[str], str] = str  # and back


def pose(request: Request, prompter: Prompter, vocabulary: Vocabulary) -> Posed:
    shape, prompt, rendered = request.shape, request.prompt, prompter.render(request.prompt)
    if isinstance(shape, CallShape):
        return _call(request, shape, prompter)
    if isinstance(shape, FreeText) and rendered.tools and prompt.begun and not rendered.opening:
        # It has just chosen not to call. No mask allows an opener's tag, but Llama 3 begins with the JSON.
        first = vocabulary.tokens[vocabulary.tokenize(CALL_START.encode())[0]].decode()
        request = replace(request, shape=replace(shape, expression=(~starts_with(first)).expression))
    return Posed(request, rendered)


def _call(request: Request, shape: CallShape, prompter: Prompter) -> Posed:
    # Resampling and ranking need `null` among the texts of one mask, which only tuichat's form has.
    begins_freely = not (request.prompt.opening or request.rejected or request.scored)
    rendered, own = prompter.render(request.prompt), prompter.tool_format
    if own and begins_freely and set(shape.specs) <= set(rendered.tools):
        keyed = replace(request, shape=shape.keyed("name", own.arguments))
        return Posed(
            keyed, rendered, own.opener, frozenset(own.signs if shape.optional else ()), own.ours, own.theirs
        )
    request = replace(request, prompt=replace(request.prompt, tools=()))
    signs = frozenset(CALL_SIGNS if shape.may_talk and begins_freely else ())
    return Posed(request, prompter.render(request.prompt), signs=signs)
