"""Choosing, mixing and packing documents, and handing them to a format."""

import logging
import os
from dataclasses import dataclass, field
from typing import Any

from tokenmill import fs
from tokenmill.corpus.mixing import MixedRows, Share, log_repeats, mix_documents
from tokenmill.corpus.packed import PackedRows, Packing, check_trainable, pack
from tokenmill.corpus.rows import Rows
from tokenmill.corpus.selection import Chosen, Corpora, choose
from tokenmill.corpus.view import View
from tokenmill.errors import TokenmillError
from tokenmill.exports.provenance import write_provenance
from tokenmill.exports.request import ExportRequest
from tokenmill.exports.staging import staged
from tokenmill.packing.plan import Account
from tokenmill.settings.checks import check_keys
from tokenmill.settings.export import ExportCall, ExportSettings
from tokenmill.settings.formats import EXPORT_FORMATS
from tokenmill.settings.setting import settings_in, with_parameters_of
from tokenmill.tokens import Kind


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


@with_parameters_of(ExportCall)
def export(
    corpora: Corpora, output: str | os.PathLike[str], format: str, **options: Any
) -> Exported:
    """Write corpora into the folder `output`, as a trainer reads them.

    docs/settings.md describes each keyword.

        done = tokenmill.export("corpus", "out", "parquet", seq_len=2048, validation=0.01)
        print(*done.load, sep="\\n")  # the lines that open it
    """
    check_keys(options, settings_in(ExportSettings), "the options")
    settings = ExportSettings(output, format, **options)
    chosen = choose(corpora, settings, recipe_weights=True)
    for warning in chosen.filtered.warnings:
        logging.getLogger("tokenmill").warning("%s", warning)
    splits = {"train": chosen.train}
    if chosen.validation:
        splits["validation"] = chosen.validation
    masked = not settings.drop_mask and any(view.is_chat.any() for view in splits.values())
    holds_pairs = _check_kinds(list(splits.values()), settings)
    _check_fit(format, chosen.train, masked)
    if settings.seq_len is None:
        contents = _as_documents(splits, chosen, settings)
    else:
        contents = _as_rows(splits, chosen, settings, settings.seq_len)
    for name, (count, _) in contents.sizes.items():
        if not count:
            raise TokenmillError(f"The {name} split would be empty. Give it more tokens.")
    if contents.shares:
        log_repeats(contents.shares, logging.DEBUG)
    write = getattr(EXPORT_FORMATS[format].writer, format)
    shown = fs.location(output).rstrip("/") or "/"
    with staged(shown, settings.overwrite) as folder:
        request = ExportRequest(
            folder,
            shown,
            chosen.train,
            contents.splits,
            contents.rows,
            masked,
            holds_pairs,
            settings,
        )
        load = write(request)
        write_provenance(request, contents.sizes)
    mixture = dict(zip(chosen.ingredients, contents.shares, strict=True))
    return Exported(contents.sizes, chosen.filtered.left_out, mixture, contents.accounts, load)


def _check_kinds(views: list[View], settings: ExportSettings) -> bool:
    """Refuses what the format would train wrongly. Returns whether it is a table of pairs."""
    format = EXPORT_FORMATS[settings.format]
    if format.holds_records:
        return False
    if (
        format.holds_rows
        and settings.seq_len is None
        and all((v.kinds == Kind.PAIR).all() for v in views)
    ):
        return True
    for view in views:
        check_trainable(view)
    return False


def _check_fit(name: str, view: View, masked: bool) -> None:
    """Whether the format can hold these documents."""
    format = EXPORT_FORMATS[name]
    if masked and not format.holds_masks:
        others = ", ".join(
            other
            for other, each in EXPORT_FORMATS.items()
            if each.holds_masks and not each.holds_records
        )
        raise TokenmillError(
            f"{name} cannot hold the chats' loss masks, so every token would be trained. Choose "
            f"one of {others}, or pass --drop-mask."
        )
    tokenizers = [store.manifest["tokenizer"] for store in view.documents.stores]
    framings = {(tuple(each["prefix"]), tuple(each["suffix"])) for each in tokenizers}
    if format.has_one_separator and len(framings) > 1:
        raise TokenmillError(
            f"{name} needs one token between documents, and these corpora differ in BOS or EOS."
        )
    if not (format.holds_rows or format.holds_records) and not all(
        suffix for _, suffix in framings
    ):
        logging.getLogger("tokenmill").warning(
            "The corpus was built with --no-eos, and %s expects one.", name
        )


@dataclass
class _Contents:
    splits: dict[str, View]
    sizes: dict[str, tuple[int, int]]
    shares: list[Share]
    rows: dict[str, Rows] = field(default_factory=dict)
    accounts: list[Account] = field(default_factory=list)


def _ordered(view: View, settings: ExportSettings) -> View:
    return view.where(View.order, settings.seed) if settings.shuffle else view


def _as_documents(splits: dict[str, View], chosen: Chosen, settings: ExportSettings) -> _Contents:
    shares: list[Share] = []
    if ingredients := list(chosen.ingredients.values()):
        mixed, shares = mix_documents(ingredients, chosen.weights, settings.tokens, settings.seed)
        splits = splits | {"train": mixed}
    splits = {name: _ordered(view, settings) for name, view in splits.items()}
    sizes = {name: (len(view), int(view.lengths.sum())) for name, view in splits.items()}
    return _Contents(splits, sizes, shares)


def _as_rows(
    splits: dict[str, View], chosen: Chosen, settings: ExportSettings, seq_len: int
) -> _Contents:
    packing = Packing(
        seq_len,
        settings.packing,
        settings.ctx_len,
        settings.overflow or "split",
        settings.tail or "pad",
        settings.seed,
    )
    contents = _Contents(splits, {}, [])

    def packed(view: View) -> PackedRows:
        rows = pack(_ordered(view, settings), packing)
        contents.accounts.append(rows.account)
        return rows

    for name, view in splits.items():
        if name == "train" and chosen.ingredients:
            # Packed first, so that the weights hold for what is left.
            ingredients = list(map(packed, chosen.ingredients.values()))
            mixed = MixedRows(ingredients, chosen.weights, settings.tokens, settings.seed)
            contents.rows[name] = mixed
            contents.shares = mixed.shares
        else:
            contents.rows[name] = packed(view)
        contents.sizes[name] = (len(contents.rows[name]), contents.rows[name].tokens)
    return contents
