"""Scratch files that hold a source's records between the stages of `whole_source.py`.

The records have been read, checked and edited, so no scratch file holds what an edit removed.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from tokenmill import fs
from tokenmill.base.tokens import Ints, Text, offsets_of
from tokenmill.records.members import GroupMember
from tokenmill.records.parsed import RecordGroup
from tokenmill.records.scanner import Record

BLOCK_BYTES = 8 << 20
_BYTES_A_RECORD = 128  # what one counts for beside its text


class Spooled(msgspec.Struct, array_like=True, gc=False):
    """A `Record` of plain text, as a scratch file holds it."""

    file: int
    line: int
    text: bytes
    kept: bytes
    signals: bytes
    group: RecordGroup | None
    member: GroupMember | None
    text_hash: int
    """The hash of its text before any edit, by which a report finds it again."""

    @property
    def size(self) -> int:
        return len(self.text) + len(self.kept) + _BYTES_A_RECORD

    def as_record(self) -> Record:
        string = self.text.decode()
        # The span says that the text is all data, and has been checked as such.
        content = Text(string, literal_spans=[(0, len(string))])
        extras = {"signals": self.signals, "member": self.member, "group": self.group}
        return Record(self.file, self.line, content, "text", kept=self.kept, **extras)  # type: ignore[arg-type]


class SpoolBlock(NamedTuple):
    """Some consecutive records of one part. It is the unit of work of most stages."""

    number: int
    """Its place among all the blocks of the source."""
    part: int
    """The index of its part among those of the source."""
    path: str
    size: int

    def read(self) -> list[Spooled]:
        return decode_records(fs.read(self.path))


encode_records = msgspec.msgpack.encode
decode_records = msgspec.msgpack.Decoder(list[Spooled]).decode


def in_blocks(records: Iterable[Spooled], limit: int) -> Iterator[list[Spooled]]:
    """Group consecutive records, each group ending with the one that brings it to `limit` bytes."""
    block: list[Spooled] = []
    size = 0
    for record in records:
        block.append(record)
        size += record.size
        if size >= limit:
            yield block
            block, size = [], 0
    if block:
        yield block


def joined_text(records: list[Spooled]) -> tuple[bytes, Ints]:
    """Return the records' texts end to end, and the offsets between them."""
    texts = [record.text for record in records]
    return b"".join(texts), offsets_of(list(map(len, texts)))
