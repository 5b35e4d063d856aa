"""Build a source in stages, as `cut_repeats` or `group_by` makes its records depend on each other.

    read       for each part     its records, edited, in blocks of a few megabytes (`spool.py`)
    ...        the stages of `cutting.py`, and then those of `grouping.py`
    encode     for each block    its shards

Every task is a unit of the runner, so a build that is killed resumes, and Ray needs nothing more.
The units pass their results in scratch files inside the corpus's folder, which the commit removes.
At the end, the driver adds up the receipts of each part's units into one for the part. So the
corpus looks like any other.
"""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tokenmill.building import cutting, grouping
from tokenmill.building.cutting import RepeatSearch
from tokenmill.building.grouping import Grouping
from tokenmill.building.keys import BLOCK_STEM_DIGITS
from tokenmill.building.spool import SpoolBlock
from tokenmill.edits.editor import merge_accounts
from tokenmill.inputs.parts import Part
from tokenmill.jobs.runner import Receipt, Receipts
from tokenmill.settings.source import Source
from tokenmill.store.manifest import SCRATCH, PartReceipt

READ, ENCODE = "read", "encode"
_STAGES = (
    *(READ, cutting.SPANS, cutting.SAME_SPANS, cutting.WINDOWS_STAGE, cutting.SAME_WINDOWS),
    *(grouping.MEMBERS, grouping.GROUPS, ENCODE),
)
_SPANS_IN_PASSAGE = 8  # about how many spans start in N bytes of text
_BYTES_AN_ENTRY = 40


class SourceStep(NamedTuple):
    """One task of one stage, with all that its worker needs to know."""

    source: int
    stem: str
    stage: str
    number: int
    size: int
    part: Part | None = None
    block: SpoolBlock | None = None
    search: RepeatSearch | None = None
    grouping: Grouping | None = None

    @property
    def key(self) -> str:
        digits = 31 - BLOCK_STEM_DIGITS
        return f"{self.stem}{_STAGES.index(self.stage):x}{self.number:0{digits}x}"


def scratch_folder(output: str, stem: str) -> str:
    return f"{output}/{SCRATCH}/{stem}"


class WholeSource:
    """The driver's plan for one such source. A stage is planned from the last one's receipts."""

    def __init__(self, source: Source, parts: dict[str, Part], stem: str, output: str) -> None:
        """`parts` are all of the source's, by key. The keys of its units start with `stem`."""
        self._source = source
        self.parts = parts
        self.stem = stem
        self._folder = scratch_folder(output, stem)
        self._step = SourceStep(next(iter(parts.values())).source, stem, READ, 0, 0)

    def stages(self, done: Receipts) -> Iterator[tuple[str, list[SourceStep]]]:
        """Yield a label and the steps of each stage. They must be in `done` before the next.

        After the last, `done` gets the receipt of every part that lacked one.
        """
        reading = [
            self._step._replace(number=number, size=part.size, part=part)
            for number, part in enumerate(self.parts.values())
        ]
        yield "Reading", reading
        files = [(step.number, file) for step in reading for file in done[step.key]["scratch"]]
        blocks = [
            SpoolBlock(number, part, f"{self._folder}/{name}", size)
            for number, (part, (name, size, _)) in enumerate(files)
        ]
        step = self._step
        if self._source.cut_repeats and blocks:
            step = step._replace(search=(yield from self._cutting(blocks, done)))
        accounted = []
        if self._source.group_by and blocks:
            size = sum(block.size for block in blocks)
            ranges = grouping.count_of_ranges(size, sum(done[s.key]["records"] for s in reading))
            step = step._replace(grouping=Grouping(self._folder, len(blocks), ranges))
            accounted = _for_blocks(step, grouping.MEMBERS, blocks)
            yield "Grouping", accounted
            yield "Grouping", _for_ranges(step, grouping.GROUPS, ranges, size)

        keys = list(self.parts)
        encoding = _for_blocks(step, ENCODE, [b for b in blocks if keys[b.part] not in done])
        yield "Building", encoding
        by_part: list[list[Receipt]] = [[done[each.key]] for each in reading]
        for each in (*accounted, *encoding):
            assert each.block
            by_part[each.block.part].append(done[each.key])
        for key, receipts in zip(keys, by_part, strict=True):
            done.setdefault(key, _part_receipt(key, receipts))

    def _cutting(
        self, blocks: list[SpoolBlock], done: Receipts
    ) -> Generator[tuple[str, list[SourceStep]], None, RepeatSearch]:
        least = self._source.cut_repeats or 1
        spans = _SPANS_IN_PASSAGE * sum(block.size for block in blocks) // least
        search = RepeatSearch(self._folder, least, len(blocks), _ranges_for(spans))
        step = self._step._replace(search=search)
        by_block = _for_blocks(step, cutting.SPANS, blocks)
        by_range = _for_ranges(
            step, cutting.SAME_SPANS, search.span_ranges, spans * _BYTES_AN_ENTRY
        )
        yield "Finding repeats", by_block
        yield "Finding repeats", by_range

        windows = sum(done[each.key]["in_doubt"] for each in (*by_block, *by_range))
        search = replace(search, window_ranges=_ranges_for(windows))
        step = step._replace(search=search)
        yield "Finding their ends", _for_blocks(step, cutting.WINDOWS_STAGE, blocks)
        size = windows * _BYTES_AN_ENTRY
        yield (
            "Finding their ends",
            _for_ranges(step, cutting.SAME_WINDOWS, search.window_ranges, size),
        )
        return search


def _ranges_for(entries: int) -> int:
    """Return a number of ranges that keeps each in memory, and gives a small job a few tasks."""
    return max(-(-entries // cutting.RANGE_ENTRIES), min(8, 1 + entries // 100_000))


def _for_blocks(step: SourceStep, stage: str, blocks: Sequence[SpoolBlock]) -> list[SourceStep]:
    return [step._replace(stage=stage, number=b.number, size=b.size, block=b) for b in blocks]


def _for_ranges(step: SourceStep, stage: str, ranges: int, size: int) -> list[SourceStep]:
    return [step._replace(stage=stage, number=n, size=size // ranges) for n in range(ranges)]


def _part_receipt(key: str, receipts: list[Receipt]) -> PartReceipt:
    """Add to the receipt of a part's reading what the later stages did with its blocks."""
    merged: PartReceipt = receipts[0] | {"key": key}
    del merged["scratch"]  # type: ignore[typeddict-item]
    for name in ("left_out", "notes"):
        total = sum((Counter(receipt.get(name, {})) for receipt in receipts), Counter[str]())
        merged[name] = dict(sorted(total.items()))
    if edits := merge_accounts(receipt.get("edits", {}) for receipt in receipts):
        merged["edits"] = edits
    merged["shards"] = [shard for receipt in receipts for shard in receipt.get("shards", ())]
    for receipt in (receipt for receipt in receipts if receipt.get("fast")):
        merged["engine"], merged["fast"] = receipt["engine"], True
    return merged
