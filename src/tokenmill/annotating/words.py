"""Words and their n-grams, as hashes.

Token ids change with letter case and line wrapping, so a copy would not look like one. Words do
not: `The  Café,\\nopen` and `the cafe open` are the same three. In a script with no spaces each
character is a word. A Thai letter says a third of what a word does, so its n-grams are three times
as long: an n-gram is the shortest run of words whose weights add up to n whole words.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.annotating.characters import IGNORED, LETTER, SYLLABLE, character_tables
from tokenmill.annotating.code_points import CodePoints
from tokenmill.annotating.compiled import inlined, kernel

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
    hashes = np.empty(len(codes) + 1, np.uint64)
    weights = np.empty(len(codes) + 1, np.uint8)
    offsets = np.zeros(len(bounds), np.int64)
    count = np.uint64(0)
    for text in range(len(bounds) - 1):
        word = _START
        in_word = False
        for code in codes[bounds[text] : bounds[text + 1]]:
            kind = classes[np.uint32(code)]
            folded = folds[np.uint32(code)]
            if kind == IGNORED:
                continue
            # The word so far is written each time, and counted only at its end. A branch for
            # that would be guessed wrongly at most of them.
            is_letter = kind == LETTER
            hashes[count] = word
            weights[count] = WHOLE_WORD
            count += np.uint64(in_word & (not is_letter))
            word = _mixed(word if is_letter else _START, folded)
            while folded > _CODE_MASK:
                folded >>= np.uint64(21)
                word = _mixed(word, folded)
            if kind > LETTER:
                hashes[count] = word
                weights[count] = WHOLE_WORD if kind == SYLLABLE else 1
                count += np.uint64(1)
            word = word if is_letter else _START
            in_word = is_letter
        hashes[count] = word
        weights[count] = WHOLE_WORD
        count += np.uint64(in_word)
        offsets[text + 1] = count
    return hashes[: offsets[-1]], weights[: offsets[-1]], offsets


@inlined
def _mixed(word: Any, folded: Any) -> Any:
    word = (word ^ (folded & _CODE_MASK)) * _PRIME
    return word ^ (word >> np.uint64(29))


@kernel
def _grams(words: Any, weights: Any, offsets: Any, needed: int) -> tuple[Any, Any]:
    hashes = np.zeros(len(words), np.uint64)
    lengths = np.zeros(len(words), np.uint8)
    for text in range(len(offsets) - 1):
        own = slice(offsets[text], offsets[text + 1])
        own_words = words[own]
        own_weights = weights[own]
        own_hashes = hashes[own]
        own_lengths = lengths[own]
        for start in range(len(own_words)):
            gram = _START
            weight = 0
            for stop in range(start, len(own_words)):
                gram = gram * _PRIME + own_words[stop]
                weight += own_weights[stop]
                if weight >= needed:
                    own_hashes[start] = gram ^ (gram >> np.uint64(32))
                    own_lengths[start] = stop + 1 - start
                    break
    return hashes, lengths
