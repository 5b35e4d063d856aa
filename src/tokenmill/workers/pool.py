"""Running a task on every part: what this machine's processes and a cluster share."""

import logging
import signal
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from itertools import islice
from operator import methodcaller
from typing import Any, Protocol, TypeVar

import cloudpickle

from tokenmill.building.inputs import Advance
from tokenmill.errors import RemoteError
from tokenmill.settings.fingerprint import unpicklable
from tokenmill.sources.parts import Part

log = logging.getLogger("tokenmill")
F_co = TypeVar("F_co", covariant=True)
R_co = TypeVar("R_co", covariant=True)
F = TypeVar("F")
R = TypeVar("R")
T = TypeVar("T")

_PAUSES = (0.5, 2, 8)  # seconds before each further try of a part
_WAIT = 0.2  # seconds
_PATIENCE = 100  # waits, after which the user is told: a cluster may have no free core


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


def dumps(task: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(task))
    except Exception as error:
        raise unpicklable(error) from None


def run_part(task: Task[Any, R], part: Part, advance: Advance) -> R:
    """Object storage fails now and then, past what its client retries. A bad record is final."""
    reported = 0

    def attempt() -> R:
        done = 0

        def advance_once(count: int) -> None:
            nonlocal done, reported
            done += count
            advance(max(0, done - reported))
            reported = max(reported, done)

        return task.run(part, advance_once)

    for pause in _PAUSES:
        try:
            return attempt()
        except RemoteError:
            time.sleep(pause)
    return attempt()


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

    def warm_up(self) -> None:
        with _uninterrupted():
            self._prepared = [self.submit(methodcaller("prepare")) for _ in range(self.workers)]

    def prepare(self) -> F:
        facts: F = self._first_result(self._prepared)
        return facts

    def call(self, function: Callable[[Any], T]) -> T:
        with _uninterrupted():
            future = self.submit(function)
        return self._first_result([future])

    def _first_result(self, futures: list[Future[T]]) -> T:
        waits = 0
        while True:
            with _uninterrupted():
                for future in wait(futures, _WAIT, FIRST_COMPLETED).done:
                    return self.result(future)
            if (waits := waits + 1) == _PATIENCE:
                log.info("Still waiting for a worker to start and load the tokenizer.")

    def map(self, parts: Sequence[Part], advance: Advance) -> Iterator[tuple[int, R]]:
        waiting = enumerate(parts)
        running: dict[Future[R], int] = {}
        while True:
            with _uninterrupted():
                for index, part in islice(waiting, max(0, self.in_flight() - len(running))):
                    running[self.submit_part(part)] = index
                if not running:
                    return
                done, _ = wait(running, _WAIT, FIRST_COMPLETED)
                advance(self.reported([parts[running[future]] for future in done]))
            for future in sorted(done, key=running.__getitem__):
                yield running.pop(future), self.result(future)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back. Raised as a future's or queue's lock is taken, it hangs the pool."""
    if threading.current_thread() is not threading.main_thread() or not callable(
        signal.getsignal(signal.SIGINT)
    ):
        yield
        return
    pressed = []
    before = signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if pressed:
            signal.raise_signal(signal.SIGINT)
