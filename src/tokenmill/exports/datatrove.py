"""datatrove's tokenized documents, which nanotron reads.

nanotron trains on every `*.ds` in the folder that it is given, so each split has its own.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from tokenmill import fs
from tokenmill.corpus.view import View
from tokenmill.errors import TokenmillError
from tokenmill.exports.request import ExportRequest, write_ids
from tokenmill.tokenizer import hub
from tokenmill.tokenizer.load import read_tokenizer
from tokenmill.tokenizer.spec import CONFIG_FILE, JSON_FILE, TokenizerSpec


def datatrove(request: ExportRequest) -> list[str]:
    width = np.dtype(request.dtype).itemsize
    name = _original_name(request.view.tokenizer) or os.path.abspath(
        request.path(fs.EXPORTED_TOKENIZER)
    )
    if "|" in name or "\n" in name:
        raise TokenmillError(f"datatrove's metadata cannot name {name!r}. Choose another output.")
    several = len(request.splits) > 1
    for split, view in request.splits.items():
        folder = request.folder / split if several else request.folder
        _write(view, folder / f"{split}.ds", request.dtype, f"{name}|{width}")
    if several:
        _link_from_the_top(request.folder)
    trained = request.path("train") if several else request.shown
    return [
        "from datatrove.utils.dataset import DatatroveFolderDataset",
        f"data = DatatroveFolderDataset({trained!r}, seq_len=2048, token_size={width})",
        f"# With nanotron: dataset_folder: {json.dumps(trained, ensure_ascii=False)}",
    ]


def _write(view: View, path: Path, dtype: str, heading: str) -> None:
    path.parent.mkdir(exist_ok=True)
    write_ids(view, path, dtype)
    ends = view.lengths.cumsum().astype("<u8")
    path.with_suffix(".ds.index").write_bytes(ends.data)
    tokens = int(ends[-1])
    path.with_suffix(".ds.metadata").write_bytes(os.fsencode(f"{heading}\n{tokens}\n{tokens:,} T"))


def _link_from_the_top(folder: Path) -> None:
    """For scripts that open `train.ds` in the export's own folder."""
    with suppress(OSError):  # a file system without links
        for path in sorted((folder / "train").iterdir()):
            (folder / path.name).symlink_to(f"train/{path.name}")


def _original_name(tokenizer: TokenizerSpec) -> str | None:
    """The hub id or folder that it came from, if AutoTokenizer still finds it there, unchanged.

    That is better than a copy: nanotron refuses to mix exports whose metadata differ in the name.
    """
    folder = Path(tokenizer.name).expanduser()
    if folder.name == JSON_FILE:
        folder = folder.parent
    name = os.path.abspath(folder)
    try:
        if not folder.is_dir():
            where = hub.hub_name(tokenizer.name)
            if where is None or where.revision or where.subfolder:
                return None
            name = where.repo
            folder = hub.download(name, where, [JSON_FILE], cached=True)
        config = (folder / CONFIG_FILE).read_text() if (folder / CONFIG_FILE).exists() else ""
        names_a_class = "tokenizer_class" in config or (folder / "config.json").exists()
        original = read_tokenizer(folder)
        is_same = original.data == tokenizer.data and original.vocab_size == tokenizer.vocab_size
    except TokenmillError:
        return None
    return name if names_a_class and is_same and "|" not in name else None
