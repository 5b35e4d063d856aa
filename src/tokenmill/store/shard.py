"""The format of a shard file, and the code that writes and reads it.

A shard holds these sections, in order:

    ids      the token ids of all its documents, end to end
    mask     a byte for each token that says whether it is trained; absent if all are plain text
    kept     a line of JSON for each document; absent if no field is kept
    padding  zeros up to a multiple of 8 bytes
    signals  a row of UNEDITED for some of the documents; absent unless the build measured them
    table    a row of TABLE for each document

The file has no header. The manifest's `ShardInfo` gives the counts that locate each section.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import orjson
import xxhash
from numpy.typing import NDArray

from tokenmill import fs
from tokenmill.base.errors import TokenmillError
from tokenmill.base.tokens import Ints, Kind, Mask, Tokens
from tokenmill.inputs.json_files import has_long_number
from tokenmill.settings.rules import UNEDITED_SIGNALS
from tokenmill.store.manifest import SHARDS, Infilled, ShardInfo
from tokenmill.store.prompts import Prompts, write_prompts

TABLE = np.dtype(
    [
        ("end", "<u8"),  # where the document ends in the shard's ids, in tokens
        ("hash", "<u8", (2,)),  # the 128-bit hash by which exact duplicates are found
        ("record_hash", "<u8"),  # the hash of the record that the document came from
        ("line", "<u8"),  # the record's line, not counting the lines of earlier parts
        ("columns_end", "<u8"),  # where the document's line ends in the kept section, in bytes
        ("file", "<u4"),  # an index into the part's list of files
        ("kind", "<u4"),  # see `kind_code`
    ]
)
UNEDITED = np.dtype([("document", "<u8"), *((name, "<f8") for name in UNEDITED_SIGNALS)])
Table = NDArray[np.void]
_KIND_BITS = 4
_SHARD_DOCUMENTS = 1 << 20  # a limit, as the table stays in memory until the shard ends


def kinds_in(codes: NDArray[Any]) -> NDArray[np.uint8]:
    """Return the `Kind` in each value of the table's `kind` field."""
    return np.asarray(codes & ((1 << _KIND_BITS) - 1), np.uint8)


def chosen_lengths_in(codes: NDArray[Any]) -> NDArray[np.int64]:
    """Return the chosen side's length in each value of the `kind` field, or 0 if not a pair."""
    return np.asarray(codes >> _KIND_BITS, np.int64)


def kind_code(kind: Kind, chosen_length: int) -> int:
    """Return a value for the table's `kind` field.

    The low bits hold the `Kind`. For a preference pair, the bits above them hold the length of the
    chosen side.
    """
    if chosen_length >= 1 << (32 - _KIND_BITS):
        raise TokenmillError("A pair's chosen side can have at most 268 million tokens.")
    return kind | chosen_length << _KIND_BITS


def document_hash(ids: memoryview, mask: memoryview | None, code: int) -> bytes:
    """Return the hash by which exact duplicates are found. It covers the ids and the mask.

    For a pair or a labelled answer it covers the kind code too, because a good answer and a bad one
    may have the same tokens, and are not duplicates.
    """
    seed = 0 if mask is None else xxhash.xxh3_64_intdigest(mask, code if code > Kind.CHAT else 0)
    return xxhash.xxh3_128_digest(ids, seed)


def make_table_rows(
    tokens: Tokens,
    kinds: Sequence[int],
    record_hashes: Sequence[int],
    files: Sequence[int],
    lines: Sequence[int],
) -> Table:
    """Return the table rows for a batch of documents.

    The writer fills in `end` and `columns_end`, which depend on the position in the shard.
    """
    table = np.zeros(len(kinds), TABLE)
    table["kind"] = kinds
    table["file"] = files
    table["line"] = lines
    table["record_hash"] = np.array(record_hashes, np.uint64)
    table["hash"] = document_hashes(tokens, kinds)
    return table


def document_hashes(tokens: Tokens, codes: Sequence[int]) -> NDArray[np.uint64]:
    """Return the `document_hash` of each document of a batch, as two numbers."""
    ids = tokens.ids.data
    mask = None if tokens.mask is None else tokens.mask.data
    spans = pairwise(tokens.offsets.tolist())
    if mask is None:  # a faster way to the hashes that `document_hash` would give
        digests = list(map(xxhash.xxh3_128_digest, [ids[start:end] for start, end in spans]))
    else:
        digests = [
            document_hash(ids[start:end], mask[start:end] if code else None, code)
            for (start, end), code in zip(spans, codes, strict=True)
        ]
    return np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2)


class EncodedBatch(NamedTuple):
    """A batch of documents that is ready to be written to shards."""

    tokens: Tokens
    table: Table
    kept: list[bytes]
    """A line of JSON for each document, or an empty list if no field is kept."""
    prompts: Prompts
    signals: Sequence[bytes] = ()
    """For each document, its `UNEDITED` signals or nothing. It is empty if none has them."""


class _OpenShard:
    """A shard that is being written. Ids go straight to the file, and the rest waits in memory."""

    def __init__(self, folder: str, name: str, infill_ids: Sequence[int], durable: bool) -> None:
        self.file = fs.NewFile(f"{folder}/{SHARDS}/{name}", durable=durable)
        self._folder = folder
        self._name = name
        self._prompts: list[Prompts] = []
        self._digest = xxhash.xxh3_128()
        self._size = self._kept_size = 0
        self.tokens = self.documents = 0
        self._tables: list[Table] = []
        self._masks: list[tuple[int, Mask]] = []
        self._kept: list[bytes] = []
        self._unedited: list[bytes] = []
        self._infill_ids = infill_ids
        self._longest_infilled = 0

    def _write(self, data: bytes | memoryview) -> None:
        data = memoryview(data).cast("B") if len(data) else b""
        self.file.write(data)
        self._digest.update(data)
        self._size += len(data)

    def add(
        self,
        ids: Ints,
        ends: Ints,
        mask: Mask | None,
        table: Table,
        kept: Sequence[bytes],
        prompts: Prompts,
        signals: Sequence[bytes],
    ) -> None:
        self._prompts.append(prompts)
        numbered = enumerate(signals, self.documents)
        self._unedited += [number.to_bytes(8, "little") + row for number, row in numbered if row]
        if self._infill_ids:
            infilled = ends.searchsorted(np.flatnonzero(ids == self._infill_ids[2]), "right")
            longest = np.diff(ends, prepend=0)[infilled].max(initial=self._longest_infilled)
            self._longest_infilled = int(longest)
        self._write(ids.data)
        table["end"] = ends + self.tokens
        if kept:
            table["columns_end"] = np.cumsum([len(line) for line in kept]) + self._kept_size
            self._kept_size = int(table["columns_end"][-1])
            self._kept.append(b"".join(kept))
        if mask is not None and table["kind"].any():
            self._masks.append((self.tokens, mask))
        self._tables.append(table)
        self.tokens += len(ids)
        self.documents += len(table)

    def finish(self) -> ShardInfo:
        """Write the sections after the ids, commit the file, and return its manifest entry."""
        trained = self.tokens
        if self._masks:
            mask = np.ones(self.tokens, bool)
            for start, piece in self._masks:
                mask[start : start + len(piece)] = piece
            trained = int(np.count_nonzero(mask))
            self._write(mask.data)
        kept = b"".join(self._kept)
        self._write(kept)
        self._write(bytes(-self._size % 8))
        self._write(b"".join(self._unedited))
        table = np.concatenate(self._tables)
        table_bytes = table.tobytes()
        self._write(table_bytes)
        self.file.commit()
        info = ShardInfo(
            name=self._name,
            size=self._size,
            documents=self.documents,
            chats=int(np.count_nonzero(table["kind"])),
            tokens=self.tokens,
            trained=trained,
            masked=bool(self._masks),
            checksum=self._digest.hexdigest(),
            table_checksum=xxhash.xxh3_64_hexdigest(table_bytes),
        )
        if kept:
            info["kept_checksum"] = xxhash.xxh3_64_hexdigest(kept)
        if self._unedited:
            info["unedited"] = len(self._unedited)
        if self._longest_infilled:
            info["infilled"] = Infilled(ids=list(self._infill_ids), longest=self._longest_infilled)
        counts = np.bincount(kinds_in(table["kind"]), minlength=len(Kind)).tolist()
        if any(counts[Kind.PAIR :]):
            info["pairs"] = counts[Kind.PAIR]
            info["good_answers"] = counts[Kind.GOOD_ANSWER]
            info["bad_answers"] = counts[Kind.BAD_ANSWER]
        if info["chats"]:
            write_prompts(self._folder, info, np.concatenate(self._prompts))
        return info


class ShardWriter:
    """A writer of one part's documents into shards, which never seeks in a file.

    A shard ends with the document that fills it, so no document is split between shards.
    """

    def __init__(
        self,
        folder: str,
        key: str,
        shard_tokens: int,
        infill_ids: Sequence[int] = (),
        durable: bool = True,
    ) -> None:
        """If the source has `fim`, `infill_ids` are as in `Infilled`.

        Without `durable`, the caller must see that the shards reach the disk (`flushing.py`).
        """
        self._durable = durable
        self._infill_ids = infill_ids
        self._folder = folder
        self._key = key
        self._limit = shard_tokens
        self._shard: _OpenShard | None = None
        self._finished: list[ShardInfo] = []

    def add(self, batch: EncodedBatch) -> None:
        tokens, table, kept, prompts, signals = batch
        first = 0
        offsets = tokens.offsets
        while first < len(table):
            shard = self._shard or _OpenShard(
                self._folder,
                f"{self._key}-{len(self._finished)}.bin",
                self._infill_ids,
                self._durable,
            )
            self._shard = shard
            full_at = int(np.searchsorted(offsets, offsets[first] + self._limit - shard.tokens))
            last = min(full_at, len(table), first + _SHARD_DOCUMENTS - shard.documents)
            start = offsets[first]
            end = offsets[last]
            mask = None if tokens.mask is None else tokens.mask[start:end]
            ends = offsets[first + 1 : last + 1] - start
            shard.add(
                tokens.ids[start:end],
                ends,
                mask,
                table[first:last],
                kept[first:last],
                prompts[first:last],
                signals[first:last],
            )
            if shard.tokens >= self._limit or shard.documents >= _SHARD_DOCUMENTS:
                self.finish()
            first = last

    def finish(self) -> list[ShardInfo]:
        """Finish the open shard, if there is one, and return all the shards written so far."""
        if self._shard:
            self._finished.append(self._shard.finish())
            self._shard = None
        return self._finished

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(self, *_: object) -> None:
        if self._shard:
            self._shard.file.discard()


@dataclass(frozen=True, slots=True)
class Shard:
    """The sections of a shard, as NumPy views of its bytes."""

    data: memoryview
    ids: Ints
    mask: Mask | None
    kept_bytes: NDArray[np.uint8]
    table: Table
    unedited: Table

    @staticmethod
    def of(buffer: Any, info: ShardInfo, dtype: str) -> "Shard":
        """Locate the sections in a buffer that holds the whole shard. `dtype` is the ids' type."""
        ids = np.frombuffer(buffer, np.dtype(dtype).newbyteorder("<"), info["tokens"])
        mask = np.frombuffer(buffer, bool, len(ids), ids.nbytes) if info["masked"] else None
        table = np.frombuffer(buffer, TABLE, info["documents"], table_start(info))
        kept = np.frombuffer(buffer, np.uint8, -1, kept_start(info, dtype))
        unedited = np.frombuffer(buffer, UNEDITED, info.get("unedited", 0), kept_end(info))
        return Shard(memoryview(buffer), ids, mask, kept, table, unedited)

    def kept_fields(self, index: int) -> dict[str, Any]:
        ends = self.table["columns_end"]
        line = self.kept_bytes[ends[index - 1] if index else 0 : ends[index]].tobytes()
        return next(parse_kept(line), {})


def parse_kept(lines: bytes) -> Iterator[dict[str, Any]]:
    """Parse lines of kept fields. Use the standard library where orjson would round a number."""
    loads: Any = json.loads if has_long_number(lines) else orjson.loads
    return map(loads, lines.splitlines())


def kept_start(info: ShardInfo, dtype: str) -> int:
    """Return the byte offset of a shard's kept fields."""
    mask_bytes = info["tokens"] if info["masked"] else 0
    return info["tokens"] * np.dtype(dtype).itemsize + mask_bytes


def kept_end(info: ShardInfo) -> int:
    """Return the byte offset at which a shard's kept fields and their padding end."""
    return table_start(info) - info.get("unedited", 0) * UNEDITED.itemsize


def table_start(info: ShardInfo) -> int:
    """Return the byte offset of a shard's table."""
    return info["size"] - info["documents"] * TABLE.itemsize
