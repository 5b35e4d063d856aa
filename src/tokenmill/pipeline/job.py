"""The job for one part: records in, shards out. Every executor runs this."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import orjson
import xxhash

from tokenmill import storage
from tokenmill.errors import BadRecord
from tokenmill.pipeline.fingerprint import fingerprint
from tokenmill.pipeline.inputs import Advance, Batches
from tokenmill.pipeline.options import Options
from tokenmill.render.content import Contents, utf8_of
from tokenmill.sources.parts import Part
from tokenmill.sources.source import Source
from tokenmill.store.manifest import VERSION, Receipt, TokenizerInfo
from tokenmill.store.shard import ShardWriter, table_of
from tokenmill.store.workspace import write_receipt
from tokenmill.tokenizer.encoder import Encoder, Framing, framing_of, id_type
from tokenmill.tokenizer.guard import Sample
from tokenmill.tokenizer.tokenizer import Tokenizer
from tokenmill.tokens import Text

# Raise this whenever a change makes the same inputs and settings give other shards.
_BEHAVIOUR = 1
# These choose files or label them. What they do to a part shows in the part itself.
_NOT_IN_KEYS = {
    "name", "weight", "part_bytes", "input_format", "config", "data_dir", "data_files", "revision",
    "split", "keep_in_memory", "num_proc",
}  # fmt: skip
_THREADS_PAY_FROM = 4 << 20  # bytes; the threaded path has a library to import


@dataclass(frozen=True)
class Facts:
    """What the manifest needs from a loaded tokenizer, so that the driver need not load one."""

    dtype: str
    tokenizer: TokenizerInfo
    side_files: dict[str, bytes]
    engine: dict[str, str]


class Job:
    def __init__(
        self, output: str, tokenizer: Tokenizer, sources: list[Source], options: Options
    ) -> None:
        self.output, self.tokenizer, self.sources = output, tokenizer, sources
        self.options = replace(options, tokenizer=None)
        self.threads = False
        """Whether cores are idle, so that the engine should use threads."""
        self.contents = [Contents(source) for source in sources]
        shared = [
            VERSION,
            _BEHAVIOUR,
            tokenizer.fingerprint,
            options.shard_tokens,
            self._framing_options,
        ]
        # Worked out once, here: a worker's copy of a function need not look the same.
        self._settings = [
            fingerprint(
                [shared, {k: v for k, v in source.settings().items() if k not in _NOT_IN_KEYS}]
            )
            for source in sources
        ]

    def key(self, part: Part) -> str:
        """Changes with anything that could change the part's shards."""
        pieces = [
            (
                storage.public(p.file.url),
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

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.tokenizer, self.options.engine)

    def prepare(self) -> Facts:
        """Load and check everything, writing nothing."""
        tokenizer, framing = self.tokenizer, self._framing
        side_files = tokenizer.side_files()
        files = {tokenizer.file: tokenizer.data} | side_files
        info = TokenizerInfo(
            name=tokenizer.name,
            vocab_size=tokenizer.vocab_size,
            bos_id=tokenizer.bos_id,
            eos_id=tokenizer.eos_id,
            pad_id=tokenizer.pad_id,
            prefix=list(framing.prefix),
            suffix=list(framing.suffix),
            files={name: xxhash.xxh3_128_hexdigest(data) for name, data in files.items()},
        )
        engine = {"name": self._encoder.name, "why": self._encoder.why}
        return Facts(id_type(tokenizer.vocab_size), info, side_files, engine)

    def run(self, part: Part, advance: Advance) -> Receipt:
        source, contents, encoder = (
            self.sources[part.source],
            self.contents[part.source],
            self._encoder,
        )
        encoder.parallel = self.threads and part.size >= _THREADS_PAY_FROM

        def convert(record: Any, notes: Counter[str]) -> tuple[tuple[Text, int, bytes], int]:
            text = contents.of(record)
            record_hash = xxhash.xxh3_64_intdigest(utf8_of(text.string))
            kept = _json_line(contents.kept(record)) if source.keep else b""
            return (text, record_hash, kept), len(text.string) + len(kept)

        key, sample = self.key(part), Sample(part.size)
        batches = Batches(part, source, contents.wanted, convert, advance)
        tally = batches.tally
        with ShardWriter(self.output, key, self.options.shard_tokens) as writer:
            for batch in batches:
                files, lines, converted = zip(*batch, strict=True)
                texts, record_hashes, kept = zip(*converted, strict=True)
                tokens = encoder.documents(texts, self._framing, tally.notes, sample)
                table = table_of(tokens, [0] * len(texts), record_hashes, files, lines)
                writer.add(tokens, table, kept if source.keep else ())
            shards = writer.finish()
        receipt = Receipt(
            key=key,
            engine=encoder.name,
            fast=encoder.fast is not None,
            lines=batches.reader.lines,
            records=tally.records,
            left_out=dict(sorted(tally.left_out.items())),
            notes=dict(sorted((+tally.notes).items())),
            problems=tally.problems,
            shards=shards,
        )
        write_receipt(self.output, receipt)
        return receipt


def _json_line(columns: dict[str, Any]) -> bytes:
    options = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    try:
        return orjson.dumps(columns, default=str, option=options)
    except TypeError as error:
        raise BadRecord(
            "wrong_type", f"a --keep field cannot be stored as JSON ({error})"
        ) from None
