"""Share this machine's memory, GPUs and cores among workers that each hold a model."""

import os
from contextlib import suppress
from pathlib import Path

_MEMORY_SHARE = 0.6  # the rest is for the data, and for other programs
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class ThisWorker:
    """What the pool has given this process. The defaults suit Ray, which shows a task one GPU."""

    threads = 1
    gpu = 0
    """The index of its GPU among the visible ones, if there are any."""


def total_memory() -> int:
    """Return the bytes of memory that this machine, or this container, has."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # the file says "max" if there is no limit
            limits.append(int(Path(path).read_text()))
    return min(limits)


def workers_that_fit(wanted: int, memory: int) -> int:
    """Return how many of `wanted` workers fit in memory, if each holds `memory` bytes."""
    return min(wanted, int(_MEMORY_SHARE * total_memory() / memory)) if memory else wanted


def count_gpus() -> int:
    """Return how many GPUs PyTorch can use. Only a task that runs on PyTorch asks for one."""
    import torch

    return int(torch.cuda.device_count()) if torch.cuda.is_available() else 0
