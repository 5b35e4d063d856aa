"""OLMo-core: raw arrays named `.npy`, with no NumPy header."""

import logging

import numpy as np

from tokenmill.exports.request import ExportRequest, write_ids


def olmo(request: ExportRequest) -> list[str]:
    known = request.tokenizer
    eos = request.eos
    for split, view in request.splits.items():
        write_ids(view, request.folder / f"{split}.npy", request.dtype)
        if request.masked:
            with (request.folder / f"{split}_mask.npy").open("wb") as file:
                for block in view.blocks(request.dtype):
                    file.write(
                        (np.ones(len(block.ids), bool) if block.mask is None else block.mask).data
                    )
    if request.masked:
        logging.getLogger("tokenmill").warning(
            "OLMo finds documents by scanning for EOS, which a chat may hold at each turn or not "
            "at all."
        )
    masks = f", label_mask_paths=[{request.path('train_mask.npy')!r}]" if request.masked else ""
    pad = eos if known["pad_id"] is None else known["pad_id"]
    return [
        "import numpy",
        "from olmo_core.data import NumpyFSLDataset",
        f"data = NumpyFSLDataset({request.path('train.npy')!r}, sequence_length=2048, "
        f"dtype=numpy.{request.dtype}, "
        f"pad_token_id={pad}, eos_token_id={eos}, vocab_size={known['vocab_size']}{masks})",
    ]
