"""Choosing where a task runs."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from tokenmill.workers.local import local_pool
from tokenmill.workers.pool import Pool
from tokenmill.workers.task import Item, Result, Task


def open_pool(
    task: Task[Item, Result],
    items: Sequence[Item],
    workers: int | None = None,
    ray: str | None = None,
) -> AbstractContextManager[Pool[Item, Result]]:
    """A pool that is as large as the items can use."""
    if ray and items:
        from tokenmill.workers.ray import ray_pool

        return ray_pool(task, ray, len(items), workers)
    return local_pool(task, items, workers)
