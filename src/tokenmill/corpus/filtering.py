"""The one path by which documents are selected, for `Corpus.select`, `inspect` and `export`."""

import logging
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tokenmill.corpus.columns import column_names
from tokenmill.corpus.steps import Order, Step, steps_of
from tokenmill.corpus.view import View, positions_of, together
from tokenmill.errors import MissingColumn, TokenmillError, plural
from tokenmill.settings.filters import filters_of
from tokenmill.settings.selection import Filters
from tokenmill.tokens import Ints

log = logging.getLogger("tokenmill")
_LONG_ENOUGH_TO_TELL = 500  # characters of English have two stop words
_STRAY_SHARE = 0.02  # of English pages, about this many seem to be in another language


class Loss(NamedTuple):
    """A document is lost to the first step that it fails."""

    step: Step
    dropped: View


class Filtered(NamedTuple):
    view: View
    positions: Ints
    """Of its documents in the view that was filtered."""
    losses: list[Loss]
    """One for each step."""
    warnings: list[str]

    @property
    def chief_reasons(self) -> str:
        reasons = [f"{count:,} {reason}" for reason, count in Counter(self.left_out).most_common()]
        return "; ".join(reasons[:3]) + (
            f"; and {len(reasons) - 3} more reasons" if reasons[3:] else ""
        )

    @property
    def left_out(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for step, dropped in self.losses:
            counts[step.reason] += len(dropped)
        return dict(+counts)


def apply_filters(view: View, filters: Filters) -> Filtered:
    if filters.preferred:
        view = view.with_chosen_sides()
    positions = np.arange(len(view))
    losses = []
    for step in steps_of(filters, view):
        try:
            kept = _kept_by(step, view)
        except MissingColumn as error:
            if filters.filters and view.saved_filters():
                raise TokenmillError(
                    f"{error} `tokenmill annotate` with the recipe makes all that its filters "
                    "need. To do without them, pass --no-filters."
                ) from None
            raise
        is_dropped = np.ones(len(view), bool)
        is_dropped[kept] = False
        losses.append(Loss(step, view.take(is_dropped)))
        view = view.take(kept)
        positions = positions[kept]
    if filters.filters is not None and view.saved_filters():
        view = view.take(slice(None))  # so as not to change the caller's
        view.heeds_recipe = True
    return Filtered(
        view,
        positions,
        losses,
        [*_doubts_about_rules(view, losses), *_doubts_about_near(view, losses)],
    )


def concerned_by(step: Step, view: View) -> Ints:
    """The positions of the documents that are in its scope."""
    positions = np.arange(len(view))
    for scope in step.scopes:
        positions = positions[scope(view.take(positions))]
    return positions


def _kept_by(step: Step, view: View) -> Ints:
    if not step.scopes:
        return positions_of(step.keep(view), len(view))
    concerned = concerned_by(step, view)
    passes = np.ones(len(view), bool)
    if len(concerned):
        passes[concerned] = False
        passes[concerned[step.keep(view.take(concerned))]] = True
    return np.flatnonzero(passes)


def _doubts_about_near(kept: View, losses: list[Loss]) -> Iterator[str]:
    own = [loss for loss in losses if loss.step.order == Order.NEAR]
    if len(own) > 1 and not own[-1].step.scopes and own[0].step.value < own[-1].step.value:
        yield (
            f"The recipe's near = {own[0].step.value} applies too, and drops more than --near "
            f"{own[-1].step.value}. Change it there, or pass --no-filters."
        )
    chats = sum(int(dropped.is_chat.sum()) for _, dropped in own)
    if chats and 3 * chats > kept.is_chat.sum():
        yield (
            f"--near drops {chats:,} of {chats + kept.is_chat.sum():,} chats. If the template "
            "prints a system prompt or tools inside the user's message, those count as its words. "
            "`inspect --html` shows the groups."
        )


def _doubts_about_rules(kept: View, losses: list[Loss]) -> Iterator[str]:
    """They were made for English web pages, and reject nearly everything else."""
    by_rules = [dropped for step, dropped in losses if step.order == Order.RULES and len(dropped)]
    if not by_rules:
        return
    dropped = together(by_rules)
    passed = together([kept, *(each for step, each in losses if step.order > Order.RULES)])
    names = kept.documents.source_names
    lost = np.bincount(dropped.sources, minlength=len(names))
    seen = lost + np.bincount(passed.sources, minlength=len(names))
    advice = "The rules are for English web pages."
    for source in np.flatnonzero(2 * lost > seen).tolist():
        yield (
            f"--rules drop {lost[source]:,} of the {seen[source]:,} documents of source "
            f"{names[source]!r}. {advice} For one source alone, write them as SOURCE:gopher."
        )
    if chats := int(dropped.is_chat.sum()):
        yield (
            f"--rules drop {plural(chats, 'chat')}. {advice} For one source alone, write them as "
            "SOURCE:gopher."
        )
    texts = dropped.take(~dropped.is_chat)
    if all("language.code" in column_names([store]) for store in dropped.stores_in_use()):
        codes = Counter(texts.column("language.code")[texts.column("language.share") >= 0.9])
        others = Counter({code: n for code, n in codes.items() if code not in ("en", "und")})
        if others:
            some = ", ".join(code for code, _ in others.most_common(3))
            yield (
                f"--rules drop {plural(others.total(), 'document')} in other languages, such as "
                f"{some}. {advice} Write them as en:gopher to keep the others, or drop those on "
                "purpose with --where language.code==en."
            )
        return
    is_long = texts.column("quality.characters") >= _LONG_ENOUGH_TO_TELL
    count = int((is_long & (texts.column("quality.stop_words") < 2)).sum())
    if count and count >= _STRAY_SHARE * seen[lost > 0].sum():
        yield (
            f"--rules drop {plural(count, 'document[s] that seem[s|]')} to be in another language. "
            f"{advice} Annotate with --language. Then write them as en:gopher, which keeps other "
            "languages unfiltered, or drop those with --where language.code==en."
        )


def select(view: View, filters: Filters) -> View:
    reads_columns = filters_of(filters).keys() - {"unique"} or filters.filters is not None
    if not (reads_columns or filters.indices is not None or filters.preferred):
        return view.where(_positions, filters) if steps_of(filters, view) else view
    # A file or a column may change, so a pickle must hold the documents' numbers themselves.
    filtered = apply_filters(view, filters)
    for warning in filtered.warnings:
        log.warning("%s", warning)
    return filtered.view


def _positions(view: View, filters: Filters) -> Ints:
    return apply_filters(view, filters).positions


def warn_if_unfiltered(view: View) -> None:
    if view.saved_filters() and not view.heeds_recipe:
        log.warning(
            "%s was built with filters, which these documents have not been through. Apply them "
            "with corpus.select(filters=True), or set them aside with filters=False.",
            view.documents.name,
        )
