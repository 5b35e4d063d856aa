"""Count the distinct snippets of a text, so that a slow split pattern runs only once on each.

A snippet is the text between two places where every named pattern ends a word. Those places are
found from the bytes alone, which is much quicker than running the pattern:

    text        "the cat, the cat's hat, the hat"
    snippets    "the" " cat" "," " the" " cat's" " hat" "," " the" " hat"
    counts      "the" 1, " cat" 1, "," 2, " the" 2, " cat's" 1, " hat" 2

A snippet may hold several words, as " cat's" does for GPT-2. The pattern finds the same words in a
snippet alone as in the whole text, for these reasons.

1. One cut comes between an ASCII letter or digit and any other ASCII character but an apostrophe.
   Only a contraction can continue a word that has a letter or a digit.
2. The other cut comes before the last space of a run of whitespace, if more text follows. Every
   pattern leaves that space for the next word, and ends a run at the end of the text just as well.
3. No named pattern looks behind.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tokenmill.tokenizer import patterns

CountedTexts = tuple[list[str], list[int]]
"""Some texts, and how often each occurs."""
# A new pattern belongs here only if the three reasons above hold for it.
CUTTABLE_PATTERNS = (patterns.GPT2, patterns.LLAMA3, patterns.QWEN, patterns.O200K)
_PIECES_AT_ONCE = 128  # so that the arrays stay in the processor's cache
_SNIPPETS_AT_ONCE = 512  # they take much more memory as Python strings than in Arrow
_WIDE_SPACE_STARTS = b"\xc2\xe1\xe2\xe3"  # the first bytes of all whitespace outside ASCII


def _table(test: Callable[[bytes], bool]) -> bytes:
    """Return a table for `bytes.translate` that gives 1 for a byte that passes `test`, else 0."""
    return bytes(test(bytes([byte])) for byte in range(256))


_IS_ALPHANUMERIC = _table(bytes.isalnum)
_ENDS_ALPHANUMERICS = _table(lambda byte: byte.isascii() and not byte.isalnum() and byte != b"'")
_STARTS_NO_SPACE = _table(lambda byte: byte > b" " and byte not in _WIDE_SPACE_STARTS)


def _snippets(pieces: Sequence[bytes]) -> Any:
    """Return an Arrow array of the snippets of the pieces, none of which spans two pieces."""
    import pyarrow as pa

    text = b"".join(pieces)
    ends = np.cumsum([len(piece) for piece in pieces])

    def flags(table: bytes) -> Any:
        return np.frombuffer(text.translate(table), bool)

    is_cut = np.zeros(len(text) + 1, bool)  # whether there is a cut before each byte
    is_cut[:-2] = (np.frombuffer(text, np.uint8)[:-1] == ord(" ")) & flags(_STARTS_NO_SPACE)[1:]
    is_cut[ends - 1] = False  # no text follows a space at the end of a piece
    is_cut[1:-1] |= flags(_IS_ALPHANUMERIC)[:-1] & flags(_ENDS_ALPHANUMERICS)[1:]
    is_cut[0] = is_cut[ends] = True
    offsets = np.flatnonzero(is_cut).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def count_snippets(pieces: Sequence[bytes]) -> Iterator[CountedTexts]:
    """Yield the distinct snippets of some pieces of UTF-8 text with their counts, in groups."""
    import pyarrow as pa

    firsts = range(0, len(pieces), _PIECES_AT_ONCE)
    arrays = (_snippets(pieces[first : first + _PIECES_AT_ONCE]) for first in firsts)
    counted = pa.chunked_array(arrays, pa.string()).value_counts()
    pa.default_memory_pool().release_unused()  # Arrow would keep the memory of its hash table
    for first in range(0, len(counted), _SNIPPETS_AT_ONCE):
        group = counted.slice(first, _SNIPPETS_AT_ONCE)
        yield group.field("values").to_pylist(), group.field("counts").to_pylist()
