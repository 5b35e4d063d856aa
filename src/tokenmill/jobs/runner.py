"""The one runner. A build, an annotation, a search for duplicates and an export all resume by it.

Nothing records how far a run got. Instead a job is divided into *units*, and each unit has a *key*:
a hash of everything that decides its result. A worker writes a unit's files, and then a *receipt*
with their sizes and checksums. Say that a job has three units, and the first run was killed:

    unit    its files   its receipt   the second run
    a1...   whole       a1....json    checks the files against the receipt, and keeps them
    b2...   whole                     does it again, as it has no receipt
    c3...                             does it

A changed input or setting gives another key, which has no receipt, so it needs no case of its own.

A `Job` stays in the driver and says which units there are. Its `task` is sent to the workers, and
is given *items*. An item is usually one unit, but may be several that are cheaper done together.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

from tokenmill import fs
from tokenmill.base import sealed
from tokenmill.jobs.local import ThreadPool
from tokenmill.jobs.pool import Pool
from tokenmill.jobs.progress import showing_progress
from tokenmill.jobs.start import open_pool
from tokenmill.jobs.task import Advance, Item, Needs, Task

Receipt = Any
"""A JSON object. Only its job knows the keys."""
Receipts = dict[str, Receipt]
Finished = Iterable[tuple[str, Receipt]]
"""What a job's task yields: the key and receipt of each unit, once its files are written."""
_ANY_NUMBER_OF_WORKERS = 1 << 20
_CHECKED_AT_ONCE = 1024


class WrittenFile(NamedTuple):
    """A file that a unit wrote, or its stretch of a file that several units share."""

    path: str
    size: int
    checksum: str = ""
    """XXH3-128 in hex. If it is empty, only the size is checked."""
    offset: int | None = None


class Job(ABC, Generic[Item]):
    """Work that can be stopped at any moment and resumed.

    `run_job` calls these methods in order.
    """

    label: str
    """The word beside the progress bar, such as "Building"."""
    task: Task[Item, Finished]
    receipt_folder: str

    @abstractmethod
    def owns(self, key: str) -> bool:
        """Tell whether a receipt in the folder is for one of this job's units."""

    def committed(self) -> Mapping[str, Receipt]:
        """Return the receipts of units that an earlier run committed. These are not read again."""
        return {}

    def can_keep(self, key: str, receipt: Receipt) -> bool:
        """Tell whether a unit's earlier result will do, if its files are whole."""
        return True

    @abstractmethod
    def outputs(self, key: str, receipt: Receipt) -> Iterable[WrittenFile]:
        """Return the files that a receipt vouches for."""

    @abstractmethod
    def pending(self, done: Receipts, workers: int) -> Sequence[Item]:
        """Return the items that are left to do, divided to suit this many workers."""

    def make_inputs(self, items: Sequence[Item], progress: bool | str) -> None:
        """Make what the pending items will read. The task has not yet been sent to workers."""

    def start(self, pool: Pool[Item, Receipts], done: Receipts, has_work: bool) -> None:
        """Do what must come after the workers have started, and before anything is written."""

    def stages(self, done: Receipts, workers: int) -> Iterable[tuple[str, Sequence[Item]]]:
        """Return the work in stages, each with its label. Most jobs have only one.

        A stage's receipts are in `done` before the next stage is asked for.
        """
        return [(self.label, self.pending(done, workers))]

    def collect(self, receipts: Receipts) -> None:
        """Hear of some units that have just been done. This must not take long."""

    def finish(self, pool: Pool[Item, Receipts], done: Receipts) -> None:
        """Commit the result, while the workers are still there."""


def run_job(
    job: Job[Item],
    workers: int | None = None,
    ray: str | None = None,
    progress: bool | str = False,
    in_threads: bool = False,
) -> Receipts:
    """Do the units that are not yet done, and return the receipts of all of them.

    `in_threads` runs the task in this process, for one that cannot be sent to another.
    """
    done, rejected = _earlier_work(job)
    task = RecordingTask(job.task, job.receipt_folder)
    possible_items = job.pending(done, _ANY_NUMBER_OF_WORKERS)
    job.make_inputs(possible_items, progress)
    threads = nullcontext(ThreadPool(task, workers)) if in_threads else None
    with threads or open_pool(task, possible_items, workers, ray) as pool:
        job.start(pool, done, bool(possible_items))
        # Rejected receipts go first, or a killed run could leave one beside new files.
        fs.remove(f"{job.receipt_folder}/{key}.json" for key in rejected)
        for label, items in job.stages(done, pool.workers):
            with showing_progress(label, sum(item.size for item in items), progress) as advance:
                for _, receipts in pool.map(items, advance):
                    done |= receipts
                    job.collect(receipts)
        job.finish(pool, done)
    return done


def write_receipt(folder: str, key: str, receipt: Receipt) -> None:
    # Losing a receipt only costs its unit's work, so this does not wait for the disk.
    fs.write(f"{folder}/{key}.json", sealed.dumps(receipt), durable=False)


def receipt_for_file(path: str) -> Receipt:
    """Return the size and checksum of a file that was just written, as `WrittenFile` takes them."""
    entry = fs.stat(path)
    assert entry is not None
    return {"size": entry.size, "checksum": "" if fs.is_url(path) else fs.checksum_at(path)}


@dataclass
class RecordingTask(Task[Item, Receipts]):
    """Runs a job's task in a worker, and writes each receipt as soon as its unit is done."""

    task: Task[Item, Finished]
    receipt_folder: str

    def prepare(self) -> Any:
        return self.task.prepare()

    def run(self, item: Item, advance: Advance) -> Receipts:
        receipts = {}
        for key, receipt in self.task.run(item, advance):
            write_receipt(self.receipt_folder, key, receipt)
            receipts[key] = receipt
        return receipts

    def paths_needed(self, item: Item) -> dict[str, str]:
        return self.task.paths_needed(item)

    def needs(self, items: Sequence[Item]) -> Needs:
        return self.task.needs(items)


def _earlier_work(job: Job[Any]) -> tuple[Receipts, set[str]]:
    """Return the receipts that can be kept, and the keys of those that cannot."""
    names = (name for name in fs.sizes(job.receipt_folder) if name.endswith(".json"))
    written = {key for name in names if job.owns(key := name.removesuffix(".json"))}
    committed = {key: receipt for key, receipt in job.committed().items() if job.owns(key)}
    sizes = _FileSizes()

    def is_sound(key: str, receipt: Receipt) -> bool:
        if not job.can_keep(key, receipt):
            return False
        outputs = list(job.outputs(key, receipt))
        if not all(map(sizes.is_right, outputs)):
            return False
        return key in committed or all(map(_has_right_content, outputs))

    def read_if_sound(key: str) -> Receipt | None:
        receipt = sealed.loads(fs.read(f"{job.receipt_folder}/{key}.json"))
        try:
            return receipt if receipt and is_sound(key, receipt) else None
        except (KeyError, TypeError):  # a damaged receipt from before they were sealed
            return None

    done = {key: receipt for key, receipt in committed.items() if is_sound(key, receipt)}
    others = sorted(written - committed.keys())
    for first in range(0, len(others), _CHECKED_AT_ONCE):
        keys = others[first : first + _CHECKED_AT_ONCE]
        with ThreadPoolExecutor(16) as threads:
            found = zip(keys, threads.map(read_if_sound, keys), strict=True)
            done |= {key: receipt for key, receipt in found if receipt is not None}
    return done, written - done.keys()


class _FileSizes:
    """Lists each folder once, which on object storage is far quicker than asking for each file."""

    def __init__(self) -> None:
        self._folders: dict[str, dict[str, int]] = {}
        self._lock = threading.Lock()

    def is_right(self, output: WrittenFile) -> bool:
        folder, _, name = output.path.rpartition("/")
        with self._lock:
            if folder not in self._folders:
                self._folders[folder] = fs.sizes(folder)
        size = self._folders[folder].get(name, -1)
        return size == output.size if output.offset is None else size >= output.offset + output.size


def _has_right_content(output: WrittenFile) -> bool:
    """After a power cut, a local file can have its size and not its content. An upload cannot."""
    if fs.is_url(output.path) or not output.checksum:
        return True
    return fs.checksum_at(output.path, output.offset or 0, output.size) == output.checksum
