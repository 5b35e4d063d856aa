"""Rows: a plan, filled with a corpus's tokens."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.corpus.documents import Documents
from tokenmill.packing.plan import Account, Plan, position
from tokenmill.tokens import Ints, offsets_of, positions_in

IGNORED = -100
Row = dict[str, Ints]


class Batch(NamedTuple):
    """Some rows, as arrays of shape (rows, seq_len)."""

    input_ids: Ints
    labels: Ints
    position_ids: Ints
    used: Ints
    """How many of each row's tokens are not padding."""


def row_offsets(position_ids: Ints) -> NDArray[np.int64]:
    """Where each segment starts, and the row's length."""
    return np.append(np.flatnonzero(position_ids == 0), len(position_ids))


class Rows:
    """`rows[i]` is a dict of `input_ids`, `labels`, `position_ids` and `offsets`."""

    def __init__(self, documents: Documents, numbers: Ints | None, plan: Plan, pad_id: int) -> None:
        self._documents, self._numbers, self._pad_id = documents, numbers, pad_id
        self.plan = plan

    @property
    def account(self) -> Account:
        return self.plan.account

    @property
    def seq_len(self) -> int:
        return self.account.seq_len

    def __len__(self) -> int:
        return len(self.plan)

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Row:
        ids, labels, positions, _ = self.batch(np.array([position(index, len(self), "row")]))
        return {
            "input_ids": ids[0],
            "labels": labels[0],
            "position_ids": positions[0],
            "offsets": row_offsets(positions[0]),
        }

    def batch(self, rows: Ints) -> Batch:
        counts, document, start, length = self.plan.segments(rows)
        numbers = document if self._numbers is None else self._numbers[document]
        ids, mask = self._documents.gather(numbers, start, length, np.int64)
        bounds, last = offsets_of(length), offsets_of(counts)
        labels = ids.copy() if mask is None else np.where(mask, ids, IGNORED)
        labels[bounds[:-1]] = IGNORED  # nothing in its own segment predicts a first token
        used, shape = np.diff(bounds[last]), (len(rows), self.seq_len)
        if len(ids) < shape[0] * shape[1]:
            real = np.arange(self.seq_len) < used[:, None]
            padded_ids, padded_labels = np.full(shape, self._pad_id), np.full(shape, IGNORED)
            padded_ids[real], padded_labels[real] = ids, labels
            ids, labels = padded_ids, padded_labels
            length = np.insert(length, last[1:], self.seq_len - used)
        return Batch(
            ids.reshape(shape), labels.reshape(shape), positions_in(length).reshape(shape), used
        )
