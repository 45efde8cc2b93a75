"""Token healing: a prompt that stops inside what the model knows as one token would rule that token out.

So the prompt's last tokens are taken off, and the mask makes the model write their text again, in tokens
of its own choice.
"""

from bisect import bisect_right

from tuichat.masks.vocabulary import Vocabulary

_MOST_TOKENS = 3


class Healer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._sorted = sorted(
            text for token, text in enumerate(vocabulary.tokens) if token not in vocabulary.special
        )

    def heal(self, tokens: list[int], opening: str) -> tuple[list[int], bytes]:
        """The tokens that stay, and the text taken off: the longest end of `opening` that a token extends."""
        healable = opening.encode()
        keep, healed, tail = len(tokens), b"", b""
        for start in range(len(tokens) - 1, max(0, len(tokens) - 1 - _MOST_TOKENS), -1):
            tail = self._vocabulary.tokens[tokens[start]] + tail
            if tokens[start] in self._vocabulary.special or not healable.endswith(tail):
                break
            if tail and not _is_inside_character(tail[0]) and self._is_extended(tail):
                keep, healed = start, tail
        return tokens[:keep], healed

    def _is_extended(self, text: bytes) -> bool:
        following = bisect_right(self._sorted, text)
        return following < len(self._sorted) and self._sorted[following].startswith(text)


def _is_inside_character(byte: int) -> bool:
    return byte & 0xC0 == 0x80
