"""The settings of `annotate`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tokenmill.errors import TokenmillError
from tokenmill.settings.build import ClusterSettings, WorkerSettings
from tokenmill.settings.checks import check_types, check_values
from tokenmill.settings.inputs import as_sources
from tokenmill.settings.setting import group, option
from tokenmill.settings.source import Source
from tokenmill.settings.values import add_column


@group
class ColumnSettings:
    """Columns to make"""

    near_duplicates: bool = option(False, "signatures, and the pairs that are alike, for --near")
    quality: bool = option(False, "the signals that --rules compare")
    language: bool = option(False, "each document's language")
    against: Any = option(
        None, "find the items of this benchmark, which is any input", metavar="INPUT", repeats=True
    )
    against_field: str | None = option(
        None, "the field that holds an item's text", metavar="PATH", otherwise="text"
    )
    columns: Mapping[str, Callable[[list[str]], Any] | str] | None = option(
        None,
        "from a function that gives a number for each of a list of texts; repeatable",
        flags=["--column"],
        metavar="NAME=FILE.py:FUNCTION",
        gather=add_column,
    )
    overwrite: bool = option(
        False, "make them afresh, as when a file that a function opens has changed"
    )


ANNOTATION_GROUPS = (ColumnSettings, WorkerSettings, ClusterSettings)


@dataclass(frozen=True, kw_only=True)
class AnnotationSettings(ClusterSettings, WorkerSettings, ColumnSettings):
    def __post_init__(self) -> None:
        check_types(AnnotationSettings, vars(self))
        check_values(self)
        if self.share and self.overwrite:
            raise TokenmillError("With --part-of, --overwrite would remove the other shares' work.")
        if self.against_field and not self.against:
            raise TokenmillError("--against-field needs --against.")

    def benchmarks(self) -> list[Source]:
        """Each path is one."""
        given = self.against if isinstance(self.against, list | tuple) else [self.against]
        own = [each if isinstance(each, Source | Mapping) else {"path": each} for each in given]
        return as_sources(own, {"field": self.against_field} if self.against_field else {})


@dataclass(frozen=True, init=False, repr=False, eq=False)
class _Corpus:
    corpus: Any


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class AnnotationCall(AnnotationSettings, _Corpus):
    """The parameters of `tokenmill.annotate`."""

    progress: bool = False
