"""Compute the quality signals that the rules of Gopher, C4 and FineWeb compare with thresholds.

`settings/rules.py` names and describes each signal.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.annotating.annotator import Annotator
from tokenmill.annotating.batches import Decoder, DocumentBatch, Window
from tokenmill.annotating.counts import Count, count_texts
from tokenmill.annotating.repeats import (
    LONGEST_GRAM,
    LONGEST_TOP_GRAM,
    Repeat,
    repeated_grams,
    repeated_lines,
)
from tokenmill.base.errors import TokenmillError
from tokenmill.settings.edit_settings import has_line_edit
from tokenmill.settings.rules import SIGNALS, UNEDITED_SIGNALS


class QualityTotals(NamedTuple):
    """The totals from which the signals are computed. Each array has a row for each text."""

    counts: NDArray[np.int64]
    """A column for each `Count`."""
    lines: NDArray[np.int64]
    """A column for each `Repeat`."""
    grams: NDArray[np.int64]
    """A column for each n, as `repeated_grams` returns."""


class Quality(Annotator[QualityTotals]):
    """An annotator that gives a `quality.NAME` column for each signal."""

    def __init__(self, decoder: Decoder) -> None:
        if b"a\n\nb\nc" not in decoder.as_stored("a\n\nb\nc"):
            raise TokenmillError(
                "--quality counts lines, but this corpus's tokenizer does not keep line breaks. "
                "Build with a byte-level tokenizer, annotate and select from that corpus, and then "
                "build the selection with this tokenizer."
            )
        for source in decoder.store.manifest["sources"]:
            settings = source["settings"]
            if has_line_edit(settings.get("edits", ())) and not settings.get("measure_unedited"):
                raise TokenmillError(
                    "Gopher's and C4's rules judge a page as it was before its lines were edited, "
                    f"and the build of source {source['name']!r} did not measure that. Build again "
                    "with the rules in the recipe, or with --measure-unedited."
                )

    def measure(self, window: Window, earlier: QualityTotals | None) -> QualityTotals:
        totals = quality_totals(window)
        return QualityTotals(*map(np.add, earlier, totals)) if earlier else totals

    def values(self, batch: DocumentBatch, measure: QualityTotals) -> dict[str, NDArray[Any]]:
        signals = compute_signals(measure)
        if batch.unedited is not None:  # see `unedited.py`
            for name in UNEDITED_SIGNALS:
                signals[name][batch.unedited["document"]] = batch.unedited[name]
        return {f"quality.{name}": values for name, values in signals.items()}


def quality_totals(window: Window) -> QualityTotals:
    counted = count_texts(window.code_points)
    return QualityTotals(counted.counts, repeated_lines(counted), repeated_grams(counted))


def compute_signals(totals: QualityTotals) -> dict[str, NDArray[Any]]:
    """Return each signal by name, as an array with a value for each text."""
    counts = totals.counts.T
    repeats = totals.lines.T
    characters = counts[Count.CHARACTERS]
    pieces = counts[Count.PIECES]
    lines = counts[Count.LINES]
    line_breaks = np.maximum(lines - 1, 0)
    ratios = {
        "word_length": (counts[Count.WORD_CHARACTERS], counts[Count.WORDS]),
        "hash_signs": (counts[Count.HASH_SIGNS], pieces),
        "ellipses": (counts[Count.ELLIPSES], pieces),
        "line_breaks": (line_breaks, pieces),
        "alphabetic_words": (counts[Count.PIECES_WITH_LETTERS], pieces),
        "bullet_lines": (counts[Count.BULLET_LINES], lines),
        "ellipsis_lines": (counts[Count.ELLIPSIS_LINES], lines),
        "punctuated_lines": (counts[Count.PUNCTUATED_LINES], counts[Count.NON_BLANK_LINES]),
        "short_lines": (counts[Count.SHORT_LINES], counts[Count.NON_BLANK_LINES]),
        "repeated_paragraphs": (repeats[Repeat.REPEATED_PARAGRAPHS], repeats[Repeat.PARAGRAPHS]),
        "repeated_paragraph_characters": (
            repeats[Repeat.REPEATED_PARAGRAPH_CHARACTERS],
            characters,
        ),
        "repeated_lines": (repeats[Repeat.REPEATED_LINES], repeats[Repeat.LINES]),
        "repeated_line_characters": (repeats[Repeat.REPEATED_LINE_CHARACTERS], characters),
        "repeated_line_text": (
            repeats[Repeat.REPEATED_NON_BLANK_CHARACTERS],
            characters - line_breaks,
        ),
    }
    for n in range(2, LONGEST_GRAM + 1):
        name = f"top_{n}gram" if n <= LONGEST_TOP_GRAM else f"repeated_{n}grams"
        ratios[name] = (totals.grams[:, n], characters)
    signals = {name: part / np.maximum(whole, 1) for name, (part, whole) in ratios.items()}
    signals |= {
        "characters": characters,
        "words": counts[Count.WORDS],
        "stop_words": np.count_nonzero(counts[Count.FIRST_STOP_WORD :], axis=0),
        "sentences": counts[Count.SENTENCES],
        "lorem_ipsum": counts[Count.LOREM_LINES],
        "curly_brackets": counts[Count.BRACKET_LINES],
    }
    return {name: signals[name] for name in SIGNALS}
