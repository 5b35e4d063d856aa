"""The stages of `group_by`, which bring together the records of each group, wherever they lie.

    members   for each block    its records, divided by a hash of their group's name
    groups    for each range    its groups in order, each sent to the block of one of its records

A group's documents are stored with that block, and have that record as their origin. A hash chooses
the record, so that the blocks get equal shares however the input is ordered. A huge group goes in
bundles of a few megabytes, which end between files. Text waits on disk, so a task's memory holds
only an index of its range.
"""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import IO, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenmill import fs
from tokenmill.base.errors import TokenmillError
from tokenmill.building.spool import Spooled, decode_records, encode_records
from tokenmill.dedup.sections import read_sections, write_sections
from tokenmill.settings.source import CAME_FROM, Source, was_given
from tokenmill.store.shard import parse_kept

MEMBERS, GROUPS = "members", "groups"
BUNDLE_BYTES = 4 << 20
_RANGE_BYTES = 32 << 20
_MOST_RANGES_BY_SIZE = 256  # every block is read once for each range
_RANGE_RECORDS = 1 << 20


def count_of_ranges(size: int, records: int) -> int:
    return max(
        1, min(-(-size // _RANGE_BYTES), _MOST_RANGES_BY_SIZE), -(-records // _RANGE_RECORDS)
    )


class _Entry(NamedTuple):
    """A record that waits in the temporary file. These sort into the order of the documents."""

    name: str
    rank: str | int
    block: int
    start: int
    end: int
    draw: int
    """The bundle goes to the block of the record whose draw is lowest."""


@dataclass(frozen=True)
class Grouping:
    """The grouping of one source. Each of the first two methods writes `folder`/STAGE/NUMBER."""

    folder: str
    blocks: int
    ranges: int

    def members(self, block: int, records: list[Spooled]) -> None:
        divided: list[list[Spooled]] = [[] for _ in range(self.ranges)]
        for record in records:
            assert record.member
            number = xxhash.xxh3_64_intdigest(record.member.name.encode()) % self.ranges
            divided[number].append(record)
        write_sections(f"{self.folder}/{MEMBERS}/{block}", map(_as_section, divided))

    def groups(self, range_: int, source: Source, is_shuffled: bool) -> None:
        """`is_shuffled` puts a group's files in a seeded order, and not in that of their paths."""
        local = None if fs.is_url(self.folder) else self.folder
        with fs.failing_as("write", self.folder), tempfile.TemporaryFile(dir=local) as waiting:
            entries = sorted(self._set_aside(range_, waiting, is_shuffled))
            waiting.flush()
            by_block: list[list[list[_Entry]]] = [[] for _ in range(self.blocks)]
            for bundle in _bundles(entries):
                by_block[min(bundle, key=_draw_of).block].append(bundle)
            sections = (
                _as_section(
                    [r for n, b in enumerate(bundles) for r in _read(b, n, waiting, source)]
                )
                for bundles in by_block
            )
            write_sections(f"{self.folder}/{GROUPS}/{range_}", sections)

    def _set_aside(self, range_: int, waiting: IO[bytes], is_shuffled: bool) -> Iterator[_Entry]:
        sections = self._sections(MEMBERS, self.blocks, range_, self.ranges)
        end = 0
        for block, records in enumerate(sections):
            for record in records:
                assert record.member
                name, path, _ = record.member
                start, end = end, end + waiting.write(encode_records([record]))
                draw = xxhash.xxh3_64_intdigest(f"{name}/{path or start}".encode())
                rank = 0 if path is None else draw if is_shuffled else path
                yield _Entry(name, rank, block, start, end, draw)

    def records_for(self, block: int) -> Iterator[Spooled]:
        """Yield the records of the groups that were sent to a block, one group after another."""
        for records in self._sections(GROUPS, self.ranges, block, self.blocks):
            yield from records

    def _sections(self, stage: str, files: int, own: int, count: int) -> Iterator[list[Spooled]]:
        for section in read_sections(f"{self.folder}/{stage}", range(files), own, count, "u1"):
            yield decode_records(section.data) if len(section) else []


def _as_section(records: list[Spooled]) -> NDArray[np.uint8]:
    return np.frombuffer(encode_records(records) if records else b"", np.uint8)


def _draw_of(entry: _Entry) -> int:
    return entry.draw


def _bundles(entries: Iterable[_Entry]) -> Iterator[list[_Entry]]:
    for _, group in groupby(entries, lambda entry: entry.name):
        bundle: list[_Entry] = []
        size = 0
        for entry in group:
            size += entry.end - entry.start
            if bundle and size > BUNDLE_BYTES:
                yield bundle
                bundle, size = [], entry.end - entry.start
            bundle.append(entry)
        yield bundle


def _read(bundle: list[_Entry], number: int, waiting: IO[bytes], source: Source) -> list[Spooled]:
    """Return a bundle's records. The first gets the origin and kept fields of its documents."""
    descriptor = waiting.fileno()
    records = [decode_records(os.pread(descriptor, e.end - e.start, e.start))[0] for e in bundle]
    home = records[bundle.index(min(bundle, key=_draw_of))]
    first = records[0]
    first.kept = _shared_fields(records, home, source)
    first.file, first.line = home.file, home.line
    for record in records:
        assert record.member
        record.member = record.member._replace(bundle=number)
    return records


def _shared_fields(records: list[Spooled], home: Spooled, source: Source) -> bytes:
    """Return the kept fields on which all the records agree, as a filter will judge them all."""
    if all(record.kept == home.kept for record in records):
        return home.kept
    own, *every = parse_kept(b"".join(record.kept for record in (home, *records)))
    names = dict.fromkeys(name for fields in every for name in fields if name != CAME_FROM)
    differing = [name for name in names if any(each.get(name) != own.get(name) for each in every)]
    if differing and was_given(source, "keep"):
        assert home.member
        raise TokenmillError(
            f"The records of group {home.member.name!r} differ in the kept field {differing[0]!r}, "
            "and their document can have only one value. Do not keep it. To filter on it, first "
            "build without `group_by`, and then group a selection of that corpus."
        )
    shared = {name: value for name, value in own.items() if name not in differing}
    return f"{json.dumps(shared, ensure_ascii=False, separators=(',', ':'))}\n".encode()
