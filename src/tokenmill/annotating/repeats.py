"""How much of a text repeats itself: its lines, its paragraphs and its n-grams."""

from enum import IntEnum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.annotating.compiled import inlined, kernel
from tokenmill.annotating.counts import Counted, Units

LONGEST_TOP_GRAM = 4
LONGEST_GRAM = 10
_PRIME = np.uint64(0x9E3779B97F4A7C15)


class Repeat(IntEnum):
    """A repeat is any copy after the first."""

    LINES = 0
    """Those that are not empty."""
    REPEATED_LINES = auto()
    REPEATED_LINE_CHARACTERS = auto()
    REPEATED_FULL_LINE_CHARACTERS = auto()
    PARAGRAPHS = auto()
    REPEATED_PARAGRAPHS = auto()
    REPEATED_PARAGRAPH_CHARACTERS = auto()


_REPEATS = len(Repeat)


def repeated_lines(counted: Counted) -> NDArray[np.int64]:
    """A row of `Repeat` for each text."""
    return np.asarray(_repeated_lines(*counted.lines, counted.is_blank, _most(counted.lines)))


def repeated_grams(counted: Counted) -> NDArray[np.int64]:
    """Characters, for each text and each n.

    Up to LONGEST_TOP_GRAM they are those of every copy of the commonest n-gram. Past it they are
    those of all repeats, read from the left with no overlap.
    """
    return np.asarray(_repeated_grams(*counted.pieces, _most(counted.pieces)))


def _most(units: Units) -> int:
    return int(np.diff(units.offsets).max())


@kernel
def _number(hashes: Any, count: int, table: Any, firsts: Any) -> None:
    """Gives each of the first `count` hashes the place of its first copy: a, b, a gives 0, 1, 0."""
    size = 4
    while size < 2 * count:
        size *= 2
    for slot in range(size):
        table[slot] = -1
    for place in range(count):
        slot = int(np.int64(hashes[place] >> np.uint64(36))) & (size - 1)
        while table[slot] >= 0 and hashes[table[slot]] != hashes[place]:
            slot = (slot + 1) & (size - 1)
        if table[slot] < 0:
            table[slot] = place
        firsts[place] = table[slot]


@inlined
def _followed(one: Any, other: Any) -> Any:
    return ((one ^ (one >> np.uint64(29))) + other) * _PRIME


@kernel
def _repeated_lines(hashes: Any, lengths: Any, offsets: Any, is_blank: Any, most: int) -> Any:
    found = np.zeros((len(offsets) - 1, _REPEATS), np.int64)
    table = np.empty(4 * most + 4, np.int32)
    firsts = np.empty(most, np.int32)
    paragraphs = np.empty(most, np.uint64)
    sizes = np.empty(most, np.int64)
    for text in range(len(offsets) - 1):
        own = found[text]
        start = offsets[text]
        _number(hashes[start:], offsets[text + 1] - start, table, firsts)
        count = 0
        for line in range(start, offsets[text + 1]):
            length = lengths[line]
            if not length:
                continue
            own[Repeat.LINES.value] += 1
            if start + firsts[line - start] < line:
                own[Repeat.REPEATED_LINES.value] += 1
                own[Repeat.REPEATED_LINE_CHARACTERS.value] += length
                own[Repeat.REPEATED_FULL_LINE_CHARACTERS.value] += 0 if is_blank[line] else length
            if line == start or not lengths[line - 1]:
                paragraphs[count] = hashes[line]
                sizes[count] = length
                count += 1
            else:
                paragraphs[count - 1] = _followed(paragraphs[count - 1], hashes[line])
                sizes[count - 1] += 1 + length
        _number(paragraphs, count, table, firsts)
        own[Repeat.PARAGRAPHS.value] = count
        for paragraph in range(count):
            if firsts[paragraph] < paragraph:
                own[Repeat.REPEATED_PARAGRAPHS.value] += 1
                own[Repeat.REPEATED_PARAGRAPH_CHARACTERS.value] += sizes[paragraph]
    return found


@kernel
def _repeated_grams(hashes: Any, lengths: Any, offsets: Any, most: int) -> Any:
    """An n-gram can repeat only where a shorter one did, so each n looks at fewer places."""
    found = np.zeros((len(offsets) - 1, LONGEST_GRAM + 1), np.int64)
    table = np.empty(4 * most + 4, np.int32)
    firsts = np.empty(most, np.int32)
    copies = np.empty(most, np.int32)
    is_seen = np.empty(most, np.bool_)
    places = np.empty(most, np.int64)
    grams = np.empty(most, np.uint64)
    before = np.zeros(most + 1, np.int64)  # the characters before each piece
    for text in range(len(offsets) - 1):
        start = offsets[text]
        size = offsets[text + 1] - start
        for place in range(size):
            places[place] = place
            grams[place] = hashes[start + place]
            before[place + 1] = before[place] + lengths[start + place]
        count = size
        for n in range(2, min(LONGEST_GRAM, size) + 1):
            while count and places[count - 1] + n > size:
                count -= 1
            for index in range(count):
                grams[index] = _followed(grams[index], hashes[start + places[index] + n - 1])
                copies[index] = 0
                is_seen[index] = False
            _number(grams, count, table, firsts)
            for index in range(count):
                copies[firsts[index]] += 1

            if n <= LONGEST_TOP_GRAM:
                top_place = 0
                top_copies = 1
                for index in range(count):
                    if copies[index] > top_copies:
                        top_place = places[index]
                        top_copies = copies[index]
                with_spaces = before[top_place + n] - before[top_place] + n - 1
                found[text, n] = top_copies * with_spaces
            else:
                read_to = 0
                for index in range(count):
                    place = places[index]
                    if place >= read_to and is_seen[firsts[index]]:
                        found[text, n] += before[place + n] - before[place]
                        read_to = place + n
                    elif place >= read_to:
                        is_seen[firsts[index]] = True

            kept = 0
            for index in range(count):
                places[kept] = places[index]
                grams[kept] = grams[index]
                kept += copies[firsts[index]] > 1
            count = kept
    return found
