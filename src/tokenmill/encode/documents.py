"""From a part's records to encoded documents: the loop at the heart of a build.

    read, parse, edit   Scanner        a line of JSON    -> a Text, a Conversation or a Pair
    render              Renderer       those             -> Texts, with their trained spans
    chunk               _chunks        a long Text       -> shorter ones
    arrange             Arranger       files of code     -> ids with sentinels (`fim`, `group_by`)
    encode              Encoder        PendingDocuments  -> ids, a mask and table rows

Short texts that need none of the middle steps skip them, thousands at a time (`plain.py`).
Each step is a stream, so memory does not grow with the part. `building/task.py` stores the result.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from tokenmill.base.errors import check_at_least, encode_utf8
from tokenmill.base.tokens import Kind, Text, Tokens
from tokenmill.chunking.chunker import Budget, cuts
from tokenmill.encode import imported
from tokenmill.encode.arranging import INFILL_TOKENS, Arranger
from tokenmill.encode.encoders import Encoders
from tokenmill.encode.pending import PendingDocument, in_batches, without_content
from tokenmill.encode.plain import PlainTexts
from tokenmill.encode.renderer import Renderer
from tokenmill.records.prompts import prompt_hashes
from tokenmill.records.scanner import REJECTIONS, Record, Scanner, TextRun
from tokenmill.settings.build import NO_DATE
from tokenmill.settings.source import Source
from tokenmill.store.prompts import PROMPT_ROW
from tokenmill.store.shard import EncodedBatch, kind_code, make_table_rows
from tokenmill.tokenizer.encoder import Encoder, Framing, id_type
from tokenmill.tokenizer.engines.crosscheck import CheckSample

Reject = Callable[[Record, Exception], None]


class DocumentMaker:
    """Turns the records of one source into documents."""

    def __init__(
        self, source: Source, encoders: Encoders, framing: Framing, date: str | None
    ) -> None:
        self._source = source
        self._encoders = encoders
        self._framing = framing
        self._renderer = Renderer(source, encoders, date or NO_DATE)
        is_arranged = source.fim or source.group_by
        self.arranger = Arranger(source, encoders, framing) if is_arranged else None
        self._budget = None
        if source.chunk_tokens is not None and not source.group_by:
            room = len(framing.prefix) + len(framing.suffix) + INFILL_TOKENS * bool(source.fim)
            check_at_least(
                "--chunk-tokens, with room for BOS and EOS,", source.chunk_tokens, room + 1
            )
            self._budget = budget_of(source, source.chunk_tokens - room)

    def batches(self, scanner: Scanner, sample: CheckSample) -> Iterator[EncodedBatch]:
        """Encode a whole part. Raises EngineMismatch if the fast engine is wrong on the sample."""
        notes = scanner.counts.notes
        if self.arranger:
            yield from self.batches_of(scanner, notes, scanner.reject, sample)
            return
        items = scanner.with_runs(self._budget is None)
        steps = (step for item in items for step in self._prepared(item))
        for is_plain, group in groupby(steps, lambda step: type(step) is PlainTexts):
            same: Any = group  # all of one type
            if is_plain:
                encoder = self._encoders.of()
                yield from (each.encode(encoder, self._framing, notes, sample) for each in same)
            else:
                yield from self.batches_of(same, notes, scanner.reject, sample)

    def batches_of(
        self, records: Iterable[Record], notes: Counter[str], reject: Reject, sample: CheckSample
    ) -> Iterator[EncodedBatch]:
        """Encode some records, each by the general path."""
        documents = self._documents(records, notes, reject)
        if self.arranger:
            documents = self.arranger.arrange(documents, notes, sample)
        batches = in_batches(map(without_content, documents))
        return (self.encode(batch, notes, sample) for batch in batches)

    def check_text(self, text: Text) -> None:
        """Raise now whatever BadRecord a plain text would bring when it is encoded."""
        encode_utf8(text.string)
        self._renderer.check_is_not_rendered(text)

    def _prepared(self, item: Record | TextRun) -> Iterable[Record | PlainTexts]:
        """Return a run of texts whole if it can skip the middle steps, or else as its records."""
        if isinstance(item, Record):
            return (item,)
        plain = PlainTexts.of(item, self._encoders.of())
        return (plain,) if plain else item.records()

    def documents(
        self, scanner: Scanner, wanted: Callable[[Record], bool]
    ) -> Iterator[PendingDocument]:
        """Yield the documents of the wanted records, without encoding them."""
        return self._documents(filter(wanted, scanner), scanner.counts.notes, scanner.reject)

    def _documents(
        self, records: Iterable[Record], notes: Counter[str], reject: Reject
    ) -> Iterator[PendingDocument]:
        for record in records:
            try:
                if record.encoded:
                    dtype = id_type(self._encoders.tokenizer.vocab_size)
                    yield from imported.documents_of(record, dtype)
                    continue
                renderings, kind, record_hash, markers = self._renderer.render(
                    record.content, record.dialect, notes
                )
            except REJECTIONS as problem:
                reject(record, problem)
                continue
            group = record.group
            record_hash = group.record_hash if group else record_hash
            if kind == Kind.TEXT:
                prompts = record_hash, record_hash
            else:
                prompts = (group and group.prompts) or prompt_hashes(record.content)
            # The end of a chunk is not the end of a record, where an end marker stands for EOS.
            is_chunk = bool(group and group.is_piece and kind == Kind.TEXT)
            encoder = self._encoders.of(markers)
            for content, text, rejected in renderings:
                if not (is_chunk or text.has_bos_eos):
                    text = encoder.without_end_marker(text, self._framing, notes)
                if rejected:
                    rejected = encoder.without_end_marker(rejected, self._framing, notes)
                pieces = [(content, text)]
                if self._budget and kind == Kind.TEXT:
                    pieces = [(each, each) for each in _chunks(text, encoder, self._budget, notes)]
                for piece_content, piece in pieces:
                    yield PendingDocument(
                        piece_content,
                        piece,
                        rejected,
                        kind,
                        markers,
                        record_hash,
                        prompts,
                        record.file,
                        record.line,
                        record.kept,
                        signals=record.signals,
                        member=record.member,
                    )

    def encode(
        self,
        batch: list[PendingDocument],
        notes: Counter[str],
        sample: CheckSample,
    ) -> EncodedBatch:
        """Encode one batch. Raises EngineMismatch if the fast engine is wrong on the sample."""
        texts = [text for each in batch for text in (each.text, each.rejected) if text]
        if batch[0].encoded:
            tokens = imported.tokens_of(batch)
        else:
            encoder = self._encoders.of(batch[0].markers)
            encoder.check(sample, texts)
            tokens = encoder.chat_documents(texts, self._framing, notes)
        kinds: list[int] = [document.kind for document in batch]
        if len(texts) > len(batch):
            tokens, kinds = _with_sides_joined(tokens, batch)
        table = make_table_rows(
            tokens,
            kinds,
            record_hashes=[document.record_hash for document in batch],
            files=[document.file for document in batch],
            lines=[document.line for document in batch],
        )
        prompts = np.array([document.prompts for document in batch], PROMPT_ROW)
        kept = [document.kept for document in batch if document.kept]
        signals = [document.signals for document in batch] if self._source.measure_unedited else ()
        return EncodedBatch(tokens, table, kept, prompts, signals)


def _with_sides_joined(tokens: Tokens, batch: list[PendingDocument]) -> tuple[Tokens, list[int]]:
    """Join each pair's two sides into one document, whose kind says where the first one ends."""
    ends = iter(tokens.offsets[1:].tolist())
    offsets = [0]
    codes = []
    for document in batch:
        chosen_length = next(ends) - offsets[-1] if document.rejected else 0
        codes.append(kind_code(document.kind, chosen_length))
        offsets.append(next(ends))
    return Tokens(tokens.ids, np.array(offsets), tokens.mask), codes


def _chunks(text: Text, encoder: Encoder, budget: Budget, notes: Counter[str]) -> list[Text]:
    found = list(cuts(text, encoder, budget))
    notes["chunks_short"] += sum(cut.tokens < budget.least for cut in found)
    return [text.slice(cut.start, cut.end) for cut in found] or [Text("")]


def budget_of(source: Source, most: int) -> Budget:
    return Budget.checked(
        most, source.min_tokens, source.overlap, source.close_early, source.language, source.markup
    )
