"""Chunking inputs into one file, on every core."""

import logging
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import orjson

from tokenmill import accounts, fs
from tokenmill.building.inputs import Advance, Batches, Ledger, Tally, plan
from tokenmill.building.job import budget_of
from tokenmill.building.tokenizer_setup import tokenizer_for
from tokenmill.chunking.chunker import Budget, cuts
from tokenmill.errors import LeftOut, TokenmillError, utf8_of
from tokenmill.records.content import ContentReader
from tokenmill.settings.inputs import Inputs
from tokenmill.settings.recipe import resolve
from tokenmill.settings.source import Source
from tokenmill.sources.parts import Part
from tokenmill.tokenizer.encoder import Encoder
from tokenmill.tokenizer.engines.crosscheck import CheckSample, EngineMismatch
from tokenmill.tokenizer.spec import TokenizerSpec
from tokenmill.tokens import Text
from tokenmill.workers.local import local_executor
from tokenmill.workers.progress import showing_progress

log = logging.getLogger("tokenmill")
_BLOCK = 4 << 20


@dataclass
class _Done:
    path: str
    tally: Tally
    lines: int
    chunks: int = 0
    tokens: int = 0


@dataclass
class _Task:
    """Writes a part's chunks to a scratch file, as JSON Lines."""

    tokenizer: TokenizerSpec
    engine: str
    sources: list[Source]
    budgets: list[Budget]
    scratch: str
    details: bool
    threads: bool = False

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.tokenizer, self.engine)

    def prepare(self) -> str:
        return self._encoder.name

    def run(self, part: Part, advance: Advance) -> _Done:
        source = self.sources[part.source]
        budget = self.budgets[part.source]
        sample = CheckSample(part.size)
        contents = ContentReader(source)

        def convert(record: Any, _: Counter[str]) -> tuple[Text, int]:
            content, _dialect = contents.of(record)
            if not isinstance(content, Text) or content.trained is not None:
                raise LeftOut(
                    "conversation", "a conversation cannot be chunked; choose text with --field"
                )
            utf8_of(content.string)
            return Text(content.string), len(content.string)

        batches = Batches(part, source, contents.wanted, convert, advance)
        with (
            fs.failing_as("write", self.scratch),
            tempfile.NamedTemporaryFile(buffering=_BLOCK, dir=self.scratch, delete=False) as out,
        ):
            done = _Done(out.name, batches.tally, 0)
            for batch in batches:
                self._encoder.check(sample, [text for *_, text in batch])
                for file, line, text in batch:
                    name = part.pieces[file].file.name
                    for start, end, tokens in cuts(text, self._encoder, budget):
                        row: dict[str, Any] = {"text": text.string[start:end]}
                        if self.details:
                            row |= {"source": source.name, "file": name, "line": line}
                            row |= {"start": start, "end": end, "tokens": tokens}
                        out.write(_json_line(row))
                        done.chunks = done.chunks + 1
                        done.tokens = done.tokens + tokens
                        if tokens < budget.least:
                            done.tally.notes["chunks_short"] += 1
        done.lines = batches.reader.lines
        return done


def _json_line(row: dict[str, Any]) -> bytes:
    return orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)


class _Writer:
    """Takes blocks of JSON Lines, and writes the format that the output's extension names."""

    def __init__(self, file: fs.NewFile, extension: str) -> None:
        self._file = file
        self._extension = extension
        self._parquet: Any = None
        self._started = False

    def write(self, lines: bytes) -> None:
        if self._extension == ".parquet":
            import pyarrow as pa
            import pyarrow.parquet as pq

            table = pa.Table.from_pylist(list(map(orjson.loads, lines.splitlines())))
            with fs.failing_as("write", self._file.path):
                self._parquet = self._parquet or pq.ParquetWriter(self._file.file, table.schema)
                self._parquet.write_table(table)
        elif self._extension == ".json":
            self._file.write(b",\n" if self._started else b"[\n")
            self._file.write(lines[:-1].replace(b"\n", b",\n"))
        else:
            self._file.write(lines)
        self._started = True

    def close(self) -> None:
        if self._parquet:
            self._parquet.close()
        elif self._extension == ".json":
            self._file.write(b"\n]\n")


@contextmanager
def _writing(output: str, extension: str) -> Iterator[_Writer]:
    with fs.NewFile(output) as file:
        writer = _Writer(file, extension)
        try:
            yield writer
        finally:
            with fs.failing_as("write", output):
                writer.close()
        file.commit()


def _blocks(file: IO[bytes], lines_before: int) -> Iterator[bytes]:
    while lines := file.read(_BLOCK) + file.readline():
        if lines_before:
            rows = map(orjson.loads, lines.splitlines())
            renumbered = bytearray()
            for row in rows:
                renumbered += _json_line(row | {"line": row["line"] + lines_before})
            lines = bytes(renumbered)
        yield lines


def chunk_files(
    inputs: Inputs,
    output: str | os.PathLike[str],
    given: Mapping[str, Any],
    *,
    max_tokens: int | None = None,
    details: bool = False,
    progress: bool | str = False,
) -> accounts.Account:
    """`details` adds each chunk's source, span and token count."""
    sources, options = resolve(inputs, given)
    output = fs.location(output)
    extension = os.path.splitext(output)[1].lower()
    if extension not in (".json", ".jsonl", ".parquet"):
        raise TokenmillError(f"The output {output} must end in .json, .jsonl or .parquet.")
    limits = [
        (source.chunk_tokens or 1024) if max_tokens is None else max_tokens for source in sources
    ]
    budgets = [budget_of(source, limit) for source, limit in zip(sources, limits, strict=True)]
    tokenizer = tokenizer_for(options)
    parts = plan(sources, output).parts
    for file in (piece.file for part in parts for piece in part.pieces):
        if fs.same_file(file.url, output):
            raise TokenmillError(f"The output {output} is one of the inputs. Choose another.")
    fs.check_writable(output)

    def run(engine: str) -> accounts.Account:
        beside = None if fs.is_url(output) else os.path.dirname(fs.absolute(output))
        with (
            _writing(output, extension) as writer,
            tempfile.TemporaryDirectory(prefix=".tokenmill-", dir=beside) as scratch,
            local_executor(
                _Task(tokenizer, engine, sources, budgets, scratch, details), parts, options.workers
            ) as executor,
            showing_progress("Chunking", sum(part.size for part in parts), progress) as advance,
        ):
            executor.prepare()
            ledger = Ledger()
            early = {}
            written = 0
            for index, result in executor.map(parts, advance):
                early[index] = result
                while done := early.pop(written, None):
                    lines_before = ledger.add(parts[written], done.tally, done.lines)
                    ledger.account.documents += done.chunks
                    ledger.account.tokens += done.tokens
                    with open(done.path, "rb") as file:
                        for lines in _blocks(file, lines_before if details else 0):
                            writer.write(lines)
                    os.unlink(done.path)
                    written += 1
            if not ledger.account.documents:
                raise TokenmillError(accounts.explain_nothing(ledger.account))
            return ledger.account

    try:
        account = run(options.engine)
    except EngineMismatch as mismatch:
        log.warning(
            "The fast engine differed from the reference on %s. Starting again without it.",
            mismatch.text,
        )
        account = run("reference")
    accounts.log_warnings(account)
    return account
