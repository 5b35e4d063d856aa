"""Keeping two builds out of one folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from tokenmill import storage
from tokenmill.errors import TokenmillError

LOCK = ".tokenmill-lock"


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """The system releases the lock however the process ends, so none is ever left stale."""
    with storage.failing_as("write", folder):
        if os.path.isfile(folder):
            raise TokenmillError(f"The output {folder} is a file. A corpus is a folder.")
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(f"{folder}/{LOCK}", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TokenmillError(
                f"Another build is writing to {folder}. Wait for it, or choose another output."
            ) from None
        yield
    finally:
        os.close(descriptor)
