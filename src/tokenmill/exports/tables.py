"""Parquet, and the folder that `datasets` saves: a document a row, or packed rows."""

import json
import os
from collections.abc import Iterator
from itertools import chain, groupby, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from tokenmill.corpus.rows import IGNORED, Rows, segment_offsets
from tokenmill.corpus.view import BLOCK_TOKENS, View
from tokenmill.exports.columns import as_arrow, column_values
from tokenmill.exports.request import ExportRequest
from tokenmill.tokens import Ints, offsets_of, positions_in

_OWN = ("input_ids", "attention_mask", "labels", "chosen_ids", "rejected_ids")
_FOR_TRL = [
    "# With TRL: SFTConfig({}), or it cuts and packs these again.",
    "# The labels hold the loss mask, so leave assistant_only_loss off.",
]


def _for_trl(request: ExportRequest) -> list[str]:
    if request.holds_pairs:
        return [
            "# For TRL's RewardTrainer. RewardConfig(max_length=None), or it drops the longer "
            "pairs.",
            "# DPOTrainer takes no ids: export with --format jsonl for that.",
        ]
    settings = "packing=False, max_length=None"
    if request.rows:
        settings += ", padding_free=True"  # without it, TRL 1.17 ignores `seq_lengths`
    return [line.format(settings) for line in _FOR_TRL]


def _lists(values: Ints, offsets: Ints) -> Any:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), pa.array(values))


def _documents(view: View, request: ExportRequest) -> Iterator[dict[str, Any]]:
    for block in view.blocks(np.int32):
        labels = np.where(
            block.mask if request.masked and block.mask is not None else True, block.ids, IGNORED
        )
        labels[block.offsets[:-1][np.diff(block.offsets) > 0]] = IGNORED
        columns = {
            "input_ids": block.ids,
            "attention_mask": np.ones(len(labels), np.int8),
            "labels": labels,
        }
        yield {name: _lists(values, block.offsets) for name, values in columns.items()}


def _pairs(view: View) -> Iterator[dict[str, Any]]:
    """As TRL's RewardTrainer takes them."""
    chosen_lengths = view.subset(view.documents.chosen_lengths)
    first = 0
    for block in view.blocks(np.int32):
        lengths = np.diff(block.offsets)
        chosen = chosen_lengths[first : first + len(lengths)]
        is_chosen = positions_in(lengths) < np.repeat(chosen, lengths)
        yield {
            "chosen_ids": _lists(block.ids[is_chosen], offsets_of(chosen)),
            "rejected_ids": _lists(block.ids[~is_chosen], offsets_of(lengths - chosen)),
        }
        first += len(lengths)


def _blocks(request: ExportRequest, split: str) -> Iterator[tuple[dict[str, Any], int]]:
    """The columns of some rows, and their number of tokens."""
    view = request.splits[split]
    if request.rows:
        blocks = _packed(request.rows[split], request)
    else:
        blocks = _pairs(view) if request.holds_pairs else _documents(view, request)
    # Of all the splits at once, so that each has the same types.
    every = [
        column_values(each, request.settings.columns, _OWN) for each in request.splits.values()
    ]
    more = {name: as_arrow([v for own in every for v in own[name]]) for name in every[0]}
    first = sum(map(len, takewhile(lambda other: other is not view, request.splits.values())))
    for block in blocks:
        count = len(next(iter(block.values())))
        tokens = sum(len(own.values) for name, own in block.items() if name.endswith("_ids"))
        yield block | {name: own.slice(first, count) for name, own in more.items()}, tokens
        first += count


def _packed(rows: Rows, request: ExportRequest) -> Iterator[dict[str, Any]]:
    """Without the padding, as TRL takes them."""
    step = max(1, BLOCK_TOKENS // rows.seq_len)
    for first in range(0, len(rows), step):
        batch = rows.batch(np.arange(first, min(first + step, len(rows))))
        ids, labels, positions = batch.unpadded()
        if not request.masked:
            labels = np.where(positions == 0, IGNORED, ids)
        bounds = offsets_of(batch.used)
        segments = segment_offsets(positions)
        firsts = segments.searchsorted(bounds)
        columns = {
            "input_ids": _lists(ids.astype(np.int32), bounds),
            "labels": _lists(labels.astype(np.int32), bounds),
            "seq_lengths": _lists(np.diff(segments).astype(np.int32), firsts),
        }
        if request.settings.offsets:
            ends = segments[1:] - np.repeat(bounds[:-1], np.diff(firsts))
            offsets = np.insert(ends, firsts[:-1], 0).astype(np.int32)
            columns["offsets"] = _lists(offsets, firsts + np.arange(len(firsts)))
        yield columns


def _files(request: ExportRequest, split: str) -> Iterator[tuple[int, Iterator[Any]]]:
    """Each file's number and record batches."""

    def numbered() -> Iterator[tuple[int, Any]]:
        number = 0
        in_file = 0
        for columns, tokens in _blocks(request, split):
            yield number, pa.record_batch(columns)
            in_file += tokens
            if in_file >= request.settings.shard_tokens:
                number += 1
                in_file = 0

    for number, batches in groupby(numbered(), lambda pair: pair[0]):
        yield number, (batch for _, batch in batches)


def _opened(path: Path) -> Any:
    return pa.OSFile(os.fsencode(path), "wb")  # as text, pyarrow takes only names in UTF-8


def parquet(request: ExportRequest) -> list[str]:
    for split in request.splits:
        for number, batches in _files(request, split):
            first = next(batches)
            with (
                _opened(request.folder / f"{split}-{number:05}.parquet") as file,
                pq.ParquetWriter(file, first.schema, compression="zstd") as writer,
            ):
                writer.write_batch(first)
                for batch in batches:
                    writer.write_batch(batch)
    files = {split: request.pattern(f"{split}-*.parquet") for split in request.splits}
    return [
        "from datasets import load_dataset",
        f"data = load_dataset('parquet', data_files={files!r})",
        *_for_trl(request),
    ]


def datasets(request: ExportRequest) -> list[str]:
    several = len(request.splits) > 1
    for split in request.splits:
        folder = request.folder / split if several else request.folder
        folder.mkdir(exist_ok=True)
        names = []
        digest = xxhash.xxh3_64()
        for number, batches in _files(request, split):
            first = next(batches)
            names.append(f"data-{number:05}.arrow")
            with (
                _opened(folder / names[-1]) as file,
                pa.ipc.new_stream(file, first.schema) as writer,
            ):
                for batch in chain([first], batches):
                    writer.write_batch(batch)
                    digest.update(batch.serialize())
        state: dict[str, Any] = {
            "_data_files": [{"filename": name} for name in names],
            "_fingerprint": digest.hexdigest(),  # the key under which `map` caches its results
            "_format_columns": None,
            "_format_kwargs": {},
            "_format_type": None,
            "_output_all_columns": False,
            "_split": None,
        }
        (folder / "state.json").write_text(json.dumps(state, indent=2))
        (folder / "dataset_info.json").write_text("{}")
    if several:
        (request.folder / "dataset_dict.json").write_text(
            json.dumps({"splits": list(request.splits)})
        )
    return [
        "from datasets import load_from_disk",
        f"data = load_from_disk({request.shown!r})",
        *_for_trl(request),
    ]
