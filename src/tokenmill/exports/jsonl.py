"""JSON Lines of what the documents say: text, messages, or preferences."""

import gzip
import tempfile
from typing import IO, Any

import numpy as np

from tokenmill.building.objects import Objects
from tokenmill.building.records import CHAT_KEYS
from tokenmill.corpus.view import together
from tokenmill.errors import TokenmillError
from tokenmill.exports.columns import column_values
from tokenmill.exports.request import ExportRequest
from tokenmill.records.conversation import as_json
from tokenmill.sources.streams import zstd
from tokenmill.tokens import Kind, offsets_of, runs_of_about

_EXTENSIONS = {None: "", "gzip": ".gz", "zstd": ".zst"}


def jsonl(request: ExportRequest) -> list[str]:
    settings = request.settings
    views = request.splits
    kinds = set(np.unique(np.concatenate([view.kinds for view in views.values()])).tolist())
    if settings.prompts_only and Kind.TEXT in kinds:
        raise TokenmillError("Plain text has no prompt. Choose the chats with --source.")
    taken = {"text"} if Kind.TEXT in kinds else set()
    if kinds - {Kind.TEXT}:
        taken |= {"prompt", "tools"} if settings.prompts_only else CHAT_KEYS
    if kinds & {Kind.GOOD_ANSWER, Kind.BAD_ANSWER} and not settings.prompts_only:
        taken.add("label")
    columns = {name: column_values(view, settings.columns, taken) for name, view in views.items()}

    extension = ".jsonl" + _EXTENSIONS[settings.compress]
    has_weights = False
    with tempfile.TemporaryDirectory(dir=request.folder) as scratch:
        advice = "Pass the same --transform, which a corpus does not hold."
        objects = Objects(together(list(views.values())), scratch, settings, advice)
        for split, view in views.items():
            numbers = view.numbers.tolist()
            runs = runs_of_about(settings.shard_tokens, offsets_of(view.lengths))
            for file_number, (first, last) in enumerate(runs):
                path = request.folder / f"{split}-{file_number:05}{extension}"
                with path.open("wb") as raw, _compressed(raw, settings.compress) as file:
                    for index in range(first, last):
                        line = objects.of(numbers[index])
                        has_weights = has_weights or b'"weight":0' in line
                        if more := {name: own[index] for name, own in columns[split].items()}:
                            line = line[:-1] + b"," + as_json(more)[1:]
                        file.write(line + b"\n")
        objects.finish()
    files = {split: request.pattern(f"{split}-*{extension}") for split in views}
    lines = [
        "from datasets import load_dataset",
        f"data = load_dataset('json', data_files={files!r})",
    ]
    if has_weights:
        lines.append(
            "# Some turns have weight 0, which TRL does not read. A parquet export holds that mask."
        )
    return lines


def _compressed(raw: IO[bytes], codec: str | None) -> Any:
    if codec == "gzip":  # with no name or time, so that the same export has the same bytes
        return gzip.GzipFile("", "wb", 6, raw, mtime=0)
    return zstd.ZstdFile(raw, "wb") if codec == "zstd" else raw
