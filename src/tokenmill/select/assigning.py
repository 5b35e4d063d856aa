"""Working out a recipe's subsets, validation data and copies, once its filters have been applied.

    web     passes its filters and its sample
    best    is the documents of web that pass its own. Nothing leaves web.
    then    each source's share for validation leaves every source

Percentiles are taken before the validation data leaves, so changing its share moves no threshold.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from tokenmill.base.errors import TokenmillError
from tokenmill.base.tokens import Ints, Kind, Mask, distinct
from tokenmill.documents.assignment import Assignment, CopyCounts, look_up
from tokenmill.documents.columns import ColumnReader
from tokenmill.documents.view import View
from tokenmill.select.conditions import evaluate_condition
from tokenmill.select.sampling import in_sample
from tokenmill.select.split import (
    Hashes,
    check_size,
    draw_validation,
    hashes_of_groups,
    is_grouped_with,
)
from tokenmill.select.steps import Loss, Order, Step, given_steps, sample_step, take_steps
from tokenmill.settings.conditions import parse
from tokenmill.settings.recipe import Recipe, RecipeSource
from tokenmill.settings.selection import Filters

HELD_OUT = "held out for validation"
_RELATED = "like a validation document"


def assign(
    view: View, columns: ColumnReader, validation: Mapping[str, Ints] | None = None
) -> tuple[View, list[Loss]]:
    """Return the view with its recipe's assignment, and without the validation data.

    That is drawn from the view, unless `validation` already has each source's.
    """
    recipe = view.recipe
    subsets: dict[str, Ints] = {}
    for subset in recipe.subsets:
        subsets[subset.name] = _members(subset, view.assigned(Assignment(subsets)), columns)
    view = view.assigned(Assignment(subsets))
    copies = {
        source.name: _copy_counts(source, view.of_source(source.name), columns, recipe.seed)
        for source in recipe.sources
        if source.copies is not None
    }
    view = view.assigned(Assignment(subsets, copies=copies))
    if not any(source.validation for source in recipe.sources):
        return view, []
    groups = hashes_of_groups(view.documents, recipe.split_by)
    return _hold_out(view, groups, validation or _draw(view, groups))


def _members(subset: RecipeSource, view: View, columns: ColumnReader) -> Ints:
    """Return the numbers of a subset's documents. It loses duplicates only within itself."""
    parent = view.of_source(subset.parent or "")
    steps = given_steps(Filters(**subset.filter_table()), (), parent, columns)
    if subset.sample:
        steps.append(sample_step(subset, view.recipe.seed))
    members, _, losses = take_steps(parent, steps, columns)
    if not len(members):
        why = "; ".join(f"{len(lost):,} {step.reason}" for step, lost in losses if len(lost))
        raise TokenmillError(
            f"Source {subset.name!r} is empty. It is from {subset.parent!r}, whose documents are "
            f"all left out{f': {why}' if why else ''}. Loosen the filters, or take it out."
        )
    return distinct(members.numbers)


def _copy_counts(source: RecipeSource, view: View, columns: ColumnReader, seed: int) -> CopyCounts:
    """Give each document a whole number of copies. Of 2.5, half get 2 and half get 3."""
    table = source.copies if isinstance(source.copies, tuple) else ()
    wanted = np.full(len(view), 1.0 if isinstance(source.copies, tuple) else source.copies)
    for text, count in reversed(table):  # so that the first condition is written last
        condition = parse(text, columns.names)
        scope: Ints = np.arange(len(view))
        if condition.source is not None:
            scope = view.positions_in_sources(condition.source)
        if len(scope):
            wanted[scope[evaluate_condition(condition, columns, view, view.take(scope))]] = count
    counts = wanted.astype(np.int64)
    for count in np.unique(wanted[wanted != counts]).tolist():
        positions = np.flatnonzero(wanted == count)
        # Another name than the source's, so that this draw is independent of its `sample`.
        name = f"{source.name}'s copies"
        counts[positions] += in_sample(view.take(positions), count % 1, name, seed)
    numbers, firsts = np.unique(view.numbers, return_index=True)
    return CopyCounts(numbers, counts[firsts].astype(np.uint16))


def _draw(view: View, groups: Hashes) -> dict[str, Ints]:
    """Return the numbers of each source's validation documents."""
    recipe = view.recipe
    sources = [source for source in recipe.sources if source.validation]
    wanted = [(view.positions_in_sources(source.name), source.validation) for source in sources]
    held_out = view.take(draw_validation(view, groups, wanted, recipe.seed, recipe.split_by))
    for source, (positions, share) in zip(sources, wanted, strict=True):
        if recipe.split_by is None and len(positions):
            drawn = held_out.of_source(source.name)
            check_size(drawn.tokens, view.take(positions).tokens, share, source.name)
    return {name: distinct(held_out.of_source(name).numbers) for name in recipe.names}


def _hold_out(
    view: View, groups: Hashes, validation: Mapping[str, Ints]
) -> tuple[View, list[Loss]]:
    """Take the validation data out of a view, and whatever is in a group with any of it.

    A group can reach beyond the validation data, as its sources may have different shares.
    """
    numbers = distinct(np.concatenate(list(validation.values())))
    is_held_out = look_up(view.numbers, numbers)[0]
    is_related = is_grouped_with(view, groups, numbers)
    is_related[view.positions_in_sources(view.recipe.validation_names)] = True  # if filters are off
    losses = [
        Loss(Step(Order.CHOICE, HELD_OUT, None), view.take(is_held_out)),
        Loss(Step(Order.CHOICE, _RELATED, None), view.take(is_related & ~is_held_out)),
    ]
    assignment = replace(view.assignment, validation=validation)
    return view.take(~is_related).assigned(assignment), losses


def steps_between_corpora(view: View) -> list[Step]:
    """Return the step that keeps each corpus's validation data out of the others' documents."""
    if not len(held_out := validation_of(view)):
        return []
    test = partial(_is_unrelated, numbers=held_out.numbers, by=view.recipe.split_by)
    return [Step(Order.CHOICE, _RELATED, test)]


def _is_unrelated(view: View, numbers: Ints, by: str | None) -> Mask:
    return ~is_grouped_with(view, hashes_of_groups(view.documents, by), numbers)


def validation_of(view: View) -> View:
    """Return the documents that the recipe holds out of this view's sources, each once."""
    recipe, assignment = view.recipe, view.assignment
    held = [assignment.validation[name] for name in recipe.names if name in assignment.validation]
    numbers = distinct(np.concatenate([np.arange(0), *held]))
    sources = tuple(RecipeSource(source.name, parent=source.parent) for source in recipe.sources)
    plain = Recipe(sources, seq_len=recipe.row_length, seed=recipe.seed)
    subsets = {name: each[look_up(each, numbers)[0]] for name, each in assignment.subsets.items()}
    held_out = View(view.documents, numbers, plain, assignment=Assignment(subsets))
    if view.documents.preferred:
        return held_out.take(held_out.kinds != Kind.BAD_ANSWER)
    return held_out
