"""Building one part in a worker: its documents (`encode/documents.py`) go into shards."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import xxhash

from tokenmill import fs
from tokenmill.building.keys import PartKeys, block_key
from tokenmill.building.lanes import Lane
from tokenmill.encode.documents import DocumentMaker
from tokenmill.encode.encoders import Encoders
from tokenmill.inputs.blocks import BlockReader
from tokenmill.inputs.parts import Part
from tokenmill.inputs.token_files import Vocabulary
from tokenmill.jobs.runner import Finished
from tokenmill.jobs.task import Advance, Task
from tokenmill.records.content import ContentReader
from tokenmill.records.scanner import Scanner, wanted_fields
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
        input_bytes: int | None = None,
    ) -> None:
        """`date` is what the chat template takes for today, if it asks."""
        self.output = output
        self.tokenizer = tokenizer
        self.sources = sources
        self.settings = replace(settings, tokenizer=None)  # which may be a live object
        self.date = date
        self.keys = PartKeys(self.settings, sources, tokenizer, date)
        is_small = input_bytes is not None and not is_fast_engine_worth_loading(
            tokenizer, input_bytes
        )
        engine = (
            REFERENCE_FOR_SMALL_INPUT
            if is_small and settings.engine != "reference"
            else settings.engine
        )
        self._encoders = Encoders(tokenizer, engine)

    def run(self, lane: Lane, advance: Advance) -> Finished:
        part = lane.part
        if lane.block_bytes:
            yield from self._blocks(lane, lane.block_bytes, advance)
            return
        key = self.keys.of(part)
        source = self.sources[part.source]
        scanner = Scanner(part, source, advance, self.vocabulary, keep=True)
        shards = self._shards(self.encoded(part, scanner), key)
        yield key, self._receipt(key, source, scanner, shards)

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
                    batches = self.makers[part.source].batches(scanner, CheckSample(size))
                    receipt = self._receipt(key, source, scanner, self._shards(batches, key))
                    yield key, receipt | {"is_last_block": reader.has_ended}
                    reader.notes.clear()
                else:
                    reader.pass_over()
                number += 1
                done = min(reader.bytes_read // lane.lanes, lane.size)
                advance(done - reported)
                reported = done
        advance(lane.size - reported)

    def _shards(self, batches: Iterator[EncodedBatch], name: str) -> list[ShardInfo]:
        with ShardWriter(self.output, name, self.settings.shard_tokens) as writer:
            for batch in batches:
                writer.add(batch)
            return writer.finish()

    def _receipt(
        self, key: str, source: Source, scanner: Scanner, shards: list[ShardInfo]
    ) -> PartReceipt:
        counts = scanner.counts
        receipt = PartReceipt(
            key=key,
            behaviour=max(TEXT_BEHAVIOUR, CHAT_BEHAVIOUR),
            limits=limits_of(source),
            engine=self._encoders.of().name,
            fast=self._encoders.of().fast is not None,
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

    def encoded(self, part: Part, scanner: Scanner) -> Iterator[EncodedBatch]:
        return self.makers[part.source].batches(scanner, CheckSample(part.size))

    def prepare(self) -> TokenizerSummary:
        """Load and check everything, writing nothing."""
        tokenizer = self.tokenizer.checked()
        framing = self._framing
        for source in self.sources:
            DocumentMaker(source, self._encoders, framing, self.date)  # refuses a bad chunk limit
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
        engine = EngineInfo(name=self._encoders.of().name, why=self._encoders.of().why)
        return TokenizerSummary(id_type(tokenizer.vocab_size), info, side_files, engine)

    def paths_needed(self, lane: Lane) -> dict[str, str]:
        return lane.part.paths_needed() | {self.output: f"{self.output}/{UNFINISHED}"}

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
        return [DocumentMaker(s, self._encoders, self._framing, self.date) for s in self.sources]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "makers"}
