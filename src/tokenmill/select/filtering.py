"""The one entrance to selection. Every command and every method of `Corpus` filters through it.

A selection has three parts, which always come in this order:

1. Each corpus goes through its own recipe's filters, unless it has already, or `filters=False`.
   Its validation data then leaves it (`assigning.py`).
2. `indices`, `source` and `preferred` choose among the documents that are left.
3. The other filters that the caller gave are applied to those.

So `tokenmill export corpus --where X` holds the documents of `Corpus("corpus").select(where=X)`,
and both are a subset of `Corpus("corpus")`. A document that is dropped is counted under the first
step that it fails.
"""

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tokenmill import fs
from tokenmill.base.errors import MissingColumn, TokenmillError
from tokenmill.base.tokens import Ints, Kind
from tokenmill.documents.columns import ColumnReader
from tokenmill.documents.view import (
    FilterState,
    View,
    concat_with_recipes,
    positions_of,
    renumbered,
)
from tokenmill.select.advice import filter_warnings, near_is_overruled, sources_without_validation
from tokenmill.select.assigning import assign, steps_between_corpora
from tokenmill.select.steps import Loss, Order, Step, Test, given_steps, recipe_steps, take_steps
from tokenmill.settings.filters import filters_of
from tokenmill.settings.selection import Filters

log = logging.getLogger("tokenmill")
_REASONS_SHOWN = 3


class Filtered(NamedTuple):
    """The result of a selection, which accounts for every document that went in."""

    view: View
    corpus_indices: Ints | None
    """If several views were given, the index of the one that each document comes from."""
    losses: list[Loss]
    """One for each step."""
    warnings: list[str]

    @property
    def left_out(self) -> dict[str, int]:
        """How many documents were dropped for each reason."""
        counts: Counter[str] = Counter()
        for step, dropped in self.losses:
            counts[step.reason] += len(dropped)
        return dict(+counts)

    @property
    def chief_reasons(self) -> str:
        reasons = [f"{count:,} {reason}" for reason, count in Counter(self.left_out).most_common()]
        more = len(reasons) - _REASONS_SHOWN
        return "; ".join(reasons[:_REASONS_SHOWN]) + (f"; and {more} more reasons" * (more > 0))

    def check_not_empty(self) -> None:
        if not len(self.view):
            why = f": {self.chief_reasons}" if self.left_out else ""
            sentences = [f"The selection leaves no document{why}.", *self.warnings]
            raise TokenmillError(" ".join(sentences))

    def log_warnings(self) -> None:
        for warning in self.warnings:
            log.warning("%s", warning)


def apply_filters(views: Sequence[View], filters: Filters, tests: Sequence[Test] = ()) -> Filtered:
    """Select from one or more views, which are laid end to end.

    `tests` are further filters, made from the user's functions, which no setting can hold.
    """
    by_recipe = [_apply_recipe(view, filters.filters) for view in views]
    view = by_recipe[0].view
    losses = [loss for each in by_recipe for loss in each.losses]
    warnings = [warning for each in by_recipe for warning in each.warnings]
    if len(views) > 1:
        parts = [each.view for each in by_recipe]
        if filters.preferred:
            parts = [part.with_chosen_sides() for part in parts]
        view = concat_with_recipes(parts)
        losses = [Loss(step, renumbered(dropped, view.documents)) for step, dropped in losses]

    view, positions, not_chosen = _choose(view, filters)
    columns = ColumnReader(view.documents)
    steps = steps_between_corpora(view) if len(views) > 1 else []
    steps += given_steps(filters, tests, view, columns)
    view, kept, dropped = take_steps(view, steps, columns)
    warnings += near_is_overruled(losses, filters.near)
    warnings += filter_warnings(view, dropped, columns, in_recipe=False)

    corpus_indices = None
    if len(views) > 1:
        every = np.repeat(np.arange(len(views)), [len(each.view) for each in by_recipe])
        corpus_indices = (every if positions is None else every[positions])[kept]
    return Filtered(view, corpus_indices, [*losses, *not_chosen, *dropped], warnings)


def select(view: View, filters: Filters, tests: Sequence[Test] = ()) -> View:
    """Return the view that `apply_filters` leaves, and log its warnings."""
    filtered = apply_filters([view], filters, tests)
    filtered.log_warnings()
    # A column, a file of indices or a function could change, so a pickle cannot repeat such a call.
    reads_files = filters_of(filters).keys() - {"unique"} or filters.indices is not None
    applies_recipe = filtered.view.filter_state is not view.filter_state
    if filtered.view is not view and not (
        reads_files or tests or applies_recipe or filters.preferred
    ):
        filtered.view.pickled_as(select, view, filters)
    return filtered.view


def _apply_recipe(view: View, wanted: bool | None) -> Filtered:
    """Apply the view's own filters, or set them aside if `wanted` is False."""
    state = view.filter_state
    if wanted is False and state is FilterState.APPLIED:
        folder = view.documents.stores[0].name
        raise TokenmillError(
            "These documents have already been through the recipe's filters. For every document, "
            f"start from Corpus({folder!r}, filters=False)."
        )
    recipe = view.recipe
    filters = recipe.has_filters and wanted is not False
    is_due = state is FilterState.PENDING or (state is FilterState.OFF and filters and wanted)
    if not is_due:
        return Filtered(view, None, [], [])
    if wanted is False and recipe.weights_are_off:  # the user wants every stored document, once
        stored = tuple(replace(source, validation=0) for source in recipe.stored_sources)
        recipe = replace(recipe, sources=stored)
    validation = None
    if recipe.has_filters and not filters and any(source.validation for source in recipe.sources):
        # The validation data is what it is with the filters, if they can be applied at all.
        with suppress(MissingColumn):
            validation = _apply_recipe(view, True).view.assignment.validation
    view = view.with_recipe(recipe, FilterState.APPLIED if filters else FilterState.OFF)
    columns = ColumnReader(view.documents)
    try:
        steps = recipe_steps(recipe, view, columns) if filters else []
        view, _, losses = take_steps(view, steps, columns)
        warnings = list(filter_warnings(view, losses, columns, in_recipe=True))
    except MissingColumn as error:
        raise MissingColumn(
            f"{error} The recipe's filters need it. To do without them, pass --no-filters, or in "
            "Python filters=False."
        ) from None
    if recipe.has_assignments and state is FilterState.PENDING:
        view, held_out = assign(view, columns, validation)
        losses += held_out
        warnings += sources_without_validation(view)
    return Filtered(view, None, losses, warnings)


def _choose(view: View, filters: Filters) -> tuple[View, Ints | None, list[Loss]]:
    """Take the documents that `indices`, `source` and `preferred` ask for.

    Returns them, their positions in `view` (None if nothing was asked), and the losses. A source
    that the user has not chosen also leaves the recipe, so that the others' weights still hold.
    """
    positions = None
    losses = []

    def keep(chosen: Any, reason: str) -> None:
        nonlocal view, positions
        kept = positions_of(chosen, len(view))
        is_dropped = np.ones(len(view), bool)
        is_dropped[kept] = False
        losses.append(Loss(Step(Order.CHOICE, reason, None), view.take(is_dropped)))
        view = view.take(kept)
        positions = kept if positions is None else positions[kept]

    if filters.indices is not None:
        keep(_read_indices(filters.indices), "not in --indices")
        view = view.narrowed()
    if filters.source is not None:
        names = [filters.source] if isinstance(filters.source, str) else filters.source
        keep(view.positions_in_sources(names), "of other sources")
        view = view.with_recipe(view.recipe.narrowed_to(names))
    if filters.preferred:
        view = view.with_chosen_sides()
        keep(view.kinds != Kind.BAD_ANSWER, "answers labelled bad")
    return view, positions, losses


def _read_indices(given: Any) -> Any:
    if not isinstance(given, str | os.PathLike):
        return given
    name = fs.location(given)
    try:
        if name.lower().endswith(".npy"):
            with fs.open_binary(name) as file:
                return np.asarray(np.load(file, allow_pickle=False))
        return np.array(re.findall(r"[^\s,;\[\]]+", fs.read(name).decode("utf-8-sig")), np.int64)
    except (ValueError, OverflowError, EOFError) as error:
        raise TokenmillError(
            f"--indices takes a .npy file, or a text file of whole numbers: {error}"
        ) from None
