"""Counting a text's words and lines, for the quality signals."""

from enum import IntEnum, auto
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.annotating.code_points import CodePoints, code_points_of
from tokenmill.annotating.compiled import inlined, kernel
from tokenmill.annotating.punctuation import (
    FULL_STOP,
    LETTER,
    MARK,
    character_flags,
    pieces_of,
)

_STOP_WORDS = b"the be to of and that have with"
_SHORT_LINE = 30
_LONGEST_WORD = 1000
_LEAST_WORDS_IN_LINE = 3
_PRIME = np.uint64(0x9E3779B97F4A7C15)
_NEWLINE = 10
_DOT = ord(".")

# What C4 looks for in a line, in any letter case. Each kind is a bit.
_LOREM = 1
_SCRIPT = 2
_POLICY = 4
_PHRASES = {
    "lorem ipsum": _LOREM, "javascript": _SCRIPT, "terms of use": _POLICY,
    "privacy policy": _POLICY, "cookie policy": _POLICY, "uses cookies": _POLICY,
    "use of cookies": _POLICY, "use cookies": _POLICY,
}  # fmt: skip
_PHRASE_CODES = np.array([list(phrase.ljust(16, "\0").encode()) for phrase in _PHRASES])
_PHRASE_KINDS = np.array(list(_PHRASES.values()))
# Each phrase has one of these, which few lines do and which are quick to look for.
_HINTS = tuple(
    int.from_bytes(hint, "big") for hint in (b"ipsu", b"vasc", b"f us", b"olic", b"okie")
)


class Count(IntEnum):
    """Of a text without the space around it. Those of a huge one's windows add up."""

    CHARACTERS = 0
    PIECES = auto()
    """Words and punctuation."""
    WORDS = auto()
    WORD_CHARACTERS = auto()
    PIECES_WITH_LETTERS = auto()
    HASH_SIGNS = auto()
    ELLIPSES = auto()
    LINES = auto()
    FULL_LINES = auto()
    """Those that are not blank."""
    BULLET_LINES = auto()
    ELLIPSIS_LINES = auto()
    PUNCTUATED_LINES = auto()
    SHORT_LINES = auto()
    SENTENCES = auto()
    """These three are of the lines that C4 keeps."""
    LOREM_LINES = auto()
    BRACKET_LINES = auto()
    FIRST_STOP_WORD = auto()
    """One count for each."""


_COUNTS = int(Count.FIRST_STOP_WORD) + len(_STOP_WORDS.split())


class Units(NamedTuple):
    """Pieces or lines. Those of text `i` are from `offsets[i]` to `offsets[i + 1]`."""

    hashes: NDArray[np.uint64]
    lengths: NDArray[np.int32]
    offsets: NDArray[np.int64]


class Counted(NamedTuple):
    counts: NDArray[np.int64]
    pieces: Units
    lines: Units
    is_blank: NDArray[np.bool_]
    """Of each line."""


@cache
def _stop_word_hashes() -> NDArray[np.uint64]:
    return pieces_of(code_points_of([_STOP_WORDS])).hashes


def count(texts: CodePoints) -> Counted:
    pieces = pieces_of(texts)
    piece_offsets = pieces.starts.searchsorted(texts.offsets.astype(np.int32))
    line_ends = np.append(np.flatnonzero(texts.codes == _NEWLINE), len(texts.codes))
    most = len(line_ends) + len(texts.offsets)
    lines = Units(np.empty(most, np.uint64), np.empty(most, np.int32), 0 * texts.offsets)
    is_blank = np.empty(most, bool)
    counts = np.zeros((len(texts.offsets) - 1, _COUNTS), np.int64)
    _count_words(
        pieces.lengths, pieces.hashes, pieces.kinds, piece_offsets, _stop_word_hashes(), counts
    )
    _count_lines(
        *(texts.codes, character_flags(), line_ends),
        *(*pieces, piece_offsets),
        *(*lines, is_blank, counts),
    )
    return Counted(counts, Units(pieces.hashes, pieces.lengths, piece_offsets), lines, is_blank)


@kernel
def _count_words(
    lengths: Any, hashes: Any, kinds: Any, offsets: Any, stop_words: Any, counts: Any
) -> None:
    for text in range(len(offsets) - 1):
        own = slice(offsets[text], offsets[text + 1])
        own_lengths = lengths[own]
        own_hashes = hashes[own]
        own_kinds = kinds[own]
        words = characters = with_letters = 0
        for piece in range(len(own_kinds)):
            is_word = not own_kinds[piece] & MARK
            words += is_word
            characters += is_word * own_lengths[piece]
            with_letters += own_kinds[piece] & LETTER != 0
        counts[text, Count.PIECES.value] = len(own_kinds)
        counts[text, Count.WORDS.value] = words
        counts[text, Count.WORD_CHARACTERS.value] = characters
        counts[text, Count.PIECES_WITH_LETTERS.value] = with_letters
        for index, stop_word in enumerate(stop_words):
            copies = 0
            for piece in range(len(own_hashes)):
                copies += own_hashes[piece] == stop_word
            counts[text, Count.FIRST_STOP_WORD.value + index] = copies


@kernel
def _count_lines(
    codes: Any,
    flags_of: Any,
    line_ends: Any,
    starts: Any,
    lengths: Any,
    hashes: Any,
    kinds: Any,
    piece_offsets: Any,
    line_hashes: Any,
    line_lengths: Any,
    line_offsets: Any,
    is_blank: Any,
    all_counts: Any,
) -> None:
    line = 0
    line_break = 0
    for text in range(len(piece_offsets) - 1):
        counts = all_counts[text]
        piece = piece_offsets[text]
        last_piece = piece_offsets[text + 1] - 1
        start = stop = 0
        if piece <= last_piece:
            start = starts[piece]
            stop = starts[last_piece] + lengths[last_piece]
        counts[Count.CHARACTERS.value] = stop - start
        while start < stop:
            while line_ends[line_break] < start:
                line_break += 1
            end = min(line_ends[line_break], stop)
            first_piece = piece
            line_hash = np.uint64(end - start)
            sentences = 1
            is_after_stop = False
            runs = 0  # between spaces
            run_start = longest_run = 0
            piece_end = -1
            while piece <= last_piece and starts[piece] < end:
                line_hash = (line_hash ^ hashes[piece]) * _PRIME
                line_hash ^= line_hash >> np.uint64(32)
                is_mark = kinds[piece] & MARK != 0
                is_stop = (kinds[piece] & FULL_STOP != 0) & (lengths[piece] == 1)
                sentences += is_after_stop & (not is_mark)
                is_after_stop = is_stop | (is_after_stop & is_mark)
                runs += starts[piece] > piece_end
                run_start = starts[piece] if starts[piece] > piece_end else run_start
                piece_end = starts[piece] + lengths[piece]
                longest_run = max(longest_run, piece_end - run_start)
                piece += 1
            line_hashes[line] = line_hash
            line_lengths[line] = end - start
            is_blank[line] = piece == first_piece
            line += 1
            counts[Count.LINES.value] += 1
            if piece > first_piece:
                counts[Count.FULL_LINES.value] += 1
                counts[Count.SHORT_LINES.value] += end - start <= _SHORT_LINE
                counts[Count.PUNCTUATED_LINES.value] += flags_of[codes[end - 1]] & FULL_STOP != 0
                is_kept_by_c4 = runs >= _LEAST_WORDS_IN_LINE and longest_run <= _LONGEST_WORD
                _count_signs(
                    codes[starts[first_piece] : piece_end], is_kept_by_c4, sentences, counts
                )
            start = end + 1
        line_offsets[text + 1] = line


@inlined
def _count_signs(line: Any, is_kept_by_c4: bool, sentences: int, counts: Any) -> None:
    """Of a line without the space around it."""
    hash_signs = brackets = ellipses = dots = hints = np.int32(0)
    for position in range(len(line)):
        hash_signs += line[position] == ord("#")
        brackets += line[position] == ord("{")
        ellipses += line[position] == ord("…")
    for position in range(len(line) - 1):
        dots += (line[position] == _DOT) & (line[position + 1] == _DOT)
    run = 0
    for position in range(len(line) if dots else 0):
        run = run + 1 if line[position] == _DOT else 0
        ellipses += run > 0 and run % 3 == 0
    counts[Count.HASH_SIGNS.value] += hash_signs
    counts[Count.ELLIPSES.value] += ellipses
    counts[Count.BULLET_LINES.value] += line[0] == ord("-") or line[0] == ord("•")
    counts[Count.ELLIPSIS_LINES.value] += run >= 3 or line[-1] == ord("…")
    if not is_kept_by_c4:
        return

    # C4 deletes some lines, and judges the page by the rest.
    for position in range(len(line) - 3):
        four = line[position] << 24 | line[position + 1] << 16 | line[position + 2] << 8
        four = np.int32(four | line[position + 3] | 0x20202020)  # in lower case
        for hint in _HINTS:
            hints += four == hint
    found = _phrases_in(line) if hints else 0
    counts[Count.LOREM_LINES.value] += found & _LOREM != 0
    if not found & _SCRIPT:
        counts[Count.BRACKET_LINES.value] += brackets > 0
        counts[Count.SENTENCES.value] += 0 if found & _POLICY else sentences


@kernel
def _phrases_in(line: Any) -> int:
    found = 0
    for index in range(len(_PHRASE_KINDS)):
        phrase = _PHRASE_CODES[index]
        for start in range(len(line)):
            size = 0
            while phrase[size] and start + size < len(line):
                code = line[start + size]
                if (code + 32 if 65 <= code <= 90 else code) != phrase[size]:
                    break
                size += 1
            if not phrase[size]:
                found |= _PHRASE_KINDS[index]
    return found
