"""Building one part in a worker: its documents (`encode/documents.py`) go into shards."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import xxhash

from tokenmill import fs
from tokenmill.building.keys import PartKeys, block_key
from tokenmill.building.lanes import Lane
from tokenmill.encode.documents import DocumentMaker
from tokenmill.encode.encoders import Encoders
from tokenmill.inputs.blocks import BlockReader, expected_bytes
from tokenmill.inputs.parts import Part
from tokenmill.inputs.token_files import Vocabulary
from tokenmill.jobs.runner import Finished
from tokenmill.jobs.task import Advance, Task
from tokenmill.records.content import ContentReader
from tokenmill.records.scanner import Record, Scanner, wanted_fields
from tokenmill.settings.build import BuildSettings
from tokenmill.settings.source import Source
from tokenmill.store.manifest import (
    CHAT_BEHAVIOUR,
    TEXT_BEHAVIOUR,
    UNFINISHED,
    EngineInfo,
    Limits,
    PartReceipt,
    ShardInfo,
    TokenizerInfo,
)
from tokenmill.store.shard import EncodedBatch, ShardWriter
from tokenmill.tokenizer.encoder import (
    REFERENCE_FOR_SMALL_INPUT,
    Framing,
    choose_framing,
    id_type,
    is_fast_engine_worth_loading,
)
from tokenmill.tokenizer.engines.crosscheck import CheckSample
from tokenmill.tokenizer.spec import TokenizerSpec


@dataclass(frozen=True)
class TokenizerSummary:
    """What the manifest needs from a loaded tokenizer, so that the driver need not load one."""

    dtype: str
    tokenizer: TokenizerInfo
    side_files: dict[str, bytes]
    engine: EngineInfo


def limits_of(source: Source) -> Limits:
    limits = Limits(on_error=source.on_error, max_record_bytes=source.max_record_bytes)
    if source.chat_tokens:
        limits["chat_tokens"] = source.chat_tokens
    return limits


class BuildTask(Task[Lane, Finished]):
    """What a worker of a build does, with all the settings that it needs for any part."""

    def __init__(
        self,
        output: str,
        tokenizer: TokenizerSpec,
        sources: list[Source],
        settings: BuildSettings,
        date: str | None,
        parts: Sequence[Part] = (),
    ) -> None:
        """`date` is what the chat template takes for today, if it asks.

        `parts` are all those of the build. An estimate gives none.
        """
        self.output = output
        self.tokenizer = tokenizer
        self.sources = sources
        self.settings = replace(settings, tokenizer=None)  # which may be a live object
        self.date = date
        self.flushes_shards = bool(settings.ray or settings.share or fs.is_url(output))
        """Whether each worker waits for its own shards. Otherwise the driver does."""
        self.keys = PartKeys(self.settings, sources, tokenizer, date, parts)
        input_bytes = sum(map(expected_bytes, parts))
        is_small = parts and not is_fast_engine_worth_loading(tokenizer, input_bytes)
        engine = (
            REFERENCE_FOR_SMALL_INPUT
            if is_small and settings.engine != "reference"
            else settings.engine
        )
        self.encoders = Encoders(tokenizer, engine)

    def run(self, item: Lane, advance: Advance) -> Finished:
        part = item.part
        if item.block_bytes:
            yield from self._blocks(item, item.block_bytes, advance)
            return
        key = self.keys.of(part)
        source = self.sources[part.source]
        scanner = Scanner(part, source, advance, self.vocabulary, keep=True)
        shards = self.shards(self.encoded(part, scanner), key, part.source)
        yield key, self.receipt(key, source, scanner, shards)

    def _blocks(self, lane: Lane, size: int, advance: Advance) -> Finished:
        """Read the whole file, building the lane's own blocks and passing over the others."""
        part = lane.part
        source = self.sources[part.source]
        stem = self.keys.block_stem(part, size)
        number = 0
        reported = 0
        wanted = wanted_fields(source, ContentReader(source))
        with BlockReader(part, source, wanted, size) as reader:
            while not reader.has_ended:
                if lane.has(number) and number not in lane.done:
                    key = block_key(stem, number)
                    scanner = Scanner(part, source, None, self.vocabulary, reader, keep=True)
                    shards = self.shards(self.encoded(part, scanner, size), key, part.source)
                    receipt = self.receipt(key, source, scanner, shards)
                    yield key, receipt | {"is_last_block": reader.has_ended}
                    reader.notes.clear()
                else:
                    reader.pass_over()
                number += 1
                done = min(reader.bytes_read // lane.lanes, lane.size)
                advance(done - reported)
                reported = done
        advance(lane.size - reported)

    def shards(self, batches: Iterator[EncodedBatch], name: str, source: int) -> list[ShardInfo]:
        arranger = self.makers[source].arranger
        infill_ids = arranger.infill_ids if arranger else ()
        with ShardWriter(
            self.output, name, self.settings.shard_tokens, infill_ids, self.flushes_shards
        ) as writer:
            for batch in batches:
                writer.add(batch)
            return writer.finish()

    def receipt(
        self, key: str, source: Source, scanner: Scanner, shards: list[ShardInfo]
    ) -> PartReceipt:
        counts = scanner.counts
        receipt = PartReceipt(
            key=key,
            behaviour=max(TEXT_BEHAVIOUR, CHAT_BEHAVIOUR),
            limits=limits_of(source),
            engine=self.encoders.of().name,
            fast=self.encoders.of().fast is not None,
            lines=counts.lines,
            records=counts.records,
            left_out=dict(sorted(counts.left_out.items())),
            notes=dict(sorted((+counts.notes).items())),
            problems=counts.problems,
            empty_files=counts.empty_files,
            shards=shards,
        )
        if scanner.kept and scanner.kept.never_found:
            receipt["never_kept"] = sorted(scanner.kept.never_found)
        if scanner.kept and source.prompts_only:
            receipt["other_columns"] = list(scanner.kept.other_columns)
        if scanner.editor:
            receipt["edits"] = scanner.editor.accounts
        return receipt

    def encoded(self, part: Part, scanner: Scanner, size: int = 0) -> Iterator[EncodedBatch]:
        """Encode a scanner's records, which are the whole part or `size` bytes of it."""
        maker, sample = self.makers[part.source], CheckSample(size or part.size)
        if not self.sources[part.source].measure_unedited:
            return maker.batches(scanner, sample)
        records = self.records(part, scanner)
        return maker.batches_of(records, scanner.counts.notes, scanner.reject, sample)

    def records(self, part: Part, scanner: Scanner) -> Iterable[Record]:
        """Return a scanner's records, with their unedited text measured if the source asks."""
        source = self.sources[part.source]
        if not source.measure_unedited:
            return scanner
        from tokenmill.annotating.unedited import measured  # which loads numba

        return measured(scanner, source)

    def prepare(self) -> TokenizerSummary:
        """Load and check everything, writing nothing."""
        tokenizer = self.tokenizer.checked()
        framing = self._framing
        for source in self.sources:
            DocumentMaker(source, self.encoders, framing, self.date)  # refuses a bad chunk limit
        side_files = tokenizer.side_files()
        files = {tokenizer.file: tokenizer.data} | side_files
        info = TokenizerInfo(
            name=fs.printable(tokenizer.name),
            vocab_size=tokenizer.vocab_size,
            bos_id=tokenizer.named_token_id("bos"),
            eos_id=tokenizer.named_token_id("eos"),
            pad_id=tokenizer.named_token_id("pad"),
            prefix=list(framing.prefix),
            suffix=list(framing.suffix),
            spellings={str(i): tokenizer.spelling(i) for i in (*framing.prefix, *framing.suffix)},
            files={name: xxhash.xxh3_128_hexdigest(data) for name, data in files.items()},
        )
        engine = EngineInfo(name=self.encoders.of().name, why=self.encoders.of().why)
        return TokenizerSummary(id_type(tokenizer.vocab_size), info, side_files, engine)

    def paths_needed(self, item: Lane) -> dict[str, str]:
        return item.part.paths_needed() | {self.output: f"{self.output}/{UNFINISHED}"}

    # Made in the worker, as they load the tokenizer.
    @cached_property
    def _framing(self) -> Framing:
        settings = self.settings
        return choose_framing(
            self.tokenizer, settings.bos, settings.eos, settings.bos_token, settings.eos_token
        )

    @cached_property
    def vocabulary(self) -> Vocabulary:
        prefix, suffix = self._framing.prefix, self._framing.suffix
        eos = suffix[-1] if suffix else self.tokenizer.named_token_id("eos")
        return Vocabulary(
            self.tokenizer.vocab_size, prefix[0] if prefix else None, eos, bool(suffix)
        )

    @cached_property
    def makers(self) -> list[DocumentMaker]:
        return [DocumentMaker(s, self.encoders, self._framing, self.date) for s in self.sources]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "makers"}
