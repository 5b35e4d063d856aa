"""Estimate the size and time of a build, for `--dry-run`.

The start of a few evenly spaced parts of each source is built in memory. The results are scaled by
bytes: if 6 MB of a 600 MB source gave 1.5 million tokens, the estimate is 150 million.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tokenmill.base.errors import TokenmillError
from tokenmill.base.tokens import Tokens
from tokenmill.building.plan import plan_build
from tokenmill.building.task import BuildTask
from tokenmill.documents.document import Document, Origin, document_of
from tokenmill.inputs import accounts
from tokenmill.inputs.parts import Part
from tokenmill.inputs.reader import count_records
from tokenmill.jobs.local import cores
from tokenmill.records.scanner import Scanner
from tokenmill.settings.inputs import Inputs
from tokenmill.settings.recipe_file import resolve
from tokenmill.tokenizer.engines.crosscheck import with_fallback
from tokenmill.tokenizer.spec import TokenizerSpec

_SAMPLED_PARTS_PER_SOURCE = 6
_SAMPLED_BYTES_PER_PART = 1 << 20


@dataclass
class EstimatedTotals:
    """The amounts that grow in proportion to the input, and so can be scaled up from a sample."""

    documents: float = 0
    tokens: float = 0
    disk_bytes: float = 0
    core_seconds: float = 0
    input_bytes: float = 0

    def add(self, other: "EstimatedTotals", times: float = 1) -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value * times)


@dataclass
class Estimate:
    """The result of a dry run: what the sample held, and the totals expected of the whole build."""

    tokenizer: TokenizerSpec
    engine: str
    parts: int
    input_bytes: int
    workers: int
    load_seconds: float
    sample: accounts.RecordCounts = field(default_factory=accounts.RecordCounts)
    sampled_bytes: int = 0
    first: Document | None = None
    """The first document of the sample, to show to the user."""
    totals: EstimatedTotals = field(default_factory=EstimatedTotals)

    @property
    def seconds(self) -> float:
        """The expected wall-clock time, if the work divides evenly among the workers."""
        return self.load_seconds + self.totals.core_seconds / self.workers


def estimate(inputs: Inputs, given: Mapping[str, Any]) -> Estimate:
    """Estimate a build from a sample of each source. Nothing is written."""
    plan = plan_build(resolve(inputs, given))
    settings = plan.settings

    def attempt(engine: str, _why: str | None) -> Estimate:
        with_engine = replace(settings, engine=engine)
        task = BuildTask("", plan.tokenizer, plan.inputs.sources, with_engine, plan.date)
        return _estimate(task, plan.inputs.parts)

    result = with_fallback(attempt, settings.engine)
    if result.first is None:
        raise TokenmillError(f"In the sample: {accounts.no_documents_message(result.sample)}")
    accounts.log_warnings(result.sample)
    return result


def _estimate(task: BuildTask, parts: list[Part]) -> Estimate:
    """Sample each source with one engine, and add up the scaled totals."""
    started = time.monotonic()
    engine = task.prepare().engine["name"]
    result = Estimate(
        task.tokenizer,
        engine,
        len(parts),
        input_bytes=sum(part.size for part in parts),
        workers=max(1, min(task.settings.workers or cores(), len(parts))),
        load_seconds=time.monotonic() - started,
    )
    for index in range(len(task.sources)):
        source_parts = [part for part in parts if part.source == index]
        positions = np.linspace(
            0, len(source_parts) - 1, min(len(source_parts), _SAMPLED_PARTS_PER_SOURCE)
        )
        sampled = EstimatedTotals()
        for chosen in np.unique(positions.astype(int)):
            sampled.add(_sample_part(task, source_parts[chosen], result))
        result.sampled_bytes += int(sampled.input_bytes)
        result.totals.add(
            sampled, sum(part.size for part in source_parts) / max(sampled.input_bytes, 1)
        )
    return result


def _sample_part(task: BuildTask, part: Part, result: Estimate) -> EstimatedTotals:
    """Build the start of a part in memory, and return its totals.

    The counts of its records are added to `result`, as is its first document if `result` has none.
    """
    source = task.sources[part.source]
    piece = part.pieces[0] if len(part.pieces) == 1 else None
    if piece and piece.file.is_table and not piece.stop and not piece.file.compression:
        start, stop = piece.file.rows or (0, count_records(piece.file, source))
        # With an explicit range of rows, the share of the table that was read can be measured.
        part = replace(part, pieces=(piece._replace(start=start, stop=stop),))
    totals = EstimatedTotals(input_bytes=part.size)
    started = time.monotonic()
    scanner = Scanner(part, source, vocabulary=task.vocabulary, keep=True, is_preview=True)
    for tokens, table, kept, *_ in task.encoded(part, scanner):
        mask_bytes = 0 if tokens.mask is None else len(tokens.ids)
        totals.documents += len(table)
        totals.tokens += len(tokens.ids)
        totals.disk_bytes += tokens.ids.nbytes + mask_bytes + table.nbytes + sum(map(len, kept))
        result.first = result.first or _first_document(tokens, table, source.name or "", part)
        if scanner.bytes_read >= _SAMPLED_BYTES_PER_PART:
            totals.input_bytes = scanner.bytes_read
            break
    totals.core_seconds = time.monotonic() - started
    result.sample.add(scanner.counts)
    return totals


def _first_document(tokens: Tokens, table: Any, source: str, part: Part) -> Document:
    row = table[0]
    end = tokens.offsets[1]
    mask = None if tokens.mask is None else tokens.mask[:end]
    origin = Origin(source, part.file_names[row["file"]], int(row["line"]))
    return document_of(tokens.ids[:end], mask, row, origin, {})
