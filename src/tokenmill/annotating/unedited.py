"""Measure the quality signals of text before its lines are edited. A build calls this.

FineWeb and DCLM judge a page by Gopher's rules, and only then delete its menus. Afterwards the page
would look better than it was, and the corpus must not keep what was deleted. So the build measures
each page that it changes, and stores the numbers in the shard. `quality.py` puts them in the
columns, in place of those of the stored text.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from tokenmill.annotating.batches import WINDOW_BYTES, Window, cut_between_lines
from tokenmill.annotating.quality import QualityTotals, compute_signals, quality_totals
from tokenmill.base.tokens import Text
from tokenmill.records.scanner import Record
from tokenmill.settings.rules import UNEDITED_SIGNALS
from tokenmill.settings.source import Source

_CHARACTERS_AT_ONCE = 1 << 19


def measured(records: Iterable[Record], source: Source) -> Iterator[Record]:
    """Yield the records, with `signals` set on each whose stored text may not give the same."""
    changes_later = bool(source.chunk_tokens or source.cut_repeats or source.fim)
    waiting: list[Record] = []
    characters = 0
    for record in records:
        assert isinstance(record.content, Text)
        if not changes_later and record.unedited == record.content.string:
            record.unedited = None
        waiting.append(record)
        characters += len(record.unedited or record.content.string) + len(record.kept) + 64
        if characters >= _CHARACTERS_AT_ONCE:
            yield from _with_signals(waiting)
            waiting, characters = [], 0
    yield from _with_signals(waiting)


def _with_signals(records: list[Record]) -> list[Record]:
    changed = [(record, record.unedited.encode()) for record in records if record.unedited]
    if ordinary := [pair for pair in changed if len(pair[1]) <= WINDOW_BYTES]:
        totals = quality_totals(Window([text for _, text in ordinary]))
        for (record, _), signals in zip(ordinary, _as_rows(totals), strict=True):
            record.signals = signals
    for record, text in (pair for pair in changed if len(pair[1]) > WINDOW_BYTES):
        windows = (quality_totals(Window([piece])) for piece in cut_between_lines(iter([text])))
        (record.signals,) = _as_rows(
            QualityTotals(*(np.sum(each, 0) for each in zip(*windows, strict=True)))
        )
    return records


def _as_rows(totals: QualityTotals) -> list[bytes]:
    signals = compute_signals(totals)
    table = np.stack([signals[name] for name in UNEDITED_SIGNALS], axis=1, dtype="<f8")
    return [row.tobytes() for row in table]
