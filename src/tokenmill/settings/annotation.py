"""The settings of `annotate`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tokenmill.errors import TokenmillError
from tokenmill.settings.build import ClusterSettings, WorkerSettings
from tokenmill.settings.checks import check_types, check_values
from tokenmill.settings.setting import group, option
from tokenmill.settings.values import add_column


@group
class ColumnSettings:
    """Columns to make"""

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


@dataclass(frozen=True, init=False, repr=False, eq=False)
class _Corpus:
    corpus: Any


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class AnnotationCall(AnnotationSettings, _Corpus):
    """The parameters of `tokenmill.annotate`."""

    progress: bool = False
