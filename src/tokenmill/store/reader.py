"""Reading a finished corpus's files."""

import functools
import mmap
import os
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import xxhash

from tokenmill import fs
from tokenmill.base.errors import TokenmillError, require_posix
from tokenmill.base.tokens import Encoded
from tokenmill.store import cache
from tokenmill.store.checks import ShardChecks, matches_hash
from tokenmill.store.columns import ColumnStore, files_key
from tokenmill.store.manifest import (
    ANCESTORS,
    PROMPTS,
    SHARDS,
    TOKENIZER,
    ShardInfo,
    TokenizerInfo,
    read_manifest,
)
from tokenmill.store.prompts import prompts_name, read_prompts
from tokenmill.store.shard import TABLE, Shard, Table, kept_end, kept_start, parse_kept, table_start

if TYPE_CHECKING:
    from tokenmill.tokenizer.spec import TokenizerSpec

# A memory map holds a file descriptor, so only so many stay open in a process, over all corpora.
_MAX_OPEN = 64
# A run reads all of its sources at once, so local shards get more. A remote one would keep its disk
# space after the cache had let it go.
_MAX_OPEN_LOCAL = 512
_MOST_MEASURED = 10_000  # shards
_open: OrderedDict[tuple[str, str], Shard] = OrderedDict()
_open_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(
        before=_open_lock.acquire,
        after_in_parent=_open_lock.release,
        after_in_child=_open_lock.release,
    )
MEND = "Delete what is damaged and run the same `tokenmill build` again; it redoes only that."


@functools.cache
def _local_limit() -> int:
    allowed = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 0
    return max(_MAX_OPEN, min(_MAX_OPEN_LOCAL, allowed // 4))


class CorpusReader:
    """One corpus folder. It pickles as its path."""

    def __init__(self, folder: str, *, check: bool = True) -> None:
        require_posix()
        self.manifest = read_manifest(folder)
        self.name = fs.redact_url(folder)
        self.folder = fs.absolute(folder)
        self.is_remote = fs.is_url(self.folder)
        self.columns = ColumnStore(self.folder)
        parts = self.manifest["parts"]
        self.shards = [shard for part in parts for shard in part["shards"]]
        self.parts = [part for part in parts for _ in part["shards"]]
        """The part of each shard."""
        self._checks: dict[int, ShardChecks] = {}
        if check and not self._is_large_and_listed() and (problems := self._size_problems()):
            shown = "; ".join(list(problems.values())[:3]) + ("; ..." if len(problems) > 3 else "")
            raise TokenmillError(f"The corpus in {self.name} is damaged: {shown}. {MEND}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.folder, self.fingerprint)

    @cached_property
    def fingerprint(self) -> str:
        """A hash that depends only on the shards' content and order."""
        return xxhash.xxh3_128_hexdigest("".join(s["checksum"] for s in self.shards).encode())

    def _is_large_and_listed(self) -> bool:
        """Tell whether there are too many shards to ask for each size, and all are there.

        The size of each is then checked when it is read.
        """
        if self.is_remote or len(self.shards) <= _MOST_MEASURED:
            return False
        with suppress(OSError):
            return set(os.listdir(f"{self.folder}/{SHARDS}")) >= {s["name"] for s in self.shards}
        return False

    def _size_problems(self) -> dict[str, str]:
        sizes = fs.sizes(f"{self.folder}/{SHARDS}")
        return {
            shard["name"]: f"{SHARDS}/{shard['name']} "
            + ("is missing" if size is None else f"has {size:,} bytes, not {shard['size']:,}")
            for shard in self.shards
            if (size := sizes.get(shard["name"])) != shard["size"]
        }

    def problems(self) -> list[str]:
        """Describe every file that is not as it was written. This reads them all."""
        problems = self._size_problems()
        expected = {
            f"{SHARDS}/{s['name']}": s["checksum"] for s in self.shards if s["name"] not in problems
        }
        expected |= {path: sum_ for sum_, path in self._tokenizer_paths.items()}
        for name, wanted in expected.items():
            if fs.stat(f"{self.folder}/{name}") is None:
                problems[name] = f"{name} is missing"
            elif fs.checksum_at(f"{self.folder}/{name}") != wanted:
                problems[name] = f"{name} does not match its checksum"
        return [*problems.values(), *self._prompt_problems(), *self._column_problems()]

    def _prompt_problems(self) -> Iterator[str]:
        there = fs.sizes(f"{self.folder}/{PROMPTS}")
        for shard in (shard for shard in self.shards if prompts_name(shard) in there):
            try:
                read_prompts(self.folder, shard)
            except TokenmillError as error:
                yield str(error)

    def _column_problems(self) -> Iterator[str]:
        """Check the columns' files. A file that newer shards lack is not damage."""
        for name, group in self.columns.groups().items():
            finished = self.columns.finished(name, files_key(group))
            for shard in (shard for shard in self.shards if shard["checksum"] in finished):
                try:
                    for _ in self.columns.pieces(name, group, shard, group["columns"]):
                        pass
                except TokenmillError as error:
                    yield str(error)

    @cached_property
    def shared_tokenizer(self) -> "TokenizerSpec":
        return self.tokenizer()

    def tokenizer(self, known: TokenizerInfo | None = None) -> "TokenizerSpec":
        """Load the corpus's own tokenizer, or the one that an ancestor describes."""
        from tokenmill.tokenizer.load import read_saved_tokenizer

        known = known or self.manifest["tokenizer"]
        with tempfile.TemporaryDirectory(prefix="tokenmill-") as folder:
            for name, expected in known["files"].items():
                Path(folder, os.path.basename(name)).write_bytes(self.tokenizer_file(expected))
            return read_saved_tokenizer(known["name"], Path(folder))

    @cached_property
    def _tokenizer_paths(self) -> dict[str, str]:
        """The path of each file of the tokenizer and of its ancestors', by the file's checksum."""
        made_from = (source.get("made_from", {}) for source in self.manifest["sources"])
        ancestors = [ancestor for each in made_from for ancestor in each.get("ancestors", ())]
        checksums = (sum_ for each in ancestors for sum_ in each["tokenizer"]["files"].values())
        paths = {sum_: f"{ANCESTORS}/{sum_}" for sum_ in checksums}
        own = self.manifest["tokenizer"]["files"]
        return paths | {sum_: f"{TOKENIZER}/{name}" for name, sum_ in own.items()}

    def tokenizer_file(self, expected: str) -> bytes:
        """Return the tokenizer's file that has this checksum."""
        path = self._tokenizer_paths[expected]
        data = fs.read(f"{self.folder}/{path}")
        if xxhash.xxh3_128_hexdigest(data) != expected:
            raise TokenmillError(f"{self.name}/{path} has been changed. {MEND}")
        return data

    @property
    def vocab_size(self) -> int:
        return self.manifest["tokenizer"]["vocab_size"]

    def check_same_tokenizer(self, other: "CorpusReader") -> None:
        """Refuse another corpus unless its ids mean the same as this one's.

        BOS, EOS and chat templates may differ, and this tokenizer may extend the other.
        """
        ours, theirs = (store.manifest["tokenizer"] for store in (self, other))
        if ours["files"] != theirs["files"] and not self.tokenizer().equals_or_extends(
            other.tokenizer()
        ):
            raise TokenmillError(
                f"{self.name} and {other.name} have different tokenizers ({ours['name']} with "
                f"{ours['vocab_size']:,} ids, {theirs['name']} with {theirs['vocab_size']:,}). "
                "Build both with one."
            )

    def shard(self, index: int) -> Shard:
        """Return a shard from the cache of open ones. Pass what you read of it to `checks`.

        Copy what you keep, or its file stays open.
        """
        info = self.shards[index]
        key = self.folder, info["checksum"]
        with _open_lock:
            if key in _open:
                _open.move_to_end(key)
                return _open[key]
        shard = self._mapped(index)
        with _open_lock:
            _open[key] = shard
            while len(_open) > (_MAX_OPEN if self.is_remote else _local_limit()):
                _open.popitem(last=False)
        return shard

    def checks(self, index: int) -> ShardChecks:
        if index not in self._checks:
            info = self.shards[index]
            # The cache has checked the whole of a remote shard.
            self._checks[index] = ShardChecks(info, partial(self._damaged, info), self.is_remote)
        return self._checks[index]

    def whole_shard(self, index: int) -> Shard:
        """Map and check a shard that will be read once, without the cache of open shards."""
        shard = self._mapped(index)
        self.checks(index).check_whole(shard)
        return shard

    def _mapped(self, index: int) -> Shard:
        info = self.shards[index]
        with fs.failing_as("read", self._path(info)), self._opened(info) as file:
            if file.seek(0, 2) != info["size"]:
                raise self._damaged(info)
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return Shard.of(buffer, info, self.manifest["dtype"])

    def _path(self, info: ShardInfo) -> str:
        return f"{self.folder}/{SHARDS}/{info['name']}"

    def _opened(self, info: ShardInfo) -> IO[bytes]:
        if not self.is_remote:
            return open(self._path(info), "rb")
        file = cache.opened(self._path(info), info["checksum"])
        if file is None:
            raise TokenmillError(
                f"{self.name}/{SHARDS}/{info['name']} does not match its checksum. {MEND}"
            )
        return file

    def is_here(self, index: int) -> bool:
        """Tell whether the shard can be read without being fetched."""
        expected = self.shards[index]["checksum"]
        return not self.is_remote or (self.folder, expected) in _open or cache.holds(expected)

    def fetch(self, index: int) -> None:
        """Download a remote shard into the cache."""
        if not self.is_here(index):
            self._opened(self.shards[index]).close()

    def read_document(self, index: int, begin: int, count: int, expected: bytes) -> Encoded:
        """Read one document's tokens without fetching its shard, and check them by its hash."""
        info = self.shards[index]
        dtype = np.dtype(self.manifest["dtype"]).newbyteorder("<")

        def read(start: int, kind: np.dtype[Any]) -> Any:
            start += begin * kind.itemsize
            data = fs.read(self._path(info), start, start + count * kind.itemsize)
            if len(data) != count * kind.itemsize:
                raise self._damaged(info)
            return np.frombuffer(data, kind)

        mask = read(info["tokens"] * dtype.itemsize, np.dtype(bool)) if info["masked"] else None
        document = Encoded(read(0, dtype), mask)
        if not matches_hash(document, expected):
            raise self._damaged(info)
        return document

    def table(self, index: int) -> Table:
        """Return a shard's table, checked, without reading or fetching its tokens."""
        info = self.shards[index]
        data = fs.read(self._path(info), table_start(info), info["size"])
        if xxhash.xxh3_64_hexdigest(data) != info["table_checksum"]:
            raise self._damaged(info)
        return np.frombuffer(data, TABLE)

    def kept_fields(self, index: int) -> list[dict[str, Any]]:
        """Return the kept fields of each document of a shard, without fetching its tokens."""
        info = self.shards[index]
        start = kept_start(info, self.manifest["dtype"])
        if "kept_checksum" in info:
            lines = fs.read(self._path(info), start, kept_end(info)).rstrip(b"\0")
            if xxhash.xxh3_64_hexdigest(lines) != info["kept_checksum"]:
                raise self._damaged(info)
        else:  # before 0.3, only the shard's checksum covered them
            lines = self.whole_shard(index).data[start : table_start(info)].tobytes().rstrip(b"\0")
        records = list(parse_kept(lines))
        if len(records) != info["documents"]:
            raise self._damaged(info)
        return records

    def _damaged(self, info: ShardInfo) -> TokenmillError:
        with _open_lock:  # so that the file is mapped afresh once it has been rebuilt
            _open.pop((self.folder, info["checksum"]), None)
        return TokenmillError(f"{self.name}/{SHARDS}/{info['name']} is damaged. {MEND}")


def _reopen(folder: str, fingerprint: str) -> CorpusReader:
    stored = CorpusReader(folder, check=False)
    if stored.fingerprint != fingerprint:
        raise TokenmillError(f"The corpus in {stored.name} has been rebuilt since it was opened.")
    return stored
