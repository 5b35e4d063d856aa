"""Running a task on every part: in this process, or in a pool of processes on this machine."""

import os
import pickle
import queue
import signal
import threading
import time
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from itertools import islice
from operator import methodcaller
from typing import Any, Protocol, TypeVar

import cloudpickle

from tokenmill import storage
from tokenmill.errors import TokenmillError
from tokenmill.pipeline.fingerprint import unpicklable
from tokenmill.pipeline.inputs import Advance
from tokenmill.sources.parts import Part

F_co = TypeVar("F_co", covariant=True)
R_co = TypeVar("R_co", covariant=True)
F = TypeVar("F")
R = TypeVar("R")
T = TypeVar("T")

_PAUSES = (0.5, 2, 8)  # seconds before each further try of a part
_POOL_PAYS_FROM = 2 << 20  # bytes of input; less is done before a pool has started


class Task(Protocol[F_co, R_co]):
    """Sent once to each worker, which keeps whatever the task has loaded."""

    threads: bool

    def prepare(self) -> F_co: ...
    def run(self, part: Part, advance: Advance) -> R_co: ...


class Executor(Protocol[F_co, R_co]):
    workers: int

    def prepare(self) -> F_co: ...
    def call(self, function: Callable[[Any], T]) -> T:
        """Run a function of the task in a worker, which has the task's tokenizer loaded."""

    def map(self, parts: Sequence[Part], advance: Advance) -> Iterator[tuple[int, R_co]]:
        """Each part's index and result, as they finish."""


def cores() -> int:
    """How many this process may use, by its affinity and its container's quota."""
    from loky import cpu_count

    return int(cpu_count())


def dumps(task: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(task))
    except Exception as error:
        raise unpicklable(error) from None


@contextmanager
def local_executor(
    task: Task[F, R], parts: Sequence[Part], workers: int | None
) -> Iterator[Executor[F, R]]:
    budget = workers or cores()
    small = workers is None and sum(part.size for part in parts) < _POOL_PAYS_FROM
    processes = 1 if small else max(1, min(budget, len(parts)))
    threads = -(-budget // processes)
    task.threads = threads > 1
    if processes == 1:
        with _environment({} if task.threads else {"TOKENIZERS_PARALLELISM": "false"}):
            yield _InProcess(task)
        return
    pool = _Pool(task, processes, threads)
    try:
        yield pool
    finally:
        pool.close()


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


class _InProcess(Executor[F, R]):
    workers = 1

    def __init__(self, task: Task[F, R]) -> None:
        self._task = task

    def prepare(self) -> F:
        return self._task.prepare()

    def call(self, function: Callable[[Any], T]) -> T:
        return function(self._task)

    def map(self, parts: Sequence[Part], advance: Advance) -> Iterator[tuple[int, R]]:
        return enumerate(run_part(self._task, part, advance) for part in parts)


def run_part(task: Task[Any, R], part: Part, advance: Advance) -> R:
    """Object storage fails now and then, past what its client retries. A bad record is final."""
    for pause in _PAUSES:
        try:
            return task.run(part, advance)
        except storage.StorageError as error:
            if not storage.is_url(str(error)):
                raise
            time.sleep(pause)
    return task.run(part, advance)


class Remote(Executor[F, R]):
    """Workers in other processes. Only a bounded number of parts is handed out at a time."""

    @abstractmethod
    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Have a worker call `function(task, *arguments)`."""

    @abstractmethod
    def submit_part(self, part: Part) -> Future[R]: ...

    @abstractmethod
    def result(self, future: Future[T]) -> T: ...

    @abstractmethod
    def reported(self, finished: list[Part]) -> int:
        """How many more bytes of input are done."""

    def in_flight(self) -> int:
        return 2 * self.workers + 1

    def _warm_up(self) -> None:
        self._prepared = [self.submit(methodcaller("prepare")) for _ in range(self.workers)]

    def prepare(self) -> F:
        done, _ = wait(self._prepared, return_when=FIRST_COMPLETED)
        facts: F = self.result(done.pop())
        return facts

    def call(self, function: Callable[[Any], T]) -> T:
        return self.result(self.submit(function))

    def map(self, parts: Sequence[Part], advance: Advance) -> Iterator[tuple[int, R]]:
        waiting = enumerate(parts)
        running: dict[Future[R], int] = {}
        while True:
            for index, part in islice(waiting, max(0, self.in_flight() - len(running))):
                running[self.submit_part(part)] = index
            if not running:
                return
            done, _ = wait(running, 0.2, FIRST_COMPLETED)
            advance(self.reported([parts[running[future]] for future in done]))
            for future in sorted(done, key=running.__getitem__):
                yield running.pop(future), self.result(future)


class _Pool(Remote[F, R]):
    """loky's processes, which need no `__main__` guard and take lambdas."""

    def __init__(self, task: Task[F, R], workers: int, threads: int) -> None:
        import tempfile

        from loky import ProcessPoolExecutor
        from loky.backend import get_context

        self.workers = workers
        # In a file, since a pipe would make each worker's start wait for the one before.
        self._task = tempfile.NamedTemporaryFile(prefix="tokenmill-")  # noqa: SIM115
        self._task.write(dumps(task))
        self._task.flush()
        context = get_context("loky")
        self._progress = context.Queue()
        environment = {"RAYON_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
        environment["TOKENIZERS_PARALLELISM"] = str(threads > 1).lower()
        self._pool = ProcessPoolExecutor(
            workers,
            context=context,
            initializer=_start_worker,
            initargs=(self._task.name, self._progress, os.getpid()),
            env=environment,
        )
        with _workers_deaf_to_ctrl_c():
            self._warm_up()

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        with _dead_worker_explained():
            future: Future[T] = self._pool.submit(_call, function, *arguments)
        return future

    def submit_part(self, part: Part) -> Future[R]:
        return self.submit(_run, part)

    def result(self, future: Future[T]) -> T:
        with _dead_worker_explained():
            return future.result()

    def reported(self, finished: list[Part]) -> int:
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
            "with fewer --workers; a build keeps its finished parts."
        ) from None


_worker: dict[str, Any] = {}


def _start_worker(task_path: str, progress: Any, parent: int) -> None:
    import gc

    from loky import process_executor

    # loky would take a loaded vocabulary for a leak, and restart the worker.
    process_executor._MAX_MEMORY_LEAK_SIZE = float("inf")
    gc.set_threshold(20_000)  # batches make many small objects and no cycles
    progress.cancel_join_thread()
    _worker.update(path=task_path, progress=progress)
    threading.Thread(target=_end_with, args=(parent, task_path), daemon=True).start()


def _end_with(parent: int, task_path: str) -> None:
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


def _run(task: Task[Any, R], part: Part) -> R:
    return run_part(task, part, _worker["progress"].put)
