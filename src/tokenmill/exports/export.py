"""Choosing, mixing and packing documents, and handing them to a format."""

import logging
import os
from dataclasses import dataclass, fields
from importlib import import_module
from typing import Any

from tokenmill import fs
from tokenmill.corpus.mixing import MixedRows, Share, log_repeats, mix_documents
from tokenmill.corpus.rows import PackedRows, Packing, Rows, pack
from tokenmill.corpus.selection import Corpora, Selection, choose
from tokenmill.corpus.view import View
from tokenmill.errors import TokenmillError, check_at_least, check_choice
from tokenmill.exports.request import ExportRequest
from tokenmill.exports.staging import staged
from tokenmill.packing.plan import Account
from tokenmill.sources.source import check_keys

_TABLES = ("parquet", "datasets")
FORMATS = (*_TABLES, "megatron", "nanogpt", "llmc", "datatrove", "olmo")
_KEEP_MASKS = (*_TABLES, "olmo")


@dataclass
class Exported:
    splits: dict[str, tuple[int, int]]
    """Each one's documents or rows, and tokens."""
    left_out: dict[str, int]
    """Documents, by the step of the selection that left them out."""
    mixture: dict[str, Share]
    packing: list[Account]
    load: list[str]
    """Lines of Python that open the export."""


def export(
    corpora: Corpora,
    output: str | os.PathLike[str],
    format: str,
    *,
    seq_len: int | None = None,
    packing: str | None = None,
    ctx_len: int | None = None,
    overflow: str | None = None,
    tail: str | None = None,
    offsets: bool = False,
    drop_mask: bool = False,
    shard_tokens: int = 10**8,
    overwrite: bool = False,
    **selecting: Any,
) -> Exported:
    """Write corpora into the folder `output`, as a trainer reads them. Options are the flags."""
    check_choice("--format", format, FORMATS)
    check_at_least("--shard-tokens", shard_tokens, 1)
    check_keys(selecting, [field.name for field in fields(Selection)], "the options")
    if seq_len is None and (packing or ctx_len or overflow or tail or offsets):
        raise TokenmillError(
            "--packing, --ctx-len, --overflow, --tail and --offsets need --seq-len."
        )
    if seq_len is not None and format not in _TABLES:
        raise TokenmillError(
            f"{format} holds documents, which its trainer cuts into rows. Leave out --seq-len."
        )
    selection = Selection(**selecting)
    chosen = choose(corpora, selection, recipe_weights=True)
    seed = selection.seed
    splits = {"train": chosen.train} | (
        {"validation": chosen.validation} if chosen.validation else {}
    )
    has_chats = any(view.is_chat.any() for view in splits.values())
    if has_chats and not drop_mask and format not in _KEEP_MASKS:
        raise TokenmillError(
            f"{format} cannot hold the chats' loss masks, so every token would be trained. Choose "
            f"one of {', '.join(_KEEP_MASKS)}, or pass --drop-mask."
        )
    known = [store.manifest["tokenizer"] for store in chosen.train.documents.stores]
    if format in ("llmc", "olmo") and len({str((k["prefix"], k["suffix"])) for k in known}) > 1:
        raise TokenmillError(
            f"{format} needs one token between documents, and these corpora differ in BOS or EOS."
        )
    if format not in _TABLES and not all(k["suffix"] for k in known):
        logging.getLogger("tokenmill").warning(
            "The corpus was built with --no-eos, and %s expects one.", format
        )

    def ordered(view: View) -> View:
        return view.where(View.order, seed) if selection.shuffle else view

    packed: list[PackedRows] = []

    def rows_of(view: View, length: int) -> PackedRows:
        how = Packing(length, packing, ctx_len, overflow or "split", tail or "pad", seed)
        packed.append(pack(ordered(view), how))
        return packed[-1]

    parts = list(chosen.ingredients.values())
    shares: list[Share] = []
    rows: dict[str, Rows] = {}
    if seq_len is None:
        if parts:
            splits["train"], shares = mix_documents(parts, chosen.weights, selection.tokens, seed)
        splits = {name: ordered(view) for name, view in splits.items()}
        sizes = {name: (len(view), int(view.lengths.sum())) for name, view in splits.items()}
    else:
        if parts:  # packed first, so that the weights hold for what is left
            mixed = MixedRows(
                [rows_of(part, seq_len) for part in parts], chosen.weights, selection.tokens, seed
            )
            rows["train"] = mixed
            shares = mixed.shares
        rows |= {name: rows_of(view, seq_len) for name, view in splits.items() if name not in rows}
        sizes = {name: (len(each), each.tokens) for name, each in rows.items()}
    for name, (count, _) in sizes.items():
        if not count:
            raise TokenmillError(f"The {name} split would be empty. Give it more tokens.")
    if shares:
        log_repeats(shares, logging.DEBUG)
    write = getattr(
        import_module(f"tokenmill.exports.{'tables' if format in _TABLES else format}"), format
    )
    shown = fs.location(output).rstrip("/") or "/"
    with staged(shown, overwrite) as folder:
        load = write(
            ExportRequest(
                folder,
                shown,
                chosen.train,
                splits,
                rows,
                has_chats and not drop_mask,
                offsets,
                shard_tokens,
            )
        )
    mixture = dict(zip(chosen.ingredients, shares, strict=True))
    return Exported(sizes, chosen.left_out, mixture, [each.account for each in packed], load)
