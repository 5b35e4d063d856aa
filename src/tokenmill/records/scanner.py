"""Going through a part's records, and accounting for each.

Every command that reads inputs does so with this loop:

    scanner = Scanner(part, source, advance)
    for record in scanner:              # never a broken or empty one
        try:
            ...                         # use record.content
        except REJECTIONS as problem:
            scanner.reject(record, problem)
    scanner.counts                      # records = those used + those left out, by reason
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tokenmill import fs
from tokenmill.accounts import PartCounts
from tokenmill.errors import BadRecord, LeftOut, TokenmillError
from tokenmill.records.content import ContentReader
from tokenmill.records.conversation import Content
from tokenmill.records.ids import IdsReader
from tokenmill.settings.source import Source
from tokenmill.sources.parts import Part
from tokenmill.sources.reader import PartReader
from tokenmill.sources.token_files import Vocabulary
from tokenmill.tokens import Encoded, Text

REJECTIONS = (LeftOut, BadRecord, RecursionError)
_NO_TEXT = Text("")
_CHARACTERS_BETWEEN_REPORTS = 1 << 20
_CHARACTERS_A_RECORD = 256  # what one counts for beside its text, so that any kind is reported


@dataclass(slots=True)
class Record:
    file: int
    """An index into the part's files."""
    line: int
    fields: Any
    """As the file has it."""
    content: Content
    dialect: str
    encoded: Sequence[Encoded] = ()
    """Its documents, if it holds ids. Its content is then empty."""


class Scanner:
    def __init__(
        self,
        part: Part,
        source: Source,
        advance: Callable[[int], None] = lambda _: None,
        vocabulary: Vocabulary | None = None,
    ) -> None:
        """`advance` is told how many more bytes of input are done. Ids need a `vocabulary`."""
        self._part = part
        self._source = source
        self._advance = advance
        self._reported = 0
        self.contents = ContentReader(source)
        self._reader = PartReader(part, source, self.contents.wanted, vocabulary)
        self._ids = IdsReader(source, vocabulary, self._reader.notes)
        self.contents.notes = self._reader.notes
        names = [piece.file.name for piece in part.pieces]
        self.counts = PartCounts(names, part.size, notes=self._reader.notes)
        first = part.pieces[0]
        if first.is_byte_range:
            self.counts.starts_at = (first.file.url, first.start)
            self.counts.ends_at = (first.file.url, first.stop or 0)

    @property
    def bytes_read(self) -> int:
        return min(self._reader.bytes_read, self._part.size)

    def __iter__(self) -> Iterator[Record]:
        counts = self.counts
        characters = 0
        for file, line, fields in self._reader:
            counts.records += 1
            try:
                if isinstance(fields, BadRecord):
                    raise fields
                if self._ids.takes(fields):
                    encoded = self._ids.documents(fields)
                    record = Record(file, line, fields, _NO_TEXT, "tokens", encoded)
                    characters += len(encoded[0].ids)
                else:
                    record = Record(file, line, fields, *self.contents.of(fields))
            except REJECTIONS as problem:
                self._reject(file, line, problem)
                continue
            yield record
            characters += _CHARACTERS_A_RECORD
            if isinstance(record.content, Text):
                characters += len(record.content.string)
            if characters >= _CHARACTERS_BETWEEN_REPORTS:
                characters = 0
                self._report(self.bytes_read)
        self._check_unchanged()
        counts.lines = self._reader.lines
        counts.empty_files = self._reader.empty_pieces
        self._report(self._part.size)

    def reject(self, record: Record, problem: Exception) -> None:
        """Count the record as left out. A bad one is an error, unless the source says to skip."""
        self._reject(record.file, record.line, problem)

    def _reject(self, file: int, line: int, problem: Exception) -> None:
        if isinstance(problem, RecursionError):
            problem = BadRecord("too_deep", "the record is nested too deeply")
        if not isinstance(problem, BadRecord):
            self._leave_out(file, line, *problem.args)
        elif self._source.on_error == "skip":
            self._leave_out(file, line, problem.reason, str(problem))
            self.counts.records += problem.count - 1
            self.counts.left_out[problem.reason] += problem.count - 1
        else:
            raise TokenmillError(
                f"{self._reader.place(file, line)}: {str(problem).rstrip('.')}. "
                "To leave such records out and count them, pass --on-error skip."
            ) from problem.__cause__

    def _leave_out(self, file: int, line: int, reason: str, why: str = "") -> None:
        self.counts.left_out[reason] += 1
        if why and self.counts.left_out[reason] == 1:
            printable = why[:300].encode(errors="backslashreplace").decode()
            self.counts.problems.append((file, line, printable))

    def _report(self, done: int) -> None:
        self._advance(done - self._reported)
        self._reported = done

    def _check_unchanged(self) -> None:
        for file in (piece.file for piece in self._part.pieces):
            if fs.has_changed(file.url, file.size, file.version):
                raise TokenmillError(f"{file.name} changed while it was being read. Run again.")
