"""Format the findings of `curation.py`, such as what the filters drop, as lines for a terminal."""

import textwrap
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from tokenmill.base.errors import plural
from tokenmill.report.terminal import CLOSE, OPEN, escape_controls, figure, labelled, table

_BARS = " ▁▂▃▄▅▆▇█"
_COLUMN_WIDTH = 46
_LINES_PER_MEMBER = 4
_MAX_EXAMPLES = 3
_MAX_LANGUAGES = 8


def curation_lines(found: dict[str, Any]) -> Iterator[str]:
    """Yield the lines of each section that has something to show, after a blank line."""
    for section in (_losses, _signals, _samples, _near_duplicates, _benchmark_hits, _languages):
        if lines := list(section(found)):
            yield from ["", *lines]


def edit_lines(edits: list[dict[str, Any]]) -> Iterator[str]:
    """Yield the table of what each edit did to each source, and a sample of each."""
    if not edits:
        return
    keys = ("edit", "source", "changed", "dropped", "removed", "added")
    header = ("edit", "source", "records changed", "dropped", "bytes removed", "added")
    yield from ["", *table(header, [[each[key] for key in keys] for each in edits])]
    for edit in edits:
        for sample in edit["samples"][:1]:
            yield f"  {escape_controls(edit['edit'])}, such as {_location(sample)}"
            for side in ("before", "after"):
                yield f"    {side:<7}{_one_line(sample[side])[: 2 * _COLUMN_WIDTH - 7]}".rstrip()


def _one_line(text: str) -> str:
    """Return the text as one line that is safe to print, with the marking brackets escaped."""
    escaped = text.replace(OPEN, ascii(OPEN)[1:-1]).replace(CLOSE, ascii(CLOSE)[1:-1])
    return escape_controls(escaped.replace("\n", "↵").replace("\t", " "))


def _location(sample: dict[str, Any]) -> str:
    return _one_line("{file}:{line}".format(**sample["origin"]))


def _losses(found: dict[str, Any]) -> list[str]:
    """Return a table of the documents and tokens that each filter drops from each source."""
    rows = [
        (
            filter_["reason"],
            source,
            lost["documents"],
            lost["tokens"],
            f"{lost['tokens'] / max(found['tokens'], 1):.1%}",
        )
        for filter_ in found["filters"]
        for source, lost in filter_["lost"].items()
    ]
    return table(("dropped", "source", "documents", "tokens", "of all"), rows) if rows else []


def _signals(found: dict[str, Any]) -> list[str]:
    """Return a table with a small histogram of each column that is compared with a threshold."""
    rows = []
    for signal in (filter_["signal"] for filter_ in found["filters"] if "signal" in filter_):
        tallest = max(signal["below"] + signal["above"])
        sides = (
            "".join(_BARS[-(-8 * count // tallest)] for count in signal[side])
            for side in ("below", "above")
        )
        rows.append(
            (
                f"{signal['column']}{signal['sign']}{signal['threshold']}",
                *(figure(signal[name]) for name in ("p2", "median", "p98")),
                signal["failing"],
                "[" + "|".join(sides) + "]",
            )
        )
    header = ("signal", "2%", "median", "98%", "failing", "| is the threshold")
    return table(header, rows) if rows else []


def _samples(found: dict[str, Any]) -> Iterator[str]:
    """Yield one example of a dropped document for each filter."""
    for filter_ in found["filters"]:
        for sample in filter_["samples"][:1]:
            number = sample.get("value")
            # Show more digits than a threshold has, or a value that just fails would seem to pass.
            value = "" if number is None else f", with {figure(number, 5)}"
            yield f"  {escape_controls(filter_['reason'])}, such as {_location(sample)}{value}"
            yield f"    {_one_line(sample['text'])[: 2 * _COLUMN_WIDTH]}"


def _near_duplicates(found: dict[str, Any]) -> Iterator[str]:
    """Yield the totals of near-duplicates, and two members of each large group side by side."""
    if not (near := found.get("near")):
        return
    yield (
        f"  Near-duplicates at {near['similarity']}, before any filter: "
        f"{plural(near['documents'], 'document')} and "
        f"{plural(near['tokens'], 'token')} beyond the first of {plural(near['groups'], 'group')}"
    )
    for group in near["largest"][:_MAX_EXAMPLES]:
        yield f"    a group of {group['size']:,}"
        sides = [
            [
                _location(member)[-_COLUMN_WIDTH:],
                *textwrap.wrap(_one_line(member["text"]), _COLUMN_WIDTH)[:_LINES_PER_MEMBER],
            ]
            for member in group["members"]
        ]
        for left, right in zip_longest(*sides, fillvalue=""):
            yield f"    {left:<{_COLUMN_WIDTH}} │ {right}".rstrip()


def _benchmark_hits(found: dict[str, Any]) -> Iterator[str]:
    """Yield how many documents match each benchmark, and examples with the match marked."""
    if not (hits := found.get("overlap")):
        return
    counts = [
        f"{plural(n, 'document')} with an item of {name}" for name, n in hits["documents"].items()
    ]
    yield from labelled("Benchmarks", counts or ["no item was found"])
    for hit in hits["samples"][:_MAX_EXAMPLES]:
        item = _one_line(f"{hit['benchmark']}:{hit['item']}")
        yield f"    {_location(hit)} has {hit['share']:.0%} of {item}"
        text = "".join(
            f"{OPEN}{_one_line(run)}{CLOSE}" if is_marked else _one_line(run)
            for run, is_marked in hit["runs"]
        )
        yield from (f"      {line}" for line in textwrap.wrap(text, 2 * _COLUMN_WIDTH))


def _languages(found: dict[str, Any]) -> list[str]:
    rows = [
        (
            code,
            totals["documents"],
            totals["tokens"],
            f"{totals['tokens'] / max(found['tokens'], 1):.1%}",
        )
        for code, totals in found.get("language", {}).items()
    ]
    more = [f"  and {len(rows) - _MAX_LANGUAGES} more"] if len(rows) > _MAX_LANGUAGES else []
    header = ("language", "documents", "tokens", "share")
    return [*table(header, rows[:_MAX_LANGUAGES]), *more] if rows else []
