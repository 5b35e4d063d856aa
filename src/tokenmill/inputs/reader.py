"""From a part to its records.

`settings/formats.py` names the module that reads each format. For a format that is read as a
stream of bytes, the module has two functions:

    read(stream)                       yields (line, record), and returns a range's number of lines
    has_a_record_a_line(file, source)  whether the file may be divided at any line's start

A module for tables has `groups`, `read_table` and `DAMAGE`, as `tables.py` does. A module for token
files has `read_tokens` in place of `read_table`. A part with a provider has no format.
"""

from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

from tokenmill import fs
from tokenmill.base.errors import BadRecord, LeftOut
from tokenmill.inputs import streams
from tokenmill.inputs.files import File, is_copy
from tokenmill.inputs.parts import Part, Piece
from tokenmill.inputs.source_trees import is_binary
from tokenmill.inputs.streams import Item, TextRecord
from tokenmill.inputs.token_files import Vocabulary, needs_text
from tokenmill.settings.source import Source

_SMALL_TEXT = 1 << 16  # bytes


@dataclass(frozen=True)
class WantedFields:
    """The top-level fields that will be used. A table reads only these; a CSV's header has one."""

    names: Collection[str] = ()
    everything: bool = False
    further: Callable[[Sequence[str]], Iterable[str]] | None = None
    """Given the names of a table's columns, returns those that are needed besides `names`."""


class PartReader:
    """Yields (index of the piece, line or row, record). A broken record comes as a BadRecord.

    In a byte range, lines count from the range's start, as nothing before it has been read.
    """

    def __init__(
        self,
        part: Part,
        source: Source,
        wanted: WantedFields,
        vocabulary: Vocabulary | None = None,
        is_preview: bool = False,
    ) -> None:
        """`is_preview` says that no record will be stored, so checksums need not come first."""
        self._checks_first = source.on_error == "skip" and not is_preview
        self._vocabulary = vocabulary
        self._part = part
        self._source = source
        self._wanted = wanted
        self._finished_bytes = 0
        self._raw: streams.Raw | None = None
        self._rows_share = 0.0
        self.lines = 0
        """How many lines a byte range held, once it has been read."""
        self.notes: Counter[str] = Counter()
        self.empty_pieces: list[int] = []
        self.unchanged: set[str] = set()
        """The files that were seen, once read, to be as they were listed."""

    @property
    def bytes_read(self) -> int:
        current = self._raw.used() if self._raw else int(self._rows_share)
        return self._finished_bytes + current

    def __iter__(self) -> Iterator[tuple[int, int, Any]]:
        if self._part.provider:
            yield from self._part.provider.records(self.notes)
        for index, piece in enumerate(self._part.pieces):
            line = 0
            for line, record in self._items(piece):
                yield index, line, record
            if not line and not piece.file.continues:
                self.empty_pieces.append(index)
            self._finished_bytes += piece.size
            self._raw = None
            self._rows_share = 0.0

    def place(self, index: int, line: int) -> str:
        """Say where a record is, for an error. This may read the file up to there."""
        if self._part.provider:
            return f"{self._part.file_names[index]}, line {line}"
        piece = self._part.pieces[index]
        if piece.is_byte_range and piece.start:
            before = streams.next_line_start(piece.file, piece.start, piece.file.size)
            with streams.decompressed(streams.Raw(piece.file, 0, before), piece.file) as stream:
                line += sum(block.count(b"\n") for block in iter(lambda: stream.read(1 << 20), b""))
        return place_in(piece.file, line)

    def _items(self, piece: Piece) -> Iterable[Item]:
        file = piece.file
        source = self._source
        if file.holds_tokens:
            return self._tokens(piece)
        if file.is_table:
            return self._table(piece)
        if source.source_files and is_binary(file.url, source.encoding):
            return [] if piece.start else [(1, LeftOut("binary"))]
        items = self._stream_or_small_text(piece)
        if file.is_text and (self._wanted.everything or "path" in self._wanted.names):
            return ((line, _with_path(record, file)) for line, record in items)
        return items

    def _stream_or_small_text(self, piece: Piece) -> Iterable[Item]:
        file = piece.file
        source = self._source
        is_one_text = file.format == "text" and not (source.split_on or source.separator)
        is_small = file.size <= min(_SMALL_TEXT, source.max_record_bytes) and not file.compression
        if not (is_one_text and is_small):
            return self._stream(piece)
        # A stream takes longer to set up than this takes to read.
        if fs.is_url(file.url):
            data = fs.read(file.url)
        else:
            data, size, version = fs.read_small(file.url, file.size)
            if (size, version) == (file.size, file.version):
                self.unchanged.add(file.url)
        streams.check_start(data, file, source.encoding)
        return [(1, streams.decoded(data, source.encoding))]

    def _tokens(self, piece: Piece) -> Iterator[Item]:
        if self._vocabulary is None:
            raise needs_text()
        reader = piece.file.reader
        limit = self._source.max_record_bytes
        row = 0
        try:
            for row, record in reader.read_tokens(
                piece.file, piece.start, piece.stop, self._vocabulary, limit
            ):
                self._rows_share += (
                    0 if isinstance(record, BadRecord) else record["input_ids"].nbytes
                )
                yield row, record
        except reader.DAMAGE as error:
            yield row + 1, streams.damaged(piece.file, error)

    def _table(self, piece: Piece) -> Iterator[Item]:
        tables = piece.file.reader
        start, stop = (piece.start, piece.stop) if piece.stop else piece.file.rows or (0, None)
        columns = None if self._wanted.everything else self._wanted.names
        limit = self._source.max_record_bytes
        row = start
        share = piece.size / (stop - start) if stop else 0.0
        try:
            if columns and self._wanted.further:
                names = tables.schema_of(piece.file, None).names
                columns = {*columns, *self._wanted.further(names)}
            for row, record in tables.read_table(
                piece.file, start, stop, piece.group, columns, limit
            ):
                self._rows_share += share
                yield row, record
        except MemoryError:
            raise
        except tables.DAMAGE as error:
            yield row + 1, streams.damaged(piece.file, error)

    def _stream(self, piece: Piece) -> Generator[Item, None, None]:
        file = piece.file
        start = piece.start
        stop = piece.stop
        if stop is not None:
            start = streams.next_line_start(file, start, stop)
            stop = streams.next_line_start(file, stop, file.size) if start < stop else start
        line = 0
        try:
            items = self._parse(file, start, stop)
            for line, record in islice(items, *file.rows) if file.rows else items:
                yield line, record
        except streams.DAMAGE as error:
            yield line + 1, streams.damaged(file, error)

    def _open(
        self, file: File, start: int = 0, stop: int | None = None
    ) -> AbstractContextManager[IO[bytes]]:
        damage = streams.find_damage(file) if self._checks_first else None
        self._raw = streams.Raw(file, start, damage.stop if damage else stop)
        return streams.decompressed(self._raw, file, damage=damage)

    def _parse(self, file: File, start: int, stop: int | None) -> Iterator[Item]:
        source = self._source
        with self._open(file, start, stop) as data:
            head = data.peek(64)[:64] if start == 0 else b""  # type: ignore[attr-defined]
            streams.check_start(head, file, source.encoding)
            stream = streams.InputStream(
                data,
                file,
                source,
                streams.encoding_of(head, source.encoding),
                is_range=stop is not None,
                is_at_start=start == 0,
                wanted=self._wanted.names,
                notes=self.notes,
            )
            self.lines = (yield from file.reader.read(stream)) or 0


def _with_path(record: Any, file: File) -> Any:
    is_text = isinstance(record, str)
    return TextRecord(text=record, path=fs.printable(file.relative)) if is_text else record


def place_in(file: File, line: int) -> str:
    name = file.relative if is_copy(file.name) else file.name
    return f"{name}, {'row' if file.is_table else 'line'} {line}"


def count_records(file: File, source: Source) -> int:
    if file.is_table:
        tables = file.reader
        try:
            return sum(group.rows for group in tables.groups(file))
        except tables.DAMAGE as error:
            raise BadRecord(
                "damaged_file", f"{file.name}: {streams.damaged(file, error)}."
            ) from None
    return sum(1 for _ in PartReader(Part(0, (Piece(file, file.size),)), source, WantedFields()))
