"""Checking the fast engine against the reference."""

from collections.abc import Sequence

import numpy as np

from tokenmill.tokenizer.controls import ScannedText
from tokenmill.tokenizer.engines.bpe import BpeEngine
from tokenmill.tokenizer.engines.reference import ReferenceEngine
from tokenmill.tokens import Text

PROBES = (
    "Hello, world! It's what THEY'LL say; we've 12345678 of 3.14159, don't we?",
    "  two leading,   three inside and one trailing ",
    "def f(x):\n\tif x >= 10:  # camelCase snake_case\r\n\r\n        return {'a': [1]}\n\n\n",
    " " * 37 + "x" + "=" * 70 + "\n" + "a" * 70 + " \n \n/path/to\n/",
    "Ünïcödé e\u0301 ÉCOLE ǅ İstanbul ΟΔΟΣ straße ﬁ \u00a0\u2003\u3000\u2028 ſ'ſ",
    "日本語のテキスト、中文。한국어 Привет مرحبا שלום हिन्दी ไทย",
    "🙂👩\u200d👩\u200d👧 🇫🇷 \ufeff\u200b\ufffd \u2581x",
    "½ ² ٣ Ⅷ １２ \x00\x01\x1c\x7f\x85",
    "x",
    "\n",
)


class EngineMismatch(Exception):
    """The fast engine gave other ids than the reference. The message says on what."""


def compare(fast: BpeEngine, reference: ReferenceEngine, texts: Sequence[ScannedText]) -> None:
    for text, ours, theirs in zip(texts, fast.encode(texts), reference.encode(texts), strict=True):
        if ours is None:
            continue
        same_mask = (
            ours.mask is None or theirs.mask is None or np.array_equal(ours.mask, theirs.mask)
        )
        if not same_mask or not np.array_equal(ours.ids, theirs.ids):
            raise EngineMismatch(f"the text {text.string[:40]!r}")


class CheckSample:
    """Picks slices of a part to check: a fixed number, spread evenly, so the cost is bounded."""

    SLICES = 8
    CHARACTERS = 512

    def __init__(self, expected_characters: int) -> None:
        self._left = self.SLICES
        self._stride = max(expected_characters // self.SLICES, self.CHARACTERS)
        self._next = 0

    def take(self, texts: Sequence[Text]) -> list[Text]:
        slices = []
        for text in texts if self._left else ():
            while self._left and self._next < len(text.string):
                slices.append(text.slice(self._next, self._next + self.CHARACTERS))
                self._next += self._stride
                self._left -= 1
            self._next -= len(text.string)
        return slices
