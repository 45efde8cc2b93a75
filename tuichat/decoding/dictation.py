"""The tokens in which the token loop would write a known text, for a model to be trained on."""

from tuichat.language.errors import ConstraintError
from tuichat.language.request import Request
from tuichat.masks.matcher import Matcher
from tuichat.masks.vocabulary import Vocabulary


def dictated(vocabulary: Vocabulary, request: Request, healed: bytes, text: str) -> list[int]:
    """Those that the mask forces, where it does, and else the tokenizer's."""
    matcher = Matcher(vocabulary, request.shape.constraint, healed=healed)
    vocabulary = matcher.vocabulary
    rest, tokens = healed + text.encode(), []
    usual = vocabulary.tokenize(rest)
    while rest:
        forced = matcher.forced()
        if not (forced and rest.startswith(b"".join(vocabulary.tokens[token] for token in forced))):
            forced = usual[:1]
        for token in forced:
            matcher.consume(token)
            rest = rest[len(vocabulary.tokens[token]) :]
        tokens += forced
        usual = usual[len(forced) :] if usual[: len(forced)] == forced else vocabulary.tokenize(rest)
    if len(tokens) - len(vocabulary.tokenize(healed)) > request.max_tokens:
        raise ConstraintError(f"it takes {len(tokens)} tokens, and max_tokens is {request.max_tokens}")
    return tokens
