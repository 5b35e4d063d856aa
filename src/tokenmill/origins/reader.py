"""Reading the records of stored documents again.

Tokens cannot be decoded into messages, and a tokenizer may lose characters. So each record is found
in its original file by its hash, and built again (`ancestry.py`). It counts as found only if that
gives the stored document's own hash, so a file that was edited can never pass for the original.

Plain text that is not found is decoded from its tokens. If that may have lost characters, it is
refused unless the user passed --decode. A chat that is not found is always refused.

Some text is in no file: that which `cut_repeats`, `fim`, `group_by` or the user's own edit made. It
is always decoded, and Unicode normalization does not count as a loss.
"""

import secrets
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import xxhash

from tokenmill import fs
from tokenmill.base.errors import TokenmillError, plural
from tokenmill.base.tokens import Encoded, Ints, Kind, Text, without_framing
from tokenmill.documents.document import Document
from tokenmill.documents.stored import Documents
from tokenmill.edits.families import without_sentinels
from tokenmill.encode.encoders import Encoders
from tokenmill.inputs.files import is_copy
from tokenmill.origins import ancestry
from tokenmill.origins.ancestry import DocumentKey, Replay, Transform
from tokenmill.origins.stretches import Stretch, parts_to_search, stretch_of_file
from tokenmill.records.conversation import Content
from tokenmill.records.parsed import ParsedRecord, RecordGroup
from tokenmill.settings.source import CAME_FROM, Source
from tokenmill.store.manifest import TokenizerInfo
from tokenmill.store.prompts import has_stored_prompts, read_prompts
from tokenmill.store.reader import CorpusReader
from tokenmill.store.shard import Table
from tokenmill.tokenizer.engines.crosscheck import PROBES

Found = Content | Encoded
"""What a document says, or its ids if it was built from ids and they are to be kept."""
_NO_TEXT = Text("")
_SHAPING_OBJECTS = ("variables", "train_keys", "prompts_only")


class ParentCorpus:
    """A corpus that is being read again, with the tokenizers and templates loaded for that.

    Many parts refer to one, and each is pickled by itself. A worker opens the corpus only once.
    """

    _in_worker: ClassVar[dict[str, "ParentCorpus"]] = {}

    def __init__(self, store: CorpusReader, transform: Transform = None) -> None:
        self.store = store
        self.documents = Documents([store])
        self._transform = transform
        self._token = secrets.token_hex(8)
        self._replays: dict[int, Replay | None] = {}
        self._encoders: dict[tuple[str, ...], Encoders] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ParentCorpus._reopen, (self._token, self.store.__reduce__(), self._transform)

    @staticmethod
    def _reopen(token: str, opening: tuple[Any, ...], transform: Transform) -> "ParentCorpus":
        opened = ParentCorpus._in_worker
        if token not in opened:
            opened.clear()
            function, arguments = opening
            opened[token] = ParentCorpus(function(*arguments), transform)
        return opened[token]

    def can_replay(self, source: int) -> bool:
        if ancestry.is_rewritten(ancestry.builds_of(self.store, source)):
            return False
        return self._transform is not None or not self.needs_function(source)

    def needs_function(self, source: int) -> bool:
        return ancestry.needs_function(ancestry.builds_of(self.store, source))

    def replay(self, source: int) -> Replay | None:
        if source not in self._replays:
            builds = ancestry.builds_of(self.store, source)
            sources = ancestry.sources_of(builds, self._transform)
            was_decoded = bool(self.documents.count_note("decoded"))
            replay = Replay(builds, sources, self._encoders_for, was_decoded) if sources else None
            self._replays[source] = replay
        return self._replays[source]

    def _encoders_for(self, tokenizer: TokenizerInfo) -> Encoders:
        key = tuple(tokenizer["files"].values())
        if key not in self._encoders:
            is_fast = any(part["fast"] for part in self.store.manifest["parts"])
            engine = "auto" if is_fast else "reference"
            self._encoders[key] = Encoders(self.store.tokenizer(tokenizer), engine)
        return self._encoders[key]

    @cached_property
    def _is_lossless(self) -> bool:
        tokenizer = self.store.shared_tokenizer
        return all(tokenizer.decode(tokenizer.encode(text)) == text for text in PROBES)

    @cached_property
    def only_normalizes(self) -> bool:
        """Whether the tokenizer loses nothing but the choice between equivalent Unicode forms."""
        tokenizer = self.store.shared_tokenizer
        probes = (unicodedata.normalize("NFC", text) for text in PROBES)
        return all(tokenizer.decode(tokenizer.encode(text)) == text for text in probes)

    def decode(self, document: Document, is_piece: bool) -> tuple[Text, bool]:
        """Return a plain document's text, and whether that is surely what was read."""
        tokenizer = self.store.shared_tokenizer
        known = self.store.manifest["tokenizer"]
        ids = without_framing(document.ids.tolist(), known["prefix"], known["suffix"])
        text = Text(tokenizer.decode(ids))
        is_proved = xxhash.xxh3_64_intdigest(text.string.encode()) == document.record_hash
        if is_proved or is_piece:  # a piece has no hash of its own text
            is_exact = is_proved or self._is_lossless
        else:  # the build may have taken an end marker off the record
            ended = text.string + tokenizer.decode(known["suffix"][-1:])
            is_exact = xxhash.xxh3_64_intdigest(ended.encode()) == document.record_hash
        if self._control_ids.isdisjoint(ids):
            return text, is_exact
        # A Text can mark every spelling of a control token as real, or none. A mixture is inexact.
        spellings = (tokenizer.spelling(id_) for id_ in self._control_ids.intersection(ids))
        spelled = sum(map(text.string.count, spellings))
        are_all_real = spelled == sum(id_ in self._control_ids for id_ in ids)
        return Text(
            text.string, literal_spans=() if are_all_real else None
        ), is_exact and are_all_real

    @cached_property
    def _control_ids(self) -> set[int]:
        tokenizer = self.store.shared_tokenizer
        added = tokenizer.reference.added.values()
        return {token.id for token in added if token.special} - {tokenizer.named_token_id("unk")}


@dataclass(frozen=True)
class ReadingRules:
    """How a command wants stored documents to be read again."""

    preferred: bool = False
    """Whether a pair is given as its chosen side, and a good answer without its label."""
    keeps_ids: bool = False
    """Whether a document that was built from ids is given as those ids."""
    accepts_loss: bool = False
    always_decodes: bool = False
    """Whether plain text is decoded without a look at its file."""
    drops_sentinels: bool = False
    """Whether the sentinels of `fim` and `group_by` become line breaks, to leave only text."""
    function_advice: str = "Export it as jsonl with the same --transform, and build from that."


@dataclass(frozen=True, eq=False)
class StoredRecords:
    """Some documents of one source of a corpus. As a part's provider, it stands in for files."""

    parent: ParentCorpus
    source: int
    rules: ReadingRules
    numbers: Ints
    """The documents' numbers in the corpus, in the order in which they are wanted."""
    table: Table
    """Their rows of the shards' tables. `file` indexes `file_names`, and `line` is in that file."""
    may_be_ids: bool
    stretches: list[Stretch]
    """The pieces of the original files that hold their records. See `stretches.py`."""
    places: list[str | None]
    """Where each file of the stretches is now."""
    file_names: list[str]
    """The same files, under the names that lead to them from the working folder."""
    size: int
    identity: str

    @property
    def stored_names(self) -> list[str]:
        """The same files, under the names that the corpus has for them."""
        return [name for stretch in self.stretches for name in stretch.files]

    def shaping_source(self) -> Source:
        """Return a Source with those of the build's settings that `as_object` reads."""
        settings = self.parent.store.manifest["sources"][self.source]["settings"]
        return Source("-", **{key: settings[key] for key in _SHAPING_OBJECTS if key in settings})

    def paths_needed(self) -> dict[str, str]:
        """Return what a worker on another machine must be able to see."""
        store = self.parent.store
        return {store.name: store.folder} | {place: place for place in self.places if place}

    def records(self, notes: Counter[str]) -> Iterator[tuple[int, int, ParsedRecord]]:
        """Yield each document's file, line and record, for a `Scanner`."""
        stored_names = self.stored_names
        builds = ancestry.builds_of(self.parent.store, self.source)
        is_cut = ancestry.cuts_records(builds)
        is_chunked = ancestry.chunks_text(builds)
        # Only a whole record of a first build is sure to be the text that its record hash is of.
        is_whole = not (is_chunked or self.may_be_ids or len(builds) > 1)
        columns = (self.table[name].tolist() for name in ("file", "line", "record_hash", "kind"))
        every = zip(self.contents(notes), *self._kept_and_prompts(), *columns, strict=True)
        for found, kept, prompts, file, line, record_hash, kind in every:
            kept = kept | {CAME_FROM: kept.get(CAME_FROM) or f"{stored_names[file]}:{line}"}
            group = RecordGroup(
                record_hash, prompts if kind else None, is_cut if kind else is_chunked
            )
            if isinstance(found, Encoded):
                yield file, line, ParsedRecord(_NO_TEXT, kept, group, encoded=found)
            else:
                is_plain = isinstance(found, Text) and found.literal_spans is None and not kind
                is_whole_text = is_whole and is_plain and not notes["decoded"]
                yield file, line, ParsedRecord(found, kept, group, is_whole_text)

    def _kept_and_prompts(self) -> tuple[list[dict[str, Any]], list[tuple[int, int] | None]]:
        """Read each document's kept fields and prompt hashes from the corpus, a shard at a time."""
        store, documents = self.parent.store, self.parent.documents
        has_kept = bool(store.manifest["sources"][self.source]["settings"].get("keep"))
        kept: list[dict[str, Any]] = [{}] * len(self.numbers)
        prompts: list[tuple[int, int] | None] = [None] * len(self.numbers)
        shards = documents.shard_numbers(self.numbers)
        order = np.argsort(shards, kind="stable")
        for positions in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1):
            index = int(shards[positions[0]])
            shard = store.shards[index]
            rows = (self.numbers[positions] - documents.first[index]).tolist()
            all_kept = store.kept_fields(index) if has_kept else None
            has_prompts = shard["chats"] and has_stored_prompts(store.folder, shard)
            all_prompts = read_prompts(store.folder, shard).tolist() if has_prompts else None
            for position, row in zip(positions.tolist(), rows, strict=True):
                if all_kept:
                    kept[position] = all_kept[row]
                if all_prompts:
                    prompts[position] = all_prompts[row]
        return kept, prompts

    def contents(self, notes: Counter[str]) -> Iterator[Found]:
        """Yield what each document says, in order. Those that are found early wait their turn."""
        early: dict[int, Found] = {}
        wanted = 0
        for position, found in self.as_found(notes):
            early[position] = found
            while wanted in early:
                found = early.pop(wanted)
                if self.rules.preferred and not isinstance(found, Encoded):
                    found = ancestry.preferred_side(found)
                yield found
                wanted += 1

    def as_found(self, notes: Counter[str]) -> Iterator[tuple[int, Found]]:
        """Yield each document's position and content, in the order of the original files."""
        stretch_indices = stretch_of_file(self.stretches, self.table["file"].astype(np.int64))[0]
        columns = stretch_indices, self.table["record_hash"], self.table["hash"][:, 0]
        is_text = (self.table["kind"] == Kind.TEXT).tolist()
        wanted: list[dict[DocumentKey, list[int]]] = [{} for _ in self.stretches]
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for position, (index, record_hash, hash_) in enumerate(rows):
            if self.may_be_ids and _was_ids(document := self._document(position)):
                yield position, self._from_ids(document)
            elif self.rules.always_decodes and is_text[position]:
                yield position, self._decoded(position, notes)
            else:
                wanted[index].setdefault((record_hash, hash_), []).append(position)

        first_file = 0
        for stretch, positions_by_key in zip(self.stretches, wanted, strict=True):
            places = self.places[first_file : first_file + len(stretch.files)]
            first_file += len(stretch.files)
            yield from self._search(stretch, places, positions_by_key)
            missing = sorted(p for positions in positions_by_key.values() for p in positions)
            if chats := [position for position in missing if not is_text[position]]:
                raise self._lost_chats(chats)
            replay = self.parent.replay(self.source) if missing and any(places) else None
            for position in missing:
                if replay and int(self.table["record_hash"][position]) in replay.records_of_ids:
                    yield position, self.parent.decode(self._document(position), is_piece=True)[0]
                else:
                    yield position, self._decoded(position, notes)

    def _search(
        self, stretch: Stretch, places: list[str | None], wanted: dict[DocumentKey, list[int]]
    ) -> Iterator[tuple[int, Content]]:
        """Yield the wanted documents that the files still give, and take those out of `wanted`."""
        replay = self.parent.replay(self.source) if wanted and any(places) else None
        if replay is None:
            return
        for part in parts_to_search(stretch, places, replay.sources[0]):
            for key, content in replay.documents(part, dict(wanted.keys())):
                for position in wanted.pop(key, ()):
                    yield position, content
                if not wanted:
                    return

    def _document(self, position: int) -> Document:
        return self.parent.documents.get(int(self.numbers[position]))

    def _from_ids(self, document: Document) -> Found:
        """A document that was built from ids has no text but its tokens', so nothing is lost."""
        if self.rules.keeps_ids:
            return Encoded(document.ids, document.mask)
        if document.mask is not None:
            raise TokenmillError(
                f"{_place(document)} was built from ids with a loss mask, and has no messages. A "
                "parquet export holds it, as does a build with the same tokenizer."
            )
        return self.parent.decode(document, is_piece=False)[0]

    def _decoded(self, position: int, notes: Counter[str]) -> Text:
        document = self._document(position)
        builds = ancestry.builds_of(self.parent.store, self.source)
        text, is_exact = self.parent.decode(
            document, len(builds) > 1 or ancestry.chunks_text(builds)
        )
        is_only_form = self._has_no_file(document)
        is_exact = is_exact or (is_only_form and self.parent.only_normalizes)
        if self.rules.drops_sentinels and ancestry.is_arranged(builds[-1]["settings"]):
            text = Text(without_sentinels(text.string))
        if not (is_exact or self.rules.accepts_loss):
            why, advice = self._why_not_found(document)
            raise TokenmillError(
                f"A text of {self.parent.store.name} cannot be read again: {why}. Decoding its "
                "tokens would lose characters, such as case, accents or spaces. "
                f"{advice} Or pass --decode, to accept the decoded text."
            )
        notes["decoded"] += not is_only_form
        notes["decoded_with_loss"] += not is_exact
        return text

    def _has_no_file(self, document: Document) -> bool:
        """Tell whether no file was ever meant to give this document's text again."""
        builds = ancestry.builds_of(self.parent.store, self.source)
        was_in_memory = is_copy(document.origin.file)
        return ancestry.is_rewritten(builds) or (was_in_memory and ancestry.has_edits(builds))

    def check_chats_are_readable(self) -> None:
        """Refuse now, without reading anything, chats whose files have gone."""
        can_replay = self.parent.can_replay(self.source)
        is_gone = np.array([not (place and can_replay) for place in self.places])
        chats = np.flatnonzero(is_gone[self.table["file"]] & (self.table["kind"] != Kind.TEXT))
        if len(chats) and not self.may_be_ids:
            raise self._lost_chats(chats.tolist())

    def _lost_chats(self, positions: list[int]) -> TokenmillError:
        why, advice = self._why_not_found(self._document(positions[0]))
        return TokenmillError(
            f"{plural(len(positions), 'chat')} cannot be read again, and tokens cannot give "
            f"messages: {why}. {advice}"
        )

    def _why_not_found(self, document: Document) -> tuple[str, str]:
        """Return the likely cause, and what to do about it."""
        origin = document.origin
        file = fs.first_few_names([origin.file])
        why = f"{file} has gone or changed (line {origin.line} is not as it was)"
        if self._has_no_file(document):
            return "it was edited, and the corpus keeps only its tokens", _advice_on_edited(
                document
            )
        if self.parent.needs_function(self.source):
            why = f"the build's --transform is needed, and a corpus does not hold it; or {why}"
            return why, self.rules.function_advice
        return why, "Put it back, or build again."


def _advice_on_edited(document: Document) -> str:
    if document.kind == "text":
        return "Build it with a byte-level tokenizer, which loses nothing."
    return "Build from a file, and do any edit of your own with --transform, which an export takes."


def _was_ids(document: Document) -> bool:
    """Tell whether a document's record held ids, in which case its record hash is of those."""
    return xxhash.xxh3_64_intdigest(document.ids.data) == document.record_hash


def _place(document: Document) -> str:
    return f"{fs.first_few_names([document.origin.file])}, line {document.origin.line},"
