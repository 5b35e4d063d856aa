"""CSV and TSV, as spreadsheets and scripts save them."""

import csv
from collections import Counter, deque
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import IO

from tokenmill.errors import BadRecord, TokenmillError
from tokenmill.sources.csv_header import csv_rows, find_header, first_row
from tokenmill.sources.files import File
from tokenmill.sources.source import Source
from tokenmill.sources.streams import Item, lines, too_large

_LOOKAHEAD = 50  # lines in which the header must start
_OVER = "\x00" * 3  # stands for a line past the limit


class _Lines:
    """Lines for the csv module, which can be given back when it has taken too many."""

    def __init__(self, text: Iterator[str], before: int) -> None:
        self._text = text
        self._given_back: deque[str] = deque()
        self.taken: list[str] = []
        """The lines of the row that is being read."""
        self.number = before + 1
        """Of the first of them."""

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        self.taken.append(self._given_back.popleft() if self._given_back else next(self._text))
        return self.taken[-1]

    def next_row(self) -> None:
        self.number += len(self.taken)
        self.taken.clear()

    def give_back(self, first: int) -> None:
        self._given_back.extendleft(reversed(self.taken[first:]))
        del self.taken[first:]


def read_csv(
    stream: IO[str], file: File, source: Source, wanted: Collection[str], notes: Counter[str]
) -> Iterator[Item]:
    limit = source.max_record_bytes
    csv.field_size_limit(max(limit, csv.field_size_limit()))
    text = (_OVER + "\n" if line is None else line for line in lines(stream, limit))
    head = list(islice(text, _LOOKAHEAD))
    usual = list("\t,;|" if file.format == "tsv" else ",;\t|")
    delimiters = [source.delimiter] if source.delimiter else usual
    (start, delimiter, _), titles = find_header(head, delimiters, source.quotes, wanted)
    notes["title_rows"] += titles
    spaced = any(f"{delimiter} " in line for line in head[start : start + 1])  # as in "id, text"
    feed = _Lines(chain(head[start:], text), start)
    rows = csv_rows(feed, delimiter, source.quotes, spaced)
    header: list[str] | None = None
    while True:
        feed.next_row()
        try:
            cells = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            feed.give_back(_next_whole_row(feed.taken, delimiter, len(header or ())))
            yield feed.number, _bad_quotes(error, len(feed.taken) - 1, limit)
            continue
        if header is None:
            header = _checked_header(cells, file, wanted)
        elif any(_OVER in cell or len(cell) > limit for cell in cells):
            yield feed.number, too_large(limit)
        elif any(cell.strip() for cell in cells[len(header) :]):
            problem = f"the row has {len(cells)} cells and the header {len(header)}"
            advice = f"Quote cells that hold {delimiter!r}, or pass --delimiter"
            yield feed.number, BadRecord("invalid_csv", f"{problem}. {advice}")
        elif any(cell.strip() for cell in cells):
            if delimiter == "\t" and len(feed.taken) > 1 and _are_rows(feed.taken, len(header)):
                notes["rows_merged"] += len(feed.taken)
            yield feed.number, dict(zip(header, chain(cells, [""] * len(header)), strict=False))


def _next_whole_row(taken: list[str], delimiter: str | None, width: int) -> int:
    """Of the lines that an open quote ran over, the first that is a row by itself."""
    for index in range(1, len(taken)):
        if len(first_row(taken[index : index + 1], delimiter, True)[0]) == width:
            return index
    return len(taken)


def _are_rows(taken: list[str], width: int) -> bool:
    """Whether the lines of a quoted cell would each be a row, were the quotes plain text."""
    return all(line.count("\t") == width - 1 and not line.startswith("\t") for line in taken)


def _checked_header(cells: list[str], file: File, wanted: Collection[str]) -> list[str]:
    header = [cell.strip() for cell in cells]
    for name in wanted:
        if header.count(name) > 1:
            raise TokenmillError(f"{file.name} has two columns named {name!r}. Rename one.")
    return header


def _bad_quotes(error: csv.Error, more_lines: int, limit: int) -> BadRecord:
    if "field limit" in str(error):
        return too_large(limit, "If a quote was left open, pass --no-quotes, or: ")
    reach = f", and takes {more_lines} more line(s) with it" if more_lines else ""
    return BadRecord(
        "invalid_csv",
        f"a quoted cell does not end properly{reach}. If quotes are plain text here, pass "
        "--no-quotes",
    )
