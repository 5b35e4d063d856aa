"""Notice that a user's function now gives other scores than the stored ones.

A function's code is in its column's key, but a model or a list that it opens is not. So before any
stored scores are kept, the function scores the first batch of one shard again. That notices a
change whatever its cause, if it moves a score of that batch.
"""

from dataclasses import dataclass
from itertools import compress, islice
from typing import Any, NamedTuple

import numpy as np

from tokenmill.annotating.batches import Decoder, shard_batches
from tokenmill.annotating.requests import ColumnRequest
from tokenmill.base.errors import TokenmillError
from tokenmill.jobs.start import open_pool
from tokenmill.jobs.task import Advance, Task
from tokenmill.settings.annotation import AnnotationSettings
from tokenmill.store.columns import BUILT_IN, files_key
from tokenmill.store.reader import CorpusReader

_TOLERANCE = 0.02
"""The share of the stored scores' range by which a score may differ, as on another kind of GPU."""


class _Sample(NamedTuple):
    """A column, and a shard for which it is stored."""

    column: str
    shard: int
    size: int = 0


@dataclass
class _HasChanged(Task[_Sample, bool]):
    """A task that scores a batch again. It runs where the scoring would, which may need a GPU."""

    store: CorpusReader
    requests: dict[str, ColumnRequest]

    def run(self, item: _Sample, advance: Advance) -> bool:
        from tokenmill.base.arrow import to_numpy

        name = item.column
        decoder = Decoder(self.store)
        batch = next(shard_batches(decoder, item.shard))
        group = self.store.columns.committed(name)
        assert group is not None
        shard = self.store.shards[item.shard]
        try:
            tables = self.store.columns.pieces(name, group, shard, [name], range(len(batch)))
            stored = np.concatenate([to_numpy(table[name]) for table in tables])
        except TokenmillError:  # the file is damaged, so it will be made again
            return False
        scorer = self.requests[name].annotator(decoder)
        now = scorer.values(batch, None)[name]
        # A function that samples, such as a language model as a judge, differs from itself too.
        return not _agree(stored, now) and _agree(now, scorer.values(batch, None)[name])

    def paths_needed(self, item: _Sample) -> dict[str, str]:
        return {self.store.name: self.store.folder}


def _agree(first: Any, second: Any) -> bool:
    finite = first[np.isfinite(first)].astype(float)
    margin = _TOLERANCE * np.ptp(finite) if len(finite) else 0
    return np.allclose(first, second, atol=margin, equal_nan=True)


def check_stored_scores(
    store: CorpusReader, requests: list[ColumnRequest], settings: AnnotationSettings
) -> None:
    """Refuse to keep the stored scores of a function that no longer gives them."""
    columns = store.columns
    own = {each.name: each for each in requests if each.name not in BUILT_IN and not each.scores}
    samples = []
    for name, request in own.items():
        group = columns.committed(name)
        if group and group["key"] == request.group["key"] and not settings.overwrite:
            finished = columns.finished(name, files_key(group))
            shards = (n for n, shard in enumerate(store.shards) if shard["checksum"] in finished)
            samples += [_Sample(name, shard) for shard in islice(shards, 1)]
    if not samples:
        return
    with open_pool(_HasChanged(store, own), samples, settings.workers, settings.ray) as pool:
        changed = list(pool.map_in_order(samples, lambda _: None))
    for sample in compress(samples, changed):
        raise TokenmillError(
            f"The function of column {sample.column!r} no longer gives the stored scores. A file "
            "that it opens may have changed. To score every document again, add --overwrite to "
            f"{columns.command(own[sample.column].group)}."
        )
