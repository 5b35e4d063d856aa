"""Megatron's indexed dataset: one sequence a document."""

import shlex
import struct
from pathlib import Path

import numpy as np

from tokenmill.errors import TokenmillError
from tokenmill.exports.request import ExportRequest, write_ids
from tokenmill.tokens import Ints, offsets_of

_TYPE_CODES = {"uint16": 8, "int32": 4}


def write_index(path: Path, lengths: Ints, dtype: str) -> None:
    if lengths.max(initial=0) >= 1 << 31:
        raise TokenmillError("Megatron cannot hold a document of 2**31 tokens. Pass --max-tokens.")
    with path.open("wb") as file:
        file.write(
            b"MMIDIDX\0\0"
            + struct.pack("<QBQQ", 1, _TYPE_CODES[dtype], len(lengths), len(lengths) + 1)
        )
        file.write(lengths.astype("<i4").data)
        file.write((offsets_of(lengths)[:-1] * np.dtype(dtype).itemsize).data)
        file.write(np.arange(len(lengths) + 1, dtype="<i8").data)


def megatron(request: ExportRequest) -> list[str]:
    dtype = "uint16" if request.tokenizer["vocab_size"] < 65_500 else "int32"
    for split, view in request.splits.items():
        write_index(request.folder / f"{split}.idx", view.lengths, dtype)
        write_ids(view, request.folder / f"{split}.bin", dtype)
    train = request.path("train")
    if "validation" in request.splits:
        flags = ["--train-data-path", train, "--valid-data-path", request.path("validation")]
    else:
        # Megatron's default split takes validation data from the end, where a mix has its repeats.
        flags = ["--data-path", train, "--split", "100,0,0"]
    return [
        "from megatron.core.datasets.indexed_dataset import IndexedDataset",
        f"data = IndexedDataset({train!r})",
        f"# With Megatron-LM: {shlex.join(flags)}",
    ]
