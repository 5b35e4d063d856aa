"""Words and their n-grams, as hashes.

Token ids change with letter case and line wrapping, so a copy would not look like one. Words do
not: `The  Café,\\nopen` and `the cafe open` are the same three. In a script with no spaces each
character is a word. A Thai letter says a third of what a word does, so its n-grams are three times
as long: an n-gram is the shortest run of words whose weights add up to n whole words.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.annotating.characters import IGNORED, LETTER, SEPARATOR, SYLLABLE, character_tables
from tokenmill.annotating.code_points import CodePoints
from tokenmill.annotating.compiled import kernel

WHOLE_WORD = 3
_START = np.uint64(0xCBF29CE484222325)
_PRIME = np.uint64(0x9E3779B97F4A7C15)
_CODE_MASK = np.uint64((1 << 21) - 1)


class Words(NamedTuple):
    """Those of text `i` are `hashes[offsets[i]:offsets[i + 1]]`."""

    hashes: NDArray[np.uint64]
    weights: NDArray[np.uint8]
    offsets: NDArray[np.int64]

    def last(self, count: int) -> "Words":
        """Of one text."""
        hashes = self.hashes[-count:]
        return Words(hashes, self.weights[-count:], np.array([0, len(hashes)]))

    def followed_by(self, more: "Words") -> "Words":
        """Of one text."""
        hashes = np.concatenate([self.hashes, more.hashes])
        weights = np.concatenate([self.weights, more.weights])
        return Words(hashes, weights, np.array([0, len(hashes)]))


class Grams(NamedTuple):
    """One for each word: the n-gram that starts there."""

    hashes: NDArray[np.uint64]
    lengths: NDArray[np.uint8]
    """In words. 0 where too few are left of the text."""


def words_of(texts: CodePoints) -> Words:
    tables = character_tables()
    return Words(*_words(texts.codes, texts.offsets, tables.classes, tables.folds))


def grams_of(words: Words, n: int) -> Grams:
    return Grams(*_grams(words.hashes, words.weights, words.offsets, n * WHOLE_WORD))


@kernel
def _words(codes: Any, bounds: Any, classes: Any, folds: Any) -> tuple[Any, Any, Any]:
    hashes = np.empty(len(codes), np.uint64)
    weights = np.empty(len(codes), np.uint8)
    offsets = np.zeros(len(bounds), np.int64)
    count = 0
    for text in range(len(bounds) - 1):
        end = bounds[text + 1]
        word = _START
        in_word = False
        for position in range(bounds[text], end + 1):
            code = codes[position] if position < end else 32  # the end is as a space
            kind = classes[code]
            if kind == IGNORED:
                continue
            if kind != LETTER and in_word:
                hashes[count] = word
                weights[count] = WHOLE_WORD
                count += 1
                word = _START
                in_word = False
            if kind == SEPARATOR:
                continue
            folded = folds[code]
            while folded:
                word = (word ^ (folded & _CODE_MASK)) * _PRIME
                word ^= word >> np.uint64(29)
                folded >>= np.uint64(21)
            if kind == LETTER:
                in_word = True
            else:
                hashes[count] = word
                weights[count] = WHOLE_WORD if kind == SYLLABLE else 1
                count += 1
                word = _START
        offsets[text + 1] = count
    return hashes[:count], weights[:count], offsets


@kernel
def _grams(words: Any, weights: Any, offsets: Any, needed: int) -> tuple[Any, Any]:
    hashes = np.zeros(len(words), np.uint64)
    lengths = np.zeros(len(words), np.uint8)
    for text in range(len(offsets) - 1):
        end = offsets[text + 1]
        for start in range(offsets[text], end):
            gram = _START
            weight = 0
            stop = start
            while weight < needed and stop < end:
                gram = gram * _PRIME + words[stop]
                weight += weights[stop]
                stop += 1
            if weight >= needed:
                hashes[start] = gram ^ (gram >> np.uint64(32))
                lengths[start] = stop - start
    return hashes, lengths
