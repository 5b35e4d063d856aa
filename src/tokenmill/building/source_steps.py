"""Do one step of `whole_source.py` in a worker, and return its receipt."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from tokenmill import fs
from tokenmill.base.tokens import Text
from tokenmill.building import cutting, grouping, spool
from tokenmill.building.spool import Spooled
from tokenmill.building.task import BuildTask
from tokenmill.building.whole_source import ENCODE, READ, SourceStep, scratch_folder
from tokenmill.edits.editor import CUT_REPEATS, empty_account, text_hash
from tokenmill.jobs.runner import Finished, Receipt, receipt_for_file
from tokenmill.jobs.task import Advance
from tokenmill.records.scanner import REJECTIONS, Record, Scanner
from tokenmill.store.manifest import UNFINISHED
from tokenmill.tokenizer.engines.crosscheck import CheckSample


class StagedBuildTask(BuildTask):
    """A build's task that also takes the steps of sources which are built in stages."""

    def run(self, item: Any, advance: Advance) -> Finished:
        if not isinstance(item, SourceStep):
            yield from super().run(item, advance)
        elif item.stage == READ:
            yield item.key, self._read(item, advance)
        else:
            yield item.key, self._encode(item) if item.stage == ENCODE else self._exchange(item)
            advance(item.size)

    def paths_needed(self, item: Any) -> dict[str, str]:
        inputs = item.part.paths_needed() if item.part else {}
        return inputs | {self.output: f"{self.output}/{UNFINISHED}"}

    def _written(self, step: SourceStep, name: str) -> list[Any]:
        """Return the name, size and checksum of one of a step's scratch files."""
        return [
            name,
            *receipt_for_file(f"{scratch_folder(self.output, step.stem)}/{name}").values(),
        ]

    def _read(self, step: SourceStep, advance: Advance) -> Receipt:
        assert step.part
        source = self.sources[step.source]
        scanner = Scanner(step.part, source, advance, self.vocabulary, keep=True)
        records = self._checked(self.records(step.part, scanner), scanner, step.source)
        files = []
        for index, block in enumerate(spool.in_blocks(records, spool.BLOCK_BYTES)):
            name = f"{READ}/{step.number}-{index}"
            path = f"{scratch_folder(self.output, step.stem)}/{name}"
            fs.write(path, spool.encode_records(block), durable=False)
            files.append(self._written(step, name))
        return {**self.receipt(step.key, source, scanner, []), "scratch": files}

    def _checked(
        self, records: Iterable[Record], scanner: Scanner, source: int
    ) -> Iterator[Spooled]:
        """Reject the bad records now, as a later stage could not say where they were."""
        for record in records:
            assert isinstance(record.content, Text)
            try:
                self.makers[source].check_text(record.content)
            except REJECTIONS as problem:
                scanner.reject(record, problem)
                continue
            string = record.content.string
            yield Spooled(
                record.file,
                int(record.line),
                string.encode(),
                record.kept,
                record.signals,
                record.group,
                record.member,
                text_hash([string]) if record.text_hash is None else record.text_hash,
            )

    def _exchange(self, step: SourceStep) -> Receipt:
        """Do a step that reads scratch files and writes another."""
        receipt: Receipt = {}
        search, groups, block = step.search, step.grouping, step.block
        if groups and step.stage == grouping.MEMBERS:
            groups.members(step.number, self._records_of(step, receipt))
        elif groups:
            arranger = self.makers[step.source].arranger
            assert arranger and arranger.layout
            groups.groups(step.number, self.sources[step.source], arranger.layout.is_shuffled)
        elif search and block:
            by_block = search.spans if step.stage == cutting.SPANS else search.windows
            receipt["in_doubt"] = by_block(block)
        elif search:
            by_range = (
                search.same_spans if step.stage == cutting.SAME_SPANS else search.same_windows
            )
            receipt["in_doubt"] = by_range(step.number)
        return receipt | {"scratch": [self._written(step, f"{step.stage}/{step.number}")]}

    def _records_of(self, step: SourceStep, receipt: Receipt) -> list[Spooled]:
        """Return a block's records without their repeats, and account for those in `receipt`."""
        assert step.block
        if step.search is None:
            return step.block.read()
        account = empty_account()
        records = step.search.cut(step.block, account)
        receipt["edits"] = {CUT_REPEATS: account}
        receipt["left_out"] = {"only_repeats": account["dropped"]}
        return records

    def _encode(self, step: SourceStep) -> Receipt:
        receipt: Receipt = {}
        groups = step.grouping
        spooled = groups.records_for(step.number) if groups else self._records_of(step, receipt)
        records = (record.as_record() for record in spooled)
        notes: Counter[str] = Counter()
        maker = self.makers[step.source]
        batches = maker.batches_of(records, notes, _already_checked, CheckSample(step.size))
        shards = self.shards(batches, step.key, step.source)
        encoder = self.encoders.of()
        used = {"engine": encoder.name, "fast": encoder.fast is not None}
        return receipt | used | {"shards": shards, "notes": dict(notes)}


def _already_checked(record: Record, problem: Exception) -> NoReturn:
    raise problem
