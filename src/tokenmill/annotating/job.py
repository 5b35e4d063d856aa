"""Annotating as a job for the runner.

A unit is the file of one group of columns for one shard. A worker decodes a shard once for all the
groups that it lacks, so those units make one item.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from tokenmill import fs
from tokenmill.annotating.annotator import Annotator, run_annotators
from tokenmill.annotating.batches import Decoder, shard_batches
from tokenmill.annotating.requests import ColumnRequest
from tokenmill.annotating.scores.column import ScoreColumn
from tokenmill.annotating.scores.joined_column import JoinedColumn, joined_folder
from tokenmill.jobs.pool import Pool
from tokenmill.jobs.runner import Finished, Job, Receipt, Receipts, WrittenFile, receipt_for_file
from tokenmill.jobs.task import Advance, Needs, Task
from tokenmill.settings.annotation import AnnotationSettings
from tokenmill.store.columns import files_key, receipt_key
from tokenmill.store.reader import CorpusReader


class ShardWork(NamedTuple):
    shard: int
    size: int
    groups: list[str]
    """The names of the groups that the shard lacks."""


@dataclass
class _AnnotateShard(Task[ShardWork, Finished]):
    store: CorpusReader
    requests: list[ColumnRequest]

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self.store)

    @cached_property
    def _annotators(self) -> dict[str, Annotator[Any]]:
        return {request.name: request.annotator(self._decoder) for request in self.requests}

    def prepare(self) -> list[str]:
        """Load the annotators, and return their warnings."""
        return [each.warning for each in self._annotators.values() if each.warning]

    def run(self, item: ShardWork, advance: Advance) -> Finished:
        keys = {name: files_key(group) for name, group, _ in self.requests if name in item.groups}
        annotators = [self._annotators[name] for name in keys]
        columns = self.store.columns
        shard = self.store.shards[item.shard]
        with ExitStack() as stack:
            files = [stack.enter_context(columns.writing(n, key, shard)) for n, key in keys.items()]
            for batch in shard_batches(self._decoder, item.shard):
                for file, values in zip(files, run_annotators(batch, annotators), strict=True):
                    file.add(values)
        for name, key in keys.items():
            receipt = receipt_for_file(columns.path(name, key, shard))
            yield receipt_key(name, key, shard["checksum"]), receipt
        advance(item.size)

    def paths_needed(self, item: ShardWork) -> dict[str, str]:
        return {self.store.name: self.store.folder}

    def scores_for(self, items: Sequence[ShardWork]) -> list[ScoreColumn]:
        """Return the columns from models and files that any of these shards lacks."""
        lacking = {name for item in items for name in item.groups}
        return [each.scores for each in self.requests if each.scores and each.name in lacking]

    def needs(self, items: Sequence[ShardWork]) -> Needs:
        needs = [column.needs for column in self.scores_for(items)]
        return Needs(any(each.gpu for each in needs), sum(each.memory for each in needs))


class AnnotateJob(Job[ShardWork]):
    label = "Annotating"
    task: _AnnotateShard

    def __init__(
        self, store: CorpusReader, requests: list[ColumnRequest], settings: AnnotationSettings
    ) -> None:
        requests = [
            each._replace(group=store.columns.placed(each.name, each.group, settings.overwrite))
            for each in requests
        ]
        self.task = _AnnotateShard(store, requests)
        self._groups = {request.name: request.group for request in requests}
        self.receipt_folder = store.columns.receipt_folder
        self.shards_read = 0
        self._store = store
        self._settings = settings
        self._overwrite = settings.overwrite
        self._keys = {name: files_key(group) for name, group, _ in requests}
        # Two shards with the same content share their files.
        distinct = {shard["checksum"]: index for index, shard in enumerate(store.shards)}
        number, shares = settings.share or (0, 1)
        self._shards = dict(list(distinct.items())[number::shares])
        self._paths = {
            receipt_key(name, key, checksum): store.columns.path(name, key, store.shards[index])
            for checksum, index in self._shards.items()
            for name, key in self._keys.items()
        }

    def owns(self, key: str) -> bool:
        return key in self._paths

    def committed(self) -> Mapping[str, Receipt]:
        columns = self._store.columns
        return {
            receipt_key(name, key, checksum): {"size": size}
            for name, key in self._keys.items()
            if (group := columns.committed(name)) and files_key(group) == key
            for checksum, size in columns.finished(name, key).items()
        }

    def can_keep(self, key: str, receipt: Receipt) -> bool:
        return not self._overwrite

    def outputs(self, key: str, receipt: Receipt) -> Iterator[WrittenFile]:
        yield WrittenFile(self._paths[key], **receipt)

    def pending(self, done: Receipts, workers: int) -> list[ShardWork]:
        work = []
        for checksum, index in self._shards.items():
            keys = self._keys.items()
            if lacking := [n for n, key in keys if receipt_key(n, key, checksum) not in done]:
                work.append(ShardWork(index, self._store.shards[index]["size"], lacking))
        return work

    def make_inputs(self, items: Sequence[ShardWork], progress: bool | str) -> None:
        for column in self.task.scores_for(items):
            if isinstance(column, JoinedColumn):
                column.join(self._store, self._settings, progress)

    def start(self, pool: Pool[ShardWork, Receipts], done: Receipts, has_work: bool) -> None:
        self.shards_read = len(self.pending(done, pool.workers))
        for warning in pool.prepare() if has_work else ():
            logging.getLogger("tokenmill").warning("%s", warning)
        for name, key in self._keys.items() if self._overwrite else ():
            self._store.columns.clear(name, key)

    def commit(self) -> None:
        for name, group in self._groups.items():
            self._store.columns.commit(name, group)
        fs.remove_folder(joined_folder(self._store))
