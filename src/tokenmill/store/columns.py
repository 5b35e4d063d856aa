"""Typed columns: what is learned of a corpus's documents after it is built.

Columns that are made together form a group, with one Parquet file for each shard:

    columns/edu.json                  the group: its settings' key, its columns, how to make it
    columns/edu/KEY-CHECKSUM.parquet  a row for each document of the shard with that checksum

So a shard that is built again orphans only its own files, and new settings never read old ones.
The group's JSON is written last. `columns/.receipts` holds the receipt of each file.
"""

import logging
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any, NotRequired, TypedDict, cast

import xxhash

from tokenmill import fs
from tokenmill.base import sealed
from tokenmill.base.errors import MissingColumn, TokenmillError, plural
from tokenmill.base.tokens import offsets_of
from tokenmill.store.manifest import COLUMNS, ShardInfo, damage_in
from tokenmill.store.parquet import TableWriter, reading_table, writing_table

GROUP_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
BUILT_IN = {
    "near": "--near-duplicates",
    "quality": "--quality",
    "language": "--language",
    "overlap": "--against FILE",
}
"""Groups that tokenmill makes, and their flags."""
_FILE_NAME = re.compile(r"([0-9a-f]{32})-([0-9a-f]{32})\.parquet")
_RECEIPT_NAME = re.compile(r"(\w+)-([0-9a-f]{32})-([0-9a-f]{32})\.json")


class ColumnGroup(TypedDict):
    key: str
    """A hash of the settings that made it."""
    files_key: NotRequired[str]
    """The KEY in its files' names, if --overwrite has made them beside those named by `key`."""
    columns: list[str]
    flags: str
    """The flags of `tokenmill annotate` that make it. Empty if only Python or a recipe can."""
    stamp: NotRequired[str]
    """If a recipe's [annotate] made it, a hash of that entry and of the files that it names.

    A column from a model or from files of scores always has one, which `settings/scores.py` reads.
    """
    benchmarks: NotRequired[dict[str, str]]
    """Of `overlap`: the checksum of each benchmark's stored items, by the benchmark's name."""


def files_key(group: ColumnGroup) -> str:
    return group.get("files_key", group["key"])


def receipt_key(name: str, key: str, shard_checksum: str) -> str:
    """Return the runner's key for one file of a group."""
    return f"{name}-{key}-{shard_checksum}"


class ColumnStore:
    """The `columns` folder of one corpus."""

    def __init__(self, folder: str) -> None:
        self._corpus = fs.redact_url(folder)
        self._folder = f"{folder}/{COLUMNS}"
        self.receipt_folder = f"{self._folder}/.receipts"

    def groups(self) -> dict[str, ColumnGroup]:
        """Return every group by name. This reads them afresh, so an open corpus sees a new one."""
        groups = {}
        for name in self._names():
            group = self._read_group(name)
            if group is None:
                raise TokenmillError(
                    f"{self._corpus}/{COLUMNS}/{name}.json is damaged. Delete it, and run the "
                    "same `tokenmill annotate` again; it keeps the finished files."
                )
            groups[name] = group
        return groups

    def _read_group(self, name: str) -> ColumnGroup | None:
        group = sealed.loads(fs.read(f"{self._folder}/{name}.json"))
        return None if group is None or damage_in(group, ColumnGroup) else cast(ColumnGroup, group)

    def needed(self, name: str) -> ColumnGroup:
        """Return a built-in group, or raise MissingColumn with the command that makes it."""
        group = self.groups().get(name)
        if group is None:
            raise MissingColumn(
                f"{self._corpus} has no {name!r} columns yet. Run `tokenmill annotate "
                f"{self._corpus} {BUILT_IN[name]}` first."
            )
        return group

    def folder_of(self, name: str) -> str:
        return f"{self._folder}/{name}"

    def _names(self) -> list[str]:
        stems = (n.removesuffix(".json") for n in fs.sizes(self._folder) if n.endswith(".json"))
        return sorted(filter(GROUP_NAME.fullmatch, stems))

    def path(self, name: str, key: str, shard: ShardInfo) -> str:
        return f"{self._folder}/{name}/{key}-{shard['checksum']}.parquet"

    def _files(self, name: str) -> Iterator[re.Match[str]]:
        """Yield a match of (key, checksum) for each of a group's files, temporary ones too."""
        for file in fs.sizes(f"{self._folder}/{name}"):
            if match := _FILE_NAME.match(file):
                yield match

    def finished(self, name: str, key: str) -> dict[str, int]:
        """Return the size of each of a group's files, by the checksum of its shard."""
        sizes = fs.sizes(f"{self._folder}/{name}")
        files = filter(None, map(_FILE_NAME.fullmatch, sizes))
        return {file[2]: sizes[file[0]] for file in files if file[1] == key}

    def versions(self) -> list[Any]:
        """Return values that change whenever a column's description or one of its files does."""
        groups = self.groups()
        files = (entry for name in groups for entry in fs.walk(self.folder_of(name)))
        return [groups, sorted((entry.path, entry.size, entry.version) for entry in files)]

    def committed(self, name: str) -> ColumnGroup | None:
        """Return a group as it was last committed, or None if there is none that can be read."""
        return self._read_group(name) if name in self._names() else None

    def placed(self, name: str, group: ColumnGroup, overwrite: bool) -> ColumnGroup:
        """Return the group with the key under which its files are to be made.

        With `overwrite`, that is not the committed files' key, so they stay until the commit.
        """
        committed = self.committed(name)
        if committed is None or committed["key"] != group["key"]:
            return group
        key = files_key(committed)
        if overwrite:
            key = xxhash.xxh3_128_hexdigest(key.encode())
        return group if key == group["key"] else group | {"files_key": key}

    def writing(self, name: str, key: str, shard: ShardInfo) -> AbstractContextManager[TableWriter]:
        return writing_table(self.path(name, key, shard))

    def command(self, group: ColumnGroup) -> str:
        """Return the words that tell a user how to make a group again."""
        if not group["flags"]:
            return "the same `tokenmill.annotate` call, or `tokenmill annotate` on its recipe"
        return f"`tokenmill annotate {self._corpus} {group['flags']}`"

    def pieces(
        self,
        name: str,
        group: ColumnGroup,
        shard: ShardInfo,
        columns: list[str],
        rows: range | None = None,
    ) -> Iterator[Any]:
        """Yield a shard's columns as checked Arrow tables, reading only the needed row groups."""
        path = self.path(name, files_key(group), shard)
        missing = (
            f"{self._corpus} has changed since its column {name!r} was made. Run "
            f"{self.command(group)}; it reads only the new shards."
        )
        rows = range(shard["documents"]) if rows is None else rows
        with reading_table(path, missing, f"Delete it, and run {self.command(group)}.") as file:
            sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
            starts = offsets_of(sizes)
            if starts[-1] != shard["documents"] or not set(columns) <= set(file.schema_arrow.names):
                raise ValueError("not this shard's")
            for index, (start, end) in enumerate(pairwise(starts.tolist())):
                if start < rows.stop and rows.start < end:
                    table = file.read_row_group(index, columns, use_threads=False)
                    if len(table) != end - start:
                        raise ValueError("a page's header is damaged")
                    yield table[max(0, rows.start - start) : rows.stop - start]

    def commit(self, name: str, group: ColumnGroup) -> None:
        """Publish a group once every shard has its file, and remove those of other settings."""
        fs.write(f"{self._folder}/{name}.json", sealed.dumps(group))
        old = (f for f in self._files(name) if f[1] != files_key(group) or f[0] != f.string)
        fs.remove(f"{self._folder}/{name}/{file.string}" for file in old)
        self._remove_receipts(lambda owner, key, _: owner == name and key != files_key(group))
        unfinished = filter(fs.TEMPORARY.search, fs.sizes(self.receipt_folder))  # of a killed run
        fs.remove(f"{self.receipt_folder}/{n}" for n in unfinished if n.startswith(f"{name}-"))

    def _remove_receipts(self, is_stale: Callable[[str, str, str], bool]) -> None:
        """Remove receipts, chosen by their group's name, its key and their shard's checksum."""
        matches = filter(None, map(_RECEIPT_NAME.match, fs.sizes(self.receipt_folder)))
        fs.remove(f"{self.receipt_folder}/{m.string}" for m in matches if is_stale(*m.groups()))

    def clear(self, name: str, key: str) -> None:
        """Remove the files that an unfinished run made under this key."""
        fs.remove(f"{self._folder}/{name}/{f.string}" for f in self._files(name) if f[1] == key)

    def sweep(self, checksums: Collection[str]) -> None:
        """Remove the files of the shards that are gone. `checksums` are those of the others."""
        for name in self._names():
            stale = (file for file in self._files(name) if file[2] not in checksums)
            fs.remove(f"{self._folder}/{name}/{file.string}" for file in stale)
        self._remove_receipts(lambda _name, _key, checksum: checksum not in checksums)

    def warn_of_lacking(self, checksums: Collection[str]) -> None:
        """Say which groups lack a file for some of these shards, and how to make it."""
        for name in self._names():
            if lacking := len(set(checksums) - {file[2] for file in self._files(name)}):
                try:
                    command = self.command(self.groups()[name])
                except TokenmillError:  # its description is damaged
                    command = "the same `tokenmill annotate` again"
                logging.getLogger("tokenmill").warning(
                    "%s the column %r. Run %s.",
                    *(plural(lacking, "new or rebuilt shard[s] lack[s|]"), name, command),
                )
