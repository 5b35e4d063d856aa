"""Run a task on a Ray cluster. Ray schedules the items, and retries those of a lost node."""

import logging
import os
import pickle
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

import xxhash

from tokenmill import fs
from tokenmill.base.errors import TokenmillError, import_extra
from tokenmill.jobs.pool import RemotePool, dumps, run_with_retries
from tokenmill.jobs.task import Item, Result, Task
from tokenmill.version import __version__

log = logging.getLogger("tokenmill")
_RETRIES = 5
_SECONDS_BETWEEN_COUNTS = 2
_MAX_IN_FLIGHT = 10_000


@contextmanager
def ray_pool(
    task: Task[Item, Result], address: str, items: int, workers: int | None, uses_gpu: bool = False
) -> Iterator["RayPool[Item, Result]"]:
    """Connect to Ray, and yield a pool for `items` items with at most `workers` running at once.

    `address` is a cluster's address, "auto" to find a running cluster, or "local" to start one. If
    the process is already connected to Ray, that connection is used and left open.
    """
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray = import_extra("ray", "ray")
    owns_connection = not ray.is_initialized()
    if owns_connection:
        local = {"num_cpus": workers, "include_dashboard": False} if address == "local" else {}
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local)
        except (ConnectionError, ValueError, RuntimeError) as error:
            advice = "" if local else " To start one here, pass --ray local."
            raise TokenmillError(f"Cannot use Ray at {address}: {error}{advice}") from None
    elif address not in ("auto", "local"):
        log.warning("This process is already connected to Ray, so %s is not used.", address)
    pool = None
    try:
        pool = RayPool(ray, task, items, workers, uses_gpu)
        yield pool
    finally:
        if pool:
            pool.close()
        if owns_connection:
            ray.shutdown()


class RayPool(RemotePool[Item, Result]):
    """A pool that runs each item as a Ray task on one core.

    With `uses_gpu`, each task also takes a GPU, if the cluster has any when the pool is opened.
    """

    def __init__(
        self,
        ray: Any,
        task: Task[Item, Result],
        items: int,
        workers: int | None,
        uses_gpu: bool = False,
    ) -> None:
        self._ray = ray
        self._items = items
        self._limit = workers
        pickled = dumps(task)
        # Ray fetches a reference that is passed as an argument for every call. Inside a tuple it
        # is left alone, so each worker can fetch it just once.
        self._task = xxhash.xxh3_128_hexdigest(pickled), ray.put(pickled), __version__
        self._takes_gpu = uses_gpu and bool(ray.cluster_resources().get("GPU"))
        gpu = {"num_gpus": 1} if self._takes_gpu else {}
        self._remote = ray.remote(num_cpus=1, max_retries=_RETRIES, **gpu)(_on_worker)
        self._pending: dict[Future[Any], Any] = {}
        self._recount()
        self.warm_up()

    def _recount(self) -> None:
        """Update the number of workers from the cluster's size, which can change during a run."""
        places = int(self._ray.cluster_resources().get("GPU" if self._takes_gpu else "CPU", 0))
        self.workers = max(1, min(self._limit or places, self._items))
        self._counted_at = time.monotonic()

    def in_flight(self) -> int:
        """Return how many items to keep submitted.

        Without a limit from the user, that is enough for no core to idle and for an autoscaler to
        see demand.
        """
        if self._limit:
            return max(1, self._limit - sum(not future.done() for future in self._prepared))
        return min(2 * self.workers + 1, _MAX_IN_FLIGHT)

    def reported(self, finished: list[Item]) -> int:
        if time.monotonic() - self._counted_at > _SECONDS_BETWEEN_COUNTS:
            self._recount()
        return sum(item.size for item in finished)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        reference = self._remote.remote(self._task, function, *arguments)
        future: Future[Any] = reference.future()
        self._pending[future] = reference
        return future

    def submit_item(self, item: Item) -> Future[Result]:
        return self.submit(_run_item, item)

    def result(self, future: Future[Any]) -> Any:
        self._pending.pop(future, None)
        try:
            outcome = future.result()
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None) or error
            first_line = str(cause).strip().partition("\n")[0].rstrip(".")
            raise TokenmillError(
                fs.redact_url(
                    f"Ray could not run a task ({type(cause).__name__}: {first_line}). Every node "
                    f"needs tokenmill {__version__} and memory for a part. Finished parts are kept."
                )
            ) from None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self) -> None:
        """Cancel the calls that have not finished."""
        for future, reference in self._pending.items():
            if not future.done():
                with suppress(Exception):
                    self._ray.cancel(reference, force=True)


_loaded: dict[str, Any] = {}


def _on_worker(
    task_handle: tuple[str, Any, str], function: Callable[..., Any], *arguments: Any
) -> Any:
    """Call `function(task, *arguments)` on a Ray worker, unpickling the task on first use.

    A TokenmillError is returned, not raised, so that Ray does not retry it and it keeps its
    message.
    """
    key, reference, version = task_handle
    if version != __version__:
        return TokenmillError(
            f"A Ray worker has tokenmill {__version__}, but this machine has {version}. Install "
            "the same version on every node."
        )
    if key not in _loaded:
        os.environ["TOKENIZERS_PARALLELISM"] = "false"  # a task has one core
        _loaded.clear()
        _loaded[key] = pickle.loads(import_extra("ray", "ray").get(reference))
    try:
        return function(_loaded[key], *arguments)
    except TokenmillError as error:
        return error


def _run_item(task: Task[Item, Result], item: Item) -> Result:
    """Check that this worker can see the item's files, and then run the task on the item."""
    for name, path in task.paths_needed(item).items():
        if not fs.is_url(path) and not os.path.exists(path):
            raise TokenmillError(
                f"The Ray worker on {os.uname().nodename} cannot see {name}. Put the inputs and "
                "the output on object storage, or on a file system that every node mounts there."
            )
    return run_with_retries(task, item, lambda _: None)
