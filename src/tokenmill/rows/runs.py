"""Plan a run: from a view and its recipe's stages, or from rows that the user has packed."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from tokenmill.base.errors import TokenmillError
from tokenmill.documents.columns import ColumnReader
from tokenmill.documents.view import View
from tokenmill.packing.course import Course, StageBudget
from tokenmill.packing.draws import Leg, Pools
from tokenmill.packing.order import seed_for
from tokenmill.packing.planner import longest_segment
from tokenmill.rows.base import Rows
from tokenmill.rows.mixing import check_mixable
from tokenmill.rows.packed import PackedRows, Packing, check_packed, check_trainable
from tokenmill.rows.pools import Family, RowPool
from tokenmill.rows.scheduled import Route, ScheduledRows
from tokenmill.rows.stage_accounts import StageAccount, schedule_warnings, stage_account
from tokenmill.rows.streams import RowStream
from tokenmill.select.assigning import validation_of
from tokenmill.select.steps import given_steps, take_steps
from tokenmill.select.weights import with_copies
from tokenmill.settings.conditions import parse
from tokenmill.settings.selection import Filters
from tokenmill.settings.stages import PACKING_KEYS, Schedule, Stage

log = logging.getLogger("tokenmill")


def with_arguments(schedule: Schedule | None, given: Mapping[str, Any], view: View) -> Schedule:
    """Return the recipe's schedule, with each argument that is not None in place of its own."""
    given = {key: value for key, value in given.items() if value is not None}
    if schedule is None and "stages" not in given:
        raise TokenmillError(
            f"{view.documents.name} has no stages, or they were set aside with its weights. Add "
            "[[stages]] to its recipe, and name that."
        )
    recipe = view.recipe
    defaults = {"seq_len": recipe.seq_len, "seed": recipe.seed}
    table = (schedule.as_table() if schedule else {k: v for k, v in defaults.items() if v}) | given
    if schedule and isinstance(given.get("max_epochs"), Mapping):
        table["max_epochs"] = {**schedule.max_epochs, **given["max_epochs"]}
    for_validation = recipe.validation_names
    trained = [name for name in view.known_sources if name not in for_validation]
    schedule = Schedule.from_table(table, trained)
    caps = dict(schedule.max_epochs)
    for subset in recipe.subsets:  # which has its parent's cap, unless it has its own
        if subset.parent in caps:
            caps.setdefault(subset.name, caps[subset.parent])
    return replace(schedule, max_epochs=caps)


def packing_of(settings: Mapping[str, Any]) -> Packing:
    """Return the packing that a schedule's table, or a command's options, ask for."""
    if settings.get("seq_len") is None:
        raise TokenmillError(
            "Say how long a row is: give seq_len (--seq-len), or put it in the recipe."
        )
    given = {key: settings[key] for key in PACKING_KEYS if settings.get(key) is not None}
    return Packing(method=given.pop("packing", None), **given)


def run_warnings(stages: Sequence[StageAccount], schedule: Schedule, view: View) -> list[str]:
    recipe = view.recipe
    used = {name for stage in schedule.stages for name in stage.weights}
    used |= {recipe.stored_name(name) for name in used} | {s.parent or "" for s in recipe.subsets}
    subsets = [subset.name for subset in recipe.subsets if not subset.validation]
    unstaged = [name for name in [*view.sources_present(), *subsets] if name not in used]
    return list(schedule_warnings(stages, schedule, unstaged))


def staged_source(view: View, name: str) -> View:
    """Return the documents of a source that a stage needs."""
    source = view.of_source(name)
    # If the user has chosen only a subset, its documents are not its parent.
    is_not_chosen = bool(view.assignment.subsets) and name not in view.recipe.names
    if not len(source) or is_not_chosen:
        raise TokenmillError(
            f"The selection leaves no document of source {name!r}, which a stage needs. "
            "Loosen it, or take that source out of the stages. To export the documents without "
            "the stages, pass --no-weights."
        )
    return source


def scheduled_rows(view: View, schedule: Schedule) -> ScheduledRows:
    """Pack each source for the stages that use it, and order the rows."""
    for name in schedule.weighted_sources:
        check_trainable(staged_source(view, name))
    packings = [packing_of(schedule.packing_in(stage)) for stage in schedule.stages]
    return plan_run(view, schedule, packings, _validation_rows(view, schedule, packings))


def _validation_rows(
    view: View, schedule: Schedule, packings: Sequence[Packing]
) -> dict[str, Rows]:
    """Pack each source's validation data as the first stage that uses the source packs it.

    If that stage would cut or drop what is too long, the stage with the longest rows is followed.
    """
    held_out = validation_of(view)
    rows: dict[str, Rows] = {}
    for name in view.recipe.names if len(held_out) else ():
        staged = zip(packings, schedule.stages, strict=True)
        used = [packing for packing, stage in staged if name in stage.sources] or packings[:1]
        packing = used[0] if used[0].overflow == "split" else max(used, key=lambda p: p.seq_len)
        packing = packing._replace(tail="pad")
        if len(source := held_out.of_source(name)):
            packed = PackedRows(source, packing)
            if len(packed) or packing.overflow == "split":
                check_packed(source, packing, [packed])
                rows[name] = packed
            else:
                log.warning("No validation document of %r fits a row, so it has none.", name)
    return rows


def plan_run(
    view: View, schedule: Schedule, packings: Sequence[Packing], validation: Mapping[str, Rows]
) -> ScheduledRows:
    """Plan a run in which each stage has its entry in `packings`."""
    columns = ColumnReader(view.documents)
    stored_name = view.recipe.stored_name
    families = {
        name: Family(
            schedule.seed or 0, _shuffle_of(name, view, schedule, packings), schedule.window
        )
        for name in map(stored_name, schedule.weighted_sources)
    }

    @cache  # a family sees by the identity of its views that a stage asks the same of it
    def documents_of(name: str, where: tuple[str, ...]) -> View:
        source = staged_source(view, name)
        steps = given_steps(Filters(where=where), (), source, columns)
        return with_copies(take_steps(source, steps, columns)[0])

    def supply(stage: Stage, packing: Packing) -> tuple[Stage, dict[str, list[RowPool]]]:
        views = {name: documents_of(name, stage.where) for name in stage.sources}
        for text in stage.where:
            named = parse(text, columns.names).source
            if named and stored_name(named) not in map(stored_name, stage.sources):
                raise TokenmillError(
                    f"Stage {stage.name!r} has the condition {text!r}, and no weight for "
                    f"{named!r}. Give it one, or leave the condition out."
                )
        if emptied := [name for name, source in views.items() if not len(source)]:
            raise TokenmillError(
                f"The `where` of stage {stage.name!r} leaves no document of source {emptied[0]!r}. "
                "Loosen it, or take that source out of the stage. For a condition on one source "
                "alone, start it with that source's name and a colon."
            )
        pools: dict[str, list[RowPool]] = {}
        for family in dict.fromkeys(map(stored_name, views)):
            members = {name: each for name, each in views.items() if stored_name(name) == family}
            pools |= families[family].pools_for(members, packing)
        if empty := [name for name in views if not pools[name]]:
            raise TokenmillError(f"Source {empty[0]!r} has no rows. Leave it out of the schedule.")
        return stage.weighed({name: each.tokens for name, each in views.items()}), pools

    return _run_of(schedule, packings, supply, validation)


def _shuffle_of(
    name: str, view: View, schedule: Schedule, packings: Sequence[Packing]
) -> bool | str:
    """Return how a stored source and its subsets are shuffled. `pools.py` gives the reason."""
    if schedule.shuffle not in (None, True):
        return schedule.shuffle or False
    used = [
        packing
        for packing, stage in zip(packings, schedule.stages, strict=True)
        if name in map(view.recipe.stored_name, stage.sources)
    ]
    limits = [longest_segment(packing.seq_len, packing.ctx_len) for packing in used]
    grows = limits != sorted(limits, reverse=True)
    return "documents" if grows and not any(packing.by_shard for packing in used) else True


def run_of_rows(sources: Mapping[str, Rows], schedule: Schedule) -> ScheduledRows:
    """Order rows that are already packed in stages."""
    check_mixable(list(sources.values()))
    if empty := [name for name, rows in sources.items() if not len(rows)]:
        raise TokenmillError(f"Source {empty[0]!r} has no rows. Leave it out of the schedule.")
    needs_documents = [
        key for s in schedule.stages for key in (*s.packing, *(s.where and ["where"]))
    ]
    if needs_documents or schedule.shuffle == "documents":
        raise TokenmillError(
            f"These rows are packed already, so `{min(needs_documents, default='shuffle')}` cannot "
            "apply. Give tokenmill.schedule the corpus that has these sources, or its recipe."
        )
    shuffle = True if schedule.shuffle is None else schedule.shuffle
    pools = {}
    for name, rows in sources.items():
        stream = RowStream(rows, seed_for(name, schedule.seed or 0), shuffle, schedule.window)
        pools[name] = [RowPool.of(stream)]
    sizes = {name: rows.nominal_tokens for name, rows in sources.items()}
    packings = [Packing(next(iter(sources.values())).seq_len)] * len(schedule.stages)
    return _run_of(schedule, packings, lambda stage, _: (stage.weighed(sizes), pools), {})


def _run_of(
    schedule: Schedule,
    packings: Sequence[Packing],
    supply: Callable[[Stage, Packing], tuple[Stage, Mapping[str, list[RowPool]]]],
    validation: Mapping[str, Rows],
) -> ScheduledRows:
    """Plan stage after stage. `supply` gives a stage's weights, and the pools that it draws on."""
    course = Course(schedule.max_epochs)
    accounts: list[StageAccount] = []
    for asked, packing in zip(schedule.stages, packings, strict=True):
        stage, pools = supply(asked, packing)
        accounts.append(add_stage(course, stage, pools, packing.seq_len))
    indices: dict[RowStream, int] = {}
    routes = {name: _routes_of(legs, indices) for name, legs in course.legs.items()}
    return ScheduledRows(
        course.periods, routes, list(indices), accounts, schedule.seed or 0, validation
    )


def add_stage(course: Course, stage: Stage, pools: Pools, seq_len: int | None) -> StageAccount:
    first_row = sum(period.rows for period in course.periods)
    weights = {name: stage.weights[name] for name in stage.sources}
    budget = StageBudget(stage.name, stage.tokens, weights, stage.max_rows)
    given = course.add_stage(budget, pools)
    return stage_account(budget, course.periods[-1], given, first_row, seq_len)


def _routes_of(legs: Sequence[Leg], indices: dict[RowStream, int]) -> list[Route]:
    """Return a source's legs as routes, and number the streams that they use in `indices`."""
    routes: list[Route] = []
    for leg in legs:
        draws = []
        for pool, pool_place, share in leg.draws:
            assert isinstance(pool, RowPool)
            stream, place = pool.stream_at(pool_place)
            draws.append((indices.setdefault(stream, len(indices)), place, share))
        if len(draws) == 1:
            index, place, _ = draws[0]
            draws = [(index, place, 1)]
            if routes and routes[-1].draws == [
                (index, place - leg.first_turn + routes[-1].first_turn, 1)
            ]:
                continue  # it only goes on with the route before it
        routes.append(Route(leg.first_turn, draws))
    return routes
