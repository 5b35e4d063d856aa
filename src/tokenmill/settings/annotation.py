"""The settings of `annotate`, which adds columns of facts about each document to a corpus."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tokenmill.base.errors import TokenmillError
from tokenmill.settings.build import ClusterSettings, WorkerSettings
from tokenmill.settings.checks import check_types, check_values
from tokenmill.settings.file_identity import file_identity
from tokenmill.settings.fingerprint import fingerprint
from tokenmill.settings.inputs import as_sources
from tokenmill.settings.scores import ScoreSpec
from tokenmill.settings.setting import group, option
from tokenmill.settings.source import Source
from tokenmill.settings.values import add_column


@group
class ColumnSettings:
    """Columns to make"""

    near_duplicates: bool = option(
        False, "find the pairs of documents that are nearly the same, so that --near can drop them"
    )
    quality: bool = option(
        False, "measure each document's quality signals, which --rules filters on"
    )
    language: bool = option(False, "detect each document's language")
    against: Any = option(
        None,
        "find the documents that contain an item of this benchmark, which can be any input that"
        " a build reads; it adds to the benchmarks of earlier runs",
        metavar="INPUT",
        repeats=True,
    )
    against_field: str | Sequence[str] | None = option(
        None,
        "the field that holds the text of a benchmark's item; give it once for all benchmarks, "
        "or once for each",
        metavar="PATH",
        otherwise="text",
        repeats=True,
    )
    columns: Mapping[str, Callable[[list[str]], Any] | str] | None = option(
        None,
        "make the column NAME from fasttext:MODEL.bin#LABEL, from transformers:MODEL[#LABEL], from "
        "SCORES.parquet#COLUMN by id, or with FILE.py:FUNCTION, which takes a list of texts and "
        "returns a number for each; repeatable",
        flags=["--column"],
        metavar="NAME=SCORER",
        gather=add_column,
    )
    overwrite: bool = option(
        False,
        "compute the columns again even if they exist, for example after a change to a file "
        "that your function opens",
    )


@group
class StoredBenchmarkSettings:
    """The benchmarks of earlier runs"""

    stored_benchmarks: bool = option(
        False, "search new shards for the benchmarks that the corpus has, without their files"
    )
    remove_benchmark: str | Sequence[str] | None = option(
        None,
        "forget the benchmark of this name, so that its items drop no document",
        metavar="NAME",
        repeats=True,
    )


ANNOTATION_GROUPS = (ColumnSettings, StoredBenchmarkSettings, WorkerSettings, ClusterSettings)


@dataclass(frozen=True, kw_only=True)
class AnnotationSettings(StoredBenchmarkSettings, ClusterSettings, WorkerSettings, ColumnSettings):
    """All the settings of one run of `annotate`, checked when the object is made."""

    def __post_init__(self) -> None:
        check_types(AnnotationSettings, vars(self))
        check_values(self)
        if self.share and self.overwrite:
            raise TokenmillError("With --part-of, --overwrite would remove the other shares' work.")
        if self.against_field and not self.against:
            raise TokenmillError("--against-field needs --against.")

    @property
    def searches_benchmarks(self) -> bool:
        return bool(self.against or self.stored_benchmarks or self.remove_benchmark)

    def benchmarks(self) -> list[Source]:
        """Return a Source for each benchmark in `against`, with its `against_field` applied."""
        given = self.against if isinstance(self.against, list | tuple) else [self.against]
        specs = [each if isinstance(each, Source | Mapping) else {"path": each} for each in given]
        fields = [self.against_field] if isinstance(self.against_field, str) else self.against_field
        if not fields or len(fields) == 1:
            return as_sources(specs, {"field": fields[0]} if fields else {})
        if len(fields) != len(specs) or any(isinstance(each, Source) for each in specs):
            raise TokenmillError("Give --against-field once, or once for each path of --against.")
        return as_sources([{"field": f, **each} for f, each in zip(fields, specs, strict=True)], {})  # type: ignore[dict-item]


def annotation_stamps(table: Mapping[str, Any]) -> dict[str, str]:
    """Return a hash for each group of columns in a recipe's [annotate] that depends on files.

    The hash covers the group's settings and the content of its files, so it changes if either does.
    Those groups are the columns from the user's functions, and the overlap with benchmarks.
    """
    functions = {
        name: str(function).rpartition(":")[::2]
        for name, function in table.get("columns", {}).items()
        if not isinstance(function, ScoreSpec)
    }
    stamps = {
        name: fingerprint([file_identity(path), function])
        for name, (path, function) in functions.items()
    }
    if against := table.get("against"):
        benchmarks = [each | {"path": file_identity(each.get("path"))} for each in against]
        stamps["overlap"] = fingerprint([benchmarks, table.get("against_field")])
    return stamps


def stale_columns(table: Mapping[str, Any], stored: Mapping[str, str]) -> list[str]:
    """Return the groups that were not made from a recipe's [annotate] and its files as they are.

    `stored` has the stamp of each group that the corpus has.
    """
    stamps = annotation_stamps(table)
    stale = [name for name, stamp in stamps.items() if stored.get(name, stamp) != stamp]
    for name, spec in table.get("columns", {}).items():
        if isinstance(spec, ScoreSpec) and name in stored and not spec.agrees_with(stored[name]):
            stale.append(name)
    return stale


@dataclass(frozen=True, init=False, repr=False, eq=False)
class _Corpus:
    corpus: Any


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class AnnotationCall(AnnotationSettings, _Corpus):
    """The parameters of `tokenmill.annotate`."""

    progress: bool = False
