"""Blocks of records, in a large file that can only be read from its start.

A compressed file, a CSV or a JSON array cannot be divided by seeking. But passing over records
costs far less than tokenizing them. So each of several workers reads the whole file, and takes
every second or third block:

    block     0 1 2 3 4 5
    worker A  x . x . x .      x  tokenized
    worker B  . x . x . x      .  passed over

A block ends with the record that fills it, so the data alone says where. JSON Lines are measured in
bytes, and are not parsed to be passed over. Other records are measured by `_weight`.
"""

import io
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

from tokenmill.inputs import json_files, json_tables, streams
from tokenmill.inputs.parts import Part, count_of_parts, has_a_record_a_line
from tokenmill.inputs.reader import PartReader, WantedFields
from tokenmill.inputs.streams import Item
from tokenmill.settings.source import Source

VERSION = 1
"""The version of the rule for where a block ends. Blocks cut by another must not be resumed."""
_USUAL_RATIO = 4
_AT_ONCE = 1 << 18  # bytes


def expected_bytes(part: Part) -> int:
    """Estimate a part's size once it is decompressed."""
    if part.provider:
        return part.size
    return sum(p.size * (_USUAL_RATIO if p.file.compression else 1) for p in part.pieces)


def block_bytes(part: Part, source: Source) -> int | None:
    """Return the size of a part's blocks, or None unless it is one large file of many records."""
    if len(part.pieces) != 1:
        return None
    (piece,) = part.pieces
    is_one_text = piece.file.is_text and not (source.split_on or source.separator)
    if piece.stop is not None or piece.file.is_table or is_one_text:
        return None
    count = count_of_parts(expected_bytes(part), source)
    return expected_bytes(part) // count if count > 1 else None


def _weight(record: Any) -> int:
    """Estimate a record's size in bytes, without walking through it."""
    weight = 64
    for value in record.values() if isinstance(record, dict) else (record,):
        if isinstance(value, str):
            weight += len(value)
        elif isinstance(value, list | dict):
            weight += 256 * len(value)
    return weight


class _Lines(io.RawIOBase):
    """A stream that seems to end with the line that fills a block, until `left` is set again."""

    def __init__(self, whole: IO[bytes]) -> None:
        self._whole = whole
        self._held = b""
        self._unread = memoryview(b"")
        self.left = 0
        """How many more bytes fill the block."""
        self.count = 0
        """How many lines have been given so far."""
        self.has_ended = False

    def readable(self) -> bool:
        return True

    def take(self) -> bytes:
        """Return the next bytes of the block.

        Reading and passing over both use this, so every worker meets damage at the same place.
        """
        if not self.left:
            return b""
        data: bytes = self._held or self._whole.read1(_AT_ONCE)  # type: ignore[attr-defined]
        self.has_ended = not data
        end = data.find(b"\n", self.left - 1) + 1
        self.left = 0 if end else max(1, self.left - len(data))
        self._held = data[end:] if end else b""
        data = data[:end] if end else data
        self.count += data.count(b"\n")
        return data

    def readinto(self, buffer: Any) -> int:
        self._unread = self._unread or memoryview(self.take())
        count = min(len(buffer), len(self._unread))
        buffer[:count] = self._unread[:count]
        self._unread = self._unread[count:]
        return count


class BlockReader(PartReader, ExitStack):
    """A reader that gives the next block's records on each loop.

    Lines count from the file's start.
    """

    def __init__(self, part: Part, source: Source, wanted: WantedFields, size: int) -> None:
        PartReader.__init__(self, part, source, wanted)
        ExitStack.__init__(self)
        self._size = size
        self._file = file = part.pieces[0].file
        self.has_ended = False
        self._lines = None
        if file.format == "json" and has_a_record_a_line(file, source):
            self._whole = self.enter_context(self._open(file))
            self._lines = _Lines(self._whole)
        else:
            self._records = (item for item in self._items(part.pieces[0]))
            self.callback(self._records.close)

    def __iter__(self) -> Iterator[tuple[int, int, Any]]:
        items = self._of_lines(self._lines) if self._lines else self._of_records()
        return ((0, line, record) for line, record in items)

    def pass_over(self) -> None:
        """Skip the next block. Whatever is wrong in it is for its own worker to report."""
        if self._lines:
            try:
                self._start(self._lines)
                while self._lines.take():
                    pass
                self.has_ended = self._lines.has_ended
            except streams.DAMAGE:
                self.has_ended = True
        else:
            for _ in self._of_records():
                pass
        self.notes.clear()

    def _start(self, lines: _Lines) -> None:
        if not lines.count:
            streams.check_start(self._whole.peek(64)[:64], self._file, "utf-8")  # type: ignore[attr-defined]
        lines.left = self._size

    def _of_lines(self, lines: _Lines) -> Iterator[Item]:
        before = lines.count
        try:
            self._start(lines)
            stream = io.BufferedReader(lines, _AT_ONCE)
            try:
                limit = self._source.max_record_bytes
                items = json_files.read_json_lines(stream, limit)
                if not before:
                    items = json_tables.unwrapped(items, self._source, self._wanted.names)
                for line, record in items:
                    yield before + line, record
            finally:
                stream.detach()
            self.has_ended = lines.has_ended
        except streams.DAMAGE as error:
            self.has_ended = True
            yield lines.count + 1, streams.damaged(self._file, error)

    def _of_records(self) -> Iterator[Item]:
        left = self._size
        for item in self._records:
            yield item
            left -= _weight(item[1])
            if left <= 0:
                return
        self.has_ended = True
