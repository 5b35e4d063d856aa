"""A dry run: build a little of each source in memory, and scale it up."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tokenmill import accounts, fs
from tokenmill.building.inputs import Ledger, plan
from tokenmill.building.job import Job, TokenizerSummary
from tokenmill.building.tokenizer_setup import date_for, tokenizer_for
from tokenmill.corpus.documents import Document, Origin
from tokenmill.errors import TokenmillError
from tokenmill.settings.inputs import Inputs
from tokenmill.settings.recipe import resolve
from tokenmill.sources.parts import Part
from tokenmill.sources.reader import count_records
from tokenmill.store.shard import KINDS, TABLE
from tokenmill.tokenizer.spec import TokenizerSpec
from tokenmill.tokens import Tokens
from tokenmill.workers.local import cores

_PARTS_A_SOURCE = 6
_BYTES_A_PART = 1 << 20


@dataclass
class Estimate:
    tokenizer: TokenizerSpec
    facts: TokenizerSummary
    parts: int
    input_bytes: int
    workers: int
    sample: accounts.Account
    sampled_bytes: int = 0
    first: Document | None = None
    totals: Any = field(default_factory=lambda: np.zeros(4))
    """Documents, tokens, bytes on disk, and seconds on one core."""
    load_seconds: float = 0.0

    @property
    def seconds(self) -> float:
        return self.load_seconds + float(self.totals[3]) / self.workers


def estimate(inputs: Inputs, given: Mapping[str, Any]) -> Estimate:
    """Nothing is written."""
    sources, options = resolve(inputs, given)
    output = fs.location(options.output) if options.output else None
    tokenizer = tokenizer_for(options)
    parts = plan(sources, output).parts
    started = time.monotonic()
    job = Job("", tokenizer, sources, options, date_for(options, tokenizer, None))
    ledger = Ledger()
    workers = max(1, min(options.workers or cores(), len(parts)))
    found = Estimate(
        tokenizer, job.prepare(), len(parts), sum(p.size for p in parts), workers, ledger.account
    )
    found.load_seconds = time.monotonic() - started
    for index in range(len(sources)):
        own = [part for part in parts if part.source == index]
        chosen = np.unique(np.linspace(0, len(own) - 1, min(len(own), _PARTS_A_SOURCE)).astype(int))
        sums = sum((_try_part(job, own[i], found, ledger) for i in chosen), np.zeros(5))
        found.sampled_bytes += int(sums[4])
        found.totals += sums[:4] * sum(part.size for part in own) / max(sums[4], 1)
    if found.first is None:
        raise TokenmillError(f"In the sample: {accounts.explain_nothing(ledger.account)}")
    accounts.log_warnings(ledger.account)
    return found


def _try_part(job: Job, part: Part, found: Estimate, ledger: Ledger) -> Any:
    """The totals of the part's start, and how many of its bytes that was."""
    source = job.sources[part.source]
    (piece, *others) = part.pieces
    if not others and piece.file.is_table and not piece.stop and not piece.file.compression:
        start, stop = piece.file.rows or (0, count_records(piece.file, source))
        part = replace(part, pieces=(piece._replace(start=start, stop=stop),))  # to measure by rows
    sums = np.zeros(5)
    started = time.monotonic()
    batches = job.batches(part, lambda _: None)
    for tokens, table, kept in job.documents(part, batches):
        masks = 0 if tokens.mask is None else len(tokens.ids)
        sums[:3] += (
            len(table),
            len(tokens.ids),
            tokens.ids.nbytes + masks + len(table) * TABLE.itemsize + sum(map(len, kept)),
        )
        found.first = found.first or _first(tokens, table, source.name or "", part)
        sums[4] = min(batches.reader.bytes_read, part.size)
        if sums[4] >= _BYTES_A_PART:
            break
    else:
        sums[4] = part.size
    sums[3] = time.monotonic() - started
    ledger.add(part, batches.tally, 0)
    return sums


def _first(tokens: Tokens, table: Any, source: str, part: Part) -> Document:
    row = table[0]
    end = tokens.offsets[1]
    mask = tokens.mask[:end] if row["kind"] and tokens.mask is not None else None
    origin = Origin(source, part.pieces[row["file"]].file.name, int(row["line"]))
    return Document(tokens.ids[:end], mask, origin, KINDS[row["kind"]], 0, 0, {})
