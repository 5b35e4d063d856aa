"""Annotating a corpus: find the shards that lack a group's file, make those, and commit."""

import logging
import os
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from tokenmill import fs
from tokenmill.annotating.benchmarks import Benchmark, read_benchmarks
from tokenmill.annotating.job import AnnotateJob
from tokenmill.annotating.requests import (
    ColumnRequest,
    groups_needed_by,
    overlap_request,
    requests_of,
)
from tokenmill.annotating.score_check import check_stored_scores
from tokenmill.annotating.stored_benchmarks import StoredBenchmarks
from tokenmill.base.errors import TokenmillError, plural
from tokenmill.dedup.groups import pairs_folder
from tokenmill.dedup.search import find_pairs
from tokenmill.dedup.signatures import SignatureReader
from tokenmill.documents.columns import kept_names, read_column
from tokenmill.documents.stored import Documents
from tokenmill.documents.view import View
from tokenmill.jobs.runner import run_job
from tokenmill.select.contamination import GROUP, benchmark_hits
from tokenmill.select.opening import open_view
from tokenmill.settings.annotation import (
    AnnotationSettings,
    ColumnSettings,
    annotation_stamps,
)
from tokenmill.settings.checks import check_keys
from tokenmill.settings.recipe import Recipe
from tokenmill.settings.recipe_file import names_recipe, read_recipe
from tokenmill.settings.setting import settings_in
from tokenmill.store.lock import locked
from tokenmill.store.reader import CorpusReader

log = logging.getLogger("tokenmill")


@dataclass
class Annotated:
    """What one run of `annotate` did."""

    columns: list[str]
    shards: int = 0
    shards_read: int = 0
    hits: dict[str, int] | None = None
    """How many documents hold an item of each benchmark."""
    benchmarks: list[str] | None = None
    """The names of all the benchmarks that the corpus now has, if the run concerned those."""


class ColumnPlan(NamedTuple):
    """The columns to make, and how."""

    settings: AnnotationSettings
    requests: list[ColumnRequest]
    benchmarks: list[Benchmark]
    """Those that the settings name, which are added to the ones that a corpus has."""
    stamp: str | None = None
    """If a recipe's [annotate] names the benchmarks, its stamp for them."""

    @staticmethod
    def of(settings: AnnotationSettings) -> "ColumnPlan":
        requests = requests_of(settings)
        benchmarks = read_benchmarks(settings.benchmarks()) if settings.against else []
        return ColumnPlan(settings, requests, benchmarks)


def run_annotation(
    corpus: View | str | os.PathLike[str], given: Mapping[str, Any], progress: bool | str
) -> Annotated:
    """Make the columns that are named or, if none is, those that the corpus's recipe needs.

    With none named, it also searches any new shards for the benchmarks that the corpus has.
    """
    check_keys(given, settings_in(AnnotationSettings), "the options")
    view = corpus if isinstance(corpus, View) else open_view(corpus, check_columns=False)
    plan = None
    if not any(given.get(name) for name in settings_in(ColumnSettings) if name != "overwrite"):
        table = {}
        if not isinstance(corpus, View) and names_recipe(corpus):
            table = read_recipe(fs.location(corpus)).annotate
        kept = [name for store in view.documents.stores for name in kept_names(store)]
        if all(store.columns.committed(GROUP) for store in view.documents.stores):
            given = {**given, "stored_benchmarks": True}
        plan = plan_recipe_columns(view.recipe, table, kept, given)
    return make_columns(view, plan or ColumnPlan.of(AnnotationSettings(**given)), progress)


def plan_recipe_columns(
    recipe: Recipe, table: Mapping[str, Any], kept: Collection[str], given: Mapping[str, Any]
) -> ColumnPlan | None:
    """Plan the columns of a recipe's [annotate] table, and those that its filters need.

    `kept` are the fields that the build keeps. `given` are further options, such as `workers`.
    Returns None if there is no column to make.
    """
    options = {**table, **groups_needed_by(recipe, kept)}
    if not any(value for key, value in options.items() if key != "overwrite"):
        return None
    settings = AnnotationSettings(**options | {key: value for key, value in given.items() if value})
    stamps = annotation_stamps(table)
    plan = ColumnPlan.of(settings)
    _check_kept(plan.requests, kept)
    for request in (request for request in plan.requests if request.name in stamps):
        request.group["stamp"] = stamps[request.name]
    return plan._replace(stamp=stamps.get(GROUP))


def _check_kept(requests: list[ColumnRequest], kept: Collection[str]) -> None:
    if taken := [name for each in requests for name in each.group["columns"] if name in kept]:
        raise TokenmillError(
            f"The corpus keeps a field {taken[0]!r}. Choose another name for the column."
        )
    for column in (each.scores for each in requests if each.scores):
        column.check_kept(kept)


def make_columns(view: View, plan: ColumnPlan, progress: bool | str) -> Annotated:
    """Annotate every stored document of the view's corpora."""
    settings = plan.settings
    done = Annotated([])
    for store in view.documents.stores:
        _check_kept(plan.requests, kept_names(store))
        with locked(store.folder, settings.share):
            _annotate_store(store, plan, done, progress)
    if done.benchmarks and not settings.share:
        done.hits = benchmark_hits(view)
    return done


def _annotate_store(
    store: CorpusReader, plan: ColumnPlan, done: Annotated, progress: bool | str
) -> None:
    """Make one corpus's columns, and add what was done to `done`."""
    settings = plan.settings
    stored = StoredBenchmarks(store)
    overlap = None
    if settings.searches_benchmarks:
        overlap = _plan_search(stored, plan)
        done.benchmarks = [benchmark.name for benchmark in stored.benchmarks]
    requests = [*plan.requests, *([overlap] if overlap else [])]
    done.columns = [name for request in requests for name in request.group["columns"]]
    _check_kept(requests, kept_names(store))
    check_stored_scores(store, plan.requests, settings)
    job = AnnotateJob(store, requests, settings)
    run_job(job, settings.workers, settings.ray, progress)
    done.shards += len(store.shards)
    done.shards_read += job.shards_read
    if settings.share:
        return
    with stored.committing() if settings.searches_benchmarks else nullcontext():
        job.commit()
    if settings.near_duplicates:
        _compare(store, settings, progress)


def _plan_search(stored: StoredBenchmarks, plan: ColumnPlan) -> ColumnRequest | None:
    """Update a corpus's list of benchmarks, and return the search for them, if any is left."""
    given = plan.settings.remove_benchmark or []
    removed = [given] if isinstance(given, str) else given
    stored.update(plan.benchmarks, removed, plan.stamp)
    if not stored.benchmarks:
        if not removed:
            raise TokenmillError("The corpus has no stored benchmark. Give one with --against.")
        return None
    request = overlap_request(stored.benchmarks)
    request.group["benchmarks"] = stored.listed()
    if stored.stamp:
        request.group["stamp"] = stored.stamp
    return request


def _compare(store: CorpusReader, settings: AnnotationSettings, progress: bool | str) -> None:
    """Find and store the pairs of near-duplicates, from the signatures that were just made."""
    folder = pairs_folder(store)
    parent, _, current = folder.rpartition("/")
    for name in set(fs.folders(parent)) - {current}:  # pairs of an earlier state of the corpus
        fs.remove_folder(f"{parent}/{name}")
    signatures = SignatureReader([store])
    find_pairs(signatures, folder, settings.workers, settings.ray, progress, settings.overwrite)
    if count := int(read_column(Documents([store]), "near.unspelled").values.sum()):
        log.warning(
            "The tokenizer cannot spell much of %s. With no signature, each is kept "
            "by --near. To compare them, build with a byte-level tokenizer.",
            plural(count, "document"),
        )
