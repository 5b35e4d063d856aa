"""Count the records that were read, used and left out, and turn the counts into warnings.

Each part is counted separately, in a `PartCounts`, and a `RecordCounts` adds the parts up. Every
record is either used or left out for a named reason, so none can go missing unnoticed.
"""

import logging
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tokenmill.base.errors import plural
from tokenmill.fs import first_few_names
from tokenmill.inputs.phrases import EXPECTED_REASONS, NOTES, REASONS, WARNINGS

_PROBLEMS_SHOWN = 5
_UNREAD_KEY = "unread_key:"
_KEYS_SHOWN = 8


def add_counts(notes: Counter[str], more: Counter[str]) -> None:
    """Do what `notes.update(more)` does, which is too slow to call for each record."""
    for note, count in more.items():
        notes[note] = notes.get(note, 0) + count


def unread_key(key: str) -> str:
    """Return the name of the note that counts the chats with a message key that nothing reads."""
    return _UNREAD_KEY + key[:60].encode(errors="backslashreplace").decode()


def is_warning(note: str) -> bool:
    """Tell whether a note is shown as a warning, and not merely listed in the summary."""
    return note in WARNINGS or note.startswith(_UNREAD_KEY)


def _unread_key_warnings(notes: Counter[str]) -> list[str]:
    """Return one warning that lists the message keys that nothing reads, if there are any."""
    unread = [
        (note.removeprefix(_UNREAD_KEY), n)
        for note, n in notes.most_common()
        if note.startswith(_UNREAD_KEY)
    ]
    if not unread:
        return []
    shown = ", ".join(f"{key!r} in {plural(count, 'chat')}" for key, count in unread[:_KEYS_SHOWN])
    more = f", and {len(unread) - _KEYS_SHOWN:,} more" if len(unread) > _KEYS_SHOWN else ""
    first = shlex.quote(unread[0][0])
    return [
        f"Messages have keys that neither tokenmill nor the template reads: {shown}{more}. If a "
        "key's false or 0 means that a turn is not trained, name it as in --train-key "
        f"{first}. If it is harmless, name it as in --ignore-key {first}."
    ]


@dataclass
class PartCounts:
    """The counts of one part's records. `records` is the number used plus all of `left_out`."""

    files: list[str]
    bytes: int
    starts_at: tuple[str, int] | None = None
    """The file and offset at which the part starts, if it is a range of bytes."""
    ends_at: tuple[str, int] | None = None
    """The file and offset at which the part ends, if it is a range of bytes."""
    lines: int = 0
    """How many lines the part has, if it is a range of bytes."""
    records: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    """Counts of events that are worth reporting but did not cause a record to be left out."""
    problems: list[tuple[int, int, str]] = field(default_factory=list)
    """The first record left out for each reason: index of the file, line, message."""
    empty_files: list[int] = field(default_factory=list)
    """The indices of the files in which the part found no record."""


@dataclass
class RecordCounts:
    """The total counts of many parts, and of the documents that were made from them."""

    bytes: int = 0
    records: int = 0
    documents: int = 0
    chats: int = 0
    """How many documents have a loss mask. This includes the pairs and the good and bad answers."""
    pairs: int = 0
    good_answers: int = 0
    bad_answers: int = 0
    tokens: int = 0
    trained: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    _gave_records: dict[str, bool] = field(default_factory=dict)
    _lines: int = 0
    _ended_at: tuple[str, int] | None = None

    def add(self, part: PartCounts) -> int:
        """Add a part's counts, and return how many lines of its file come before that part.

        Parts must be added in order, or the line numbers will be wrong.
        """
        follows = part.starts_at is not None and part.starts_at == self._ended_at
        lines_before = self._lines if follows else 0
        self._lines = lines_before + part.lines
        self._ended_at = part.ends_at
        self.bytes += part.bytes
        self.records += part.records
        self.left_out += part.left_out
        self.notes += part.notes
        self.add_problems(part.files, lines_before, part.problems)
        self.add_files(part.files, part.empty_files)
        return lines_before

    def absorb(self, other: "RecordCounts") -> None:
        """Add the counts of records that were read from other files. Documents are not added."""
        self.bytes += other.bytes
        self.records += other.records
        self.left_out += other.left_out
        self.notes += other.notes
        self.problems = [*self.problems, *other.problems][:_PROBLEMS_SHOWN]
        self._gave_records |= other._gave_records

    @property
    def empty_files(self) -> list[str]:
        return [name for name, gave in self._gave_records.items() if not gave]

    def add_files(self, names: Sequence[str], empty: Iterable[int]) -> None:
        """Record a part's files. `empty` holds the indices of the files that gave it no record.

        A file may have several parts, and counts as empty only if it gave none of them a record.
        """
        empty_indices = set(empty)
        for index, name in enumerate(names):
            self._gave_records[name] = self._gave_records.get(name) or index not in empty_indices

    def add_problems(
        self, files: Sequence[str], lines_before: int, problems: Sequence[tuple[int, int, str]]
    ) -> None:
        """Keep the first few distinct problems as examples, each as "file:line: message"."""
        for file, line, message in problems:
            is_new = not any(shown.endswith(message) for shown in self.problems)
            if is_new and len(self.problems) < _PROBLEMS_SHOWN:
                self.problems.append(f"{files[file]}:{lines_before + line}: {message}")


def reasons(left_out: Counter[str]) -> str:
    """Return the number left out for each reason as one phrase, with the commonest first."""
    return "; ".join(f"{n:,} {REASONS.get(reason, reason)}" for reason, n in left_out.most_common())


def warnings(counts: RecordCounts) -> list[str]:
    """Return the warnings that these counts call for, with examples of the records left out."""
    notes = +counts.notes
    messages = [f"{plural(n, NOTES[note])}." for note, n in notes.items() if note in WARNINGS]
    messages += _unread_key_warnings(counts.notes)
    if counts.left_out.keys() - EXPECTED_REASONS:
        share = plural(counts.left_out.total(), f"of {plural(counts.records, 'record')} [was|were]")
        messages.append(f"{share} left out: {reasons(counts.left_out)}.")
    if empty := counts.empty_files:
        messages.insert(0, f"{plural(len(empty), 'file')} gave no record: {first_few_names(empty)}")
    messages += [f"For example, {problem.rstrip('.')}." for problem in counts.problems]
    return messages


def log_warnings(counts: RecordCounts) -> None:
    for warning in warnings(counts):
        logging.getLogger("tokenmill").warning("%s", warning)


def no_documents_message(counts: RecordCounts) -> str:
    """Return the error message for inputs that gave no document at all."""
    if not counts.records:
        return f"The inputs hold no records: {first_few_names(counts.empty_files)}"
    detail = f" The first: {counts.problems[0]}." if counts.problems else ""
    subject = (
        f"Every one of the {counts.records:,} records" if counts.records > 1 else "The one record"
    )
    return f"{subject} was left out: {reasons(counts.left_out)}.{detail}"
