"""Reading a finished corpus's files."""

import mmap
import threading
from collections import OrderedDict
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from tokenmill import storage
from tokenmill.errors import TokenmillError
from tokenmill.store.manifest import SHARDS, TOKENIZER, ShardInfo, read_manifest
from tokenmill.store.shard import TABLE, Shard, Table, checksum, table_start

# A memory map holds a file descriptor, so only so many stay open in a process, over all corpora.
_MAX_OPEN = 64
_open: OrderedDict[tuple[str, str], Shard] = OrderedDict()
_open_lock = threading.Lock()
MEND = "Delete what is damaged and run the same `tokenmill build` again; it redoes only that."


class Stored:
    """One corpus folder. It pickles as its path."""

    def __init__(self, folder: str, *, check: bool = True) -> None:
        self.manifest = read_manifest(folder)
        self.name = storage.public(folder)
        self.folder = storage.absolute(folder)
        parts = self.manifest["parts"]
        self.shards = [shard for part in parts for shard in part["shards"]]
        self.parts = [part for part in parts for _ in part["shards"]]
        """The part of each shard."""
        if check and (problems := self._size_problems()):
            shown = "; ".join(list(problems.values())[:3]) + ("; ..." if len(problems) > 3 else "")
            raise TokenmillError(f"The corpus in {self.name} is damaged: {shown}. {MEND}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.folder, self.fingerprint)

    @cached_property
    def fingerprint(self) -> str:
        """Depends on the shards' content and order alone."""
        return xxhash.xxh3_128_hexdigest("".join(s["checksum"] for s in self.shards).encode())

    def _size_problems(self) -> dict[str, str]:
        sizes = storage.sizes(f"{self.folder}/{SHARDS}")
        return {
            shard["name"]: f"{SHARDS}/{shard['name']} "
            + ("is missing" if size is None else f"has {size:,} bytes, not {shard['size']:,}")
            for shard in self.shards
            if (size := sizes.get(shard["name"])) != shard["size"]
        }

    def problems(self) -> list[str]:
        """Every file that is not as it was written. This reads them all."""
        problems = self._size_problems()
        expected = {
            f"{SHARDS}/{s['name']}": s["checksum"] for s in self.shards if s["name"] not in problems
        }
        expected |= {
            f"{TOKENIZER}/{n}": sum_ for n, sum_ in self.manifest["tokenizer"]["files"].items()
        }
        for name, wanted in expected.items():
            if storage.stat(f"{self.folder}/{name}") is None:
                problems[name] = f"{name} is missing"
            elif checksum(f"{self.folder}/{name}") != wanted:
                problems[name] = f"{name} does not match its checksum"
        return list(problems.values())

    def local(self, name: str, expected: str) -> str:
        """A path on this machine for one of the corpus's files."""
        return f"{self.folder}/{name}"

    def shard(self, index: int) -> Shard:
        """Copy from it what is to be kept: a view would hold its file open."""
        info = self.shards[index]
        key = self.folder, info["checksum"]
        with _open_lock:
            if key in _open:
                _open.move_to_end(key)
                return _open[key]
        path = self.local(f"{SHARDS}/{info['name']}", info["checksum"])
        with storage.failing_as("read", path), open(path, "rb") as file:
            if file.seek(0, 2) != info["size"]:
                raise self._damaged(info)
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        shard = Shard.of(buffer, info, self.manifest["dtype"])
        with _open_lock:
            _open[key] = shard
            if len(_open) > _MAX_OPEN:
                _open.popitem(last=False)
        return shard

    def table(self, index: int) -> Table:
        """A shard's table, checked, without its tokens being read or fetched."""
        info = self.shards[index]
        data = storage.read(
            f"{self.folder}/{SHARDS}/{info['name']}", table_start(info), info["size"]
        )
        if xxhash.xxh3_64_hexdigest(data) != info["table_checksum"]:
            raise self._damaged(info)
        return np.frombuffer(data, TABLE)

    def _damaged(self, info: ShardInfo) -> TokenmillError:
        return TokenmillError(f"{self.name}/{SHARDS}/{info['name']} is damaged. {MEND}")


def _reopen(folder: str, fingerprint: str) -> Stored:
    stored = Stored(folder, check=False)
    if stored.fingerprint != fingerprint:
        raise TokenmillError(f"The corpus in {stored.name} has been rebuilt since it was opened.")
    return stored
