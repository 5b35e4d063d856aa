"""What every kind of rows has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tokenmill.corpus.view import View
from tokenmill.packing.plan import position
from tokenmill.tokens import Ints

IGNORED = -100
Row = dict[str, Ints]


class Batch(NamedTuple):
    """Some rows, as int64 arrays of shape (rows, seq_len)."""

    input_ids: Ints
    labels: Ints
    position_ids: Ints
    used: Ints
    """How many of each row's tokens are not padding."""

    def unpadded(self) -> tuple[Ints, Ints, Ints]:
        """The ids, labels and positions of all the rows end to end, without the padding."""
        real = np.arange(self.input_ids.shape[1]) < self.used[:, None]
        return self.input_ids[real], self.labels[real], self.position_ids[real]


def segment_offsets(position_ids: Ints) -> Ints:
    """Where each segment starts, and where the last ends."""
    return np.append(np.flatnonzero(position_ids == 0), len(position_ids))


class Rows(ABC):
    """`rows[i]` is a dict of `input_ids`, `labels`, `position_ids` and `offsets`."""

    seq_len: int
    view: View
    """The documents that they come from, or those of the first of several parts."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, rows: Ints) -> Batch: ...

    @property
    @abstractmethod
    def tokens(self) -> int:
        """How many there are in all, without the padding."""

    @abstractmethod
    def fingerprint(self, *, stored: bool = False) -> str:
        """What a loader's state knows them by. With `stored`, as version 0.1 worked it out."""

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Row:
        ids, labels, positions, _ = self.batch(np.array([position(index, len(self), "row")]))
        return {
            "input_ids": ids[0],
            "labels": labels[0],
            "position_ids": positions[0],
            "offsets": segment_offsets(positions[0]),
        }
