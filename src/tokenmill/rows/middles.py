"""Keep each document of `fim` in one row, as a middle teaches nothing without its two sides."""

import numpy as np

from tokenmill.base.errors import TokenmillError, plural
from tokenmill.base.tokens import Ints, Mask
from tokenmill.documents.view import View


def _longest_in_own_shard(view: View) -> Ints:
    """Return for each document the length of the longest one with a middle in the same shard."""
    longest = view.documents.longest_infilled
    return longest[view.documents.shard_numbers(view.numbers)] if longest.any() else longest[:0]


def has_middles(view: View) -> bool:
    """Tell whether any of the documents may have a middle. No token is read."""
    return bool(_longest_in_own_shard(view).any())


def long_with_middles(view: View, limit: int) -> Mask:
    """Mark the documents that have a middle and over `limit` tokens. Usually no token is read."""
    longest = _longest_in_own_shard(view)
    found = np.zeros(len(view), bool)
    if len(longest):
        documents = view.documents
        suspects = np.flatnonzero((limit < view.lengths) & (view.lengths <= longest))
        shards = documents.shard_numbers(view.numbers[suspects])
        for index, shard in zip(suspects.tolist(), shards.tolist(), strict=True):
            _, _, middle, *_ = documents.infos[shard]["infilled"]["ids"]
            found[index] = middle in view[index].ids
    return found


def check_middles(view: View, method: str | None, overflow: str, limit: int) -> None:
    """Refuse a way of packing that would cut a document with a middle, or drop it unasked."""
    if not has_middles(view):
        return
    if method == "concat":
        raise TokenmillError(
            "Concatenation cuts documents at the ends of rows, which would part the middles of "
            "`fim` from their prefixes and suffixes. Leave out the method, to pack by best fit."
        )
    is_long = long_with_middles(view, limit)
    if overflow == "split" and is_long.any():
        raise TokenmillError(
            f"{plural(int(is_long.sum()), 'document[s] with a middle [is|are]')} longer than "
            f"{limit:,} tokens, and cannot be cut without parting the middle from its prefix and "
            f"suffix. Build with fim_tokens = {limit}, or with seq_len = {limit} in the recipe, "
            f"which divides long files first. Or raise the length to "
            f"{int(view.lengths[is_long].max()):,}."
        )
