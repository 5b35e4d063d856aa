"""Wait for shards to reach the disk, without making the workers wait.

That takes about a fifth as long as tokenizing, and only the manifest needs it: a build that resumes
checks each shard against its receipt. So on one machine, the driver does the waiting, in threads.
"""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from tokenmill import fs
from tokenmill.store.manifest import SHARDS, ShardInfo

_THREADS = 8


class ShardFlusher:
    """Flushes the shards of one local corpus. Use it in a `with` block, which ends its threads."""

    def __init__(self, folder: str) -> None:
        self._folder = f"{folder}/{SHARDS}"
        self._threads = ThreadPoolExecutor(_THREADS)  # which starts none until it has work
        self._started: dict[str, Future[None]] = {}

    def start(self, shards: Iterable[ShardInfo]) -> None:
        for name in (shard["name"] for shard in shards if shard["name"] not in self._started):
            self._started[name] = self._threads.submit(fs.sync, f"{self._folder}/{name}")

    def wait(self) -> None:
        with fs.failing_as("write", self._folder):
            for flush in self._started.values():
                flush.result()
            if self._started:
                fs.sync(self._folder)

    def __enter__(self) -> "ShardFlusher":
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
