"""From the sources of any command to its parts, be they files, datasets, corpora or objects.

A source that is a corpus goes through its filters, and then becomes one source for each of its own:

    tokenmill build raw -o clean --rules gopher      raw has the sources `web` and `code`
    clean has the sources `web` and `code`           without the documents that the rules dropped

Their parts have no files. Each has a provider (`reader.py`) that gives the records instead.
"""

import logging
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import xxhash

from tokenmill import fs
from tokenmill.base.errors import TokenmillError, plural
from tokenmill.documents.view import View, ViewAsPath
from tokenmill.inputs.copies import Copies
from tokenmill.inputs.files import split_extension
from tokenmill.inputs.listing import data_beside_corpus
from tokenmill.inputs.parts import Part
from tokenmill.inputs.plan import plan_copies, plan_files
from tokenmill.origins.ancestry import builds_of, is_arranged
from tokenmill.origins.inheritance import (
    free_name,
    inherit,
    lost_amounts,
    lost_mixes,
    member_weights,
    members_of,
)
from tokenmill.origins.reader import ReadingRules
from tokenmill.records.content import reshapes_records
from tokenmill.records.ids import settings_that_need_text
from tokenmill.select.deferred import DividedFilters, divide_filters
from tokenmill.select.filtering import Filtered, apply_filters
from tokenmill.select.opening import open_view
from tokenmill.select.weights import follows_stages
from tokenmill.settings.filters import CorpusInputSettings, filters_of
from tokenmill.settings.in_memory import InMemory
from tokenmill.settings.inputs import Inputs
from tokenmill.settings.recipe_file import Arguments, resolve
from tokenmill.settings.selection import Filters
from tokenmill.settings.setting import flag, non_default_settings, pick_settings, settings_in
from tokenmill.settings.source import Source, is_dataset
from tokenmill.settings.source_groups import FileSettings
from tokenmill.settings.stages import Schedule
from tokenmill.store.manifest import MANIFEST, UNFINISHED, MadeFrom, read_ours
from tokenmill.store.reader import CorpusReader
from tokenmill.store.writer import has_shards
from tokenmill.tokenizer.spec import TokenizerSpec

log = logging.getLogger("tokenmill")
_ONLY_FOR_FILES = settings_in(FileSettings).keys() - {"on_error", "max_record_bytes"}
_ONLY_FOR_FIELDS = {"dialect", "roles", "train_keys", "placeholder"}


@dataclass
class InputPlan:
    """The sources that a command reads, and their parts in order."""

    sources: list[Source] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    passed_over: list[list[str]] = field(default_factory=list)
    """For each source, the files that were found and are not read."""
    made_from: list[MadeFrom | None] = field(default_factory=list)
    """For each source, the corpus that it comes from, if it comes from one."""
    parents: list[CorpusReader] = field(default_factory=list)
    date: str | None = None
    """The date that the chat template of a corpus among the inputs was given."""
    schedule: Schedule | None = None
    """The stages of the corpus that is the only input."""
    lost_mixes: list[str] = field(default_factory=list)
    """An error message for each input whose weights or stages a new corpus could not keep."""
    copies: Copies = field(default_factory=Copies)
    """The files of the sources that are in memory. Temporary ones last as long as the plan."""


def plan_inputs(
    sources: Sequence[Source],
    output: str | None = None,
    tokenizer: TokenizerSpec | None = None,
    own_columns: Collection[str] = (),
    copies: Copies | None = None,
) -> InputPlan:
    """List each source's files or documents, and divide them into parts.

    `output` is where the command writes, which is never read. With the `tokenizer` of a build, a
    document that the same tokenizer built from ids can keep them. `own_columns` are the groups of
    columns that the build's recipe makes from files of its own. Data in memory is written by
    `copies`, or else to temporary files.
    """
    corpora = [_corpora_in(source, output) for source in sources]
    _check_options(sources, list(map(bool, corpora)))
    taken = {source.name or "" for source, views in zip(sources, corpora, strict=True) if not views}
    plan = InputPlan(copies=copies or Copies())
    for source, views in zip(sources, corpora, strict=True):
        if views:
            is_only_input = len(sources) == 1
            filters = divide_filters(source, own_columns, is_only_input)
            _add_corpus(plan, source, views, filters, taken, tokenizer, is_only_input)
        else:
            passed_over: list[str] = []
            if isinstance(source.path, InMemory):
                source, parts = plan_copies(len(plan.sources), source, plan.copies)
            else:
                parts, passed_over = plan_files(len(plan.sources), source, output)
            plan.sources.append(source)
            plan.parts += parts
            plan.passed_over.append(passed_over)
            plan.made_from.append(None)
    return plan


def resolve_filtered(
    inputs: Inputs, given: Mapping[str, Any], also: Iterable[str] = ()
) -> Arguments:
    """Resolve the arguments of a command that reads text but stores no corpus, such as `chunk`.

    Filters choose among stored documents, and only a build cuts repeats. So a recipe that has
    either is read through its corpus.
    """
    arguments = resolve(inputs, given, also)
    file = arguments.recipe_file

    def needs_own_corpus(source: Source) -> bool:
        if source.sample or source.cut_repeats or not _corpora_in(source, None, quiet=True):
            return True
        is_only_input = len(arguments.sources) == 1
        return bool(file and divide_filters(source, file.own_columns, is_only_input).stored)

    choosing = (
        source
        for source in arguments.sources
        if filters_of(source)
        or source.sample
        or source.source is not None
        or (source.cut_repeats and given.get("filters") is not False)
    )
    source = next(filter(needs_own_corpus, choosing), None)
    if source is None:
        trained = [source for source in arguments.sources if source.validation != 1]
        return arguments._replace(sources=trained or arguments.sources)
    if arguments.recipe_file is None:
        raise TokenmillError(
            f"Source {source.name!r} is not a corpus, and filters and `cut_repeats` work on "
            "a corpus's documents. Build it with any tokenizer, and give that corpus as the input."
        )
    name = fs.redact_url(arguments.recipe_file.path)
    try:
        view = open_view(arguments.recipe_file.path, given.get("filters") is not False)
    except TokenmillError as error:
        raise TokenmillError(
            f"The filters of {name} choose among the documents of its corpus, which is not ready. "
            f"{error} Any --tokenizer will do for that build. To read every record instead, pass "
            "--no-filters."
        ) from None
    # The corpus has been built with the rest of the recipe's settings.
    sources = resolve([{"path": ViewAsPath(view)}], pick_settings(Source, given)).sources
    return arguments._replace(sources=sources)


def _check_options(sources: Sequence[Source], is_corpus: Sequence[bool]) -> None:
    """Refuse an option that none of the sources which have it can use."""
    usable: dict[str, bool] = {}
    for source, corpus in zip(sources, is_corpus, strict=True):
        unusable = settings_in(CorpusInputSettings).keys() - {"filters"}
        if corpus:
            unusable = _ONLY_FOR_FILES | (set() if reshapes_records(source) else _ONLY_FOR_FIELDS)
        for name in non_default_settings(source):
            usable[name] = usable.get(name, False) or name not in unusable
    for name in (name for name, can_be_used in usable.items() if not can_be_used):
        spelling = (settings_in(Source)[name].flags or [flag(name)])[0]
        if name in settings_in(CorpusInputSettings):
            raise TokenmillError(f"{spelling} is for an input that is a corpus. Leave it out.")
        raise TokenmillError(
            f"{spelling} is for reading files, and the input is a corpus. Leave it out."
        )


def _corpora_in(source: Source, output: str | None, quiet: bool = False) -> list[View]:
    """Open the corpora that a source names. Return nothing if it names files."""
    if is_dataset(source) or isinstance(source.path, InMemory):
        return []
    paths = [source.path] if isinstance(source.path, str | os.PathLike) else list(source.path)
    views = [
        view for path in paths if (view := _corpus_at(path, source, output, quiet)) is not None
    ]
    if 0 < len(views) < len(paths):
        raise TokenmillError(
            f"{views[0].documents.name} is a corpus, and other inputs beside it are not. Make it "
            "a source of its own, in a recipe."
        )
    for view in views:
        if output and fs.absolute(output) in view.documents.first_numbers:
            raise TokenmillError(f"The output {view.documents.name} is the input. Choose another.")
    return views


def _corpus_at(
    path: str | os.PathLike[str], source: Source, output: str | None, quiet: bool
) -> View | None:
    if isinstance(path, ViewAsPath):
        return path.view
    folder = fs.location(path).rstrip("/")
    if folder.lower().endswith(".toml") and not (source.source_files or source.input_format):
        raise TokenmillError(
            f"{fs.redact_url(folder)} is a recipe, and cannot be a source. Name the folder of its "
            "corpus."
        )
    if not _holds_corpus(folder):
        return None
    data = data_beside_corpus(folder)
    if not data:
        return View.at(folder)
    if not quiet and not (output and fs.absolute(folder) == fs.absolute(output)):
        log.warning(
            "%s holds a corpus, which is passed over, as it holds data too (%s).",
            *(fs.redact_url(folder), fs.first_few_names(data)),
        )
    return None


def _holds_corpus(folder: str) -> bool:
    """Tell whether a path is a corpus.

    A damaged or unfinished one counts, so that opening it says so.
    """
    if fs.is_url(folder):
        if split_extension(folder)[0] or folder.startswith(("http", "hf:")) or "*" in folder:
            return False
    elif not os.path.isdir(folder):
        return False
    is_intact = any(read_ours(f"{folder}/{name}") for name in (MANIFEST, UNFINISHED))
    return is_intact or has_shards(folder)


def _add_corpus(
    plan: InputPlan,
    source: Source,
    views: list[View],
    filters: DividedFilters,
    taken: set[str],
    tokenizer: TokenizerSpec | None,
    is_only_input: bool,
) -> None:
    """Add a source, and its parts, for each source of the corpora that passes the filters."""
    filtered = _filter(source, views, filters.for_input)
    view = filtered.view
    members = list(members_of(view))
    names = {}
    for member, weight in zip(members, member_weights(source, views, members), strict=True):
        name = names[member.name] = free_name(source, member.name, len(members) == 1, taken)
        new_source = replace(inherit(source, member, name, weight), **filters.stored)
        rules = ReadingRules(
            preferred=view.documents.preferred,
            keeps_ids=_can_keep_ids(new_source, member.store, tokenizer),
            accepts_loss=source.decode,
            drops_sentinels=True,
        )
        if tokenizer and is_arranged(member.store.manifest["sources"][member.source]["settings"]):
            raise TokenmillError(
                f"Source {member.name!r} of {member.store.name} was built with `fim` or "
                "`group_by`, which do not carry over to a new corpus. Use them only in the last "
                "build, or name the other sources with --source."
            )
        providers = member.divider.divide(member.numbers, rules)
        plan.parts += [Part(len(plan.sources), (), provider) for provider in providers]
        plan.sources.append(new_source)
        plan.passed_over.append([])
        made_from = MadeFrom(
            name=source.name or "",
            corpus=fs.printable(view.documents.name),
            folder=fs.printable(fs.redact_url(member.store.folder)),
            filters=filters_of(source),
            weight=source.weight,
            left_out=filtered.left_out,
            ancestors=builds_of(member.store, member.source, rules.preferred),
        )
        if source.filters is False:
            made_from["unfiltered"] = True
        plan.made_from.append(made_from)
        plan.parents.append(member.store)
        plan.date = plan.date or member.store.manifest["date"]
    plan.lost_mixes += lost_amounts(view)
    can_keep_stages = is_only_input and source.weight is None and follows_stages(view)
    schedule = view.recipe.schedule if can_keep_stages else None
    if schedule and names.keys() >= set(schedule.weighted_sources):
        plan.schedule = schedule.renamed(names)
    else:
        plan.lost_mixes += lost_mixes(views, view, members)


def _filter(source: Source, views: list[View], filters: Mapping[str, Any]) -> Filtered:
    wanted = Filters(**filters, source=source.source, filters=source.filters)
    filtered = apply_filters(views, wanted)
    filtered.check_not_empty()
    filtered.log_warnings()
    log.info(
        "Reading %s of %s%s",
        plural(len(filtered.view), "document"),
        fs.printable(filtered.view.documents.name),
        f", without {filtered.chief_reasons}" if filtered.left_out else "",
    )
    return filtered


def _can_keep_ids(source: Source, store: CorpusReader, tokenizer: TokenizerSpec | None) -> bool:
    if tokenizer is None or settings_that_need_text(source):
        return False
    stored = store.manifest["tokenizer"]["files"].get(tokenizer.file)
    return stored == xxhash.xxh3_128_hexdigest(tokenizer.data)
