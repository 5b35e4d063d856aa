"""The groups of columns that some settings ask for.

The driver needs only their keys. The annotators are loaded in the workers, side by side, as numba
and a vocabulary take seconds to load.
"""

import copy
import shlex
from collections.abc import Callable, Collection
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from tokenmill.annotating.annotator import Annotator
from tokenmill.annotating.batches import Decoder
from tokenmill.annotating.benchmarks import Benchmark
from tokenmill.annotating.scores.column import ScoreColumn
from tokenmill.annotating.scores.fasttext_column import FastTextColumn
from tokenmill.annotating.scores.joined_column import JoinedColumn
from tokenmill.annotating.scores.transformers_column import TransformersColumn
from tokenmill.base.errors import TokenmillError
from tokenmill.dedup import signatures
from tokenmill.documents.columns import NEAR_GROUP, NEAR_SIZE
from tokenmill.documents.document import Origin
from tokenmill.settings.annotation import AnnotationSettings
from tokenmill.settings.conditions import parse
from tokenmill.settings.fingerprint import fingerprint
from tokenmill.settings.functions import load_function
from tokenmill.settings.recipe import Recipe
from tokenmill.settings.rules import SIGNALS, rule_sets
from tokenmill.settings.scores import SPELLINGS, ScoreSpec, parse_scores
from tokenmill.store.columns import BUILT_IN, GROUP_NAME, ColumnGroup


class _BuiltIn(NamedTuple):
    """A group of columns that tokenmill can make, and where its annotator is."""

    module: str
    annotator: str
    library: str
    version: int
    """Raised when the same shard would get other values."""
    columns: list[str]


_GROUPS = {
    "near": _BuiltIn("minhash", "MinHash", "numba", 2, [signatures.COLUMN, "near.unspelled"]),
    "quality": _BuiltIn("quality", "Quality", "numba", 2, [f"quality.{name}" for name in SIGNALS]),
    "language": _BuiltIn("language", "Language", "pycld2", 2, ["language.code", "language.share"]),
    "overlap": _BuiltIn(
        "overlap",
        "Overlap",
        "numba",
        2,
        [f"overlap.{n}" for n in ("share", "benchmark", "item", "text")],
    ),
}
_SCORE_COLUMNS: dict[str, type[ScoreColumn]] = {
    "fasttext": FastTextColumn,
    "transformers": TransformersColumn,
    "file": JoinedColumn,
}
_WITHOUT_WHEEL = {
    "pycld2": "That leaves it out on Python 3.14 and later, on Linux on Arm and on an Intel Mac, "
    "where it has no wheel. There, install a C++ compiler and run `pip install pycld2`, or "
    "annotate on another machine: selecting on the stored columns works anywhere.",
    "numba": "On an Intel Mac, that needs Python 3.13 or earlier.",
}


class ColumnRequest(NamedTuple):
    """A group of columns to make."""

    name: str
    group: ColumnGroup
    arguments: tuple[Any, ...] = ()
    """What its annotator is given after the decoder, or the annotator if it is a ScoreColumn."""

    @property
    def scores(self) -> ScoreColumn | None:
        """The column, if it comes from a model or from files of scores."""
        return next((each for each in self.arguments if isinstance(each, ScoreColumn)), None)

    def annotator(self, decoder: Decoder) -> Annotator[Any]:
        if self.scores:
            return copy.copy(self.scores)  # so that the request never holds a loaded model
        module, name = _GROUPS[self.name][:2] if self.name in _GROUPS else ("scorer", "Scorer")
        make = getattr(import_module(f"tokenmill.annotating.{module}"), name)
        annotator: Annotator[Any] = make(decoder, *self.arguments)
        return annotator


def groups_needed_by(recipe: Recipe, kept: Collection[str]) -> dict[str, bool]:
    """Return the switches of `annotate` that make the built-in columns which the filters read."""
    columns: set[str] = set()
    for name, value in recipe.every_filter():
        if name == "where":
            columns.update(parse(value, kept).columns)
        elif name == "unique_by":
            columns.add(NEAR_GROUP if value == "near" and value not in kept else value)
        elif name == "near":
            columns.add(NEAR_GROUP)
        elif name == "rules":
            columns.add("quality.words")
            if any(rules.scope not in ("", *recipe.names) for rules in rule_sets(value)):
                columns.add("language.code")
    columns.difference_update(kept)
    needed = {
        "near_duplicates": [NEAR_GROUP, NEAR_SIZE, *_GROUPS["near"].columns],
        "quality": _GROUPS["quality"].columns,
        "language": _GROUPS["language"].columns,
    }
    return {switch: True for switch, names in needed.items() if columns.intersection(names)}


def requests_of(settings: AnnotationSettings) -> list[ColumnRequest]:
    """Return the groups that the settings ask for, except `overlap`, which depends on the corpus.

    This loads the user's functions and looks for the libraries, so that a mistake in any of them
    is reported before work starts.
    """
    requests = [_user_column(*pair) for pair in (settings.columns or {}).items()]
    switches = {
        "near": settings.near_duplicates,
        "quality": settings.quality,
        "language": settings.language,
    }
    requests += [_built_in(name, BUILT_IN[name]) for name, is_on in switches.items() if is_on]
    if settings.against:
        _check_library("overlap")
    if not requests and not settings.searches_benchmarks:
        raise TokenmillError(
            "Say which columns to make: --near-duplicates, --quality, --language, --against or "
            "--column."
        )
    return requests


def overlap_request(benchmarks: list[Benchmark]) -> ColumnRequest:
    """Return the group that comes from searching for the items of these benchmarks."""
    items = [item for benchmark in benchmarks for item in benchmark.items]
    return _built_in("overlap", "--stored-benchmarks", items)


def _check_library(name: str) -> None:
    """Say how to install the library that a group needs, if it is missing."""
    library = _GROUPS[name].library
    if find_spec(library) is not None:
        return
    # The extra leaves out a library on the systems for which it has no wheel.
    raise TokenmillError(
        f"{BUILT_IN[name].split()[0]} needs {library}. Install it with: pip install "
        f"'tokenmill[curate]'. {_WITHOUT_WHEEL[library]}"
    )


def _built_in(name: str, flags: str, *arguments: Any) -> ColumnRequest:
    known = _GROUPS[name]
    _check_library(name)
    key = fingerprint([name, known.version, *arguments])
    return ColumnRequest(name, ColumnGroup(key=key, columns=known.columns, flags=flags), arguments)


def _user_column(
    name: str, function: Callable[[list[str]], Any] | str | ScoreSpec
) -> ColumnRequest:
    if not isinstance(name, str) or not GROUP_NAME.fullmatch(name):
        raise TokenmillError(f"A column's name is ASCII letters, digits and _, not {name!r}.")
    if name in BUILT_IN or name in ("origin", *Origin._fields):
        raise TokenmillError(f"tokenmill has columns of its own under {name!r}. Choose another.")
    if isinstance(function, str):
        function = parse_scores(function) or function
    if isinstance(function, ScoreSpec):
        return _score_column(_SCORE_COLUMNS[function.kind](name, function))
    spelling = function if isinstance(function, str) else "FILE.py:FUNCTION"
    if isinstance(function, str):
        function = load_function(function, "--column")
    if not callable(function):
        raise TokenmillError(
            f"Column {name!r} needs a function, or one of {SPELLINGS}, not {function!r}."
        )
    flags = f"--column {shlex.quote(f'{name}={spelling}')}"
    return ColumnRequest(
        name, ColumnGroup(key=fingerprint(function), columns=[name], flags=flags), (name, function)
    )


def _score_column(column: ScoreColumn) -> ColumnRequest:
    flags = f"--column {shlex.quote(f'{column.name}={column.spelling}')}"
    stamp = "-".join(column.stamp)
    group = ColumnGroup(key=column.key, columns=[column.name], flags=flags, stamp=stamp)
    return ColumnRequest(column.name, group, (column,))
