"""Stands a short label in the input for a long paste, or for the files of an old message."""

import re

LONGEST_INLINE = 10_000  # characters
_LABEL = re.compile(r"⟦\w+ \d+: [^⟦⟧\n]*⟧")


class Pastes:
    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._labels: dict[str, str] = {}

    def fold(self, text: str, kind: str, about: str) -> str:
        about = re.sub("[⟦⟧@]", "_", about)
        label = self._labels.setdefault(text, f"⟦{kind} {len(self._labels) + 1}: {about}⟧")
        self._texts[label] = text
        return label

    def unfold(self, text: str) -> str:
        return _LABEL.sub(lambda label: self._texts.get(label.group(), label.group()), text)
