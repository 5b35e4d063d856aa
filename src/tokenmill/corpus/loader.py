"""Batches for a training loop. A batch is a pure function of the number of rows served so far."""

import logging
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenmill.corpus.batches import model_inputs
from tokenmill.corpus.rows import Batch, Rows
from tokenmill.errors import TokenmillError, check_at_least, require
from tokenmill.packing.order import derived, shuffled

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

log = logging.getLogger("tokenmill")
STATE_VERSION = 1
_TOKENS_AHEAD = 1 << 18


class Loader:
    """Yields dicts for `model(**batch)`, in which packed documents cannot attend to each other.

    `batch_size` is per rank. Epochs run into each other, each in its own order; `epochs=None`
    never ends. `flatten` gives the `[1, tokens]` form for flash attention, and `seq_idx` adds
    what hybrid models need.
    """

    def __init__(
        self,
        rows: Rows,
        batch_size: int = 8,
        seed: int = 0,
        epochs: int | None = 1,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        shuffle: bool = True,
        flatten: bool = False,
        seq_idx: bool = False,
        num_workers: int = 0,
        device: Any = None,
    ) -> None:
        if not isinstance(rows, Rows):
            raise TokenmillError("Loader takes rows: pass corpus.pack(seq_len).")
        together = torch.distributed.is_available() and torch.distributed.is_initialized()
        if world_size is None:
            world_size = torch.distributed.get_world_size() if together else 1
        if rank is None:
            if world_size > 1 and not together:
                raise TokenmillError(
                    "Give `rank` too, or every process would get the same batches."
                )
            rank = torch.distributed.get_rank() if together and world_size > 1 else 0
        for name, value in (
            ("batch_size", batch_size),
            ("world_size", world_size),
            ("epochs", 1 if epochs is None else epochs),
        ):
            check_at_least(name, value, 1)
        check_at_least("num_workers", num_workers, 0)
        if not 0 <= rank < world_size:
            raise TokenmillError(f"rank must be from 0 to {world_size - 1}, not {rank}.")
        self._batches = _Batches(rows, batch_size, int(seed) if shuffle else None, flatten, seq_idx)
        self._identity = {
            "version": STATE_VERSION,
            "data": rows.fingerprint,
            "seed": self._batches.seed,
        }
        self._step, self._offset = batch_size * world_size, batch_size * rank
        self._batches.stride = self._step * max(1, num_workers)
        self._end = sys.maxsize if epochs is None else len(rows) * epochs
        self._workers, self._device = num_workers, device
        self._served, self._finished = 0, False
        if not len(rows) or self._end < self._step:
            raise TokenmillError(
                f"{len(rows):,} rows do not fill one global batch of {self._step:,}. Lower "
                "batch_size."
            )
        if self.left_over and not rank:
            log.warning(
                "The last %d row(s) do not fill a global batch of %d, and are not served.",
                self.left_over,
                self._step,
            )

    @property
    def left_over(self) -> int:
        """How many rows at the very end are too few for a global batch, and so are not served."""
        return 0 if self._end == sys.maxsize else max(0, self._end - self._served) % self._step

    def __len__(self) -> int:
        """The steps in a whole run, which is the same on every rank."""
        if self._end == sys.maxsize:
            raise TypeError("a loader with epochs=None has no length")
        return self._end // self._step

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Goes on from where it stopped. Once it has run to its end, it starts again."""
        if self._finished:
            log.warning(
                "This loader is starting again, in the same order. For new orders, use `epochs`."
            )
            self._served, self._finished = 0, False
        starts = range(
            self._served + self._offset, self._end - self._step + self._offset + 1, self._step
        )
        batches: Any = map(self._batches.__getitem__, starts)
        if self._workers:
            batches = torch.utils.data.DataLoader(
                self._batches, batch_size=None, sampler=starts, num_workers=self._workers
            )
        for batch in batches:
            self._served += self._step
            if self._device is not None:
                batch = {
                    k: v.to(self._device) if torch.is_tensor(v) else v for k, v in batch.items()
                }
            yield batch
        self._finished = True

    def state_dict(self) -> dict[str, Any]:
        """The same on every rank. It counts rows, so it holds for another world or batch size."""
        return self._identity | {"rows": self._served}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        differences = {
            "version": "is not a state that this version of tokenmill saved",
            "data": "was saved for other rows: another corpus, selection, packing or mix",
            "seed": f"was saved with seed {state.get('seed')}, not {self._identity['seed']}",
        }
        for key, difference in differences.items():
            if state.get(key) != self._identity[key]:
                raise TokenmillError(f"Cannot resume: this {difference}.")
        check_at_least("The state's `rows`", state.get("rows"), 0)
        self._served, self._finished = state["rows"], False


class _Batches(torch.utils.data.Dataset[dict[str, Any]]):
    """One rank's batch, by its first row's place in the stream of all epochs."""

    def __init__(
        self, rows: Rows, size: int, seed: int | None, flatten: bool, seq_idx: bool
    ) -> None:
        self.rows, self.size, self.seed, self.flatten, self.seq_idx = (
            rows,
            size,
            seed,
            flatten,
            seq_idx,
        )
        self.stride = size
        """How far apart the batches are that one process is asked for."""
        self._ready: dict[int, Batch] = {}

    def _prepare(self, start: int) -> None:
        """Several small batches cost little more than one."""
        count = max(1, _TOKENS_AHEAD // (self.size * self.rows.seq_len))
        starts = start + self.stride * np.arange(count)
        epochs, order = np.divmod((starts[:, None] + np.arange(self.size)).ravel(), len(self.rows))
        for epoch in np.unique(epochs).tolist() if self.seed is not None else ():
            own = epochs == epoch
            order[own] = shuffled(order[own], len(self.rows), derived(self.seed or 0, epoch))
        arrays = (np.split(array, count) for array in self.rows.batch(order))
        self._ready = dict(zip(starts.tolist(), map(Batch, *arrays), strict=True))

    def __getitem__(self, start: int) -> dict[str, Any]:
        if start not in self._ready:
            self._prepare(start)
        return model_inputs(self._ready.pop(start), self.flatten, self.seq_idx)
