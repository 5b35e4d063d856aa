"""The documents of one or more corpora, numbered end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.store.reader import CorpusReader
from tokenmill.store.shard import TABLE, Shard
from tokenmill.tokens import Encoded, Ints, Kind, Mask, offsets_of


class Origin(NamedTuple):
    """Where a document came from. `line` counts from 1; in a table it is the row."""

    source: str
    file: str
    line: int


@dataclass(frozen=True, eq=False)
class Document:
    ids: Ints
    mask: Mask | None
    """Which tokens are trained. None for plain text, where all are."""
    origin: Origin
    kind: str
    """Either "text" or "chat"."""
    hash: int
    """128 bits over the ids and mask."""
    record_hash: int
    """64 bits over what its record said. The chunks or turns of one record share it."""
    columns: dict[str, Any]
    """The fields kept with `--keep`."""


class Documents:
    def __init__(self, stores: Sequence[CorpusReader]) -> None:
        self.stores = list(stores)
        self._shard_places = [(store, i) for store in stores for i in range(len(store.shards))]
        self.infos = [shard for store in stores for shard in store.shards]
        self.first = offsets_of([info["documents"] for info in self.infos])
        """The number of each shard's first document."""
        self._fields: dict[str, NDArray[Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Documents, (self.stores,)

    def __len__(self) -> int:
        return int(self.first[-1])

    @property
    def name(self) -> str:
        return ", ".join(store.name for store in self.stores)

    def shard(self, index: int) -> Shard:
        store, within = self._shard_places[index]
        return store.shard(within)

    def get(self, number: int) -> Document:
        index = int(self.first.searchsorted(number, "right")) - 1
        store, within = self._shard_places[index]
        shard = store.shard(within)
        part = store.parts[within]
        i = number - int(self.first[index])
        row = shard.table[i]
        start = shard.table["end"][i - 1] if i else 0
        end = row["end"]
        source = store.manifest["sources"][part["source"]]["name"]
        return Document(
            ids=shard.ids[start:end].copy(),
            mask=shard.mask[start:end].copy() if row["kind"] and shard.mask is not None else None,
            origin=Origin(
                source, part["files"][row["file"]], part["lines_before"] + int(row["line"])
            ),
            kind=Kind(row["kind"]).word,
            hash=int.from_bytes(row["hash"].tobytes()),
            record_hash=int(row["record_hash"]),
            columns=shard.kept_fields(i),
        )

    def field(self, name: str) -> NDArray[Any]:
        """One field of the shards' tables, for every document. It is kept for the next call."""
        if name not in self._fields:
            self._fields[name] = self.read_field(name)
        return self._fields[name]

    def read_field(self, name: str) -> NDArray[Any]:
        """As `field`, for a caller that needs it only once."""
        if name in self._fields:
            return self._fields[name]
        values = np.empty(len(self), TABLE[name])
        for index, (store, within) in enumerate(self._shard_places):
            values[self.first[index] : self.first[index + 1]] = store.table(within)[name]
        return values

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        ends = self.field("end").view(np.int64)
        lengths = np.diff(ends, prepend=0)
        lengths[self.first[:-1]] = ends[self.first[:-1]]
        lengths.flags.writeable = False
        return lengths

    @cached_property
    def is_chat(self) -> Mask:
        if all(info["chats"] in (0, info["documents"]) for info in self.infos):
            return self.per_document([info["chats"] > 0 for info in self.infos]).astype(bool)
        return self.field("kind").astype(bool)

    def per_document(self, per_shard: Sequence[Any]) -> NDArray[Any]:
        return np.repeat(per_shard, np.diff(self.first))

    @cached_property
    def source_names(self) -> list[str]:
        return list(
            dict.fromkeys(s["name"] for store in self.stores for s in store.manifest["sources"])
        )

    @cached_property
    def sources(self) -> Ints:
        """Each document's source, as an index into `source_names`."""
        index = {name: np.int32(i) for i, name in enumerate(self.source_names)}
        names = (s.manifest["sources"][s.parts[i]["source"]]["name"] for s, i in self._shard_places)
        return self.per_document([index[name] for name in names])

    def gather(self, numbers: Ints, starts: Ints, lengths: Ints, dtype: Any) -> Encoded:
        """Slices of documents, end to end. The mask is None if every token is trained."""
        shard_index = self.first.searchsorted(numbers, "right") - 1
        begins = self.field("end").view(np.int64)[numbers] - self.lengths[numbers] + starts
        offsets = offsets_of(lengths)
        ids = np.empty(offsets[-1], dtype)
        mask = None
        order = np.argsort(shard_index, kind="stable")  # so that each shard is looked up once
        current = -1
        columns = (shard_index, begins, lengths, offsets[:-1])
        for shard_number, begin, length, at in zip(
            *(c[order].tolist() for c in columns), strict=True
        ):
            if shard_number != current:
                current = shard_number
                shard = self.shard(shard_number)
            ids[at : at + length] = shard.ids[begin : begin + length]
            if shard.mask is not None:
                mask = np.ones(len(ids), bool) if mask is None else mask
                mask[at : at + length] = shard.mask[begin : begin + length]
        return Encoded(ids, mask)
