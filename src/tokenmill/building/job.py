"""Building one part: records in, shards and a receipt out.

    read and parse      Scanner        a line of JSON    -> a Text or a Conversation
    render              Renderer       a Conversation    -> Texts, with their trained spans
    chunk               _chunks        a long Text       -> shorter ones
    encode              Encoder        PendingDocuments  -> ids, a mask and table rows
    write               ShardWriter    those             -> shards/KEY-0.bin, KEY-1.bin, ...

`Job._documents` is the first three steps, `Job.encoded` the fourth and `Job.run` the last. Each is
a stream, so memory does not grow with the part. The receipt is written after the shards, and so
stands for a whole part.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import xxhash

from tokenmill import fs
from tokenmill.building.keys import PartKeys
from tokenmill.building.pending import EncodedBatch, PendingDocument, in_batches
from tokenmill.building.renderer import NO_DATE, Renderer
from tokenmill.building.stale import BEHAVIOUR
from tokenmill.chunking.chunker import Budget, cuts
from tokenmill.errors import check_at_least
from tokenmill.records.kept import KeptFields
from tokenmill.records.scanner import REJECTIONS, Scanner
from tokenmill.settings.build import BuildSettings
from tokenmill.settings.source import Source
from tokenmill.sources.parts import Part
from tokenmill.store.manifest import UNFINISHED, EngineInfo, Receipt, TokenizerInfo
from tokenmill.store.shard import ShardWriter, table_of
from tokenmill.store.writer import write_receipt
from tokenmill.tokenizer.encoder import Encoder, Framing, framing_of, id_type
from tokenmill.tokenizer.engines.crosscheck import CheckSample
from tokenmill.tokenizer.spec import TokenizerSpec
from tokenmill.tokens import Kind, Text
from tokenmill.workers.task import Advance, Task

_THREADS_PAY_FROM = 64 << 20  # bytes; the threaded path has a library to import


@dataclass(frozen=True)
class TokenizerSummary:
    """What the manifest needs from a loaded tokenizer, so that the driver need not load one."""

    dtype: str
    tokenizer: TokenizerInfo
    side_files: dict[str, bytes]
    engine: EngineInfo


class Job(Task[Part, Receipt]):
    def __init__(
        self,
        output: str,
        tokenizer: TokenizerSpec,
        sources: list[Source],
        settings: BuildSettings,
        date: str | None,
    ) -> None:
        """`date` is what the chat template takes for today, if it asks."""
        self.output = output
        self.tokenizer = tokenizer
        self.sources = sources
        self.settings = replace(settings, tokenizer=None)  # which may be a live object
        self.date = date
        self.keys = PartKeys(self.settings, sources, tokenizer, date)
        self._renderers = [Renderer(source, tokenizer, date or NO_DATE) for source in sources]
        self._encoders: dict[frozenset[str], Encoder] = {}

    def run(self, part: Part, advance: Advance) -> Receipt:
        key = self.keys.of(part)
        source = self.sources[part.source]
        scanner = Scanner(part, source, advance)
        kept = KeptFields(source.keep)
        with ShardWriter(self.output, key, self.settings.shard_tokens) as writer:
            for batch in self.encoded(part, scanner, kept):
                writer.add(batch.tokens, batch.table, batch.kept)
            shards = writer.finish()
        counts = scanner.counts
        receipt = Receipt(
            key=key,
            behaviour=BEHAVIOUR,
            made_with=self.keys.made_with(part),
            engine=self._encoder().name,
            fast=self._encoder().fast is not None,
            lines=counts.lines,
            records=counts.records,
            left_out=dict(sorted(counts.left_out.items())),
            notes=dict(sorted((+counts.notes).items())),
            problems=counts.problems,
            empty_files=counts.empty_files,
            shards=shards,
        )
        if kept.never_found:
            receipt["never_kept"] = sorted(kept.never_found)
        write_receipt(self.output, receipt)
        return receipt

    def encoded(self, part: Part, scanner: Scanner, kept: KeptFields) -> Iterator[EncodedBatch]:
        """Raises EngineMismatch if the fast engine is wrong on a sample of the part."""
        sample = CheckSample(part.size)
        for batch in in_batches(self._documents(part, scanner, kept)):
            encoder = self._encoder(batch[0].markers)
            encoder.parallel = self.threads and part.size >= _THREADS_PAY_FROM
            texts = [document.text for document in batch]
            encoder.check(sample, texts)
            tokens = encoder.documents(texts, self._framing, scanner.counts.notes)
            table = table_of(
                tokens,
                kinds=[document.kind for document in batch],
                record_hashes=[document.record_hash for document in batch],
                files=[document.file for document in batch],
                lines=[document.line for document in batch],
            )
            yield EncodedBatch(tokens, table, [each.kept for each in batch if each.kept])

    def _documents(
        self, part: Part, scanner: Scanner, kept: KeptFields
    ) -> Iterator[PendingDocument]:
        source = self.sources[part.source]
        renderer = self._renderers[part.source]
        budget = self._budget(source)
        notes = scanner.counts.notes
        for record in scanner:
            try:
                kept_line = kept.json_line(record.fields) if source.keep else b""
                texts, kind, record_hash, markers = renderer.render(
                    record.content, record.dialect, notes
                )
            except REJECTIONS as problem:
                scanner.reject(record, problem)
                continue
            encoder = self._encoder(markers)
            for whole in texts:
                text = encoder.without_end_marker(whole, self._framing, notes)
                pieces = [text]
                if budget and kind == Kind.TEXT:
                    pieces = _chunks(text, encoder, budget, notes)
                for piece in pieces:
                    yield PendingDocument(
                        piece, kind, markers, record_hash, record.file, record.line, kept_line
                    )

    def prepare(self) -> TokenizerSummary:
        """Load and check everything, writing nothing."""
        tokenizer = self.tokenizer.checked()
        framing = self._framing
        for source in self.sources:
            self._budget(source)  # which refuses one that is too small
        side_files = tokenizer.side_files()
        files = {tokenizer.file: tokenizer.data} | side_files
        info = TokenizerInfo(
            name=fs.printable(tokenizer.name),
            vocab_size=tokenizer.vocab_size,
            bos_id=tokenizer.id_named("bos"),
            eos_id=tokenizer.id_named("eos"),
            pad_id=tokenizer.id_named("pad"),
            prefix=list(framing.prefix),
            suffix=list(framing.suffix),
            files={name: xxhash.xxh3_128_hexdigest(data) for name, data in files.items()},
        )
        engine = EngineInfo(name=self._encoder().name, why=self._encoder().why)
        return TokenizerSummary(id_type(tokenizer.vocab_size), info, side_files, engine)

    def paths_needed(self, part: Part) -> dict[str, str]:
        inputs = {piece.file.url: piece.file.url for piece in part.pieces}
        return inputs | {self.output: f"{self.output}/{UNFINISHED}"}

    @cached_property
    def _framing(self) -> Framing:
        settings = self.settings
        return framing_of(
            self.tokenizer, settings.bos, settings.eos, settings.bos_token, settings.eos_token
        )

    def _encoder(self, markers: frozenset[str] = frozenset()) -> Encoder:
        if markers not in self._encoders:
            self._encoders[markers] = Encoder(self.tokenizer, self.settings.engine, sorted(markers))
        return self._encoders[markers]

    def _budget(self, source: Source) -> Budget | None:
        if source.chunk_tokens is None:
            return None
        room = len(self._framing.prefix) + len(self._framing.suffix)
        check_at_least("--chunk-tokens, with room for BOS and EOS,", source.chunk_tokens, room + 1)
        return budget_of(source, source.chunk_tokens - room)


def _chunks(text: Text, encoder: Encoder, budget: Budget, notes: Counter[str]) -> list[Text]:
    found = list(cuts(text, encoder, budget))
    notes["chunks_short"] += sum(cut.tokens < budget.least for cut in found)
    return [text.slice(cut.start, cut.end) for cut in found] or [Text("")]


def budget_of(source: Source, most: int) -> Budget:
    return Budget.checked(
        most, source.min_tokens, source.overlap, source.close_early, source.language
    )
