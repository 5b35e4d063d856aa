"""Choosing where a task runs."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from tokenmill.jobs.local import local_pool
from tokenmill.jobs.pool import Pool
from tokenmill.jobs.task import Item, Result, Task


def open_pool(
    task: Task[Item, Result],
    items: Sequence[Item],
    workers: int | None = None,
    ray: str | None = None,
) -> AbstractContextManager[Pool[Item, Result]]:
    """Open a pool, on Ray or on this machine, with no more workers than the items can use."""
    if ray and items:
        from tokenmill.jobs.ray import ray_pool

        return ray_pool(task, ray, len(items), workers, task.needs(items).gpu)
    return local_pool(task, items, workers)
