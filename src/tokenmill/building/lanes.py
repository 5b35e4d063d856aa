"""Divide one file's blocks (`inputs/blocks.py`) among workers, and merge their receipts.

Some large files, such as compressed ones, can be read only from the start. Several workers can
still share one: each reads all of it, but tokenizes only its own lane. A lane is every n-th block
of a part: with two lanes, one has blocks 0, 2, 4 and the other 1, 3, 5.

Each block is a unit of the runner, with its own shards and receipt, so a build that is killed keeps
its finished blocks. At the commit, the driver merges the blocks' receipts into one for the part.
The number of lanes depends on the workers, and changes no stored byte.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from tokenmill import fs
from tokenmill.edits.editor import merge_accounts
from tokenmill.inputs.blocks import expected_bytes
from tokenmill.inputs.parts import Part
from tokenmill.store.manifest import PartReceipt

_MAX_LANES = 32  # with this many, each lane spends longer reading than tokenizing
_MAX_REMOTE_LANES = 4  # fewer, because each lane downloads the whole file


class Lane(NamedTuple):
    """One worker's item of work: a whole part, or lane `number` of a part's `lanes` lanes."""

    part: Part
    block_bytes: int | None = None
    """The size of the part's blocks, or None if the part has no blocks and is built whole."""
    number: int = 0
    lanes: int = 1
    done: Collection[int] = ()
    """The blocks that an earlier run built."""

    @property
    def size(self) -> int:
        """This lane's share of the part's bytes. The shares of all lanes add up to the part."""
        return (self.part.size + self.number) // self.lanes

    def has(self, block: int) -> bool:
        return block % self.lanes == self.number


def assign_lanes(wholes: list[Lane], workers: int) -> list[Lane]:
    """Split each part that has blocks into lanes, in proportion to its share of all the bytes.

    `wholes` has one undivided lane for each part. The longest lanes come first in the result, so
    that they start first.
    """
    total = sum(expected_bytes(whole.part) for whole in wholes)
    lanes = []
    for whole in wholes:
        count = 1
        if whole.block_bytes:
            size = expected_bytes(whole.part)
            limit = _MAX_REMOTE_LANES if fs.is_url(whole.part.pieces[0].file.url) else _MAX_LANES
            count = min(math.ceil(workers * size / total), size // whole.block_bytes, limit)
        lanes += [whole._replace(number=number, lanes=count) for number in range(count)]
    return sorted(lanes, key=_start_order)


def _start_order(lane: Lane) -> float:
    """Return a sort key that puts lanes of blocks and compressed files first, largest first."""
    is_long = lane.block_bytes or any(piece.file.compression for piece in lane.part.pieces[:1])
    return -expected_bytes(lane.part) / lane.lanes if is_long else 0


def has_every_block(blocks: Mapping[int, PartReceipt]) -> bool:
    """Tell whether these receipts, by block number, cover their part from its start to its end."""
    last = len(blocks) - 1
    return max(blocks, default=None) == last and blocks[last].get("is_last_block", False)


def other_columns_in(receipts: Iterable[PartReceipt]) -> list[str]:
    """Return the columns that some parts or blocks have kept beside their prompts, in order."""
    return list(dict.fromkeys(name for each in receipts for name in each.get("other_columns", ())))


def merge_receipts(by_number: Mapping[int, PartReceipt]) -> PartReceipt:
    """Merge the receipts of a part's blocks into one for the part. The caller sets its key."""
    blocks = [by_number[number] for number in sorted(by_number)]
    left_out: Counter[str] = Counter()
    notes: Counter[str] = Counter()
    problems = []
    for block in blocks:
        # Keep a block's examples only if it left out a record for a reason not yet seen.
        if block["left_out"].keys() - left_out.keys():
            problems += block["problems"]
        left_out.update(block["left_out"])
        notes.update(block["notes"])
    records = sum(block["records"] for block in blocks)
    # If any block used a fast engine, the part's receipt must say so.
    base = next((block for block in blocks if block["fast"]), blocks[0])
    merged = base | {
        "records": records,
        "left_out": dict(sorted(left_out.items())),
        "notes": dict(sorted(notes.items())),
        "problems": problems,
        "empty_files": [] if records else [0],
        "shards": [shard for block in blocks for shard in block["shards"]],
    }
    if "other_columns" in merged:
        merged["other_columns"] = other_columns_in(blocks)
    if edits := merge_accounts(block.get("edits", {}) for block in blocks):
        merged["edits"] = edits
    merged.pop("never_kept", None)
    merged.pop("is_last_block", None)
    if never_kept := set.intersection(*(set(block.get("never_kept", ())) for block in blocks)):
        merged["never_kept"] = sorted(never_kept)
    return merged
