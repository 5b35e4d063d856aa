"""A task: what a pool does to each of many items. For work that resumes, see `runner.py`.

class CountLines(Task[File, int]):
    def run(self, item, advance):
        ...

with open_pool(CountLines(), files, workers=8) as pool:
    for index, count in pool.map(files, advance):
        ...
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

Advance = Callable[[int], None]
"""A function that a task calls with the number of bytes that it has just finished."""


class HasSize(Protocol):
    @property
    def size(self) -> int:
        """The item's size in bytes, for progress and for judging whether a pool is worth it."""


Item = TypeVar("Item", bound=HasSize)
Result = TypeVar("Result")


class Needs(NamedTuple):
    """What a worker needs besides a core. A pool starts no more workers than can have it."""

    gpu: bool = False
    """Whether it takes a GPU for itself where there is one."""
    memory: int = 0
    """The bytes that it holds for as long as it runs, such as a model's."""


class Task(ABC, Generic[Item, Result]):
    """The work to do for each item. Each worker gets one pickled copy, and keeps what it loads."""

    def prepare(self) -> Any:
        """Load and check what `run` needs, writing nothing. The driver gets what this returns."""
        return None

    @abstractmethod
    def run(self, item: Item, advance: Advance) -> Result:
        """Do one item. It may be run again after a failure, and must then give the same result."""

    def paths_needed(self, item: Item) -> dict[str, str]:
        """Return the paths that a worker on another machine must see, by display name."""
        return {}

    def needs(self, items: Sequence[Item]) -> Needs:
        """Return what each worker needs to do these items."""
        return Needs()


class Forks:
    """Whether workers may be forked. Only the command allows that, as a caller's own process may
    hold files or connections that a copy must not share.
    """

    allowed = False
