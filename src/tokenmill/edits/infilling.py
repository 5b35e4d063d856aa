"""Choose where a file is cut for fill-in-the-middle, and put its three parts in order.

A model learns to fill a gap by seeing the text on both sides of it first (Bavarian et al., 2022).
If `print(a + b)` is cut at characters 6 and 11:

    psm    PRE print(  SUF )       MID a + b
    spm1   SUF )       PRE print(  MID a + b
    spm2   PRE SUF )   MID print(  a + b

The cuts are between characters, and each part is tokenized by itself, so the model also sees a
cursor in the middle of a word. The choices are drawn from a hash of the text, and so do not depend
on where the file lies or on which worker reads it.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from tokenmill.base.tokens import Ints
from tokenmill.edits.families import Infilling


class Run(NamedTuple):
    """Some text that is tokenized by itself."""

    string: str
    continues: bool = False
    """True if it starts in the middle of a file, where no space may be put before it."""


Piece = Run | str
"""Some text, or the spelling of a sentinel."""


def is_infilled(text: str, rate: float) -> bool:
    return xxhash.xxh3_64_intdigest(text.encode(), seed=1) < rate * 2**64


def three_parts(text: str) -> tuple[str, str, str]:
    """Return the prefix, the middle and the suffix, any of which may be empty."""
    draws = struct.unpack("<2Q", xxhash.xxh3_128_digest(text.encode(), seed=2))
    start, end = sorted(draw % (len(text) + 1) for draw in draws)
    return text[:start], text[start:end], text[end:]


def infilled(text: str, sentinels: Infilling, orders: Sequence[str]) -> list[Piece]:
    """Return a text's parts and their sentinels, in one of `orders`. The middle comes last."""
    order = orders[xxhash.xxh3_64_intdigest(text.encode(), seed=3) % len(orders)]
    before, between, after = three_parts(text)
    prefix, middle, suffix = Run(before), Run(between, True), Run(after, True)
    if order == "psm":
        return [sentinels.prefix, prefix, sentinels.suffix, suffix, sentinels.middle, middle]
    if order == "spm1":
        return [sentinels.suffix, suffix, sentinels.prefix, prefix, sentinels.middle, middle]
    ending = [Run(before + between)] if sentinels.joins_middle else [prefix, middle]
    return [sentinels.prefix, sentinels.suffix, suffix, sentinels.middle, *ending]


def in_reading_order(ids: Ints, offsets: Ints, infill_ids: Sequence[int]) -> tuple[Ints, Ints]:
    """Undo infilling in some documents' ids, and return those with the new offsets between them.

    `infill_ids` are those of PRE, SUF and MID, and then of the tokens that can end a middle.
    """
    prefixes, suffixes, middles = (np.flatnonzero(ids == id_) for id_ in infill_ids[:3])
    stops = np.union1d(np.flatnonzero(np.isin(ids, infill_ids[3:])), offsets)
    ends = stops[stops.searchsorted(middles, "right")]
    pieces: list[Ints] = []
    position = 0
    for pre, suf, mid, end in zip(
        *(each.tolist() for each in (prefixes, suffixes, middles, ends)), strict=True
    ):
        prefix = ids[pre + 1 : suf if pre < suf else mid]
        suffix = ids[suf + 1 : mid if pre < suf else pre]
        pieces += ids[position : min(pre, suf)], prefix, ids[mid + 1 : end], suffix
        position = end
    return np.concatenate([*pieces, ids[position:]]), offsets - 3 * middles.searchsorted(offsets)
