"""nanoGPT: raw 16-bit ids."""

from tokenmill.errors import TokenmillError
from tokenmill.exports.request import Request, write_ids


def nanogpt(request: Request) -> list[str]:
    if request.dtype != "uint16":
        raise TokenmillError(
            "nanoGPT's 16-bit ids cannot hold a vocabulary of "
            f"{request.tokenizer['vocab_size']:,}. Export as llmc or megatron, or build with a "
            "smaller tokenizer."
        )
    for split, view in request.splits.items():
        write_ids(view, request.folder / ("train.bin" if split == "train" else "val.bin"), "uint16")
    hint = (
        []
        if "validation" in request.splits
        else ["# nanoGPT's train.py also wants val.bin: pass --validation."]
    )
    return [
        "import numpy",
        f"data = numpy.memmap({request.path('train.bin')!r}, dtype='uint16', mode='r')",
        *hint,
    ]
