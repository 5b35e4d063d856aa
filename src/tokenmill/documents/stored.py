"""The stored documents of one or more corpora, numbered end to end.

This is the layer between shards and views. It turns a document's number into a shard and a place in
it, and it gathers the shards' tables into arrays with one entry for each document.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenmill.base.tokens import Encoded, Ints, Kind, Mask, offsets_of
from tokenmill.dedup.groups import find_leaders
from tokenmill.documents.document import Document, Origin, TextDecoder, as_plain_chat, document_of
from tokenmill.store.manifest import has_preferences
from tokenmill.store.prompts import predates_prompts, read_prompts
from tokenmill.store.reader import CorpusReader
from tokenmill.store.shard import TABLE, Shard, chosen_lengths_in, kinds_in


class Documents:
    def __init__(self, stores: Sequence[CorpusReader], preferred: bool = False) -> None:
        """If `preferred` is set, a pair's chosen side and a good answer are read as plain chats."""
        self.stores = list(stores)
        self.preferred = preferred
        self._shard_places = [(store, i) for store in stores for i in range(len(store.shards))]
        self.infos = [shard for store in stores for shard in store.shards]
        self.first = offsets_of([info["documents"] for info in self.infos])
        """The number of each shard's first document."""
        self.has_preferences = any(map(has_preferences, self.infos))
        self._fields: dict[str, NDArray[Any]] = {}
        self._leaders: dict[tuple[float, ...], NDArray[np.int64]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Documents, (self.stores, self.preferred)

    def __len__(self) -> int:
        return int(self.first[-1])

    @property
    def name(self) -> str:
        return ", ".join(store.name for store in self.stores)

    @cached_property
    def first_numbers(self) -> dict[str, int]:
        """The number of each corpus's first document, by the corpus's folder."""
        first_shards = offsets_of([len(store.shards) for store in self.stores])[:-1]
        folders = [store.folder for store in self.stores]
        return dict(zip(folders, self.first[first_shards].tolist(), strict=True))

    @property
    def widest(self) -> CorpusReader:
        """The corpus with the largest vocabulary. Its tokenizer can decode all of the corpora."""
        return max(self.stores, key=lambda store: store.vocab_size)

    def count_note(self, note: str) -> int:
        """Return how often the builds made a note, which is a key of `phrases.NOTES`."""
        parts = (part for store in self.stores for part in store.manifest["parts"])
        return sum(part["notes"].get(note, 0) for part in parts)

    def place_of(self, shard: int) -> tuple[CorpusReader, int]:
        """Return a shard's corpus, and its index there."""
        return self._shard_places[shard]

    def store_of(self, number: int) -> CorpusReader:
        return self._shard_places[int(self.first.searchsorted(number, "right")) - 1][0]

    def origins(self, name: str) -> NDArray[Any]:
        """Return one field of `Origin` for every document."""
        if name == "source":
            return np.array(self.source_names, object)[self.sources]
        parts = [store.parts[within] for store, within in self._shard_places]
        if name == "line":
            before = self.per_document([part["lines_before"] for part in parts])
            return np.asarray(self.field("line").astype(np.int64) + before)
        names = np.array([name for part in parts for name in part["files"]], object)
        firsts = self.per_document(offsets_of([len(part["files"]) for part in parts])[:-1].tolist())
        return np.asarray(names[firsts + self.field("file")])

    def get(self, number: int) -> Document:
        index = int(self.first.searchsorted(number, "right")) - 1
        store, within = self._shard_places[index]
        shard = store.shard(within)
        part = store.parts[within]
        i = number - int(self.first[index])
        checks = store.checks(within)
        checks.check_details(shard)
        row = shard.table[i]
        start = shard.table["end"][i - 1] if i else 0
        end = row["end"]
        checks.check_tokens(shard, i, start, end - start)
        source = store.manifest["sources"][part["source"]]["name"]
        origin = Origin(source, part["files"][row["file"]], part["lines_before"] + int(row["line"]))
        mask = shard.mask[start:end].copy() if row["kind"] and shard.mask is not None else None
        document = document_of(shard.ids[start:end].copy(), mask, row, origin, shard.kept_fields(i))
        is_changed = self.preferred and (document.chosen or document.label)
        return TextDecoder(store.folder, store).attach_to(
            as_plain_chat(document) if is_changed else document
        )

    def field(self, name: str) -> NDArray[Any]:
        """Return one field of the shards' tables for every document, and keep it in memory."""
        if name not in self._fields:
            self._fields[name] = self.read_field(name)
        return self._fields[name]

    def read_field(self, name: str) -> NDArray[Any]:
        """Return the same as `field` without keeping it, for a caller that needs it only once."""
        if name in self._fields:
            return self._fields[name]
        values = np.empty(len(self), TABLE[name])
        for index, (store, within) in enumerate(self._shard_places):
            values[self.first[index] : self.first[index + 1]] = store.table(within)[name]
        if name == "hash" and self.preferred:
            changed = np.isin(kinds_in(self.field("kind")), (Kind.PAIR, Kind.GOOD_ANSWER))
            for number in np.flatnonzero(changed).tolist():
                values[number] = np.frombuffer(self.get(number).hash.to_bytes(16), "<u8")
        return values

    def prompt_hashes(self, name: str) -> NDArray[np.uint64]:
        """Return each document's `task` or `prompt` hash. For plain text, that is its record's."""
        hashes = self.field("record_hash").copy()
        for index, (store, within) in enumerate(self._shard_places):
            if store.shards[within]["chats"]:
                stored = read_prompts(store.folder, store.shards[within])[name]
                hashes[self.first[index] : self.first[index + 1]] = stored
        return hashes

    @cached_property
    def has_stored_prompts(self) -> bool:
        """False if a corpus has chats from version 0.1, which stored no hashes of prompts."""
        return not any(map(predates_prompts, (p for s in self.stores for p in s.manifest["parts"])))

    def task_hashes(self) -> NDArray[np.uint64]:
        """Return `prompt_hashes("task")`. Where none are stored, hash the prompts' ids instead."""
        if self.has_stored_prompts:
            return self.prompt_hashes("task") if self.is_chat.any() else self.field("record_hash")
        hashes = self.field("record_hash").copy()
        for number in np.flatnonzero(self.is_chat).tolist():
            chat = self.get(number)
            if chat.mask is not None and (length := int(chat.mask.argmax())) > 1:
                hashes[number] = xxhash.xxh3_64_intdigest(chat.ids[:length].astype("<u4").data)
        return hashes

    @cached_property
    def record_numbers(self) -> NDArray[np.int64]:
        """A number for each document, which the chunks, turns or windows of one record share."""
        is_first = np.zeros(len(self), bool)
        is_first[0] = True
        for name in ("record_hash", "line", "file"):
            values = self.read_field(name)
            is_first[1:] |= values[1:] != values[:-1]
        parts = self.per_document([id(store.parts[within]) for store, within in self._shard_places])
        is_first[1:] |= parts[1:] != parts[:-1]
        return np.cumsum(is_first)

    @cached_property
    def longest_infilled(self) -> NDArray[np.int64]:
        """The length of the longest document with a middle in each shard, or 0 if it has none."""
        return np.array([i["infilled"]["longest"] if "infilled" in i else 0 for i in self.infos])

    @cached_property
    def kinds(self) -> NDArray[np.uint8]:
        if not self.has_preferences:
            return self.is_chat.view(np.uint8)
        kinds = kinds_in(self.field("kind"))
        if self.preferred:
            kinds[np.isin(kinds, (Kind.PAIR, Kind.GOOD_ANSWER))] = Kind.CHAT
        return kinds

    @cached_property
    def chosen_lengths(self) -> NDArray[np.int64]:
        """The length of each pair's chosen side, and 0 for any other document."""
        return chosen_lengths_in(self.field("kind"))

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        if not self.preferred:
            return self._stored_lengths
        return np.where(self.chosen_lengths > 0, self.chosen_lengths, self._stored_lengths)

    @cached_property
    def _stored_lengths(self) -> NDArray[np.int64]:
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

    @property
    def store_numbers(self) -> Ints:
        """Each document's corpus, as an index into `stores`."""
        return self.per_document([i for i, s in enumerate(self.stores) for _ in s.shards])

    def leaders(self, similarity: float, stores: Sequence[CorpusReader] = ()) -> NDArray[np.int64]:
        """Return, for each document, the number of the leader of its group of near-duplicates.

        If `stores` are given, only those corpora are compared. Every other document leads itself.
        """
        compared = list(stores or self.stores)
        key = (similarity, *map(self.stores.index, compared))
        if key not in self._leaders:
            self._leaders = {key: self._among_all(find_leaders(compared, similarity), compared)}
        return self._leaders[key]

    def _among_all(
        self, grouping: NDArray[np.int64], stores: Sequence[CorpusReader]
    ) -> NDArray[np.int64]:
        """Renumber a grouping of some corpora's documents. Every other document is on its own."""
        if len(stores) == len(self.stores):
            return grouping
        numbers = np.flatnonzero(np.isin(self.store_numbers, list(map(self.stores.index, stores))))
        renumbered = np.arange(len(self))
        renumbered[numbers] = numbers[grouping]
        return renumbered

    def per_document(self, per_shard: Sequence[Any]) -> NDArray[Any]:
        """Repeat each shard's value for each of its documents."""
        return np.repeat(per_shard, np.diff(self.first))

    @cached_property
    def source_names(self) -> list[str]:
        return list(
            dict.fromkeys(s["name"] for store in self.stores for s in store.manifest["sources"])
        )

    @cached_property
    def source_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.source_names)}

    @cached_property
    def sources(self) -> Ints:
        """Each document's source, as an index into `source_names`."""
        names = (s.manifest["sources"][s.parts[i]["source"]]["name"] for s, i in self._shard_places)
        return self.per_document([np.int32(self.source_indices[name]) for name in names])

    def shard_numbers(self, numbers: Ints) -> Ints:
        return self.first.searchsorted(numbers, "right") - 1

    def begins(self, numbers: Ints) -> Ints:
        """Return where each of these documents starts in its shard's ids."""
        return np.asarray(self.field("end").view(np.int64)[numbers] - self._stored_lengths[numbers])

    @property
    def is_remote(self) -> bool:
        return any(store.is_remote for store in self.stores)

    def fetch(self, index: int) -> None:
        store, within = self._shard_places[index]
        store.fetch(within)

    def gather(
        self, numbers: Ints, begins: Ints, lengths: Ints, dtype: Any, fetched: Mapping[int, Encoded]
    ) -> Encoded:
        """Return a slice of each document, checked, end to end. With no mask, all is trained.

        `begins` count within each document's shard. `fetched` holds the slices that the caller has
        already, by their index in these arrays.
        """
        offsets = offsets_of(lengths)
        ids = np.empty(offsets[-1], dtype)
        mask = None
        shards = self.shard_numbers(numbers)
        order = np.argsort(shards, kind="stable")  # so that each shard is looked up once
        current = -1
        columns = (shards, numbers - self.first[shards], begins, lengths, offsets[:-1])
        source: Shard | Encoded
        for index, shard_number, document, begin, length, at in zip(
            order.tolist(), *(c[order].tolist() for c in columns), strict=True
        ):
            if index in fetched:
                source = fetched[index]
                begin = 0
            else:
                if shard_number != current:
                    current = shard_number
                    store, within = self._shard_places[shard_number]
                    shard = store.shard(within)
                    checks = store.checks(within)
                if not checks.is_sound:
                    checks.check_tokens(shard, document, begin, length)
                source = shard
            ids[at : at + length] = source.ids[begin : begin + length]
            if source.mask is not None:
                mask = np.ones(len(ids), bool) if mask is None else mask
                mask[at : at + length] = source.mask[begin : begin + length]
        return Encoded(ids, mask)
