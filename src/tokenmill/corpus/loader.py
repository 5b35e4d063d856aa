"""Batches for a training loop. A batch is a pure function of the number of rows served so far."""

import logging
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenmill.corpus.batches import model_inputs
from tokenmill.corpus.ranks import Ranks, launched, resolve_ranks
from tokenmill.corpus.rows import Batch, Rows
from tokenmill.errors import TokenmillError, check_at_least, import_extra
from tokenmill.packing.order import derive_seed, shuffled

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "torch")

log = logging.getLogger("tokenmill")
STATE_VERSION = 1
_TOKENS_AHEAD = 1 << 18


class Loader:
    """Yields dicts for `model(**batch)`. `check_isolation` says if a model keeps documents apart.

        loader = Loader(corpus.pack(2048), batch_size=4, epochs=2)
        for batch in loader:
            model(**batch).loss.backward()

    `batch_size` is per rank. Epochs run into each other, each in its own order; `epochs=None`
    never ends. `flatten` gives the `[1, tokens]` form for flash attention, and `seq_idx` adds
    what hybrid models need. With `restart`, every loop starts from the first row.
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
        restart: bool = False,
    ) -> None:
        if not isinstance(rows, Rows):
            raise TokenmillError("Loader takes rows: pass corpus.pack(seq_len).")
        check_at_least("batch_size", batch_size, 1)
        check_at_least("epochs", 1 if epochs is None else epochs, 1)
        check_at_least("num_workers", num_workers, 0)
        self._batches = _Batches(rows, batch_size, int(seed) if shuffle else None, flatten, seq_idx)
        self._given_ranks = rank, world_size
        self._known_ranks: Ranks | None = None
        self._end = sys.maxsize if epochs is None else len(rows) * epochs
        self._workers = num_workers
        self._device = device
        self._restart = restart
        self._served = 0
        """How many rows all ranks together have been given."""
        self._start_again = False
        """Whether the next loop starts from the first row."""
        # Lightning sets WORLD_SIZE for its processes, which learn their ranks only from the group.
        if world_size is not None or launched()[0] is not None:
            self._ranks()

    def _ranks(self) -> Ranks:
        """Looked up at each use, as the process group may be made after the loader."""
        ranks = resolve_ranks(*self._given_ranks)
        known = self._known_ranks
        if known and ranks.world_size <= known.world_size:  # the group may be gone again
            return known
        step = self._batches.size * ranks.world_size
        if not len(self._batches.rows) or self._end < step:
            raise TokenmillError(
                f"{len(self._batches.rows):,} rows do not fill one global batch of {step:,}. Lower "
                "batch_size."
            )
        self._known_ranks = ranks
        if self._given_ranks[1] is None and launched()[0] not in (None, ranks.rank):
            log.warning(
                "This process is rank %d of %d, and the loader was given rank %d alone. If that is "
                "its data-parallel rank, give that group's `world_size` too, or rows are skipped.",
                *(launched()[0], ranks.world_size, ranks.rank),
            )
        if self.left_over and not ranks.rank:
            log.warning(
                "The last %d row(s) do not fill a global batch of %d, and are not served.",
                self.left_over,
                step,
            )
        return ranks

    @property
    def _step(self) -> int:
        """The rows in a global batch."""
        return self._batches.size * self._ranks().world_size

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
        """Goes on from where it stopped. Once every batch has been served, it starts again."""
        if self._start_again:
            self._served = 0
            if self._batches.seed is not None and not self._restart:
                log.warning(
                    "This loader is starting again, in the same order. For new orders, use "
                    "`epochs`; for validation, pass restart=True."
                )
        step = self._step
        offset = self._batches.size * self._ranks().rank
        starts = range(self._served + offset, self._end - step + offset + 1, step)
        if not starts:
            log.warning("This loader was resumed at its end. To go on, raise its `epochs`.")
        self._start_again = self._restart or not starts
        self._batches.stride = step * max(1, self._workers)
        batches: Any = map(self._batches.__getitem__, starts)
        if self._workers:
            batches = torch.utils.data.DataLoader(
                self._batches, batch_size=None, sampler=starts, num_workers=self._workers
            )
        for batch in batches:
            self._served += step
            # A caller that counts to `len(loader)` never asks for the end of this loop.
            self._start_again = self._restart or self._served + step > self._end
            if self._device is not None:
                batch = {
                    k: v.to(self._device) if torch.is_tensor(v) else v for k, v in batch.items()
                }
            yield batch

    def state_dict(self) -> dict[str, Any]:
        """The same on every rank. It counts rows, so it holds for another world or batch size."""
        # These four keys are fixed: torch.distributed.checkpoint refuses a state that lacks one.
        return {
            "version": STATE_VERSION,
            "data": self._batches.rows.fingerprint(),
            "seed": self._batches.seed,
            "rows": self._served,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        rows = self._batches.rows
        if state.get("version") != STATE_VERSION:
            problem = "is not a state that this version of tokenmill saved"
        elif state.get("data") not in (rows.fingerprint(), rows.fingerprint(stored=True)):
            problem = "was saved for other rows: another corpus, selection, packing or mix"
        elif state.get("seed") != self._batches.seed:
            problem = f"was saved with seed {state.get('seed')}, not {self._batches.seed}"
        else:
            check_at_least("The state's `rows`", state.get("rows"), 0)
            self._served = state["rows"]
            self._start_again = False
            return
        raise TokenmillError(f"Cannot resume: this {problem}.")


class _Batches(torch.utils.data.Dataset[dict[str, Any]]):
    """One rank's batch, by its first row's place in the stream of all epochs."""

    def __init__(
        self, rows: Rows, size: int, seed: int | None, flatten: bool, seq_idx: bool
    ) -> None:
        self.rows = rows
        self.size = size
        self.seed = seed
        self.flatten = flatten
        self.seq_idx = seq_idx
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
            order[own] = shuffled(order[own], len(self.rows), derive_seed(self.seed or 0, epoch))
        arrays = (np.split(array, count) for array in self.rows.batch(order))
        self._ready = dict(zip(starts.tolist(), map(Batch, *arrays), strict=True))

    def __getitem__(self, start: int) -> dict[str, Any]:
        if start not in self._ready:
            self._prepare(start)
        return model_inputs(self._ready.pop(start), self.flatten, self.seq_idx)
