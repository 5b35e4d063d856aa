"""From the receipts of every part to a finished corpus."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from tokenmill import fs
from tokenmill.base.errors import TokenmillError
from tokenmill.building.lanes import other_columns_in
from tokenmill.building.own_inputs import inherit_copies, stored_names
from tokenmill.building.plan import BuildPlan
from tokenmill.building.replacing import check_none_emptied
from tokenmill.building.task import BuildTask, TokenizerSummary
from tokenmill.inputs import accounts
from tokenmill.inputs.files import is_copy
from tokenmill.inputs.parts import Part
from tokenmill.inputs.unended import check_ids_have_eos
from tokenmill.inputs.unused import check_after_reading
from tokenmill.origins.planning import InputPlan
from tokenmill.origins.reader import StoredRecords
from tokenmill.settings.source import recorded_settings, was_given
from tokenmill.store.manifest import (
    FORMAT,
    PLAIN_VERSION,
    PREFERENCES_VERSION,
    EngineInfo,
    Manifest,
    PartInfo,
    PartReceipt,
    SourceInfo,
    TokenizerInfo,
    counts_of,
    has_preferences,
)
from tokenmill.store.writer import CorpusWriter


def commit(
    writer: CorpusWriter,
    task: BuildTask,
    summary: TokenizerSummary,
    plan: BuildPlan,
    receipts: list[PartReceipt],
) -> accounts.RecordCounts:
    """Write the manifest, and warn of what was left out."""
    inputs = plan.inputs
    is_preferences = any(has_preferences(shard) for r in receipts for shard in r["shards"])
    manifest = Manifest(
        format=FORMAT,
        version=PREFERENCES_VERSION if is_preferences else PLAIN_VERSION,
        dtype=summary.dtype,
        tokenizer=summary.tokenizer,
        engine=_engine_used(summary.engine, receipts, writer.previous),
        date=plan.date,
        sources=[_source_info(plan, index) for index in range(len(inputs.sources))],
        parts=_part_infos(task, inputs.parts, receipts),
    )
    _list_other_columns(manifest)
    manifest.update(plan.recipe.run_table())  # type: ignore[typeddict-item]
    if plan.inherits_schedule:
        manifest["inherits_schedule"] = True
    with_chats = {p["source"] for p in manifest["parts"] if any(s["chats"] for s in p["shards"])}
    for index, source in enumerate(inputs.sources):
        if index not in with_chats and not was_given(source, "chat_tokens"):
            manifest["sources"][index]["settings"].pop("chat_tokens", None)
    names = (name for part in manifest["parts"] for name in part["files"])
    if not all(os.path.isabs(name) or fs.is_url(name) or is_copy(name) for name in names):
        manifest["working_folder"] = fs.printable(os.getcwd())
    check_none_emptied(writer, manifest)
    counts = counts_of(manifest["parts"])
    if not counts.documents:
        raise TokenmillError(accounts.no_documents_message(counts))
    check_after_reading(inputs.sources, inputs.parts, receipts)
    check_ids_have_eos(inputs.parts, receipts)
    inherit_copies(writer.folder, [p for p in inputs.parts if not inputs.sources[p.source].edits])
    tokenizer_files = {task.tokenizer.file: task.tokenizer.data} | summary.side_files
    writer.commit(manifest, tokenizer_files, _ancestor_files(inputs, summary.tokenizer))
    accounts.log_warnings(counts)
    return counts


def _list_other_columns(manifest: Manifest) -> None:
    """Add the columns that prompts have kept to their source's `keep`, where readers look."""
    for index, source in enumerate(manifest["sources"]):
        settings = source["settings"]
        parts = (part for part in manifest["parts"] if part["source"] == index)
        if settings.get("prompts_only") and (others := other_columns_in(parts)):
            settings["keep"] = list(dict.fromkeys([*settings.get("keep", ()), *others]))


def _ancestor_files(inputs: InputPlan, own: TokenizerInfo) -> dict[str, bytes]:
    """Return the files of earlier builds' tokenizers that the corpus lacks, by checksum."""
    files = {}
    for made_from, parent in zip(filter(None, inputs.made_from), inputs.parents, strict=True):
        for ancestor in made_from["ancestors"]:
            for checksum in ancestor["tokenizer"]["files"].values():
                if checksum not in files and checksum not in own["files"].values():
                    files[checksum] = parent.tokenizer_file(checksum)
    return files


def _engine_used(
    engine: EngineInfo, receipts: list[PartReceipt], previous: Mapping[str, Any]
) -> EngineInfo:
    """Return this run's engine, unless an earlier run built every part with another."""
    if not receipts or any(receipt["engine"] == engine["name"] for receipt in receipts):
        return engine
    earlier = EngineInfo(name=receipts[0]["engine"], why="an earlier run built every part with it")
    return previous.get("engine", earlier)  # type: ignore[no-any-return]


def _source_info(plan: BuildPlan, index: int) -> SourceInfo:
    in_recipe = plan.recipe.sources[index]
    passed_over = plan.inputs.passed_over[index]
    info = SourceInfo(
        name=fs.printable(in_recipe.name),
        weight=in_recipe.weight,
        settings=recorded_settings(plan.inputs.sources[index]),
        passed_over={"count": len(passed_over), "first": passed_over[:20]},
    )
    info.update(in_recipe.as_table() | {"name": info["name"]})  # type: ignore[typeddict-item]
    if made_from := plan.inputs.made_from[index]:
        info["made_from"] = made_from
    if stamps := plan.stamps.get(made_from["name"] if made_from else in_recipe.name):
        info["stamps"] = stamps
    return info


def _part_infos(
    task: BuildTask, parts: Sequence[Part], receipts: Sequence[PartReceipt]
) -> list[PartInfo]:
    infos: list[PartInfo] = []
    lines_before = 0
    for part, receipt in zip(parts, receipts, strict=True):
        if not part.continues:
            lines_before = 0
        infos.append(
            PartInfo(
                **receipt,  # type: ignore[typeddict-item]
                source=part.source,
                files=stored_names(part),
                size=part.size,
                lines_before=lines_before,
            )
        )
        if task.keys.may_use_paths(part):
            infos[-1]["paths"] = [fs.printable(piece.file.relative) for piece in part.pieces]
        if isinstance(part.provider, StoredRecords):
            stretches = part.provider.stretches
            infos[-1]["stretches"] = [(len(each.files), each.piece) for each in stretches]
            if any(each.paths != each.files for each in stretches):
                infos[-1]["paths"] = [path for each in stretches for path in each.paths]
        lines_before += receipt["lines"]
    return infos
