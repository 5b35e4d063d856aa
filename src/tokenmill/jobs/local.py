"""Running a task on this machine: in this process, or in a pool of processes."""

import os
import pickle
import queue
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from tokenmill.base.errors import TokenmillError, require_posix
from tokenmill.jobs.pool import Pool, RemotePool, T, dumps, run_with_retries
from tokenmill.jobs.resources import ThisWorker, count_gpus, workers_that_fit
from tokenmill.jobs.task import Advance, Forks, Item, Result, Task
from tokenmill.settings.functions import has_run_users_code

_POOL_PAYS_FROM = 2 << 20  # bytes of input; less is done before a pool has started


def cores() -> int:
    """Return how many cores this process may use, given its affinity and container quota."""
    from loky import cpu_count

    return int(cpu_count())


@contextmanager
def local_pool(
    task: Task[Item, Result], items: Sequence[Item], workers: int | None
) -> Iterator[Pool[Item, Result]]:
    budget = workers or cores()
    small = workers is None and sum(item.size for item in items) < _POOL_PAYS_FROM
    needs = task.needs(items)
    processes = 1 if small else max(1, workers_that_fit(min(budget, len(items)), needs.memory))
    gpus = count_gpus() if needs.gpu and processes > 1 else None
    processes = min(processes, gpus or processes)
    threads = -(-budget // processes)
    if processes == 1:
        ThisWorker.threads = threads
        with _environment({} if threads > 1 else {"TOKENIZERS_PARALLELISM": "false"}):
            yield _InProcess(task)
        return
    require_posix()
    pool = _Processes(task, processes, threads, gpus)
    try:
        with _workers_deaf_to_ctrl_c():
            pool.warm_up()
        yield pool
    finally:
        pool.close()


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    """Set these variables for the length of the block, unless the user has set them."""
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


class _InProcess(Pool[Item, Result]):
    """Runs the items one after another in this process."""

    workers = 1

    def __init__(self, task: Task[Item, Result]) -> None:
        self._task = task

    def prepare(self) -> Any:
        return self._task.prepare()

    def call(self, function: Callable[[Any], T]) -> T:
        return function(self._task)

    def map(self, items: Sequence[Item], advance: Advance) -> Iterator[tuple[int, Result]]:
        return enumerate(run_with_retries(self._task, item, advance) for item in items)


class ThreadPool(_InProcess[Item, Result]):
    """Threads of this process, for a task that shares its data and mostly waits or compresses."""

    def __init__(self, task: Task[Item, Result], workers: int | None) -> None:
        self.workers = workers or cores()
        super().__init__(task)

    def map(self, items: Sequence[Item], advance: Advance) -> Iterator[tuple[int, Result]]:
        with ThreadPoolExecutor(self.workers) as threads:
            yield from enumerate(
                threads.map(partial(run_with_retries, self._task, advance=advance), items)
            )


class _Processes(RemotePool[Item, Result]):
    """A pool of loky's processes, which need no `__main__` guard and take lambdas."""

    def __init__(
        self, task: Task[Item, Result], workers: int, threads: int, gpus: int | None
    ) -> None:
        """`gpus` is how many this machine has, or None if the task has no use for one."""
        import multiprocessing
        import tempfile

        from loky import ProcessPoolExecutor

        from tokenmill.jobs.processes import Context, is_single_threaded

        self.workers = workers
        # In a file, since a pipe would make each worker's start wait for the one before.
        self._task = tempfile.NamedTemporaryFile(prefix="tokenmill-")  # noqa: SIM115
        self._task.write(dumps(task))
        self._task.flush()
        # A fork has nothing to import, which saves a quarter of a second. But it would share the
        # place in any file that a user's code has opened, and CUDA does not work in a fork.
        may_fork = Forks.allowed and is_single_threaded() and not has_run_users_code()
        may_fork = may_fork and gpus is None
        context: Any = multiprocessing.get_context("fork") if may_fork else Context()
        self._progress = context.Queue()
        self._free_gpus = None
        if gpus:
            self._free_gpus = context.SimpleQueue()
            for number in range(workers):  # there are no more workers than GPUs
                self._free_gpus.put(number)
        environment = {"RAYON_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
        environment["TOKENIZERS_PARALLELISM"] = str(threads > 1).lower()
        self._pool = ProcessPoolExecutor(
            workers,
            context=context,
            initializer=_start_worker,
            initargs=(self._task.name, self._progress, os.getpid(), environment, self._free_gpus),
            env=environment,
        )

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        with _dead_worker_explained():
            future: Future[T] = self._pool.submit(_call, function, *arguments)
        return future

    def submit_item(self, item: Item) -> Future[Result]:
        return self.submit(_run, item)

    def result(self, future: Future[T]) -> T:
        with _dead_worker_explained():
            return future.result()

    def reported(self, finished: list[Item]) -> int:
        count = 0
        with suppress(queue.Empty):
            while True:
                count += self._progress.get_nowait()
        return count

    def close(self) -> None:
        # Finished parts are on disk, and unloading a tokenizer takes longer than being killed.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._pool.shutdown(kill_workers=True)
        self._progress.close()
        self._task.close()


@contextmanager
def _workers_deaf_to_ctrl_c() -> Iterator[None]:
    """Ctrl-C reaches every process. Those started here inherit a block, so only one reports it."""
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # starting it would lift the block
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _dead_worker_explained() -> Iterator[None]:
    from loky import BrokenProcessPool

    try:
        yield
    except BrokenProcessPool:
        raise TokenmillError(
            "A worker process died, most often for lack of memory. Run the same command again, "
            "with fewer --workers; finished work is kept."
        ) from None


_worker: dict[str, Any] = {}
"""In a worker process: its task, the file that the task came in, and the queue for progress."""


def _start_worker(
    task_path: str, progress: Any, parent: int, environment: dict[str, str], free_gpus: Any
) -> None:
    import gc

    from loky import process_executor

    os.environ.update(environment)  # for a fork
    ThisWorker.threads = int(environment["RAYON_NUM_THREADS"])
    ThisWorker.gpu = free_gpus.get() if free_gpus else 0
    # loky would take a loaded vocabulary for a leak, and restart the worker. It reads its
    # LOKY_MAX_MEMORY_LEAK_SIZE on import, which is too early for a fork, so this sets the private
    # variable. pyproject.toml allows only the releases that are known to have it.
    process_executor._MAX_MEMORY_LEAK_SIZE = float("inf")
    gc.set_threshold(20_000)  # batches make many small objects and no cycles
    progress.cancel_join_thread()
    _worker.update(path=task_path, progress=progress)
    threading.Thread(target=_exit_with_parent, args=(parent, task_path), daemon=True).start()


def _exit_with_parent(parent: int, task_path: str) -> None:
    """A killed driver cannot stop its workers, so they watch for it."""
    while os.getppid() == parent:
        time.sleep(0.1)
    try:
        os.unlink(task_path)
    finally:
        os._exit(1)


def _call(function: Callable[..., T], *arguments: Any) -> T:
    if "task" not in _worker:
        with open(_worker["path"], "rb") as file:
            _worker["task"] = pickle.load(file)
    return function(_worker["task"], *arguments)


def _run(task: Task[Item, Result], item: Item) -> Result:
    return run_with_retries(task, item, _worker["progress"].put)
