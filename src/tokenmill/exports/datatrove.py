"""datatrove's tokenized documents, which nanotron reads."""

import numpy as np

from tokenmill.exports.request import Request, write_ids


def datatrove(request: Request) -> list[str]:
    width = np.dtype(request.dtype).itemsize
    name = request.tokenizer["name"].replace("|", " ").replace("\n", " ")
    for split, view in request.splits.items():
        write_ids(view, request.folder / f"{split}.ds", request.dtype)
        ends = view.lengths.cumsum().astype("<u8")
        (request.folder / f"{split}.ds.index").write_bytes(ends.data)
        (request.folder / f"{split}.ds.metadata").write_text(
            f"{name}|{width}\n{ends[-1]}\n{int(ends[-1]):,} T", "utf-8"
        )
    return [
        "from datatrove.utils.dataset import DatatroveFolderDataset",
        f"data = DatatroveFolderDataset({request.shown!r}, seq_len=2048, "
        f"filename_pattern='train.ds', token_size={width})",
    ]
