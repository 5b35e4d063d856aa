"""Rows: a plan, filled with a corpus's tokens."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash

from tokenmill.packing.plan import Account, Plan, position
from tokenmill.tokens import Ints, offsets_of, positions_in

if TYPE_CHECKING:
    from tokenmill.corpus.corpus import Corpus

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
    corpus: "Corpus"
    """The corpus that they come from, or the first of several."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, rows: Ints) -> Batch: ...

    @property
    @abstractmethod
    def tokens(self) -> int:
        """How many there are in all, without the padding."""

    @property
    @abstractmethod
    def fingerprint(self) -> str: ...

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


class PackedRows(Rows):
    """It pickles as its corpus and settings, and plans again where it is needed."""

    def __init__(
        self, corpus: "Corpus", settings: tuple[int, str, int | None, str, str, int]
    ) -> None:
        self.corpus, self._settings, self.seq_len = corpus, settings, settings[0]
        known = corpus.manifest["tokenizer"]
        self._pad_id = next(id_ for id_ in (known["pad_id"], known["eos_id"], 0) if id_ is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedRows, (self.corpus, self._settings)

    def __repr__(self) -> str:
        return f"<{len(self):,} rows of {self.seq_len:,} tokens, by {self.account.method}>"

    @cached_property
    def plan(self) -> Plan:
        return self.corpus.plan(*self._settings)

    @property
    def account(self) -> Account:
        return self.plan.account

    @property
    def tokens(self) -> int:
        return self.account.tokens_packed

    @property
    def fingerprint(self) -> str:
        words = [self.corpus.fingerprint, len(self), *self._settings]
        return xxhash.xxh3_128_hexdigest(" ".join(map(str, words)).encode())

    def __len__(self) -> int:
        return len(self.plan)

    def batch(self, rows: Ints) -> Batch:
        counts, document, start, length = self.plan.segments(rows)
        ids, mask = self.corpus.documents.gather(
            self.corpus.numbers(document), start, length, np.int64
        )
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
