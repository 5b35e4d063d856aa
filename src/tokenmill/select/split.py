"""Splitting documents into training and validation data.

Documents are put in groups, and a group is held out whole. By default a group holds

    the chunks, turns and copies of one record
    the chats that start with the same message from the user
    near-duplicates, and their near-duplicates in turn, if the corpus has signatures

Each group has a hash of what it says. The hash and the seed give a number from 0 to 1, and the
group is held out if that number is below the share. So adding data moves no document, unless a new
near-duplicate joins two groups.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tokenmill.base.errors import TokenmillError, plural
from tokenmill.base.tokens import Ints, Mask
from tokenmill.dedup.groups import connected, find_components
from tokenmill.dedup.signatures import GROUP
from tokenmill.documents.assignment import Assignment
from tokenmill.documents.columns import NEAR_GROUP, column_names
from tokenmill.documents.stored import Documents
from tokenmill.documents.view import View
from tokenmill.packing.order import derive_seed, splitmix64
from tokenmill.select.groups import first_with_same, group_hashes
from tokenmill.store.reader import CorpusReader

Hashes = NDArray[np.uint64]
_JOINED_FROM = 0.55
"""Signatures that agree this much are in one group.

They estimate a similarity to within about 0.04, so this is far enough below 0.72 to miss no pair.
"""
_LARGE_GROUP = 0.05  # of the records
_FEWEST_IN_LARGE_GROUP = 20  # records
_LARGE_SHARE = 0.25  # of the tokens
_FEW_TOKENS = 50_000  # in validation data that is too small to be refused for its size
_OLD_SPLIT = 'by="record" (--split-by record, or split_by = "record" in a recipe)'


def split(view: View, share: float, seed: int, by: str | None) -> tuple[View, View]:
    """Return the training side and the validation side. Only training keeps the weights."""
    sides = _sides(view, is_held_out(view, share, seed, by))
    # A column could change, so where one decides the split, a pickle must hold the numbers.
    if by is None and not _with_signatures(view.documents):
        for index, side in enumerate(sides):
            side.pickled_as(_side_of_split, view, share, seed, index)
    return sides


def _sides(view: View, held_out: Mask) -> tuple[View, View]:
    return view.take(~held_out), as_validation(view.take(held_out))


def as_validation(view: View) -> View:
    """Return documents as validation data, which has no weights and holds nothing out."""
    return view.without_weights().assigned(Assignment(view.assignment.subsets))


def _side_of_split(view: View, share: float, seed: int, index: int) -> View:
    hashes = view.subset(_default_hashes(view.documents, []))
    return _sides(view, _is_drawn(hashes, share, seed))[index]


def is_held_out(view: View, share: float, seed: int, by: str | None) -> Mask:
    if not 0 <= share <= 1:
        raise TokenmillError(f"validation is a share from 0 to 1, such as 0.01, not {share}.")
    hashes = view.subset(hashes_of_groups(view.documents, by))
    held_out = _is_drawn(hashes, share, seed)
    if by is None:
        records = view.subset(view.documents.field("record_hash"))
        _check_groups(hashes, records, held_out, share, seed)
        check_size(view.take(held_out).tokens, view.tokens, share)
    return held_out


def check_size(held_out: int, tokens: int, share: float, source: str | None = None) -> None:
    """Refuse to hold out far more tokens than was asked for, as when one of two books is drawn."""
    if held_out <= max(_FEW_TOKENS, _LARGE_SHARE * tokens, 3 * share * tokens):
        return
    whose = f"source {source!r}" if source else "the corpus"
    none = ", or give the source validation = 0" if source else ""
    raise TokenmillError(
        f"A validation share of {share:g} would hold out {held_out / tokens:.0%} of the tokens of "
        f"{whose}, because a long record or a repository is held out whole. Write long texts as "
        f"shorter records with `tokenmill chunk` and build from those, or try another seed{none}. "
        f"To accept such a share, split {_OLD_SPLIT}."
    )


def draw_validation(
    view: View, groups: Hashes, wanted: Sequence[tuple[Ints, float]], seed: int, by: str | None
) -> Mask:
    """Mark a share of each source. `wanted` has each one's positions and share.

    `groups` is the result of `hashes_of_groups`. A source of two or more groups gives at least one.
    """
    hashes = view.subset(groups)
    records = view.subset(view.documents.field("record_hash"))
    is_drawn = np.zeros(len(view), bool)
    for positions, share in wanted:
        own = hashes[positions]
        drawn = _is_drawn(own, share, seed)
        if not drawn.any() and (own != own[:1]).any():
            drawn = own == own[_draws(own, seed).argmin()]
        if by is None and share < 1:
            _check_groups(own, records[positions], drawn, share, seed)
        is_drawn[positions[drawn]] = True
    return is_drawn


def is_grouped_with(view: View, groups: Hashes, numbers: Ints) -> Mask:
    """Mark the documents that are in a group with any of those that have these stored numbers."""
    return np.isin(view.subset(groups), groups[numbers])


def hashes_of_groups(documents: Documents, by: str | None) -> Hashes:
    """Return the hash of each stored document's group. It reads all near-duplicate pairs."""
    if by is not None:
        return _hashes_by(documents, by)
    return _default_hashes(documents, _with_signatures(documents))


def _draws(hashes: Hashes, seed: int) -> Hashes:
    """Return a number below 2**53 for each hash."""
    return splitmix64(hashes, derive_seed(seed)) >> np.uint64(11)


def _is_drawn(hashes: Hashes, share: float, seed: int) -> Mask:
    return np.asarray(_draws(hashes, seed) < share * 2**53)


def _with_signatures(documents: Documents) -> list[CorpusReader]:
    """Return the corpora to compare, which is all or none of them."""
    lacking = [store for store in documents.stores if GROUP not in store.columns.groups()]
    if 0 < len(lacking) < len(documents.stores):
        raise TokenmillError(
            f"{lacking[0].name} has no signatures, so its near-duplicates of the other corpora "
            f"could land on both sides of the split. Run `tokenmill annotate {lacking[0].name} "
            '--near-duplicates`, or split by="prompt" or by="record" (--split-by).'
        )
    return [] if lacking else documents.stores


def _hashes_by(documents: Documents, by: str) -> Hashes:
    if by in ("record", "near") and by not in column_names(documents):
        if by == "record":
            return documents.field("record_hash")
        by = NEAR_GROUP
    if by == NEAR_GROUP:
        return _default_hashes(documents, documents.stores)
    return group_hashes(documents, by, "task")


def _default_hashes(documents: Documents, compared: list[CorpusReader]) -> Hashes:
    """Return the hash of each stored document's group. `compared` are the corpora with signatures.

    A group that was joined from several takes the hash of its first document.
    """
    records = documents.field("record_hash")
    hashes = documents.task_hashes()
    if not compared and documents.has_stored_prompts:  # a record's documents share their task
        return hashes
    groupings = [first_with_same(records)]
    if documents.is_chat.any():
        groupings.append(first_with_same(hashes))
    if compared:
        groupings.append(find_components(compared, _JOINED_FROM))
    return np.asarray(hashes[connected(*groupings)])


def _check_groups(hashes: Hashes, records: Hashes, held_out: Mask, share: float, seed: int) -> None:
    """Refuse a split that the groups have taken far from the share that was asked for."""
    if np.array_equal(hashes, records):
        return
    how = "Chats with one prompt, and near-duplicates, stay on one side of a split"
    by_record = _is_drawn(records, share, seed)
    if held_out.all() or not held_out.any():
        if by_record.any() and not by_record.all():
            raise TokenmillError(
                f"{how}. These {plural(len(hashes), 'document')} make only "
                f"{plural(len(np.unique(hashes)), 'such group')}, which leaves one side empty. "
                f"Change the share or the seed, or split {_OLD_SPLIT}, which separates them."
            )
        return
    _, firsts = np.unique(records, return_index=True)
    groups, sizes = np.unique(hashes[firsts], return_counts=True)
    if sizes.max() > max(_FEWEST_IN_LARGE_GROUP, len(firsts) / 2):
        raise TokenmillError(
            f"{how}. One such group has {sizes.max():,} of the {len(firsts):,} records, so no "
            f"validation data could stand for the rest. Split {_OLD_SPLIT}, or by a column."
        )
    largest = sizes[np.isin(groups, hashes[held_out])].max()
    if largest > max(_FEWEST_IN_LARGE_GROUP, max(share, _LARGE_GROUP) * len(firsts)):
        raise TokenmillError(
            f"{how}. One such group has {largest:,} records, which is more than all the validation "
            f"data should, and would be held out. Change the seed, or split {_OLD_SPLIT}, which "
            "separates them."
        )
