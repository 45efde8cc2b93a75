"""Replaces a long paste with a short label, to keep the input fast."""

import re

LONGEST_INLINE = 10_000  # characters
_LABEL = re.compile(r"⟦text \d+: [\d,]+ characters⟧")


class Pastes:
    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._labels: dict[str, str] = {}

    def fold(self, text: str) -> str:
        if len(text) <= LONGEST_INLINE:
            return text
        label = self._labels.setdefault(text, f"⟦text {len(self._labels) + 1}: {len(text):,} characters⟧")
        self._texts[label] = text
        return label

    def unfold(self, text: str) -> str:
        return _LABEL.sub(lambda label: self._texts.get(label.group(), label.group()), text)
