"""Words and their n-grams, as hashes.

Token ids change with letter case and line wrapping, so a copy would not look like one. Words do
not: `The  Café,\\nopen` and `the cafe open` are the same three. In a script with no spaces each
character is a word. A Thai letter says a third of what a word does, so its n-grams are three times
as long: an n-gram is the shortest run of words whose weights add up to n whole words.

numba checks no bounds, so the tests run these under NUMBA_BOUNDSCHECK.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.annotating.characters import IGNORED, LETTER, SEPARATOR, SYLLABLE, character_tables
from tokenmill.errors import import_extra
from tokenmill.tokens import offsets_of

numba: Any = import_extra("numba", "curate")
WHOLE_WORD = 3
_START = np.uint64(0xCBF29CE484222325)
_PRIME = np.uint64(0x9E3779B97F4A7C15)
_CODE_MASK = np.uint64((1 << 21) - 1)


class Words(NamedTuple):
    """Those of text `i` are `hashes[offsets[i]:offsets[i + 1]]`."""

    hashes: NDArray[np.uint64]
    weights: NDArray[np.uint8]
    offsets: NDArray[np.int64]


class Grams(NamedTuple):
    """One for each word: the n-gram that starts there."""

    hashes: NDArray[np.uint64]
    lengths: NDArray[np.uint8]
    """In words. 0 where too few are left of the text."""


def words_of(texts: Sequence[bytes]) -> Words:
    data = np.frombuffer(b"".join(texts), np.uint8)
    return Words(*_words(data, offsets_of(list(map(len, texts))), *character_tables()))


def grams_of(words: Words, n: int) -> Grams:
    return Grams(*_grams(words.hashes, words.weights, words.offsets, n * WHOLE_WORD))


def _words_kernel(data: Any, bounds: Any, classes: Any, folds: Any) -> tuple[Any, Any, Any]:
    most = len(data) // 2 + len(
        bounds
    )  # a word takes two bytes with its space, or is a text's last
    hashes = np.empty(most, np.uint64)
    weights = np.empty(most, np.uint8)
    offsets = np.zeros(len(bounds), np.int64)
    count = 0
    for text in range(len(bounds) - 1):
        position = bounds[text]
        end = bounds[text + 1]
        word = _START
        in_word = False
        while position <= end:
            # One character of UTF-8. The text's end, and bytes that are no character, are a space.
            code = np.int64(data[position]) if position < end else 32
            position += 1
            if code >= 0x80:
                more = 3 if code >= 0xF0 else 2 if code >= 0xE0 else 1 if code >= 0xC0 else 0
                code &= 0x3F >> more
                missing = more
                while missing and position < end and data[position] & 0xC0 == 0x80:
                    code = code << 6 | np.int64(data[position] & 0x3F)
                    position += 1
                    missing -= 1
                if missing or not more or code >= len(classes):
                    code = 32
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


def _grams_kernel(words: Any, weights: Any, offsets: Any, needed: int) -> tuple[Any, Any]:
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


_words = numba.njit(cache=True)(_words_kernel)
_grams = numba.njit(cache=True)(_grams_kernel)
