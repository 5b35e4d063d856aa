"""The job for one part: records in, shards out. Every executor runs this."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import orjson
import xxhash

from tokenmill import fs
from tokenmill.building.inputs import Advance, Batches
from tokenmill.building.renderer import NO_DATE, Rendered, Renderer
from tokenmill.building.stale import BEHAVIOUR
from tokenmill.chunking.chunker import Budget, cuts
from tokenmill.errors import BadRecord, check_at_least, utf8_of
from tokenmill.settings.build import BuildSettings
from tokenmill.settings.keys import settings_key
from tokenmill.settings.source import Source
from tokenmill.sources.parts import Part
from tokenmill.store.manifest import EngineInfo, Receipt, TokenizerInfo
from tokenmill.store.shard import ShardWriter, Table, table_of
from tokenmill.store.writer import write_receipt
from tokenmill.tokenizer.encoder import Encoder, Framing, framing_of, id_type
from tokenmill.tokenizer.engines.crosscheck import CheckSample
from tokenmill.tokenizer.spec import TokenizerSpec
from tokenmill.tokens import Text, Tokens

_THREADS_PAY_FROM = 64 << 20  # bytes; the threaded path has a library to import


@dataclass(frozen=True)
class TokenizerSummary:
    """What the manifest needs from a loaded tokenizer, so that the driver need not load one."""

    dtype: str
    tokenizer: TokenizerInfo
    side_files: dict[str, bytes]
    engine: EngineInfo


class Job:
    def __init__(
        self,
        output: str,
        tokenizer: TokenizerSpec,
        sources: list[Source],
        options: BuildSettings,
        date: str | None,
    ) -> None:
        self.output = output
        self.tokenizer = tokenizer
        self.sources = sources
        self.options = replace(options, tokenizer=None)
        self.threads = False
        """Whether cores are idle, so that the engine should use threads."""
        self.date = date
        """What the chat template takes for today, if it asks."""
        self.renderers = [Renderer(source, tokenizer, date or NO_DATE) for source in sources]
        self._encoders: dict[frozenset[str], Encoder] = {}
        # Worked out once, here: a worker's copy of a function need not look the same.
        self._settings = [
            settings_key(self.options, source, tokenizer.fingerprint, date) for source in sources
        ]

    def key(self, part: Part) -> str:
        """Changes with anything that could change the part's shards."""
        pieces = [
            (
                fs.identity(p.file.url),
                p.file.size,
                p.file.version,
                p.file.format,
                p.file.rows,
                p.start,
                p.stop,
            )
            for p in part.pieces
        ]
        return xxhash.xxh3_128_hexdigest(ascii([self._settings[part.source], pieces]).encode())

    @property
    def _framing_options(self) -> tuple[bool | None, bool, str | None, str | None]:
        options = self.options
        return options.bos, options.eos, options.bos_token, options.eos_token

    @cached_property
    def _framing(self) -> Framing:
        return framing_of(self.tokenizer, *self._framing_options)

    def _encoder(self, markers: frozenset[str] = frozenset()) -> Encoder:
        if markers not in self._encoders:
            self._encoders[markers] = Encoder(self.tokenizer, self.options.engine, sorted(markers))
        return self._encoders[markers]

    @cached_property
    def _budgets(self) -> list[Budget | None]:
        room = len(self._framing.prefix) + len(self._framing.suffix)
        for source in self.sources:
            if source.chunk_tokens is not None:
                check_at_least(
                    "--chunk-tokens, with room for BOS and EOS,", source.chunk_tokens, room + 1
                )
        return [
            budget_of(s, s.chunk_tokens - room) if s.chunk_tokens else None for s in self.sources
        ]

    def _pieces(
        self, text: Text, encoder: Encoder, budget: Budget | None, notes: Counter[str]
    ) -> list[Text]:
        """The text without a typed EOS, in chunks if asked. What has a mask is never chunked."""
        text = encoder.without_end_marker(text, self._framing, notes)
        if budget is None or text.trained is not None:
            return [text]
        found = list(cuts(text, encoder, budget))
        notes["chunks_short"] += sum(cut.tokens < budget.least for cut in found)
        return [text.slice(cut.start, cut.end) for cut in found] or [Text("")]

    def prepare(self) -> TokenizerSummary:
        """Load and check everything, writing nothing."""
        tokenizer = self.tokenizer.checked()
        framing = self._framing
        _ = self._budgets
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

    def batches(self, part: Part, advance: Advance) -> Batches[tuple[Rendered, bytes]]:
        """The part's records, rendered, each with its kept columns."""
        source = self.sources[part.source]
        renderer = self.renderers[part.source]

        def convert(record: Any, notes: Counter[str]) -> tuple[tuple[Rendered, bytes], int]:
            kept = _json_line(renderer.contents.kept(record)) if source.keep else b""
            rendered = renderer.render(record, notes)
            return (rendered, kept), rendered.characters + len(kept)

        return Batches(part, source, renderer.contents.wanted, convert, advance)

    def documents(
        self, part: Part, batches: Batches[tuple[Rendered, bytes]]
    ) -> Iterator[tuple[Tokens, Table, Sequence[bytes]]]:
        budget = self._budgets[part.source]
        notes = batches.tally.notes
        sample = CheckSample(part.size)
        for batch in batches:
            for markers, records in groupby(batch, lambda record: record[2][0].markers):
                encoder = self._encoder(markers)
                encoder.parallel = self.threads and part.size >= _THREADS_PAY_FROM
                documents = (
                    (text, rendered.record_hash, file, line, kept)
                    for file, line, (rendered, kept) in records
                    for whole in rendered.texts
                    for text in self._pieces(whole, encoder, budget, notes)
                )
                while some := _next_few(documents):
                    texts, record_hashes, files, lines, kept = zip(*some, strict=True)
                    encoder.check(sample, texts)
                    tokens = encoder.documents(texts, self._framing, notes)
                    kinds = [text.trained is not None for text in texts]
                    yield (
                        tokens,
                        table_of(tokens, kinds, record_hashes, files, lines),
                        kept if kept[0] else (),
                    )

    def run(self, part: Part, advance: Advance) -> Receipt:
        key = self.key(part)
        batches = self.batches(part, advance)
        with ShardWriter(self.output, key, self.options.shard_tokens) as writer:
            for tokens, table, kept in self.documents(part, batches):
                writer.add(tokens, table, kept)
            shards = writer.finish()
            tally = batches.tally
        encoder = self._encoder()
        receipt = Receipt(
            key=key,
            behaviour=BEHAVIOUR,
            engine=encoder.name,
            fast=encoder.fast is not None,
            lines=batches.reader.lines,
            records=tally.records,
            left_out=dict(sorted(tally.left_out.items())),
            notes=dict(sorted((+tally.notes).items())),
            problems=tally.problems,
            empty_files=tally.empty_files,
            shards=shards,
        )
        write_receipt(self.output, receipt)
        return receipt


def _next_few(documents: Iterator[Any]) -> list[Any]:
    """One record can give more documents than memory holds."""
    few = []
    characters = 0
    for document in documents:
        few.append(document)
        characters += len(document[0].string)
        if characters >= 2 << 20:
            break
    return few


def budget_of(source: Source, most: int) -> Budget:
    return Budget.checked(
        most, source.min_tokens, source.overlap, source.close_early, source.language
    )


def _json_line(columns: dict[str, Any]) -> bytes:
    options = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    try:
        # A copy, since what orjson returns holds on to 4 kB however short it is.
        return bytes(memoryview(orjson.dumps(columns, default=str, option=options)))
    except TypeError as error:
        if "64-bit" in str(error):
            return utf8_of(json.dumps(columns, default=str, ensure_ascii=False) + "\n")
        raise BadRecord(
            "wrong_type", f"a --keep field cannot be stored as JSON ({error})"
        ) from None
