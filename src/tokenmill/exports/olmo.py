"""OLMo-core: raw arrays named `.npy`, with no NumPy header."""

import logging

from tokenmill.exports.raw import MASK, raw_pieces
from tokenmill.exports.request import ExportRequest


def olmo(request: ExportRequest) -> list[str]:
    known = request.tokenizer
    eos = request.eos
    pieces = []
    for split in request.splits:
        for stem, run in request.files_of(split).items():
            pieces += raw_pieces(request, split, run, f"{stem}.npy", request.dtype)
            if request.masked:
                pieces += raw_pieces(request, split, run, f"{stem}_mask.npy", MASK)
    request.destination.run(pieces)
    if request.masked:
        logging.getLogger("tokenmill").warning(
            "OLMo finds documents by scanning for EOS, which a chat may hold at each turn or not "
            "at all."
        )
    stems = list(map(request.path, request.files_of("train")))
    paths = ", ".join(repr(f"{stem}.npy") for stem in stems)
    masks = f", label_mask_paths={[f'{stem}_mask.npy' for stem in stems]}" if request.masked else ""
    pad = eos if known["pad_id"] is None else known["pad_id"]
    return [
        "import numpy",
        "from olmo_core.data import NumpyFSLDataset",
        f"data = NumpyFSLDataset({paths}, sequence_length=2048, "
        f"dtype=numpy.{request.dtype}, "
        f"pad_token_id={pad}, eos_token_id={eos}, vocab_size={known['vocab_size']}{masks})",
    ]
