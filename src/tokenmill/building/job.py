"""A build as a job for the runner. Its units are parts, or the blocks of a part (`lanes.py`)."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from tokenmill.base.errors import TokenmillError
from tokenmill.building.keys import BLOCK_STEM_DIGITS
from tokenmill.building.lanes import Lane, assign_lanes, has_every_block, merge_receipts
from tokenmill.building.task import BuildTask, limits_of
from tokenmill.building.whole_source import WholeSource, scratch_folder
from tokenmill.inputs.blocks import block_bytes
from tokenmill.inputs.parts import Part
from tokenmill.inputs.phrases import EXPECTED_REASONS
from tokenmill.inputs.streams import find_damage
from tokenmill.jobs.runner import Job, Receipts, WrittenFile, write_receipt
from tokenmill.settings.edit_settings import is_built_whole
from tokenmill.settings.source import Source
from tokenmill.store.manifest import (
    CHAT_BEHAVIOUR,
    PROMPTS,
    RECEIPTS,
    SHARDS,
    TEXT_BEHAVIOUR,
    Limits,
    PartReceipt,
    damage_in,
)
from tokenmill.store.prompts import prompts_name, prompts_size
from tokenmill.store.writer import CorpusWriter

_DEFAULT_LIMITS = limits_of(Source("-"))


class PartsJob(Job[Lane]):
    """Decides which parts are built already, and divides the others among the workers."""

    label = "Building"
    task: BuildTask

    def __init__(self, task: BuildTask, parts: Sequence[Part], writer: CorpusWriter) -> None:
        self.task = task
        self.writer = writer
        self._find_damage = cache(find_damage)
        self._committed = writer.committed_receipts()
        self.receipt_folder = f"{task.output}/{RECEIPTS}"
        self.keys = [task.keys.of(part) for part in parts]
        """The key of every part of the build, in order."""
        number, shares = task.settings.share or (0, 1)
        self.parts = dict(zip(self.keys[number::shares], parts[number::shares], strict=True))
        """The parts of this run, by key. In a job array, that is only its own share."""
        self._block_bytes = {
            key: size
            for key, part in self.parts.items()
            if (size := block_bytes(part, task.sources[part.source]))
        }
        self._whole_sources = {whole.stem: whole for whole in self._plan_whole_sources()}
        self._part_keys = {
            task.keys.block_stem(self.parts[key], size): key
            for key, size in self._block_bytes.items()
        }
        """The key of each part that has blocks, by the stem that its blocks' keys start with."""

    def _plan_whole_sources(self) -> Iterator[WholeSource]:
        task = self.task
        for index, source in enumerate(task.sources):
            if is_built_whole(source) and task.settings.share:
                raise TokenmillError(
                    f"`cut_repeats` and `group_by` need all of source {source.name!r} at once, so "
                    "the shares of --part-of cannot build it. Build on one machine, or with --ray."
                )
            if is_built_whole(source):
                own = {key: part for key, part in self.parts.items() if part.source == index}
                if own:
                    yield WholeSource(source, own, task.keys.source_stem(index), task.output)

    def _is_step(self, key: str) -> bool:
        return key[:BLOCK_STEM_DIGITS] in self._whole_sources

    def _part_of(self, key: str) -> Part | None:
        return self.parts.get(self._part_keys.get(key[:BLOCK_STEM_DIGITS], key))

    def owns(self, key: str) -> bool:
        return self._part_of(key) is not None or self._is_step(key)

    def committed(self) -> Mapping[str, PartReceipt]:
        return self._committed

    def can_keep(self, key: str, receipt: Any) -> bool:
        """Check the engine, behaviour and limits.

        Keys omit them, as they affect only some parts.
        """
        settings = self.task.settings
        if self._is_step(key):  # whose key has the behaviour and the limits
            has_wrong_engine = receipt.get("fast") and settings.engine == "reference"
            return not (settings.overwrite or has_wrong_engine)
        if settings.overwrite or (key not in self._committed and damage_in(receipt, PartReceipt)):
            return False
        if receipt["fast"] and settings.engine == "reference":
            return False
        lost_records = bool(receipt["left_out"].keys() - (EXPECTED_REASONS - {"binary"}))
        may_have_chats = lost_records or any(shard["chats"] for shard in receipt["shards"])
        if receipt.get("behaviour", 1) < (CHAT_BEHAVIOUR if may_have_chats else TEXT_BEHAVIOUR):
            return False
        part = self._part_of(key)
        assert part is not None
        then, now = (
            receipt.get("limits", _DEFAULT_LIMITS),
            limits_of(self.task.sources[part.source]),
        )
        if may_have_chats and then.get("chat_tokens") != now.get("chat_tokens"):
            return False
        return _same_under(then, now, lost_records)

    def outputs(self, key: str, receipt: Any) -> Iterator[WrittenFile]:
        folder = self.task.output
        for name, size, checksum in receipt.get("scratch", ()):
            scratch = scratch_folder(folder, key[:BLOCK_STEM_DIGITS])
            yield WrittenFile(f"{scratch}/{name}", size, checksum)
        for shard in receipt.get("shards", ()):
            yield WrittenFile(
                f"{folder}/{SHARDS}/{shard['name']}", shard["size"], shard["checksum"]
            )
            if shard["chats"]:
                yield WrittenFile(f"{folder}/{PROMPTS}/{prompts_name(shard)}", prompts_size(shard))

    def _blocks_in(self, done: Receipts) -> dict[str, dict[int, PartReceipt]]:
        """Return the receipts of blocks, by their part's key and then by their number."""
        blocks: dict[str, dict[int, PartReceipt]] = {key: {} for key in self._block_bytes}
        for key, receipt in done.items() if blocks else ():
            if part_key := self._part_keys.get(key[:BLOCK_STEM_DIGITS]):
                blocks[part_key][int(key[BLOCK_STEM_DIGITS:], 16)] = receipt
        return {key: self._without_garbled(key, found) for key, found in blocks.items()}

    def _without_garbled(self, key: str, blocks: dict[int, PartReceipt]) -> dict[int, PartReceipt]:
        """Drop the blocks that a failed build took from a file whose checksum turns out wrong."""
        part = self.parts[key]
        unchecked = {
            n for n, r in blocks.items() if r.get("limits", _DEFAULT_LIMITS)["on_error"] == "fail"
        }
        if (
            unchecked
            and self.task.sources[part.source].on_error == "skip"
            and not blocks[max(unchecked)].get("is_last_block")
            and self._find_damage(part.pieces[0].file)
        ):
            return {n: receipt for n, receipt in blocks.items() if n not in unchecked}
        return blocks

    def unbuilt(self, done: Receipts) -> list[Lane]:
        """Return one lane for each part that is not finished."""
        blocks = self._blocks_in(done)
        return [
            Lane(part, self._block_bytes.get(key), done=set(blocks.get(key, ())))
            for key, part in self.parts.items()
            if key not in done and not has_every_block(blocks.get(key, {}))
        ]

    def pending(self, done: Receipts, workers: int) -> list[Lane]:
        return assign_lanes(self.unbuilt(done), workers)

    def stages(self, done: Receipts, workers: int) -> Iterator[tuple[str, Sequence[Any]]]:
        for whole in self._whole_sources.values():
            if lacking := whole.parts.keys() - done.keys():
                for label, steps in whole.stages(done):
                    yield label, [step for step in steps if step.key not in done]
                for key in lacking:
                    write_receipt(self.receipt_folder, key, done[key])
        if (lanes := self.pending(done, workers)) or not self._whole_sources:
            yield self.label, lanes

    def receipts_in_order(self, done: Receipts) -> list[PartReceipt]:
        """Return each part's receipt. That of a part in blocks is made and written now."""
        for key, blocks in self._blocks_in(done).items():
            if key not in done:
                limits = limits_of(self.task.sources[self.parts[key].source])
                done[key] = merge_receipts(blocks) | {"key": key, "limits": limits}
                write_receipt(self.receipt_folder, key, done[key])
        return [done[key] for key in self.keys]


def _same_under(then: Limits, now: Limits, lost_records: bool) -> bool:
    """Tell whether a part that was built under some limits would be the same under others.

    So following an error's advice, to pass --on-error skip or raise the limit on a record's size,
    keeps the parts that had no bad record.
    """
    if now["max_record_bytes"] < then["max_record_bytes"]:
        return False
    is_same = all(now[key] == then[key] for key in ("on_error", "max_record_bytes"))
    return is_same or then["on_error"] == "fail" or not lost_records
