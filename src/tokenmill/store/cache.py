"""Local copies of the files of corpora on object storage, each named by its checksum."""

import os
from contextlib import suppress

import xxhash

from tokenmill import fs
from tokenmill.errors import TokenmillError
from tokenmill.store.shard import checksum

_checked: set[str] = set()


def folder() -> str:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("TOKENMILL_CACHE") or f"{home}/tokenmill"


def fetched(url: str, expected: str) -> str | None:
    """The path of a checked copy, or None if what is at the URL is not what is expected."""
    path = f"{folder()}/{expected}.bin"
    if os.path.exists(path) and (path in _checked or checksum(path) == expected):
        with suppress(OSError):
            os.utime(path)  # the least recently used go first
    else:
        _make_room()
        digest = xxhash.xxh3_128()
        with (
            fs.open_binary(url) as remote,
            fs.NewFile(path) as copy,
            fs.failing_as("read", url),
        ):
            while block := remote.read(32 << 20):
                digest.update(block)
                copy.write(block)
            if digest.hexdigest() != expected:
                return None
            copy.commit()
    _checked.add(path)
    return path


def _make_room() -> None:
    try:
        room = float(os.environ.get("TOKENMILL_CACHE_GB", "100")) * 1e9
    except ValueError:
        raise TokenmillError("TOKENMILL_CACHE_GB must be a number.") from None
    copies = []
    for name, size in fs.sizes(folder()).items():
        if len(name) == 36 and name.endswith(".bin") and (entry := fs.stat(f"{folder()}/{name}")):
            copies.append((int(entry.version), size, entry.path))
    for _, size, path in sorted(copies, reverse=True):
        room -= size
        if room < 0:
            fs.remove([path])
