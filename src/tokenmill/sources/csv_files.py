"""CSV and TSV, as spreadsheets and scripts save them."""

import csv
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import IO, Any

from tokenmill.errors import BadRecord, TokenmillError
from tokenmill.sources.files import File
from tokenmill.sources.source import Source
from tokenmill.sources.streams import Item, lines, too_large

_LOOKAHEAD = 50  # lines in which the header must start


def _rows(text: Iterable[str], delimiter: str | None, quotes: bool, spaced: bool = False) -> Any:
    """With no delimiter there is one column, whose commas and semicolons are text."""
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    return csv.reader(
        text,
        delimiter=delimiter or "\U0010ffff",
        quoting=quoting,
        strict=True,
        skipinitialspace=spaced,
    )


def _cells(line: str, delimiter: str | None, quotes: bool) -> list[str]:
    try:
        return [cell.strip() for cell in next(_rows([line], delimiter, quotes), [])]
    except csv.Error:
        return []


def _find_header(
    head: list[str], delimiters: list[str], quotes: bool, wanted: Collection[str]
) -> tuple[int, str | None]:
    """The header is the first row that names a wanted column; titles and notes may stand above."""
    names = {name.casefold() for name in wanted}
    filled = []
    for index, line in enumerate(head):
        if len(line) > 1 << 20:
            break
        splits = [(d, _cells(line, d, quotes)) for d in delimiters]
        delimiter, cells = max(
            splits, key=lambda s: (len(names & {c.casefold() for c in s[1]}), len(s[1]))
        )
        found = index, delimiter if len(cells) > 1 else None
        if names & {cell.casefold() for cell in cells}:
            return found
        if any(cells) and not line.startswith("sep="):
            filled.append((sum(map(bool, cells)) > 1, found))
    # With no name to look for, a lone cell is a title only if a blank row or a full row follows.
    for (wide, found), (next_wide, after) in pairwise(filled[:4]):
        padded = found[1] is not None and next_wide
        if wide or not (padded or (next_wide and after[0] > found[0] + 1)):
            return found
    return filled[0][1] if filled else (len(head), None)


def read_csv(
    stream: IO[str], file: File, source: Source, wanted: Collection[str]
) -> Iterator[Item]:
    limit = source.max_record_bytes
    csv.field_size_limit(max(limit, csv.field_size_limit()))
    over = "\x00" * 3 + "\n"  # stands for a line past the limit
    text = (over if line is None else line for line in lines(stream, limit))
    head = list(islice(text, _LOOKAHEAD))
    usual = list("\t,;|" if file.format == "tsv" else ",;\t|")
    start, delimiter = _find_header(
        head, [source.delimiter] if source.delimiter else usual, source.quotes, wanted
    )
    spaced = any(f"{delimiter} " in line for line in head[start : start + 1])  # as in "id, text"
    rows = _rows(chain(head[start:], text), delimiter, source.quotes, spaced)
    header: list[str] | None = None
    while True:
        line = start + rows.line_num + 1
        try:
            cells = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            yield line, _bad_quotes(error, start + rows.line_num - line, limit)
            continue
        if header is None:
            header = _checked_header(cells, file, wanted)
        elif any(over[:-1] in cell or len(cell) > limit for cell in cells):
            yield line, too_large(limit)
        elif any(cell.strip() for cell in cells[len(header) :]):
            problem = f"the row has {len(cells)} cells and the header {len(header)}"
            yield (
                line,
                BadRecord(
                    "invalid_csv",
                    f"{problem}. Quote cells that hold {delimiter!r}, or pass --delimiter",
                ),
            )
        elif any(cell.strip() for cell in cells):
            yield line, dict(zip(header, chain(cells, [""] * len(header)), strict=False))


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
