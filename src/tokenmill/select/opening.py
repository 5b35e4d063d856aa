"""Opening a corpus, by its folder or by the recipe file that built it.

The folder gives the recipe that the last build stored. The file gives the recipe as it now stands,
so a filter, a weight or a stage can be edited without building again. An edit that would change
what is stored is refused until the build has been run.
"""

import os
from collections.abc import Sequence
from dataclasses import replace

from tokenmill import fs
from tokenmill.base.errors import TokenmillError
from tokenmill.documents.view import View
from tokenmill.select.deferred import divide_filters
from tokenmill.settings.annotation import stale_columns
from tokenmill.settings.filters import filters_of
from tokenmill.settings.recipe import Recipe, RecipeSource, filter_pairs
from tokenmill.settings.recipe_file import Arguments, RecipeFile, names_recipe, resolve
from tokenmill.settings.source import Source, recorded_settings
from tokenmill.store.manifest import SourceInfo
from tokenmill.store.reader import CorpusReader


def open_view(path: str | os.PathLike[str], check_columns: bool = True) -> View:
    """Return every stored document, with the recipe's filters still pending."""
    if not names_recipe(path):
        return View.at(path)
    arguments = resolve(path, {})
    settings, file = arguments.settings, arguments.recipe_file
    assert file is not None
    if settings.output is None:
        raise TokenmillError(
            f"{fs.redact_url(file.path)} has no `output`. Add it, or name the corpus's folder."
        )
    store = CorpusReader(fs.location(settings.output))
    recipe = _current_recipe(file, arguments, store)
    if check_columns:
        _check_columns(file, store)
    return View.of_store(store, recipe)


def open_views(
    corpora: Sequence[View | str | os.PathLike[str]], filters: bool | None
) -> list[View]:
    """Open those of a command's corpora that are paths. `filters` is its option of that name."""
    return [c if isinstance(c, View) else open_view(c, filters is not False) for c in corpora]


def _current_recipe(file: RecipeFile, arguments: Arguments, store: CorpusReader) -> Recipe:
    """Return the file's recipe, having checked that the stored documents are the file's."""
    sources = arguments.sources
    # A source of the file that is itself a corpus was stored as one source for each of its own.
    stored: dict[str, list[SourceInfo]] = {}
    for info in store.manifest["sources"]:
        stored.setdefault(info.get("made_from", info)["name"], []).append(info)
    if differing := stored.keys() ^ {source.name or "" for source in sources}:
        raise _needs_build(file, store, f"only one of them has a source {min(differing)!r}")
    current: list[RecipeSource] = []
    for source, stamps in zip(sources, file.stamps, strict=True):
        infos = stored[source.name or ""]
        if key := _changed_key(source, stamps, infos):
            raise _needs_build(file, store, f"the `{key}` of source {source.name!r} has changed")
        for info in infos:
            now = replace(RecipeSource.of(source), name=info["name"])
            if "made_from" in info:  # the other filters chose what was built, and are done with
                filters = divide_filters(source, file.own_columns, len(sources) == 1).stored
                weight = _share_of(source, info, infos)
                now = replace(now, weight=weight, filters=filter_pairs(filters))
            current.append(now)
    if [each.name for each in current] != [info["name"] for info in store.manifest["sources"]]:
        raise _needs_build(file, store, "the order of the sources has changed")
    recipe = arguments.recipe(current)
    if recipe.schedule is None and store.manifest.get("inherits_schedule"):
        return replace(recipe, schedule=Recipe.from_manifest(store.manifest).schedule)
    return recipe


def _changed_key(source: Source, stamps: dict[str, str], infos: list[SourceInfo]) -> str | None:
    """Return a key whose value in the file is not the one that the source was built with."""
    info = infos[0]
    if made_from := info.get("made_from"):
        then, now = filter_pairs(made_from["filters"]), filter_pairs(filters_of(source))
        if differing := set(then) ^ set(now):
            return min(key for key, _ in differing)
        if "folder" in made_from and made_from.get("unfiltered", False) != (
            source.filters is False
        ):
            return "filters"
        had_weight = made_from.get("weight", source.weight and info["weight"]) is not None
        can_rescale = len(infos) == 1 or any(each["weight"] for each in infos)
        if had_weight != (source.weight is not None) or (source.weight and not can_rescale):
            return "weight"
    if "stamps" in info:
        return min((key for key, _ in stamps.items() ^ info["stamps"].items()), default=None)
    settings = {} if made_from else recorded_settings(source)
    return next((key for key in settings if info["settings"].get(key) != settings[key]), None)


def _share_of(source: Source, info: SourceInfo, infos: list[SourceInfo]) -> float | None:
    """Return the weight of one of the stored sources that a corpus in the recipe became."""
    if source.weight is None or source.weight == info["made_from"].get("weight"):
        return info["weight"]
    total = sum(each["weight"] or 0 for each in infos)
    return source.weight * (info["weight"] or 0) / total if total else source.weight


def _needs_build(file: RecipeFile, store: CorpusReader, reason: str) -> TokenmillError:
    name = fs.redact_url(file.path)
    return TokenmillError(
        f"{name} does not describe the corpus in {store.name}: {reason}. Run `tokenmill build "
        f"{name}`, which redoes only what has changed. To use the corpus as it was built, name "
        "its folder."
    )


def _check_columns(file: RecipeFile, store: CorpusReader) -> None:
    """Refuse a column made from another benchmark, function, model or file than is now named."""
    stamps = {name: group.get("stamp", "") for name, group in store.columns.groups().items()}
    if stale := stale_columns(file.annotate, stamps):
        shown = fs.redact_url(file.path)
        raise TokenmillError(
            f"The column {stale[0]!r} was not made from the [annotate] of {shown}, and its files, "
            f"as they now are. Run `tokenmill annotate {shown}`."
        )
