"""Decode a shard's documents to text, a bounded amount at a time.

A shard is read in batches, and a batch is decoded in windows. A batch is either many ordinary
documents, which make one window, or one huge document, which is cut into many windows.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from tokenmill.annotating.seams import SEAM_TOKENS, ids_beyond, same_record
from tokenmill.base.tokens import Ints, Mask, document_ranges, without_framing
from tokenmill.edits.infilling import in_reading_order
from tokenmill.settings.build import NO_DATE
from tokenmill.store.prompts import Prompts, has_stored_prompts, read_prompts
from tokenmill.store.reader import CorpusReader
from tokenmill.store.shard import Table, chosen_lengths_in
from tokenmill.tokenizer.spec import TokenizerSpec

if TYPE_CHECKING:
    from tokenmill.annotating.code_points import CodePoints
    from tokenmill.annotating.words import Words
    from tokenmill.chat.template_stripper import TemplateStripper
    from tokenmill.tokenizer.token_bytes import TokenBytes

_BATCH_TOKENS = 1 << 17
_BATCH_DOCUMENTS = 1 << 13
WINDOW_BYTES = 1 << 21
_CARRIED_WORDS = 32  # repeated from one window in the next; longer than any n-gram


class Decoder:
    """The tools for turning one corpus's ids back into text. Each is loaded on first use."""

    def __init__(self, store: CorpusReader) -> None:
        self.store = store
        self.prefix = store.manifest["tokenizer"]["prefix"]
        self.suffix = store.manifest["tokenizer"]["suffix"]

    @cached_property
    def tokenizer(self) -> TokenizerSpec:
        return self.store.tokenizer()

    @cached_property
    def for_text(self) -> "TokenBytes":
        return self._table(hide_controls=True)

    @cached_property
    def for_chats(self) -> "TokenBytes":
        return self._table(hide_controls=False)

    def _table(self, hide_controls: bool) -> "TokenBytes":
        # This imports pyarrow, whose threads would keep the driver of a build from forking.
        from tokenmill.tokenizer.token_bytes import TokenBytes

        return TokenBytes(self.tokenizer, hide_controls=hide_controls)

    @cached_property
    def stripper(self) -> "TemplateStripper":
        from tokenmill.chat.template_stripper import TemplateStripper

        return TemplateStripper(self.tokenizer, self.store.manifest["date"] or NO_DATE)

    def as_stored(self, text: str) -> bytes:
        """Return the text in UTF-8 as the corpus would hold it, less what the tokenizer loses."""
        return text.encode(errors="replace") if self._is_lossless else self._round_trip(text)

    @cached_property
    def _is_lossless(self) -> bool:
        """Whether a probe of mixed scripts and whitespace survives encoding and decoding."""
        probe = "Aé,  12\n\nb\t日本 ไทย \U0001d400\U00013000"
        return self._round_trip(probe).strip() == probe.encode()

    def _round_trip(self, text: str) -> bytes:
        ids = np.array(self.tokenizer.encode(text), np.int64)
        return self.for_text.decode(ids, np.array([0, len(ids)]))[0]


class Window:
    """Some decoded texts. Their code points and words are computed once, for all annotators."""

    def __init__(
        self,
        utf8: list[bytes],
        previous_words: "Words | None" = None,
        continues: Mask | None = None,
    ) -> None:
        self.utf8 = utf8
        """The texts, without control tokens. A chat also lacks its headers and, unless the
        annotator asked for them, its system prompt and tools."""
        self.continues = np.zeros(len(utf8), bool) if continues is None else continues
        """For each text, whether it is the next chunk of the same record as the text before it."""
        self._previous_words = previous_words

    @cached_property
    def code_points(self) -> "CodePoints":
        from tokenmill.annotating.code_points import decode_utf8

        return decode_utf8(self.utf8)

    @cached_property
    def words(self) -> "Words":
        """The words of the texts.

        The last words of the previous window come first, so that an n-gram which spans two windows
        is not lost.
        """
        from tokenmill.annotating.words import hash_words

        words = hash_words(self.code_points)
        if self._previous_words:
            return self._previous_words.last(_CARRIED_WORDS).followed_by(words)
        return words

    def next(self, text: bytes) -> "Window":
        """Return the window that follows this one in the same huge document."""
        # `vars` finds this window's words only if an annotator has already computed them.
        return Window([text], vars(self).get("words"))


class DocumentBatch:
    """Consecutive documents of one shard, as token ids."""

    def __init__(
        self,
        ids: Ints,
        offsets: Ints,
        table: Table,
        decoder: Decoder,
        read_beyond: Callable[[], tuple[Ints, Ints]],
        prompts: Prompts | None = None,
        start: tuple[int, int] = (0, 0),
        unedited: Table | None = None,
    ) -> None:
        """`table` and `prompts` have the documents' rows of the shard's table and prompt hashes.

        `read_beyond` returns the nearest ids before and after the batch that are of its records.
        """
        self.ids = ids
        self.offsets = offsets
        self.start = start
        """The index of the shard, and the row in it of the first document."""
        self._kinds = kinds = table["kind"]
        self.continues: Mask = np.append(False, same_record(table[:-1], table[1:]))
        """For each document, whether it is the next chunk of the same record as the one before."""
        self._read_beyond = read_beyond
        self._prompts = prompts
        self.unedited = unedited
        """The signals that the build measured. Each `document` is an index into this batch."""
        self._decoder = decoder
        self.has_chats = bool(kinds.any())

    def __len__(self) -> int:
        return len(self._kinds)

    def windows(self, with_system_prompts: bool = False) -> Iterator[Window]:
        """Yield the decoded text: one window for an ordinary batch, or many for a huge document.

        If `with_system_prompts` is true, chats keep their system prompts and tools.
        """
        if len(self.ids) <= _BATCH_TOKENS or len(self) > 1:
            yield Window(self._utf8(with_system_prompts), continues=self.continues)
            return
        window = Window([])
        for text in cut_between_lines(self._decode_in_pieces(with_system_prompts)):
            window = window.next(text)
            yield window

    def seams(self) -> Iterator[tuple[int, Window]]:
        """Yield the text on both sides of each edge of the batch that divides a record's chunks.

        Each window has two texts, and comes with the number of the first: -1 for what precedes the
        batch, or that of the batch's last document.
        """
        before, after = self._read_beyond()
        first = self.ids[: self.offsets[1]][:SEAM_TOKENS]
        last = self.ids[self.offsets[-2] :][-SEAM_TOKENS:]
        for number, left, right in ((-1, before, first), (len(self) - 1, last, after)):
            if len(left) and len(right):
                bounds = np.cumsum([0, len(left), len(right)])
                texts = self._decoder.for_text.decode(np.concatenate([left, right]), bounds)
                yield number, Window(texts, continues=np.array([False, True]))

    def _utf8(self, with_system_prompts: bool) -> list[bytes]:
        """Return the text of each document, in UTF-8."""
        decoder = self._decoder
        texts = decoder.for_text.decode(self.ids, self.offsets)
        if not self.has_chats:
            return texts
        stripper = decoder.stripper
        # Split each document in two where a pair's rejected side starts, because that side has its
        # own system prompt. For any other document, the first half is empty.
        bounds = np.repeat(self.offsets, 2)[:-1]
        bounds[1::2] += chosen_lengths_in(self._kinds)
        sides = decoder.for_chats.decode(self.ids, bounds)
        for index in np.flatnonzero(self._kinds).tolist():
            halves = filter(None, sides[2 * index : 2 * index + 2])
            if with_system_prompts:
                texts[index] = b"\n".join(map(stripper.without_frames, halves))
            else:
                hashes = None if self._prompts is None else self._prompts[index].item()
                texts[index] = b"\n".join(stripper.of(half, hashes) for half in halves)
        return texts

    def _decode_in_pieces(self, with_system_prompts: bool) -> Iterator[bytes]:
        """Yield the text of the batch's one huge document in pieces. A chat is a single piece."""
        if self.has_chats:
            yield from self._utf8(with_system_prompts)
            return
        for start in range(0, len(self.ids), _BATCH_TOKENS):
            ids = self.ids[start : start + _BATCH_TOKENS]
            yield from self._decoder.for_text.decode(ids, np.array([0, len(ids)]))

    def texts(self) -> list[str]:
        """Return each whole document, as the reference tokenizer decodes it.

        The BOS and EOS that the build put around a document are left out.
        """
        decoder = self._decoder
        documents = (self.ids[start:end].tolist() for start, end in pairwise(self.offsets.tolist()))
        unframed = (without_framing(ids, decoder.prefix, decoder.suffix) for ids in documents)
        return list(map(decoder.tokenizer.decode, unframed))


def shard_batches(decoder: Decoder, index: int) -> Iterator[DocumentBatch]:
    """Yield a shard's documents in batches of bounded size. A huge document is a batch alone."""
    shard = decoder.store.whole_shard(index)
    offsets = np.concatenate([[0], shard.table["end"].astype(np.int64)])
    huge = np.flatnonzero(np.diff(offsets) > _BATCH_TOKENS)
    cuts = {last for _, last in document_ranges(_BATCH_TOKENS, offsets)}
    cuts.update(range(0, len(shard.table), _BATCH_DOCUMENTS), huge.tolist(), (huge + 1).tolist())
    folder, info = decoder.store.folder, decoder.store.shards[index]
    has_prompts = info["chats"] and has_stored_prompts(folder, info)
    prompts = read_prompts(folder, info) if has_prompts else None
    measured = shard.unedited["document"].astype(np.int64)
    for first, last in pairwise(sorted(cuts)):
        ids = shard.ids[offsets[first] : offsets[last]]
        beyond = partial(ids_beyond, shard, decoder.store, index, first, last)
        bounds = offsets[first : last + 1] - offsets[first]
        if "infilled" in info:  # so that a benchmark's item is found although a cut has parted it
            ids, bounds = in_reading_order(ids, bounds, info["infilled"]["ids"])
        own_prompts = None if prompts is None else prompts[first:last]
        unedited = shard.unedited[slice(*measured.searchsorted([first, last]))].copy()
        unedited["document"] -= first
        table, start = shard.table[first:last], (index, first)
        yield DocumentBatch(ids, bounds, table, decoder, beyond, own_prompts, start, unedited)


def cut_between_lines(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Regroup the bytes into windows of at most WINDOW_BYTES, cutting after a line break.

    A line that is longer than a window is cut after a space or, failing that, between characters.
    """
    pending = bytearray()
    for piece in pieces:
        pending += piece
        while len(pending) > WINDOW_BYTES:
            cut = (
                pending.rfind(b"\n", 0, WINDOW_BYTES) + 1
                or pending.rfind(b" ", 0, WINDOW_BYTES) + 1
            )
            if not cut:
                cut = WINDOW_BYTES
                while cut > WINDOW_BYTES - 3 and pending[cut] & 0xC0 == 0x80:
                    cut -= 1
            yield bytes(pending[:cut])
            del pending[:cut]
    yield bytes(pending)
