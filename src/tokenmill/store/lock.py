"""Keeping two builds out of one folder. The shares of a job array may work side by side."""

import fcntl
import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from tokenmill import storage
from tokenmill.errors import TokenmillError

LOCK = ".tokenmill-lock"
_LEASE_SECONDS = 120


@contextmanager
def locked(folder: str, share: str = "") -> Iterator[None]:
    name = f"{LOCK}-{share}" if share else LOCK
    with ExitStack() as held:
        if storage.is_url(folder):
            held.enter_context(_lease(folder, name))
        else:
            held.enter_context(_flock(folder, LOCK, fcntl.LOCK_SH if share else fcntl.LOCK_EX))
            if share:
                held.enter_context(_flock(folder, name, fcntl.LOCK_EX))
                held.callback(storage.remove, [f"{folder}/{name}"])
        yield


def _busy(folder: str, more: str = "") -> TokenmillError:
    return TokenmillError(
        f"Another build is writing to {storage.public(folder)}. Wait for it, or choose another "
        f"output.{more}"
    )


@contextmanager
def _flock(folder: str, name: str, kind: int) -> Iterator[None]:
    """The system releases it however the process ends, so none is ever left stale."""
    with ExitStack() as held:
        with storage.failing_as("write", folder):
            os.makedirs(folder, exist_ok=True)
            file = held.enter_context(open(f"{folder}/{name}", "a+b"))
            try:
                fcntl.flock(file, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                raise _busy(folder) from None
        yield


def is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def _is_alive(lease: dict[str, Any]) -> bool:
    if lease["host"] == socket.gethostname() and not is_running(lease["pid"]):
        return False
    return bool(time.time() - lease["time"] < _LEASE_SECONDS)


@contextmanager
def _lease(folder: str, name: str) -> Iterator[None]:
    """Object storage has no locks, so a build keeps a note fresh for as long as it runs."""
    mine, stop = (
        {"host": socket.gethostname(), "pid": os.getpid(), "id": secrets.token_hex(8)},
        threading.Event(),
    )

    def check() -> None:
        for other in storage.sizes(folder):
            if other.startswith(LOCK) and (name == LOCK or other in (LOCK, name)):
                try:
                    lease = json.loads(storage.read(f"{folder}/{other}"))
                except ValueError:  # released meanwhile, or the empty file of a local build
                    continue
                if lease["id"] != mine["id"] and _is_alive(lease):
                    raise _busy(
                        folder, f" If it has died, its claim ends within {_LEASE_SECONDS} seconds."
                    )

    def renew() -> None:
        storage.write(f"{folder}/{name}", json.dumps(mine | {"time": time.time()}).encode())

    def keep() -> None:
        while not stop.wait(_LEASE_SECONDS / 6):
            with suppress(storage.StorageError):
                renew()

    check()
    renew()
    check()  # of two that started at once, the later note is the one that stands
    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        stop.set()
        keeper.join()
        with suppress(storage.StorageError):
            storage.remove([f"{folder}/{name}"])
