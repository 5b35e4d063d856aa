"""Choosing, mixing and packing documents, and handing them to a format."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import orjson
import xxhash

from tokenmill import fs
from tokenmill.base.errors import TokenmillError
from tokenmill.base.tokens import Kind
from tokenmill.documents.view import View
from tokenmill.exports.contents import Contents, contents_of
from tokenmill.exports.prompts import are_prompts
from tokenmill.exports.provenance import record_of, write_provenance
from tokenmill.exports.request import ExportRequest
from tokenmill.exports.staging import staged
from tokenmill.packing.plan import Account
from tokenmill.rows.middles import has_middles
from tokenmill.rows.mixing import Share, log_repeats
from tokenmill.rows.packed import check_trainable
from tokenmill.rows.runs import with_arguments
from tokenmill.rows.stage_accounts import StageAccount
from tokenmill.select.choice import Chosen, choose
from tokenmill.select.opening import open_views
from tokenmill.settings.checks import check_keys
from tokenmill.settings.export import ExportSettings
from tokenmill.settings.formats import EXPORT_FORMATS
from tokenmill.settings.setting import settings_in
from tokenmill.settings.stages import PACKING_KEYS, Schedule

log = logging.getLogger("tokenmill")
_IN_ORDER = (
    "# These are the stages in order. For a trainer that shuffles, export each with --stage NAME."
)


@dataclass
class Exported:
    """The summary of an export."""

    splits: dict[str, tuple[int, int]]
    """Each split's documents or rows, and tokens."""
    left_out: dict[str, int]
    """Documents, by the step of the selection that left them out."""
    mixture: dict[str, Share]
    packing: list[Account]
    load: list[str]
    """Lines of Python that open the export."""
    stages: list[StageAccount]
    """The stages that the files hold, if the export follows a recipe's stages."""

    @property
    def stage(self) -> StageAccount | None:
        """The one stage that was exported, if there is only one."""
        return self.stages[0] if len(self.stages) == 1 else None


def run_export(
    corpora: Sequence[View | str | os.PathLike[str]],
    output: str | os.PathLike[str],
    format: str,
    options: Mapping[str, Any],
    progress: bool | str,
    as_dataset: bool = False,
) -> Exported:
    """Choose the documents, lay them out, and have the format write them into a staged folder.

    With `as_dataset`, it writes only the training data, and leaves its sources in their order.
    """
    check_keys(options, settings_in(ExportSettings), "the options")
    settings = ExportSettings(output, format, **options)
    _check_shard_tokens(settings, options)
    opened = open_views(corpora, settings.filters)
    if opened and "seed" not in options:
        settings = replace(settings, seed=opened[0].recipe.seed)
    chosen = choose(opened, settings)
    if as_dataset:
        chosen.validation = None
    chosen.filtered.log_warnings()
    schedule = _schedule_for(chosen, settings, options)
    if schedule and EXPORT_FORMATS[format].holds_rows and not settings.columns:
        settings = replace(settings, seq_len=schedule.longest_row)
    _check_packing(settings)

    views = [chosen.train, *([chosen.validation] if chosen.validation else [])]
    masked = not settings.drop_mask and any(view.is_chat.any() for view in views)
    holds_pairs = _check_kinds(views, settings)
    _check_fit(format, chosen.train, masked)
    spec = EXPORT_FORMATS[format]
    if not (spec.holds_rows or spec.holds_records) and has_middles(chosen.train):
        logging.getLogger("tokenmill").warning(
            "A trainer that reads %s cuts its own rows, so a middle near the start of a row lacks "
            "its prefix or suffix. A parquet export with --seq-len keeps them together.",
            format,
        )
    contents = contents_of(chosen, settings, schedule, not as_dataset)
    sizes = contents.sizes
    for name, (count, _) in sizes.items():
        if not count:
            raise TokenmillError(f"The {name} split would be empty. Give it more tokens.")
    if contents.mixture:
        log_repeats(contents.mixture, logging.DEBUG)

    where = fs.location(output).rstrip("/") or "/"
    shown = fs.redact_url(where)
    load = []
    if fs.is_url(where) and not EXPORT_FORMATS[format].reads_urls:
        shown = shown.rpartition("/")[2]
        load = [f"# Its reader needs local files: first copy the export to ./{shown}"]
    record = record_of(settings, chosen.corpora, contents.splits, sizes)
    with staged(where, settings.overwrite, _resume_key(record, contents)) as destination:
        request = ExportRequest(
            replace(destination, workers=settings.workers, ray=settings.ray, progress=progress),
            shown,
            chosen.train,
            contents.splits,
            contents.rows,
            masked,
            holds_pairs,
            settings,
            contents.blend,
        )
        load += getattr(EXPORT_FORMATS[format].writer, format)(request)
        write_provenance(request, record)
    if len(contents.stages) > 1:
        load.append(_IN_ORDER)
    left_out = chosen.filtered.left_out
    return Exported(sizes, left_out, contents.mixture, contents.accounts, load, contents.stages)


def _schedule_for(
    chosen: Chosen, settings: ExportSettings, options: Mapping[str, Any]
) -> Schedule | None:
    """Return the stages that the export follows, with the options in place of their settings."""
    schedule = chosen.schedule(settings)
    if schedule is None and settings.stage is None:
        return None
    if settings.weights is False:
        raise TokenmillError("--no-weights sets the stages aside. Leave out that or --stage.")
    if settings.tokens is not None or settings.shuffle:
        raise TokenmillError(
            "The recipe's stages have their own budgets and order. Leave out --tokens and "
            "--shuffle, or set the stages aside with --no-weights or --weights."
        )
    # --stage may name a stage that needs only the one source which was chosen.
    schedule = schedule or next(filter(None, (c.recipe.schedule for c in chosen.corpora)), None)
    given = {key: options.get(key) for key in (*PACKING_KEYS, "seed")}
    schedule = with_arguments(schedule, given, chosen.train)
    if settings.columns and schedule.longest_row and EXPORT_FORMATS[settings.format].holds_rows:
        log.warning("With --columns, a stage is written as documents, not as packed rows.")
    return schedule


def _check_shard_tokens(settings: ExportSettings, options: Mapping[str, Any]) -> None:
    if "shard_tokens" not in options or settings.sharded:
        return
    if settings.format == "nanogpt":
        raise TokenmillError("nanoGPT reads one file. Leave out --shard-tokens, or export as llmc.")
    if settings.format in ("megatron", "datatrove", "olmo"):
        raise TokenmillError(
            f"--shard-tokens cuts {settings.format} into several files only with --sharded. Add "
            "that, or leave out --shard-tokens."
        )


def _check_packing(settings: ExportSettings) -> None:
    """Refuse the options of packed rows if no length was given, here or by the recipe."""
    options = settings.packing, settings.ctx_len, settings.overflow, settings.tail, settings.offsets
    if settings.seq_len is None and any(options):
        raise TokenmillError(
            "--packing, --ctx-len, --overflow, --tail and --offsets need --seq-len."
        )


def _resume_key(record: bytes, contents: Contents) -> str:
    """Hash all that could change a file, so that only the same export resumes an unfinished one.

    A view's `fingerprint` would not do, as two copies of a document differ in their origin.
    """
    digest = xxhash.xxh3_128(record)
    for view in contents.splits.values():
        digest.update(view.stored_fingerprint.encode())
    for store in next(iter(contents.splits.values())).documents.stores:
        digest.update(orjson.dumps(store.manifest))
        # A column that is made again can get other values from the same settings.
        digest.update(ascii(store.columns.versions()).encode())
    digest.update(ascii([rows.fingerprint() for rows in contents.rows.values()]).encode())
    return digest.hexdigest()


def _check_kinds(views: list[View], settings: ExportSettings) -> bool:
    """Refuse what the format would train wrongly. Return whether the export is a table of pairs."""
    format = EXPORT_FORMATS[settings.format]
    if format.holds_records:
        return False
    if format.holds_rows and settings.seq_len is None and are_prompts(views, settings):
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
    """Refuse documents whose masks or boundaries the format cannot hold."""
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
        log.warning("The corpus was built with --no-eos, and %s expects one.", name)
