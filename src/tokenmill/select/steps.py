"""From filters to the steps of a selection.

A step is one test, with one reason for every document that it drops. `--where 'web:score>=3'
--rules c4 --unique` becomes these steps, which `take_steps` takes in order:

    order        reason                                 sources
    WHERE        failing web:score>=3                   web
    RULES        failing c4: quality.lorem_ipsum<=0     all
    RULES        failing c4: quality.curly_brackets<=0  all
    RULES        failing c4: quality.sentences>=5       all
    DUPLICATES   duplicates                             all
"""

import enum
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tokenmill.base.errors import MissingColumn, TokenmillError, did_you_mean
from tokenmill.base.tokens import Ints, Mask
from tokenmill.documents.columns import ColumnReader, Derived
from tokenmill.documents.view import View
from tokenmill.select import duplicates
from tokenmill.select.conditions import evaluate_condition, evaluate_rule, passes_threshold
from tokenmill.select.contamination import passes_decontamination
from tokenmill.select.sampling import in_sample
from tokenmill.select.searching import containing
from tokenmill.settings.conditions import Comparison, parse
from tokenmill.settings.edit_settings import has_line_edit
from tokenmill.settings.recipe import Recipe, RecipeSource
from tokenmill.settings.rules import UNEDITED_SIGNALS, rule_sets
from tokenmill.settings.selection import Filters

Test = Callable[[View], Mask]
_RULE_ADVICE_COLUMNS = (
    "language.code",
    "language.share",
    "quality.characters",
    "quality.stop_words",
)
"""The columns that show whether the quality rules have dropped other languages."""


class Order(enum.IntEnum):
    """When a step is taken. Duplicates go last, so the copy that is kept has passed the rest."""

    CHOICE = enum.auto()
    LENGTH = enum.auto()
    WHERE = enum.auto()
    RULES = enum.auto()
    BENCHMARKS = enum.auto()
    PHRASE = enum.auto()
    FUNCTION = enum.auto()
    DUPLICATES = enum.auto()
    FIRST_RECORD = enum.auto()
    NEAR = enum.auto()
    SAMPLE = enum.auto()


class Step(NamedTuple):
    order: Order
    reason: str
    """Why the documents that fail it are left out."""
    test: Test | None
    """Says which documents pass. None for a choice by position or name, which is already made."""
    value: Any = None
    """Its `Condition` or its similarity, for a report."""
    sources: Sequence[str] | None = None
    """It tests only the documents of these sources, and the others pass. None means all."""
    language: str | None = None
    """It tests only the documents in this language."""

    def within(self, sources: Collection[str]) -> "Step":
        """Return the step limited to some sources."""
        return self._replace(
            sources=[name for name in sources if self.sources is None or name in self.sources]
        )

    def scope_in(self, view: View, columns: ColumnReader) -> Ints:
        """Return the positions of the documents that it tests."""
        if self.sources is None:
            positions: Ints = np.arange(len(view))
        else:
            positions = view.positions_in_sources(self.sources)
        if self.language is None:
            return positions
        codes = columns.get("language.code").at(view.numbers[positions]).values
        return np.asarray(positions[codes == self.language])


class Loss(NamedTuple):
    """The documents that one step dropped. A document is lost to the first step that it fails."""

    step: Step
    dropped: View


def take_steps(
    view: View, steps: Sequence[Step], columns: ColumnReader
) -> tuple[View, Ints | slice, list[Loss]]:
    """Return the documents that pass every step, their positions in `view`, and the losses.

    A step looks only at its own sources' documents, so a recipe in which each of many sources has
    its own condition costs one pass in all.
    """
    if not steps:
        return view, slice(None), []
    _load_columns(steps, columns)
    passes = np.ones(len(view), bool)
    losses = []
    for step in steps:
        assert step.test is not None
        scope = step.scope_in(view, columns)
        tested = scope[passes[scope]]
        failing = tested[~step.test(view.take(tested))] if len(tested) else tested
        passes[failing] = False
        losses.append(Loss(step, view.take(failing)))
    kept = np.flatnonzero(passes)
    return view.take(kept), kept, losses


def _load_columns(steps: Sequence[Step], columns: ColumnReader) -> None:
    """Read all that the steps need in one pass. Of a quality rule, keep only each verdict."""
    names = [name for step in steps if step.order == Order.WHERE for name in step.value.columns]
    rules = [step.value.alternatives[0] for step in steps if step.order == Order.RULES]
    verdicts = {rule.text: Derived(rule.column, partial(passes_threshold, rule)) for rule in rules}
    if any(step.order == Order.BENCHMARKS for step in steps):
        names.append("overlap.share")
    columns.load([*names, *(_RULE_ADVICE_COLUMNS if rules else ())], verdicts)


def recipe_steps(recipe: Recipe, view: View, columns: ColumnReader) -> list[Step]:
    """Return the steps of a recipe's filters.

    Sources that have the same filter share one step, and so lose each other's duplicates too. But
    a source for validation loses nothing to one for training, whose copy must be the one to go.
    """
    trained = set(recipe.trained_names)
    steps = [
        step.within(side)
        for (name, value), sources in recipe.sources_by_filter().items()
        for step in _steps(Filters(**{name: value}), view, columns)
        for side in ([s for s in sources if s in trained], [s for s in sources if s not in trained])
        if side
    ]
    sampled = [source for source in recipe.stored_sources if source.sample]
    steps += [sample_step(source, recipe.seed).within([source.name]) for source in sampled]
    return sorted(steps, key=lambda step: step.order)


def sample_step(source: RecipeSource, seed: int) -> Step:
    test = partial(in_sample, amount=source.sample or 0, name=source.name, seed=seed)
    return Step(Order.SAMPLE, "not in the sample", test)


def given_steps(
    filters: Filters, tests: Sequence[Test], view: View, columns: ColumnReader
) -> list[Step]:
    """Return the steps of the filters that were passed as flags or keywords, and of the `tests`."""
    by_tests = (Step(Order.FUNCTION, "failing a function", test) for test in tests)
    steps = sorted([*_steps(filters, view, columns), *by_tests], key=lambda step: step.order)
    if filters.within is None:
        return steps
    if not steps:
        raise TokenmillError("--within needs a filter. For one source alone, pass --source.")
    sources = [filters.within] if isinstance(filters.within, str) else filters.within
    view.check_sources(sources)
    return [step.within(sources) for step in steps]


def _steps(filters: Filters, view: View, columns: ColumnReader) -> Iterator[Step]:
    if filters.min_tokens is not None or filters.max_tokens is not None:
        fits = partial(_has_length, least=filters.min_tokens, most=filters.max_tokens)
        yield Step(Order.LENGTH, "too short or too long", fits)
    for text in filters.where:
        condition = parse(text, columns.names)
        sources = None if condition.source is None else [condition.source]
        view.check_sources(sources or ())
        test = partial(evaluate_condition, condition, columns, view)
        yield Step(Order.WHERE, f"failing {text}", test, condition, sources)
    for rules in (each for spelling in filters.rules for each in rule_sets(spelling)):
        sources, language = _scope_of_rules(rules.scope, view, columns)
        for text in rules.conditions:
            rule = parse(text, ())
            test = partial(_passes_rule, rule.alternatives[0], columns)
            yield Step(Order.RULES, f"failing {rules.name}: {text}", test, rule, sources, language)
    if filters.decontaminate:
        test = partial(passes_decontamination, columns=columns)
        yield Step(Order.BENCHMARKS, "with a benchmark's item", test)
    for phrase in filters.contains or ():
        yield Step(Order.PHRASE, "without the phrase", partial(containing, phrase=phrase))
    if filters.unique:
        yield Step(Order.DUPLICATES, "duplicates", duplicates.is_first_copy)
    if filters.unique_by is not None:
        test = partial(duplicates.is_first_record, by=filters.unique_by)
        yield Step(Order.FIRST_RECORD, f"with an earlier record's {filters.unique_by}", test)
    if filters.near is not None:
        test = partial(duplicates.is_first_near_duplicate, similarity=filters.near)
        yield Step(Order.NEAR, "near-duplicates", test, filters.near)


def _passes_rule(rule: Comparison, columns: ColumnReader, view: View) -> Mask:
    """Apply a quality rule, unless it must see lines that an earlier corpus's build deleted."""
    stores = view.documents.stores if rule.column.partition(".")[2] in UNEDITED_SIGNALS else ()
    for source in (source for store in stores for source in store.manifest["sources"]):
        earlier = source.get("made_from", {}).get("ancestors", ())
        is_edited = any(has_line_edit(build["settings"].get("edits", ())) for build in earlier)
        if (
            is_edited
            and source["name"] in view.known_sources
            and len(view.of_source(source["name"]))
        ):
            raise TokenmillError(
                "Gopher's and C4's rules judge a page as it was before its lines were edited, and "
                f"source {source['name']!r} was built from a corpus that is edited already. Apply "
                "the rules to that corpus, as with --rules in the build that reads it."
            )
    return evaluate_rule(rule, columns, view)


def _has_length(view: View, least: int | None, most: int | None) -> Mask:
    long_enough = view.lengths >= (least or 0)
    return long_enough if most is None else long_enough & (view.lengths <= most)


def _scope_of_rules(
    scope: str, view: View, columns: ColumnReader
) -> tuple[list[str] | None, str | None]:
    """Return the sources and the language that the word before the colon in `web:gopher` means."""
    names = view.known_sources
    if not scope or scope in names:
        return [scope] if scope else None, None
    source, _, language = scope.rpartition(":")
    if source in names:
        raise TokenmillError(
            f"--rules takes a source or a language, not both. Pass --within {shlex.quote(source)} "
            f"with the likes of --rules {language}:gopher."
        )
    problem = f"--rules: there is no source {scope!r}. {did_you_mean(scope, names)}"
    if "language.code" not in columns.names:
        folder = view.documents.stores[0].name
        raise MissingColumn(
            f"{problem} For a language, run `tokenmill annotate {folder} --language` first."
        )
    columns.load(["language.code", "language.share"])
    codes = columns.get("language.code")
    if scope not in codes.texts:
        raise TokenmillError(f"{problem} No document is in such a language either.")
    if not (is_stored := codes.at(view.numbers).is_stored).all():
        view.take(~is_stored).stores_in_use()[0].columns.needed("language")  # raises
    return None, scope
