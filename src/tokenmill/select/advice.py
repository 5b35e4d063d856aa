"""Warnings about filters that did what they were told, but probably not what was meant."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tokenmill.base.errors import plural
from tokenmill.documents.columns import ColumnReader, Values
from tokenmill.documents.view import View, concat_views
from tokenmill.select.steps import Loss, Order

_LONG_ENOUGH_TO_TELL = 500  # English of this many characters has at least two stop words
_STRAY_SHARE = 0.02  # about this share of English pages seems to be in another language
_SURE_SHARE = 0.9  # a document with this share of its text in another language is no such stray
_MADE_FOR_ENGLISH = "They are for English web pages."


def near_is_overruled(recipe_losses: Sequence[Loss], near: float | None) -> Iterator[str]:
    """Warn that a --near which is looser than the recipe's can bring no document back."""
    stricter = [step.value for step, _ in recipe_losses if step.order == Order.NEAR]
    if near is not None and stricter and min(stricter) < near:
        yield (
            f"The recipe's near = {min(stricter)} applies too, and drops more than --near {near}. "
            "Change it there, or pass --no-filters."
        )


def sources_without_validation(view: View) -> Iterator[str]:
    """Warn of each source that has a validation share, but whose documents cannot be separated."""
    for source in view.recipe.sources:
        is_unsplit = source.validation and not len(view.assignment.validation.get(source.name, ()))
        if is_unsplit and len(view.positions_in_sources(source.name)):
            yield (
                f"Source {source.name!r} has no validation data, because it is one record or one "
                "group, which is never divided. Write it as shorter records with `tokenmill "
                "chunk` and build from those, or give it validation = 0."
            )


def filter_warnings(
    kept: View, losses: Sequence[Loss], columns: ColumnReader, in_recipe: bool
) -> Iterator[str]:
    yield from _about_rules(kept, losses, columns, in_recipe)
    chats = sum(int(dropped.is_chat.sum()) for step, dropped in losses if step.order == Order.NEAR)
    if chats and 3 * chats > kept.is_chat.sum():
        yield (
            f"--near drops {chats:,} of {chats + kept.is_chat.sum():,} chats. If the template "
            "prints a system prompt or tools inside the user's message, those count as its words. "
            "`inspect --html` shows the groups."
        )


def _about_rules(
    kept: View, losses: Sequence[Loss], columns: ColumnReader, in_recipe: bool
) -> Iterator[str]:
    """The quality rules were made for English web pages, and reject nearly everything else."""
    by_rules = [dropped for step, dropped in losses if step.order == Order.RULES and len(dropped)]
    if not by_rules:
        return
    dropped = concat_views(by_rules)
    passed = concat_views([kept, *(later for step, later in losses if step.order > Order.RULES)])
    names = kept.documents.source_names
    lost = np.bincount(dropped.sources, minlength=len(names))
    tested = lost + np.bincount(passed.sources, minlength=len(names))
    where = " Change that in the recipe, as --rules only adds to it." if in_recipe else ""
    advice = f"{_MADE_FOR_ENGLISH} For one source alone, write them as SOURCE:gopher.{where}"
    for source in np.flatnonzero(2 * lost > tested).tolist():
        yield (
            f"The rules drop {lost[source]:,} of the {tested[source]:,} documents of source "
            f"{names[source]!r}. {advice}"
        )
    if chats := int(dropped.is_chat.sum()):
        yield f"The rules drop {plural(chats, 'chat')}. {advice}"
    strays = _STRAY_SHARE * tested[lost > 0].sum()
    yield from _about_languages(dropped.take(~dropped.is_chat), columns, strays, where)


def _about_languages(
    dropped: View, columns: ColumnReader, strays: float, where: str
) -> Iterator[str]:
    """`strays` is how many of the dropped documents may seem foreign by chance."""

    def values(name: str) -> Values:
        return columns.get(name).at(dropped.numbers).values

    advice = (
        f"To keep other languages unfiltered, write them as en:gopher.{where} To drop those on "
        "purpose, pass --where language.code==en."
    )
    has_languages = "language.code" in columns.names
    if has_languages and columns.get("language.code").at(dropped.numbers).is_stored.all():
        codes = values("language.code")
        is_foreign = ~np.isin(codes, ("en", "und"))
        is_sure = is_foreign & (values("language.share") >= _SURE_SHARE)
        foreign = Counter(codes[is_foreign].tolist())
        if foreign and (is_sure.any() or foreign.total() >= strays):
            commonest = ", ".join(code for code, _ in foreign.most_common(3))
            yield (
                f"The rules drop {plural(foreign.total(), 'document')} in other languages, such as "
                f"{commonest}. {_MADE_FOR_ENGLISH} {advice}"
            )
        return
    is_long = values("quality.characters") >= _LONG_ENOUGH_TO_TELL
    count = int((is_long & (values("quality.stop_words") < 2)).sum())
    if count and count >= strays:
        yield (
            f"The rules drop {plural(count, 'document[s] that seem[s|]')} to be in another "
            f"language. {_MADE_FOR_ENGLISH} Annotate with --language. {advice}"
        )
