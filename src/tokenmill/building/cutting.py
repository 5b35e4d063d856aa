"""The stages of `cut_repeats`, from files to files. `edits/repeats.py` has the method.

No task holds more than one block of text, or one range of the keys:

    spans          for each block    its spans, divided by range of keys
    same spans     for each range    the repeats, and the spans still in doubt, divided by block
    windows        for each block    the windows of its spans in doubt, divided by range
    same windows   for each range    the repeats, divided by block

A block first settles what it can by itself. So a passage that is on every page sends one entry from
each block, and not one from each page, and no range is much larger than the others.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenmill.base.tokens import Span
from tokenmill.building.spool import SpoolBlock, Spooled, joined_text
from tokenmill.dedup.sections import read_sections, write_sections
from tokenmill.edits import repeats
from tokenmill.edits.editor import SAMPLES, EditAccount, EditSample
from tokenmill.edits.repeats import BLOCK_SHIFT, COLUMNS, KEY, POSITION, WINDOWS, Entries

SPANS, SAME_SPANS, WINDOWS_STAGE, SAME_WINDOWS = "spans", "same-spans", "windows", "same-windows"
RANGE_ENTRIES = 3 << 20
_SENT_WITH_ONE_ANCHOR = (
    2  # different spans, which is enough to show every other block that the anchor is shared
)
_OWN_SECTIONS = 2  # after its ranges, a block's file has its own repeats and spans in doubt


@dataclass(frozen=True)
class RepeatSearch:
    """The search through one source. Each stage is a method, which writes `folder`/STAGE/NUMBER."""

    folder: str
    size: int
    """The least number of bytes in a passage."""
    blocks: int
    span_ranges: int
    window_ranges: int = 0

    def _read(self, stage: str, files: Iterable[int], section: int, sections: int) -> Entries:
        found = read_sections(f"{self.folder}/{stage}", files, section, sections)
        return np.concatenate([np.empty(0, np.uint64), *found]).reshape(-1, COLUMNS)

    def _settled(self, slices: Iterable[Entries]) -> tuple[Entries, list[Entries]]:
        """Settle each slice of a block by itself. Return all the repeats, and each slice's rest."""
        pairs = [repeats.settle(entries, self.size) for entries in slices]
        found = np.concatenate([repeats.no_entries(), *(_merged(each) for each, _ in pairs)])
        return found, [rest for _, rest in pairs]

    def spans(self, block: SpoolBlock) -> int:
        """Return how many windows are in doubt so far, as `same_spans` does too."""
        slices = repeats.span_entries(*joined_text(block.read()), self.size, block.number)
        found, rests = self._settled(slices)
        sent, doubts = [], [repeats.no_entries()]
        for rest in rests:
            is_sent = repeats.rank_in_key(rest) < _SENT_WITH_ONE_ANCHOR
            sent.append(rest[is_sent])
            doubts.append(rest[~is_sent])
        in_doubt = np.concatenate(doubts)
        sections = _by_range(sent, self.span_ranges, then=[found, in_doubt])
        write_sections(f"{self.folder}/{SPANS}/{block.number}", sections)
        return int(in_doubt[:, WINDOWS].sum())

    def same_spans(self, range_: int) -> int:
        sections = self.span_ranges + _OWN_SECTIONS
        entries = self._read(SPANS, range(self.blocks), range_, sections)
        found, rest = repeats.settle(entries, self.size)
        in_doubt = rest[repeats.shares_key(rest)]
        pairs = zip(*(_by_block(each, self.blocks) for each in (found, in_doubt)), strict=True)
        write_sections(f"{self.folder}/{SAME_SPANS}/{range_}", (x for pair in pairs for x in pair))
        return int(in_doubt[:, WINDOWS].sum())

    def _from_first_round(self, block: int, kind: int) -> Entries:
        """Return a block's repeated spans if `kind` is 0, and its spans in doubt if it is 1."""
        ranges = self.span_ranges
        own = self._read(SPANS, [block], ranges + kind, ranges + _OWN_SECTIONS)
        sent_back = self._read(SAME_SPANS, range(ranges), 2 * block + kind, 2 * self.blocks)
        return np.concatenate([own, sent_back])

    def windows(self, block: SpoolBlock) -> int:
        in_doubt = self._from_first_round(block.number, 1)
        text = joined_text(block.read())[0] if len(in_doubt) else b""
        found, rests = self._settled(
            repeats.window_entries(text, in_doubt, self.size, block.number)
        )
        sections = _by_range(rests, self.window_ranges, then=[found])
        write_sections(f"{self.folder}/{WINDOWS_STAGE}/{block.number}", sections)
        return 0

    def same_windows(self, range_: int) -> int:
        entries = self._read(WINDOWS_STAGE, range(self.blocks), range_, self.window_ranges + 1)
        found, _ = repeats.settle(entries, self.size)
        write_sections(f"{self.folder}/{SAME_WINDOWS}/{range_}", _by_block(found, self.blocks))
        return 0

    def cut(self, block: SpoolBlock, account: EditAccount) -> list[Spooled]:
        """Return a block's records without their repeats, and without those that are left blank."""
        ranges = self.window_ranges
        found = [
            self._from_first_round(block.number, 0),
            self._read(WINDOWS_STAGE, [block.number], ranges, ranges + 1),
            self._read(SAME_WINDOWS, range(ranges), block.number, self.blocks),
        ]
        starts, ends = repeats.repeated_stretches(found, self.size)
        records = block.read()
        offsets = joined_text(records)[1]
        # A stretch may run on from one record into the next.
        firsts = ends.searchsorted(offsets[:-1], "right")
        lasts = starts.searchsorted(offsets[1:])
        for index in np.flatnonzero(firsts < lasts).tolist():
            record, own = records[index], slice(firsts[index], lasts[index])
            bounds = (np.stack([starts[own], ends[own]]) - offsets[index]).clip(0, len(record.text))
            _cut_record(record, bounds.T.tolist(), account)
        return [record for record in records if record.text]


def _cut_record(record: Spooled, stretches: list[Span], account: EditAccount) -> None:
    text, cuts = repeats.without_stretches(record.text, stretches)
    if not text.decode().strip():
        text = b""
        account["dropped"] += 1
    elif cuts:
        account["changed"] += 1
        if len(account["samples"]) < SAMPLES:
            sample = EditSample(record.file, record.line, record.text_hash, cuts[0])
            account["samples"].append(list(sample))
    account["removed"] += len(record.text) - len(text)
    record.text = text


def _merged(found: Entries) -> Entries:
    """Join the repeats of one block whose windows follow each other, as only those matter now."""
    found = found[np.argsort(found[:, POSITION])]
    ends = found[:, POSITION] + found[:, WINDOWS]
    starts = np.flatnonzero(np.append(True, found[1:, POSITION] != ends[:-1])[: len(found)])
    merged = found[starts]
    merged[:, WINDOWS] = np.add.reduceat(found[:, WINDOWS], starts) if len(found) else 0
    return merged


def _by_range(slices: list[Entries], ranges: int, then: list[Entries]) -> Iterator[Any]:
    """Yield the entries of each range of keys, and then some more. Each slice is sorted by key."""
    bounds = np.array([(number << 64) // ranges for number in range(1, ranges)], np.uint64)
    divided = [np.split(each, each[:, KEY].searchsorted(bounds)) for each in slices]
    for number in range(ranges):
        yield np.concatenate([repeats.no_entries(), *(pieces[number] for pieces in divided)])
    yield from then


def _by_block(entries: Entries, blocks: int) -> list[Entries]:
    entries = entries[np.argsort(entries[:, POSITION])]
    bounds = np.arange(1, blocks, dtype=np.uint64) << np.uint64(BLOCK_SHIFT)
    return np.split(entries, entries[:, POSITION].searchsorted(bounds))
