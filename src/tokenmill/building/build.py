"""Building a corpus: plan the parts, build those that are not built, commit, and annotate.

This is the path of an input from the command to its shard. Each step is a call downwards:

    settings.recipe_file.resolve    the arguments, or a recipe file  ->  sources
    origins.planning.plan_inputs    sources                          ->  parts
    jobs.runner.run_job             parts (`job.py`)                 ->  workers (`task.py`)
    encode.documents                a part's records                 ->  documents
    store.shard.ShardWriter         documents                        ->  shards
    commit.py                       the parts' receipts              ->  the manifest

A build can be killed at any moment, and the same command then finishes it. The parts depend on the
data alone, and each has a key (`keys.py`) by which the runner knows whether it is done. A source
with `cut_repeats` or `group_by` goes through further stages first (`whole_source.py`).
"""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tokenmill import fs
from tokenmill.annotating.annotate import Annotated, ColumnPlan, make_columns, plan_recipe_columns
from tokenmill.base.errors import TokenmillError, require_posix
from tokenmill.building.commit import commit
from tokenmill.building.job import PartsJob
from tokenmill.building.lanes import Lane
from tokenmill.building.own_inputs import copies_in
from tokenmill.building.plan import BuildPlan, plan_build
from tokenmill.building.replacing import (
    check_copies_are_kept,
    check_replacing,
    follow_moved_project,
    inputs_of_parts,
)
from tokenmill.building.source_steps import StagedBuildTask
from tokenmill.building.task import BuildTask, TokenizerSummary
from tokenmill.documents.view import View
from tokenmill.inputs.files import is_copy
from tokenmill.jobs.pool import Pool
from tokenmill.jobs.runner import Receipts, RecordingTask, run_job
from tokenmill.origins.reader import StoredRecords
from tokenmill.settings.inputs import Inputs
from tokenmill.settings.recipe import RUN_KEYS
from tokenmill.settings.recipe_file import resolve
from tokenmill.store.flushing import ShardFlusher
from tokenmill.store.lock import locked
from tokenmill.store.manifest import COLUMNS
from tokenmill.store.reader import CorpusReader
from tokenmill.store.writer import CorpusWriter
from tokenmill.tokenizer.engines.crosscheck import EngineMismatch, with_fallback
from tokenmill.tokenizer.spec import TokenizerSpec

log = logging.getLogger("tokenmill")
Preview = Callable[[View, TokenizerSpec], Sequence[str]]


@dataclass(frozen=True)
class User:
    """How to speak to whoever started the build."""

    progress: bool | str = False
    preview: Preview | None = None
    """Shows a finished corpus that holds chats.

    A worker runs it, as it has the tokenizer loaded.
    """


@dataclass
class BuildReport:
    """What one run did. None of this is stored with the corpus."""

    output: str
    parts: int = 0
    parts_built: int = 0
    bytes_built: int = 0
    workers: int = 1
    seconds: float = 0.0
    committed: bool = False
    """False for one share of a job array."""
    preview: Sequence[str] = ()
    annotated: Annotated | None = None


def run_build(inputs: Inputs, given: Mapping[str, Any], user: User) -> BuildReport:
    require_posix()
    started = time.monotonic()
    arguments = resolve(inputs, given, RUN_KEYS)
    settings = arguments.settings
    if settings.output is None:
        raise TokenmillError("Say where the corpus goes with -o.")
    report = BuildReport(fs.location(settings.output))

    with (
        _LateLock(fs.absolute(report.output), settings.share) as lock,
        copies_in(lock.folder, lock.take, bool(settings.share)) as copies,
    ):
        plan = plan_build(arguments, copies)
        columns = _plan_columns(plan, makes_all=given.get("filters") is not False)
        attempt = partial(_build_with_engine, plan, lock, report, user)
        if not settings.share:
            with_fallback(attempt, settings.engine)
        else:
            try:
                attempt(settings.engine, None)
            except EngineMismatch as mismatch:  # the other shares' work is in doubt too
                raise TokenmillError(
                    f"{mismatch} Run every share again with --engine reference."
                ) from None
    report.seconds = time.monotonic() - started

    if report.committed and columns:
        report.annotated = make_columns(View.at(report.output), columns, user.progress)
    if report.committed and fs.sizes(f"{report.output}/{COLUMNS}"):
        store = CorpusReader(report.output, check=False)
        store.columns.warn_of_lacking({shard["checksum"] for shard in store.shards})
    return report


def _plan_columns(plan: BuildPlan, makes_all: bool) -> ColumnPlan | None:
    """Plan the columns before any work, so that a missing extra or benchmark is reported first."""
    table = plan.recipe_file.annotate if plan.recipe_file and makes_all else {}
    kept = {name for source in plan.inputs.sources for name in source.keep}
    cluster = {"workers": plan.settings.workers, "ray": plan.settings.ray}
    return plan_recipe_columns(plan.recipe, table, kept, cluster)


class _LateLock(ExitStack):
    """The lock on the output. It is taken late, so that a bad setting leaves no folder behind."""

    def __init__(self, folder: str, share: tuple[int, int] | None) -> None:
        super().__init__()
        self.folder = folder
        self._share = share
        self._is_held = False

    def take(self) -> None:
        if not self._is_held:
            self.enter_context(locked(self.folder, self._share))
            self._is_held = True


def _build_with_engine(
    plan: BuildPlan, lock: _LateLock, report: BuildReport, user: User, engine: str, why: str | None
) -> None:
    """Build and commit. `why` is given on a second attempt, after the fast engine proved wrong."""
    # A second attempt has nothing of an earlier build left to remove.
    settings = replace(plan.settings, engine=engine, overwrite=plan.settings.overwrite and not why)
    task = StagedBuildTask(
        lock.folder, plan.tokenizer, plan.inputs.sources, settings, plan.date, plan.inputs.parts
    )
    writer = CorpusWriter(lock.folder)
    if writer.previous:
        lock.take()
        writer = CorpusWriter(lock.folder)  # read again, now that nobody else can change it
    job = _BuildJob(task, writer, plan, lock, report, user, why)
    with job.flusher:
        run_job(job, settings.workers, settings.ray, user.progress)


class _BuildJob(PartsJob):
    """The job of the parts, with what a build does before the first and after the last."""

    _summary: TokenizerSummary

    def __init__(
        self,
        task: BuildTask,
        writer: CorpusWriter,
        plan: BuildPlan,
        lock: _LateLock,
        report: BuildReport,
        user: User,
        why_this_engine: str | None,
    ) -> None:
        super().__init__(task, plan.inputs.parts, writer)
        self._plan = plan
        self._lock = lock
        self._report = report
        self._user = user
        self._why_this_engine = why_this_engine
        self.flusher = ShardFlusher(task.output)

    def start(self, pool: Pool[Lane, Receipts], done: Receipts, has_work: bool) -> None:
        """Have a worker check the tokenizer and settings. Only then is the folder touched."""
        self._summary = pool.prepare()
        self._lock.take()
        overwrite = self.task.settings.overwrite
        inputs = inputs_of_parts(self._plan.inputs, self.keys)
        if not overwrite:
            follow_moved_project(self.writer, self._plan.inputs.parts)
            check_copies_are_kept(self.writer, self._plan.inputs.parts)
            stored = self.writer.shard_keys() if self.writer.has_lost_manifest else ()
            check_replacing(self.writer, inputs, [key for key in stored if not self.owns(key)])
        unbuilt = self.unbuilt(done)
        for provider in (lane.part.provider for lane in unbuilt):
            if isinstance(provider, StoredRecords):
                provider.check_chats_are_readable()
        if has_work:
            self.writer.begin(self.task.date, inputs, overwrite, self._spares_old_corpus(unbuilt))
        if overwrite:
            self.writer.clear()
        self._report.parts = len(self.parts)
        self._report.parts_built = len(unbuilt)
        self._report.bytes_built = sum(lane.size for lane in unbuilt)
        log.debug(
            "%d of %d parts to build, on %d workers", len(unbuilt), len(self.keys), pool.workers
        )

    def _spares_old_corpus(self, unbuilt: Sequence[Lane]) -> bool:
        """Tell whether the corpus in the folder should stay open until the commit replaces it.

        One that was built from memory does, as its build may not be there to run again. That is
        safe only if none of its shards is about to be written over.
        """
        old = self.writer.committed_parts
        if self.task.settings.overwrite or not any(is_copy(p["files"][0]) for p in old):
            return False
        rebuilt = {self.task.keys.of(lane.part) for lane in unbuilt}
        return rebuilt.isdisjoint(part["key"] for part in old)

    def collect(self, receipts: Receipts) -> None:
        if not self.task.flushes_shards:
            self.flusher.start(
                s for receipt in receipts.values() for s in receipt.get("shards", ())
            )

    def finish(self, pool: Pool[Lane, Receipts], done: Receipts) -> None:
        self._report.workers = pool.workers
        if self.task.settings.share:
            return
        if self._why_this_engine:
            self._summary.engine["why"] = self._why_this_engine
        receipts = self.receipts_in_order(done)
        if not fs.is_url(self.task.output):  # a run that was killed may have left some unflushed
            new = (receipt for receipt in receipts if receipt["key"] not in self.committed())
            self.flusher.start(shard for receipt in new for shard in receipt["shards"])
            self.flusher.wait()
        counts = commit(self.writer, self.task, self._summary, self._plan, receipts)
        self._report.committed = True
        if self._user.preview and counts.chats:
            self._report.preview = pool.call(partial(_preview_in_worker, self._user.preview))


def _preview_in_worker(preview: Preview, recording: RecordingTask[Lane]) -> Sequence[str]:
    task = recording.task
    assert isinstance(task, BuildTask)
    return preview(View.at(task.output), task.tokenizer)
