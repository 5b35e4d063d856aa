"""Going through a part's records, and accounting for each.

Every command that reads inputs does so with this loop:

    scanner = Scanner(part, source, advance)
    for record in scanner:              # edited, and never a broken or empty one
        try:
            ...                         # use record.content
        except REJECTIONS as problem:
            scanner.reject(record, problem)
    scanner.counts                      # records = those used + those left out, by reason
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tokenmill import fs
from tokenmill.base.errors import BadRecord, LeftOut, TokenmillError
from tokenmill.base.tokens import Encoded, Text
from tokenmill.edits.editor import Editor
from tokenmill.edits.pii import masked
from tokenmill.inputs.accounts import PartCounts
from tokenmill.inputs.json_files import SharedLine
from tokenmill.inputs.parts import Part
from tokenmill.inputs.reader import PartReader, WantedFields
from tokenmill.inputs.token_files import Vocabulary
from tokenmill.records.content import ContentReader, makes_new_records
from tokenmill.records.conversation import Content
from tokenmill.records.editing import (
    edit_content,
    is_plain,
    needs_plain_text,
    not_plain_error,
    redact_kept,
)
from tokenmill.records.ids import IdsReader
from tokenmill.records.kept import KeptFields
from tokenmill.records.members import GroupMember, member_of
from tokenmill.records.parsed import ParsedRecord, RecordGroup
from tokenmill.settings.source import Source

REJECTIONS = (LeftOut, BadRecord, RecursionError)
_NO_TEXT = Text("")
_QUOTED_TEXT = re.compile(r"""(?:(?<=after)|(?<=follows)) (['"]).*\1""")  # by `encode_utf8`
_CHARACTERS_AT_ONCE = 1 << 20  # in a run, and between reports of progress
_CHARACTERS_A_RECORD = 256  # what one counts for beside its text, so that any kind is reported


@dataclass(slots=True)
class Record:
    """A record that has been read and can be used."""

    file: int
    """An index into the part's files."""
    line: int
    content: Content
    dialect: str
    encoded: Sequence[Encoded] = ()
    """The record's documents, if it holds ids. Its content is then empty."""
    kept: bytes = b""
    """What `--keep` stores of its fields, if the scanner was asked for that."""
    group: RecordGroup | None = None
    """The hashes that it inherits, if it comes from a corpus."""
    unedited: str | None = None
    """Its text before the line edits, if the source measures that."""
    signals: bytes = b""
    """The quality signals of that text, once they are measured."""
    text_hash: int | None = None
    """As in `Edited`."""
    member: GroupMember | None = None
    """Its group and path, if the source has `group_by` and the scanner keeps fields."""


@dataclass(slots=True)
class TextRun:
    """Records of plain text, one after another, for a caller that works on them together."""

    items: list[tuple[int, int, bytes]] = field(default_factory=list)
    """Each record's file, line and kept fields. Its other fields may be large, and are dropped."""
    strings: list[str] = field(default_factory=list)

    def records(self) -> Iterator[Record]:
        for (file, line, kept), string in zip(self.items, self.strings, strict=True):
            yield Record(file, line, Text(string), "text", kept=kept)


class Scanner:
    """Iterates over one part's usable records, and counts the others by reason."""

    def __init__(
        self,
        part: Part,
        source: Source,
        advance: Callable[[int], None] | None = None,
        vocabulary: Vocabulary | None = None,
        reader: PartReader | None = None,
        keep: bool = False,
        is_preview: bool = False,
    ) -> None:
        """`advance` is told how many more bytes of input are done. Ids need a `vocabulary`.

        A `reader` that is given may yield only some of the part. For `is_preview`, see PartReader.
        """
        self._part = part
        self._source = source
        self._advance = advance
        self._reported = 0
        self.kept = KeptFields(source) if keep and (source.keep or source.prompts_only) else None
        if self.kept and source.prompts_only and callable(source.transform):
            source = replace(source, transform=self.kept.watching(source.transform))
        self.contents = ContentReader(source)
        wanted = wanted_fields(source, self.contents)
        self._reader = reader or PartReader(part, source, wanted, vocabulary, is_preview)
        self._ids = IdsReader(source, vocabulary, self._reader.notes)
        self.contents.notes = self._reader.notes
        self.editor = Editor(source.edits) if source.edits else None
        self._redacts_kept = bool(self.kept) and "pii" in source.edits
        self._reads_members = keep and bool(source.group_by)
        self._needs_plain_text = needs_plain_text(source)
        self.counts = PartCounts(part.file_names, part.size, notes=self._reader.notes)
        if part.pieces and (first := part.pieces[0]).is_byte_range:
            self.counts.starts_at = (first.file.url, first.start)
            self.counts.ends_at = (first.file.url, first.stop or 0)

    @property
    def bytes_read(self) -> int:
        return min(self._reader.bytes_read, self._part.size)

    def __iter__(self) -> Iterator[Record]:
        for item in self.with_runs(False):
            assert isinstance(item, Record)
            yield item

    def with_runs(self, is_wanted: bool = True) -> Iterator[Record | TextRun]:
        """Yield the records, with consecutive ones of plain text gathered into runs."""
        plain_text = self.contents.plain_text
        run = TextRun()
        characters = 0
        for file, line, fields in self._reader:
            string = plain_text(fields) if is_wanted else None
            kept = self._kept_of(fields) if string and self.kept else b""
            if string and kept is not None and self.editor:
                kept = redact_kept(kept, Text(string)) if self._redacts_kept else kept
                try:
                    (string,) = self.editor.edit([string], file, line).strings
                except REJECTIONS as problem:
                    self.counts.records += 1
                    self._reject(file, line, problem)
                    continue
            if string and kept is not None:
                run.items.append((file, line, kept))
                run.strings.append(string)
                characters += len(string) + len(kept) + _CHARACTERS_A_RECORD
            else:
                if run.items and string != "":
                    yield from self._counted(run)
                    run = TextRun()
                if record := self._record(file, line, fields):
                    yield record
                    characters += _size_of(record)
            if characters >= _CHARACTERS_AT_ONCE:
                yield from self._counted(run)
                run = TextRun()
                characters = 0
                self._report(self.bytes_read)
        yield from self._counted(run)
        self._check_unchanged()
        self.counts.lines = self._reader.lines
        self.counts.empty_files = self._reader.empty_pieces
        self._report(self._part.size)

    def _kept_of(self, fields: Any) -> bytes | None:
        """Return a record's kept fields, or None if they cannot be stored."""
        try:
            return self.kept.json_line(_fields_to_keep(fields)) if self.kept else b""
        except REJECTIONS:
            return None

    def _counted(self, run: TextRun) -> Sequence[TextRun]:
        self.counts.records += len(run.items)
        return (run,) if run.items else ()

    def _record(self, file: int, line: int, fields: Any) -> Record | None:
        self.counts.records += 1
        try:
            if isinstance(fields, BadRecord | LeftOut):
                raise fields
            if type(fields) is ParsedRecord:
                record = self._from_corpus(file, line, fields)
            elif self._ids.takes(fields):
                record = Record(file, line, _NO_TEXT, "tokens", self._ids.documents(fields))
            else:
                record = Record(file, line, *self.contents.of(fields))
            if self.kept:
                record.kept = self.kept.json_line(_fields_to_keep(fields))
            if self._needs_plain_text and not is_plain(record.content):
                raise not_plain_error(self._reader.place(file, line), self._needs_plain_text)
            if self._reads_members:
                record.member = member_of(_fields_to_keep(fields), self._source)
            if self.editor:
                self._edit(record, self.editor)
            return record
        except REJECTIONS as problem:
            self._reject(file, line, problem)
            return None

    def _edit(self, record: Record, editor: Editor) -> None:
        if self._redacts_kept:
            record.kept = redact_kept(record.kept, record.content)
        record.content, edited = edit_content(editor, record.content, record.file, record.line)
        record.unedited = edited.before_line_edits if self._source.measure_unedited else None
        record.text_hash = edited.text_hash

    def _from_corpus(self, file: int, line: int, parsed: ParsedRecord) -> Record:
        if parsed.encoded:
            self.counts.notes["read_as_tokens"] += 1
            return Record(file, line, _NO_TEXT, "tokens", [parsed.encoded], group=parsed.group)
        # A whole record that becomes another text is a new record. Pieces must stay together.
        is_new = makes_new_records(self._source) and not parsed.group.is_piece
        group = None if is_new else parsed.group
        return Record(file, line, *self.contents.of_parsed(parsed), group=group)

    def reject(self, record: Record, problem: Exception) -> None:
        """Count the record as left out. A bad one is an error, unless the source says to skip."""
        self._reject(record.file, record.line, problem)

    def _reject(self, file: int, line: int, problem: Exception) -> None:
        if isinstance(problem, RecursionError):
            problem = BadRecord("too_deep", "the record is nested too deeply")
        which = f"record {line.place:,} of that line: " if isinstance(line, SharedLine) else ""
        if not isinstance(problem, BadRecord):
            self._leave_out(file, line, which, *problem.args)
        elif self._source.on_error == "skip":
            self._leave_out(file, line, which, problem.reason, str(problem))
            self.counts.records += problem.count - 1
            self.counts.left_out[problem.reason] += problem.count - 1
        else:
            raise TokenmillError(
                f"{self._reader.place(file, line)}: {which}{str(problem).rstrip('.')}. "
                "To leave such records out and count them, pass --on-error skip."
            ) from problem.__cause__

    def _leave_out(self, file: int, line: int, which: str, reason: str, why: str = "") -> None:
        self.counts.left_out[reason] += 1
        if why and self.counts.left_out[reason] == 1:
            printable = (which[:300] + why[:300]).encode(errors="backslashreplace").decode()
            if self.editor:  # the example is stored, and may quote what the edits are to remove
                printable = masked(_QUOTED_TEXT.sub(" some text", printable))
            self.counts.problems.append((file, int(line), printable))

    def _report(self, done: int) -> None:
        if self._advance:
            self._advance(done - self._reported)
        self._reported = done

    def _check_unchanged(self) -> None:
        for file in (piece.file for piece in self._part.pieces):
            is_seen = file.url in self._reader.unchanged
            if not is_seen and fs.has_changed(file.url, file.size, file.version):
                raise TokenmillError(f"{file.name} changed while it was being read. Run again.")


def wanted_fields(source: Source, contents: ContentReader) -> WantedFields:
    """Return the fields to read. Prompts keep their other columns, and so need them all."""
    return replace(contents.wanted, everything=True) if source.prompts_only else contents.wanted


def _fields_to_keep(record: Any) -> Any:
    return record.kept if type(record) is ParsedRecord else record


def _size_of(record: Record) -> int:
    if record.encoded:
        return len(record.encoded[0].ids) + _CHARACTERS_A_RECORD
    if isinstance(record.content, Text):
        return len(record.content.string) + _CHARACTERS_A_RECORD
    return _CHARACTERS_A_RECORD
