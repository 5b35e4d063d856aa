"""The one path by which documents are selected, for `Corpus.select`, `inspect` and `export`."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tokenmill import fs
from tokenmill.corpus.conditions import meeting
from tokenmill.corpus.contamination import is_clean
from tokenmill.corpus.searching import containing
from tokenmill.corpus.view import View, positions_of
from tokenmill.errors import TokenmillError
from tokenmill.settings.selection import Filters
from tokenmill.tokens import Ints, Kind


class Step(NamedTuple):
    reason: str
    """Why the documents that it does not keep are left out."""
    keep: Callable[[View], Any]
    """Gives positions, or a bool for each document."""


class Filtered(NamedTuple):
    view: View
    positions: Ints
    """Of its documents in the view that was filtered."""
    left_out: Counter[str]


def steps_of(filters: Filters) -> Iterator[Step]:
    """In order. Duplicates go last, so that the copy that is kept is one that passed the rest."""
    if filters.indices is not None:
        yield Step("not in --indices", lambda _: _indices(filters.indices))
    if (source := filters.source) is not None:
        yield Step("of other sources", lambda view: view.from_sources(source))
    if filters.preferred:
        yield Step("answers labelled bad", lambda view: view.kinds != Kind.BAD_ANSWER)
    if filters.min_tokens is not None or filters.max_tokens is not None:
        within = partial(View.with_lengths, least=filters.min_tokens, most=filters.max_tokens)
        yield Step("too short or too long", within)
    for condition in filters.where:
        yield Step("failing --where", partial(meeting, text=condition))
    if filters.decontaminate:
        yield Step("with a benchmark's item", is_clean)
    if filters.contains is not None:
        yield Step("without the phrase", partial(containing, phrase=filters.contains))
    if filters.unique:
        yield Step("duplicates", View.first_occurrences)
    if filters.unique_by is not None:
        yield Step(
            f"with an earlier record's {filters.unique_by}",
            partial(View.first_records, by=filters.unique_by),
        )


def apply_filters(view: View, filters: Filters) -> Filtered:
    if filters.preferred:
        view = view.with_chosen_sides()
    positions = np.arange(len(view))
    left_out: Counter[str] = Counter()
    for step in steps_of(filters):
        kept = positions_of(step.keep(view), len(view))
        left_out[step.reason] += max(0, len(view) - len(kept))
        view = view.take(kept)
        positions = positions[kept]
    return Filtered(view, positions, +left_out)


def select(view: View, filters: Filters) -> View:
    if not any(steps_of(filters)):
        return view
    reads_columns = filters.where or filters.unique_by or filters.decontaminate
    if reads_columns or filters.indices is not None or filters.preferred or filters.contains:
        # A file or a column may change, so a pickle must hold the documents' numbers themselves.
        return apply_filters(view, filters).view
    return view.where(_positions, filters)


def _positions(view: View, filters: Filters) -> Ints:
    return apply_filters(view, filters).positions


def _indices(given: Any) -> Any:
    if not isinstance(given, str | os.PathLike):
        return given
    name = fs.location(given)
    try:
        if name.lower().endswith(".npy"):
            with fs.open_binary(name) as file:
                return np.asarray(np.load(file, allow_pickle=False))
        return np.array(re.findall(r"[^\s,;\[\]]+", fs.read(name).decode("utf-8-sig")), np.int64)
    except (ValueError, OverflowError, EOFError) as error:
        raise TokenmillError(
            f"--indices takes a .npy file, or a text file of whole numbers: {error}"
        ) from None
