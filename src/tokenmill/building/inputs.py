"""What every command does with its inputs: plan the parts, and account for each record."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from tokenmill import fs
from tokenmill.accounts import Account
from tokenmill.errors import BadRecord, LeftOut, TokenmillError
from tokenmill.gc_pause import gc_paused
from tokenmill.settings.source import Source, is_dataset
from tokenmill.sources.datasets import dataset_files
from tokenmill.sources.listing import Listing, list_files
from tokenmill.sources.parts import Part, plan_parts
from tokenmill.sources.reader import PartReader, Wanted

T = TypeVar("T")
Advance = Callable[[int], None]
"""Told how many more bytes of input are done."""

_BATCH_CHARACTERS = 1 << 20
_BATCH_RECORDS = 4096


class Plan(NamedTuple):
    parts: list[Part]
    passed_over: list[list[str]]
    """For each source, the files that were found and are not read."""


def plan(sources: Sequence[Source], output: str | None = None) -> Plan:
    planned = Plan([], [])
    for index, source in enumerate(sources):
        with gc_paused():
            if is_dataset(source):
                listing = Listing(dataset_files(source), [])
            else:
                listing = list_files(source, output)
            planned.parts.extend(plan_parts(index, source, listing.files))
            planned.passed_over.append(listing.passed_over)
    return planned


@dataclass
class Tally:
    """Records in = records used + `left_out`. `notes` count things that left nothing out."""

    records: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    problems: list[tuple[int, int, str]] = field(default_factory=list)
    empty_files: list[int] = field(default_factory=list)
    """The indices of the part's files in which it found no record."""


class Ledger:
    """Adds up the tallies of parts, given in order."""

    def __init__(self) -> None:
        self.account = Account()
        self._lines = 0
        self._ended_at = ("", 0)

    def add(self, part: Part, tally: Tally, lines: int) -> int:
        """Returns how many lines of its file came before the part."""
        first = part.pieces[0]
        account = self.account
        # A sample may have passed over the part before.
        follows = part.continues and self._ended_at == (first.file.url, first.start)
        before = self._lines if follows else 0
        self._lines = before + lines
        self._ended_at = (first.file.url, first.stop or 0)
        account.bytes += part.size
        account.records += tally.records
        account.left_out += tally.left_out
        account.notes += tally.notes
        names = [piece.file.name for piece in part.pieces]
        account.add_problems(names, before, tally.problems)
        account.add_files(names, tally.empty_files)
        return before


class Batches(Generic[T]):
    """A part's records, converted, in batches of (index of the file, line, converted record).

    `convert` returns its result and that result's size in characters.
    """

    def __init__(
        self,
        part: Part,
        source: Source,
        wanted: Wanted,
        convert: Callable[[Any, Counter[str]], tuple[T, int]],
        advance: Advance,
    ) -> None:
        self._part = part
        self._source = source
        self._convert = convert
        self._advance = advance
        self.reader = PartReader(part, source, wanted)
        self.tally = Tally(notes=self.reader.notes)

    def __iter__(self) -> Iterator[list[tuple[int, int, T]]]:
        tally = self.tally
        batch = []
        size = 0
        reported = 0
        for file, line, record in self.reader:
            tally.records += 1
            try:
                if isinstance(record, BadRecord):
                    raise record
                converted, characters = self._convert(record, tally.notes)
            except LeftOut as reason:
                self._leave_out(file, line, *reason.args)
                continue
            except BadRecord as problem:
                self._bad(file, line, problem)
                continue
            except RecursionError:
                self._bad(file, line, BadRecord("too_deep", "the record is nested too deeply"))
                continue
            batch.append((file, line, converted))
            size += characters
            if size >= _BATCH_CHARACTERS or len(batch) >= _BATCH_RECORDS:
                yield batch
                batch = []
                size = 0
                done = min(self.reader.bytes_read, self._part.size)
                self._advance(done - reported)
                reported = done
        if batch:
            yield batch
        self._check_unchanged()
        tally.empty_files = self.reader.empty_pieces
        self._advance(self._part.size - reported)

    def _bad(self, file: int, line: int, problem: BadRecord) -> None:
        if self._source.on_error == "fail":
            raise TokenmillError(
                f"{self.reader.place(file, line)}: {str(problem).rstrip('.')}. "
                "To leave such records out and count them, pass --on-error skip."
            ) from problem.__cause__
        self._leave_out(file, line, problem.reason, str(problem))
        self.tally.records += problem.count - 1
        self.tally.left_out[problem.reason] += problem.count - 1

    def _leave_out(self, file: int, line: int, reason: str, why: str = "") -> None:
        self.tally.left_out[reason] += 1
        if why and self.tally.left_out[reason] == 1:
            self.tally.problems.append(
                (file, line, why[:300].encode(errors="backslashreplace").decode())
            )

    def _check_unchanged(self) -> None:
        for file in (piece.file for piece in self._part.pieces):
            if fs.has_changed(file.url, file.size, file.version):
                raise TokenmillError(f"{file.name} changed while it was being read. Run again.")
