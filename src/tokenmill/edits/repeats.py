"""Find the later copies of every passage of N bytes or more, without holding all the text.

A *window* is N consecutive bytes of one document. It is a repeat if the same bytes came earlier and
ended before it starts. A character is cut if all its bytes lie in repeats. With N = 6:

    the old mill.                 ->   the old mill.
    a new mill. Take the old road ->   a new Take road

Comparing every window would move 40 bytes for each byte of text. So windows are first taken in
*spans*. Each window has an *anchor*: the stretch of 3N/4 bytes in it whose start has the lowest
hash (a minimizer). Equal windows have equal anchors, and about N/8 consecutive windows share one;
those make a span. The search then has two rounds:

1. Compare the spans. One that equals an earlier span is all repeats, which settles the inside of a
   long passage. One whose anchor no other span has holds no repeat, which settles most text.
2. Compare the windows of the other spans, one by one. These lie at the ends of repeated passages.

Both rounds use the same entries, with `settle`. Text is compared by its 128-bit hash. A position is
a block's number in the high 32 bits, and an offset in that block's text in the low ones.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenmill.base.tokens import Ints, Mask, Span, offsets_of, positions_in

Entries = NDArray[np.uint64]
"""A row for each span or window, with these five columns. Equal ones are in order of position."""
KEY, HIGH, LOW, POSITION, WINDOWS = range(5)
"""`KEY` is the hash of a span's anchor, or of a window. `HIGH` and `LOW` hash its whole text."""
COLUMNS = 5
BLOCK_SHIFT = 32
_CHUNK = 1 << 16  # bytes; a position in one fits beside 16 bits of hash
_MOST_STARTS = 1 << 12
_ENTRIES_AT_ONCE = 1 << 18
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def no_entries() -> Entries:
    return np.empty((0, COLUMNS), np.uint64)


def span_entries(text: bytes, offsets: Ints, size: int, block: int) -> Iterator[Entries]:
    """Yield the spans of a block's documents, which lie at `offsets` in `text`. `size` is N."""
    choices = min(size // 4, _MOST_STARTS)  # how many places in a window its anchor may start at
    step = _CHUNK - choices
    last_starts = offsets[1:] - size
    waiting: list[tuple[Ints, Ints, Ints]] = []
    count = 0
    for first in range(0, len(text) - size + 1, step):
        windows = min(step, len(text) - size + 1 - first)
        anchors = _lowest_hashes(text, first, windows, choices)
        # A span ends with its anchor, and where a document's windows start or stop.
        is_start = np.append(True, anchors[1:] != anchors[:-1])
        for edges in (offsets, last_starts + 1):
            is_start[edges[slice(*edges.searchsorted([first, first + windows]))] - first] = True
        starts = np.flatnonzero(is_start)
        counts = np.diff(starts, append=windows)
        documents = offsets.searchsorted(starts + first, "right") - 1
        is_inside = starts + first <= last_starts[documents]
        starts, counts = starts[is_inside], counts[is_inside]
        waiting.append((starts + first, counts, anchors[starts].astype(np.int64) + first))
        count += len(starts)
        if count >= _ENTRIES_AT_ONCE or first + windows > len(text) - size:
            starts, counts, places = map(np.concatenate, zip(*waiting, strict=True))
            entries = _hashed(text, starts, counts, size, block)
            entries[:, KEY] = _hashes(text, places, places + size - choices + 1)[:, 0]
            yield entries
            waiting, count = [], 0


def _lowest_hashes(text: bytes, first: int, windows: int, choices: int) -> NDArray[np.uint16]:
    """Return where each window's anchor starts, counted from `first`. The leftmost wins a tie."""
    count = windows + choices - 1
    words = np.ndarray(count, "<u8", text, first, (1,))  # the eight bytes at every position
    ranks = ((words * _MULTIPLIER) >> np.uint64(48)).astype(np.uint32) << np.uint32(16)
    ranks |= np.arange(count, dtype=np.uint32)
    width = 1
    while width < choices:  # each pass doubles the width over which `ranks` has the minimum
        shift = min(width, choices - width)
        ranks = np.minimum(ranks[:-shift], ranks[shift:])
        width += shift
    return np.asarray(ranks, np.uint16)


def _hashes(text: bytes, starts: Ints, ends: Ints) -> NDArray[np.uint64]:
    pieces = map(text.__getitem__, map(slice, starts.tolist(), ends.tolist()))
    return np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, pieces)), "<u8").reshape(-1, 2)


def _hashed(text: bytes, starts: Ints, counts: Ints, size: int, block: int) -> Entries:
    entries = np.empty((len(starts), COLUMNS), np.uint64)
    entries[:, HIGH : LOW + 1] = _hashes(text, starts, starts + counts - 1 + size)
    entries[:, KEY] = entries[:, HIGH]
    entries[:, POSITION] = starts + (block << BLOCK_SHIFT)
    entries[:, WINDOWS] = counts
    return entries


def window_entries(text: bytes, spans: Entries, size: int, block: int) -> Iterator[Entries]:
    """Yield an entry for each window of some spans of a block, in order."""
    starts, counts = _offsets_and_counts(spans)
    bounds = offsets_of(counts)
    cuts = bounds[:-1].searchsorted(np.arange(_ENTRIES_AT_ONCE, bounds[-1], _ENTRIES_AT_ONCE))
    for some_starts, some_counts in zip(
        np.split(starts, cuts), np.split(counts, cuts), strict=True
    ):
        places = np.repeat(some_starts, some_counts) + positions_in(some_counts)
        yield _hashed(text, places, np.ones(len(places), np.int64), size, block)


def _offsets_and_counts(entries: Entries) -> tuple[Ints, Ints]:
    """Return where the entries of one block start in it, in order, and their numbers of windows."""
    order = np.argsort(entries[:, POSITION])
    starts = entries[order, POSITION] & np.uint64((1 << BLOCK_SHIFT) - 1)
    return starts.astype(np.int64), entries[order, WINDOWS].astype(np.int64)


def settle(entries: Entries, size: int) -> tuple[Entries, Entries]:
    """Return the entries that repeat an earlier one, and the others. Both are sorted by key."""
    entries = _sorted(entries)
    is_first = _differs_from_previous(entries[:, : LOW + 1])
    firsts = entries[is_first, POSITION][np.cumsum(is_first) - 1]
    is_repeat = entries[:, POSITION] >= firsts + np.uint64(size)
    return entries.compress(is_repeat, axis=0), entries.compress(~is_repeat, axis=0)


def _sorted(entries: Entries) -> Entries:
    """Sort entries by key and then by text, and keep equal ones in their order.

    Sorting plain numbers is many times as fast as `np.lexsort`. So an entry's index takes the place
    of its key's low bits, and only the entries that this may leave out of order are sorted again.
    """
    bits = np.uint64(len(entries).bit_length())
    packed = entries[:, KEY] >> bits << bits | np.arange(len(entries), dtype=np.uint64)
    packed.sort()
    heads = packed >> bits
    entries = entries.take((packed ^ heads << bits).view(np.int64), axis=0)
    is_first = _differs_from_previous(heads[:, None])
    runs = np.cumsum(is_first)
    is_mixed = np.zeros(len(entries) + 1, bool)
    is_mixed[runs[_differs_from_previous(entries[:, : LOW + 1]) & ~is_first]] = True
    places = np.flatnonzero(is_mixed[runs])
    entries[places] = entries[places[np.lexsort((entries[places, LOW], entries[places, KEY]))]]
    return entries


def _differs_from_previous(rows: Entries) -> Mask:
    differs = np.zeros(len(rows), bool)
    differs[:1] = True
    for column in rows.T:
        differs[1:] |= column[1:] != column[:-1]
    return differs


def shares_key(entries: Entries) -> Mask:
    """Mark the entries, as `settle` sorts them, whose key another one has too."""
    is_first = _differs_from_previous(entries[:, : KEY + 1])
    return ~(is_first & np.roll(is_first, -1))


def rank_in_key(entries: Entries) -> Ints:
    """Return how many different texts come before each entry's, among those with the same key."""
    texts = np.cumsum(_differs_from_previous(entries[:, : LOW + 1]))
    is_first = _differs_from_previous(entries[:, : KEY + 1])
    return np.asarray(texts - texts[is_first][np.cumsum(is_first) - 1])


def repeated_stretches(repeats: Iterable[Entries], size: int) -> tuple[Ints, Ints]:
    """Return the starts and ends of the bytes that some repeats of one block cover, in order."""
    starts, counts = _offsets_and_counts(np.concatenate([no_entries(), *repeats]))
    ends = np.maximum.accumulate(starts + counts - 1 + size)
    is_apart = starts[1:] > ends[:-1]
    return starts[np.append(True, is_apart)[: len(starts)]], ends[
        np.append(is_apart, True)[: len(ends)]
    ]


def without_stretches(text: bytes, stretches: Iterable[Span]) -> tuple[bytes, list[Span]]:
    """Return UTF-8 without the whole characters in some stretches, and what was really cut."""
    kept, cuts = [], []
    position = 0
    for start, end in stretches:
        while start < end and text[start] & 0xC0 == 0x80:  # a byte inside a character
            start += 1
        while start < end < len(text) and text[end] & 0xC0 == 0x80:
            end -= 1
        if start < end:
            kept.append(text[position:start])
            cuts.append((start, end))
            position = end
    return b"".join([*kept, text[position:]]), cuts
