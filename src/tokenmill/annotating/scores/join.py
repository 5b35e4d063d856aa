"""Match scores to documents by id, in bounded memory.

The rows of both sides are spread over 256 temporary files by the first byte of the id's hash. An id
can only meet itself within one pair of files, so each pair is sorted and matched alone. For 500
million documents, that is two million rows at a time.
"""

import os
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tokenmill import fs
from tokenmill.annotating.scores.id_rows import DOCUMENT_ROW, SCORE_ROW, Rows
from tokenmill.base.tokens import Ints

_BUCKETS = 256
_EXAMPLES = 3


@dataclass
class Cases:
    """A count of documents that have some problem, and the numbers of the first few."""

    count: int = 0
    examples: list[int] = field(default_factory=list)

    def add(self, numbers: Ints) -> None:
        self.count += len(numbers)
        self.examples = sorted([*self.examples, *np.sort(numbers)[:_EXAMPLES].tolist()])[:_EXAMPLES]


@dataclass
class JoinOutcome:
    """What a join found that did not match one to one."""

    unscored: Cases = field(default_factory=Cases)
    null: Cases = field(default_factory=Cases)
    ambiguous: Cases = field(default_factory=Cases)
    """The documents whose id has several scores that differ."""
    same_id: list[int] = field(default_factory=list)
    """Two documents of different records that have one id, if there are any."""
    unused: int = 0
    """How many ids have a score and no document."""


class Join:
    """Collects the rows of both sides in a temporary folder, and then matches them."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def _path(self, dtype: np.dtype[np.void], bucket: int) -> str:
        return f"{self._folder}/{'scores' if dtype == SCORE_ROW else 'documents'}-{bucket}"

    def add(self, rows: Rows) -> None:
        """Add some rows of either side."""
        buckets = rows["id"].astype("S1").view(np.uint8)
        order = np.argsort(buckets, kind="stable")
        ends = np.cumsum(np.bincount(buckets, minlength=_BUCKETS))
        for bucket, piece in enumerate(np.split(rows[order], ends[:-1])):
            if len(piece):
                path = self._path(rows.dtype, bucket)
                with fs.failing_as("write", path), open(path, "ab") as file:
                    file.write(piece.tobytes())

    def _take(self, dtype: np.dtype[np.void], bucket: int) -> Rows:
        """Return a bucket's rows in the order of their ids, and remove its file."""
        path = self._path(dtype, bucket)
        if not os.path.exists(path):
            return np.empty(0, dtype)
        rows = np.fromfile(path, dtype)
        os.remove(path)
        return rows[np.argsort(rows["id"], kind="stable")]

    def match(self, by_document: NDArray[np.float64]) -> JoinOutcome:
        """Write each document's score at its number in `by_document`."""
        outcome = JoinOutcome()
        for bucket in range(_BUCKETS):
            documents, scores = self._take(DOCUMENT_ROW, bucket), self._take(SCORE_ROW, bucket)
            if len(documents) or len(scores):
                outcome.same_id = outcome.same_id or _records_with_one_id(documents)
                _match_sorted(documents, scores, by_document, outcome)
        return outcome


def _records_with_one_id(documents: Rows) -> list[int]:
    """Return the numbers of two documents that share an id, but neither their text nor their line.

    The chunks of one record share all three, as does a record that two sources read.
    """
    before, after = documents[:-1], documents[1:]
    differs = (before["text"] != after["text"]) & (before["place"] != after["place"])
    clashes = np.flatnonzero((before["id"] == after["id"]) & differs)
    return sorted(documents["number"][clashes[0] :][:2].tolist()) if len(clashes) else []


def _match_sorted(
    documents: Rows, scores: Rows, by_document: NDArray[np.float64], outcome: JoinOutcome
) -> None:
    if not len(scores):
        outcome.unscored.add(documents["number"])
        return
    starts = np.flatnonzero(np.append(True, scores["id"][1:] != scores["id"][:-1]))
    ids = scores["id"][starts]
    # Both of these are NaN for an id that has a null among its scores.
    lowest = np.minimum.reduceat(scores["score"], starts)
    highest = np.maximum.reduceat(scores["score"], starts)
    places = np.minimum(ids.searchsorted(documents["id"]), len(ids) - 1)
    is_found = ids[places] == documents["id"]
    outcome.unscored.add(documents["number"][~is_found])
    numbers, places = documents["number"][is_found], places[is_found]
    outcome.null.add(numbers[np.isnan(lowest[places])])
    outcome.ambiguous.add(numbers[lowest[places] < highest[places]])
    outcome.unused += len(ids) - int(np.count_nonzero(np.bincount(places)))
    by_document[numbers] = lowest[places]
