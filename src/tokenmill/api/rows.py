"""`tokenmill.mix` and `tokenmill.schedule`."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any, overload

from tokenmill.api.corpus import Corpus, corpus_of, view_of
from tokenmill.base.errors import TokenmillError
from tokenmill.rows.base import Rows
from tokenmill.rows.mixing import MixedRows, asked_shares, log_repeats, mix_documents
from tokenmill.rows.runs import run_of_rows, run_warnings, scheduled_rows, with_arguments
from tokenmill.rows.scheduled import ScheduledRows
from tokenmill.rows.stage_accounts import schedule_warnings
from tokenmill.select.weights import Ingredient, nested_ingredients
from tokenmill.settings.stages import Schedule

log = logging.getLogger("tokenmill")


@overload
def mix(
    parts: Sequence[Rows],
    weights: Sequence[float] | None = ...,
    tokens: int | None = ...,
    seed: int | None = ...,
) -> MixedRows: ...
@overload
def mix(
    parts: Sequence[Corpus],
    weights: Sequence[float] | None = ...,
    tokens: int | None = ...,
    seed: int | None = ...,
) -> Corpus: ...
def mix(
    parts: Sequence[Any],
    weights: Sequence[float] | None = None,
    tokens: int | None = None,
    seed: int | None = None,
) -> MixedRows | Corpus:
    """Mix rows into rows, or corpora into a corpus, so that `weights` are shares of tokens.

    `tokens` is the budget, by default the parts' total. Over the whole mix, a part's rows or
    documents come equally often, to within one. Documents come in their part's order, again and
    again. Rows come in a seeded order, in which one may come twice before another has come once.
    `repeats` on mixed rows says how often each part is gone through. A corpus whose recipe has
    weights divides its own share by them. For a run whose shares change, or in which nothing
    repeats early, use `schedule`.

        rows = tokenmill.mix([web.pack(2048), code.pack(2048)], [0.7, 0.3], tokens=10**9)
    """
    parts = list(parts)
    names = [f"parts[{index}]" for index in range(len(parts))]
    if all(isinstance(part, Corpus) for part in parts):
        views = list(map(view_of, parts))
        seed = views[0].recipe.seed if seed is None and views else seed or 0
        sizes = [view.tokens for view in views]
        asked_shares(sizes, weights, tokens)  # refuses weights that do not fit the parts
        corpora = map(Ingredient, views, sizes if weights is None else weights)
        ingredients = nested_ingredients(dict(zip(names, corpora, strict=True)))
        view, shares = mix_documents(ingredients, tokens, seed)
        log_repeats(shares, logging.INFO)
        return corpus_of(view)
    if not all(isinstance(part, Rows) for part in parts):
        raise TokenmillError("mix takes a list of rows, or a list of corpora.")
    rows = MixedRows(parts, weights, tokens, parts[0].view.recipe.seed if seed is None else seed)
    log_repeats(dict(zip(names, rows.estimated_shares, strict=True)), logging.INFO)
    return rows


def schedule(
    sources: Mapping[str, Rows] | Corpus | str | os.PathLike[str],
    stages: Sequence[Mapping[str, Any]] | None = None,
    max_epochs: Mapping[str, float] | float | None = None,
    seed: int | None = None,
    *,
    shuffle: bool | str | None = None,
    window: int | None = None,
    seq_len: int | None = None,
    filters: bool | None = None,
) -> ScheduledRows:
    """Return the rows of a whole run in their final order, which `Loader` keeps.

    Each stage has a budget of `tokens`, and `weights`, which are shares of that budget. A source is
    one stream through all the stages, and repeats nothing until all of it has come. The tokens that
    `max_epochs` denies a source go to the others. `stages` on the result has each stage's account.

        run = tokenmill.schedule(
            {"web": web.pack(2048), "math": math.pack(2048)},
            [
                {"name": "main", "tokens": 9e8, "weights": {"web": 0.9, "math": 0.1}},
                {"name": "anneal", "tokens": 1e8, "weights": {"web": 0.5, "math": 0.5}},
            ],
            max_epochs={"math": 4},
        )

    Given a recipe or a corpus, it applies the recipe's filters unless `filters` is False, and packs
    each source. The recipe supplies any argument that is not given here:
    `tokenmill.schedule("recipe.toml", seq_len=2048)`. A stage may then have its own `seq_len`,
    packing and `where`, and `validation` on the result has each source's held-out rows.
    """
    given: dict[str, Any] = {
        "max_epochs": max_epochs,
        "seed": seed,
        "shuffle": shuffle,
        "window": window,
    }
    if isinstance(sources, Corpus | str | os.PathLike):
        view = view_of(sources, filters)
        given |= {"stages": stages, "seq_len": seq_len}
        plan = with_arguments(view.recipe.schedule, given, view)
        run = scheduled_rows(view, plan)
        warnings = run_warnings(run.stages, plan, view)
    else:
        is_named = isinstance(sources, Mapping) and all(isinstance(key, str) for key in sources)
        if not (is_named and sources and all(isinstance(r, Rows) for r in sources.values())):
            raise TokenmillError('schedule takes rows by name, as {"web": web.pack(2048)}.')
        for name, value in (("seq_len", seq_len), ("filters", filters)):
            if value is not None:
                raise TokenmillError(f"These rows are packed already. Leave out `{name}`.")
        ordering = {key: value for key, value in given.items() if value is not None}
        ordering.setdefault("seed", next(iter(sources.values())).view.recipe.seed)
        plan = Schedule.from_table({"stages": stages or [], **ordering}, sources)
        run = run_of_rows(sources, plan)
        unstaged = [name for name in sources if all(name not in s.weights for s in plan.stages)]
        warnings = list(schedule_warnings(run.stages, plan, unstaged))
    for warning in warnings:
        log.warning("%s", warning)
    return run
