"""llm.c and modded-nanogpt: shards with a header, and a delimiter before each document."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tokenmill.corpus.view import View
from tokenmill.errors import TokenmillError
from tokenmill.exports.request import ExportRequest
from tokenmill.tokens import Ints

_HEADERS = {"uint16": (20240520, 1), "uint32": (20240801, 7)}
# What reads each width, and its flags for training and validation files.
_READERS = {
    "uint16": ("llm.c's train_gpt2cu", "-i", "-j"),
    "uint32": ("llm.c's train_llama3.py", "--input_bin", "--input_val_bin"),
}


def _delimited(view: View, request: ExportRequest) -> Iterator[Ints]:
    """A BOS is the delimiter. Without one, each document's EOS moves to its front."""
    eos = request.eos
    has_bos = bool(request.tokenizer["prefix"])
    for block in view.blocks(request.dtype):
        if has_bos:
            yield block.ids
            continue
        if eos is None:
            raise TokenmillError(
                "llm.c needs a token between documents, and the tokenizer names no EOS."
            )
        filled = np.diff(block.offsets) > 0
        starts = block.offsets[:-1][filled]
        lasts = block.offsets[1:][filled] - 1
        ended = lasts[block.ids[lasts] == eos]
        yield np.insert(np.delete(block.ids, ended), starts - ended.searchsorted(starts), eos)


def _write(blocks: Iterator[Ints], paths: list[Path], size: int, dtype: str) -> None:
    """Every file gets `size` tokens but the last, which gets the rest."""
    held = np.empty(0, dtype)
    for path in paths:
        with path.open("wb") as file:
            header = np.zeros(256, "<i4")
            count = 0
            file.write(header.data)
            while (path == paths[-1] or count < size) and (
                len(held) or len(held := next(blocks, held))
            ):
                taken = len(held) if path == paths[-1] else min(len(held), size - count)
                file.write(held[:taken].data)
                held = held[taken:]
                count = count + taken
            header[:3] = *_HEADERS[dtype], count
            file.seek(0)
            file.write(header.data)


def llmc(request: ExportRequest) -> list[str]:
    if request.settings.shard_tokens > 10**9:
        raise TokenmillError("llm.c counts a shard's tokens in 32 bits. Lower --shard-tokens.")
    for split, view in request.splits.items():
        # Rounding leaves no tiny last shard, which could not hold a global batch.
        count = max(1, round(int(view.lengths.sum()) / request.settings.shard_tokens))
        names = [
            f"data_train_{i + 1:06}.bin" if split == "train" else f"data_val_{i:06}.bin"
            for i in range(count)
        ]
        _write(
            _delimited(view, request),
            [request.folder / name for name in names],
            request.settings.shard_tokens,
            request.dtype,
        )
    reader, train_flag, validation_flag = _READERS[request.dtype]
    flags = [train_flag, request.pattern("data_train_*.bin")]
    if "validation" in request.splits:
        flags += [validation_flag, request.pattern("data_val_*.bin")]
    return [
        "import numpy",
        f"data = numpy.memmap({request.path('data_train_000001.bin')!r}, dtype={request.dtype!r}, "
        "mode='r', offset=1024)",
        f"# With {reader}: {shlex.join(flags)}",
    ]
