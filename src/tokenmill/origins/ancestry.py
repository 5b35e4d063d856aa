"""How a corpus's documents were made, in enough detail to make them again.

A corpus that is built from a corpus keeps no copy of the text. It notes the original files, and the
settings and tokenizer of each earlier build, which are its *ancestors*:

    web.jsonl  --build 1-->  raw  --build 2-->  clean
    clean has the file name web.jsonl, build 1 as an ancestor, and its own settings for build 2

To read a document of `clean` again, its record goes through build 1 and then build 2. So `clean`
needs only web.jsonl, like any other corpus, and `raw` can be deleted.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from tokenmill.base.errors import BadRecord
from tokenmill.base.tokens import Kind
from tokenmill.encode import imported
from tokenmill.encode.documents import DocumentMaker
from tokenmill.encode.encoders import Encoders
from tokenmill.encode.pending import PendingDocument, in_batches
from tokenmill.inputs.parts import Part
from tokenmill.inputs.token_files import Vocabulary
from tokenmill.records.content import makes_new_records
from tokenmill.records.conversation import Content, record_hash_of, sides_of
from tokenmill.records.parsed import ParsedRecord, RecordGroup
from tokenmill.records.scanner import Record, Scanner
from tokenmill.records.spellings import ANY_KEY
from tokenmill.settings.chat_settings import DROPPABLE
from tokenmill.settings.setting import pick_settings
from tokenmill.settings.source import Source
from tokenmill.store.manifest import Ancestor, TokenizerInfo
from tokenmill.store.reader import CorpusReader
from tokenmill.store.shard import parse_kept
from tokenmill.tokenizer.encoder import Framing, id_type
from tokenmill.tokenizer.engines.crosscheck import CheckSample

Transform = Callable[[Any], Any] | str | None
DocumentKey = tuple[int, int]
"""A document's record hash, and the first half of the hash of its tokens."""
_FUNCTION = re.compile(r"<[\w<>]+>")  # as the manifest shows one
_FIRST_TO_KEEP_ALL = 4
"""A corpus of an earlier behaviour was built without whatever a chat's template dropped."""
_CUTTING = ("chunk_tokens", "per_turn", "chat_tokens")


def builds_of(store: CorpusReader, source: int, preferred: bool = False) -> list[Ancestor]:
    """Return every build that a source's documents went through, with the corpus's own last."""
    info = store.manifest["sources"][source]
    settings = info["settings"]
    if store.manifest["parts"][0].get("behaviour", 1) < _FIRST_TO_KEEP_ALL:
        settings = settings | {"allow_drop": list(DROPPABLE)}
    own = Ancestor(
        settings=settings,
        tokenizer=store.manifest["tokenizer"],
        date=store.manifest["date"],
        preferred=preferred,
    )
    return [*info.get("made_from", {}).get("ancestors", ()), own]


def cuts_records(builds: list[Ancestor]) -> bool:
    return any(key in build["settings"] for build in builds for key in _CUTTING)


def chunks_text(builds: list[Ancestor]) -> bool:
    return any("chunk_tokens" in build["settings"] for build in builds)


def needs_function(builds: list[Ancestor]) -> bool:
    """Tell whether a build used a function of the user's, which a corpus does not hold."""
    settings = (build["settings"] for build in builds)
    return any(_is_function(s, key) for s in settings for key in ("transform", "template"))


def is_arranged(settings: dict[str, Any]) -> bool:
    """Tell whether a build put sentinels into its documents, for infilling or between files."""
    return bool(settings.get("fim") or settings.get("group_by"))


def has_edits(builds: list[Ancestor]) -> bool:
    return any(build["settings"].get("edits") for build in builds)


def is_rewritten(builds: list[Ancestor]) -> bool:
    """Tell whether a build changed text in a way that one record and the settings cannot repeat.

    The documents' tokens are then the only form of their text.
    """
    return any(
        is_arranged(settings)
        or settings.get("cut_repeats")
        or any(map(_FUNCTION.fullmatch, settings.get("edits", ())))
        for settings in (build["settings"] for build in builds)
    )


def _is_function(settings: dict[str, Any], key: str) -> bool:
    return bool(_FUNCTION.fullmatch(settings.get(key, "")))


def sources_of(builds: list[Ancestor], transform: Transform) -> list[Source] | None:
    """Return each build's settings, or None if their documents cannot be made again."""
    if is_rewritten(builds):
        return None
    sources = []
    for build in builds:
        settings: dict[str, Any] = pick_settings(Source, build["settings"]) | {"on_error": "skip"}
        settings.setdefault("control_tokens", "escape")  # what was stored needs no second check
        # An earlier release built some records that are now refused or left out. Only the records
        # of stored documents are looked for, so reading more of them adds nothing.
        settings["ignore_keys"] = [*settings.get("ignore_keys", ()), ANY_KEY]
        settings.setdefault("placeholder", "")
        needs_transform = _is_function(settings, "transform")
        if _is_function(settings, "template") or (needs_transform and transform is None):
            return None
        if needs_transform:
            settings["transform"] = transform
        sources.append(Source("-", **settings))
    return sources


def preferred_side(content: Content) -> Content:
    """Return a pair's chosen side, or a labelled answer without its label."""
    return sides_of(content)[0]


class Replay:
    """Takes records through the builds of one source, to find the stored documents again."""

    def __init__(
        self,
        builds: list[Ancestor],
        sources: list[Source],
        encoders_for: Callable[[TokenizerInfo], Encoders],
        was_decoded: bool,
    ) -> None:
        """`was_decoded` says that the last build decoded some text, which its file may not hold."""
        self._builds = builds
        self.sources = sources
        self.records_of_ids: set[int] = set()
        """The hashes of wanted records that turned out to hold ids, and so have no text."""
        self._makers = []
        for build, source in zip(builds, sources, strict=True):
            known = build["tokenizer"]
            framing = Framing(tuple(known["prefix"]), tuple(known["suffix"]))
            self._makers.append(DocumentMaker(source, encoders_for(known), framing, build["date"]))
        self._is_reshaped = any(map(makes_new_records, sources[1:]))
        self._is_whole = not (was_decoded or self._is_reshaped or chunks_text(builds))

    def documents(
        self, part: Part, hash_by_record: dict[int, int]
    ) -> Iterator[tuple[DocumentKey, Content]]:
        """Yield the documents of those records of a part whose hashes are in `hash_by_record`.

        That gives, for each wanted record, the hash of one of its documents.
        """

        first = self._builds[0]["tokenizer"]

        def is_wanted(record: Record) -> bool:
            if record.encoded:
                documents = imported.documents_of(record, id_type(first["vocab_size"]))
                hashes = (document.record_hash for document in documents)
                self.records_of_ids.update(hash_by_record.keys() & hashes)
                return False
            try:
                return self._is_reshaped or record_hash_of(record.content) in hash_by_record
            except BadRecord:
                return False

        bos = first["prefix"][0] if first["prefix"] else None
        eos = first["suffix"][-1] if first["suffix"] else first["eos_id"]
        vocabulary = Vocabulary(first["vocab_size"], bos, eos, bool(first["suffix"]))
        has_later_builds = len(self._builds) > 1  # which may read the kept fields
        scanner = Scanner(
            part, self.sources[0], None, vocabulary, keep=has_later_builds, is_preview=True
        )
        documents = self._makers[0].documents(scanner, is_wanted)
        for earlier, later in pairwise(range(len(self._builds))):
            records = _Reparsed(documents, self._builds[: earlier + 1])
            scanner = Scanner(Part(0, (), records), self.sources[later], keep=True)
            documents = self._makers[later].documents(scanner, lambda _: True)

        sample = CheckSample(part.size)
        for batch in in_batches(documents):
            # A text that is its whole record is proved by the record's hash, with no encoding.
            if self._is_whole and all(document.kind == Kind.TEXT for document in batch):
                hashes = [hash_by_record[document.record_hash] for document in batch]
            else:
                encoded = self._makers[-1].encode(batch, Counter(), sample)
                hashes = encoded.table["hash"][:, 0].tolist()
            for document, hash_ in zip(batch, hashes, strict=True):
                yield (document.record_hash, hash_), document.content


class _Reparsed:
    """The documents of one build, as the records of the next."""

    size = 0
    file_names = ("",)
    identity = ""

    def paths_needed(self) -> dict[str, str]:
        return {}

    def __init__(self, documents: Iterator[PendingDocument], builds: list[Ancestor]) -> None:
        self._documents = documents
        self._preferred = builds[-1]["preferred"]
        self._is_cut = cuts_records(builds)
        self._is_chunked = chunks_text(builds)

    def records(self, notes: Counter[str]) -> Iterator[tuple[int, int, ParsedRecord]]:
        for document in self._documents:
            content = preferred_side(document.content) if self._preferred else document.content
            prompts = None if document.kind == Kind.TEXT else document.prompts
            is_piece = self._is_chunked if document.kind == Kind.TEXT else self._is_cut
            group = RecordGroup(document.record_hash, prompts, is_piece)
            kept = next(parse_kept(document.kept), {})
            yield 0, document.line, ParsedRecord(content, kept, group)
