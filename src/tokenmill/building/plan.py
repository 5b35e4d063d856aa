"""Everything that a build decides before it does any work."""

import logging
from dataclasses import dataclass, replace

from tokenmill import fs
from tokenmill.annotating.requests import groups_needed_by
from tokenmill.base.errors import TokenmillError
from tokenmill.building.tokenizer_setup import (
    load_build_tokenizer,
    template_date,
    with_sentinels_as_controls,
)
from tokenmill.inputs.copies import Copies
from tokenmill.inputs.unused import check_before_reading
from tokenmill.origins.planning import InputPlan, plan_inputs
from tokenmill.settings.build import BuildSettings
from tokenmill.settings.edit_settings import has_line_edit
from tokenmill.settings.recipe import Recipe, RecipeSource
from tokenmill.settings.recipe_file import Arguments, RecipeFile
from tokenmill.settings.source import Source
from tokenmill.store.writer import CorpusWriter
from tokenmill.tokenizer.spec import TokenizerSpec


@dataclass(frozen=True)
class BuildPlan:
    settings: BuildSettings
    tokenizer: TokenizerSpec
    date: str | None
    """What the chat template takes for today, if it asks."""
    inputs: InputPlan
    recipe: Recipe
    """What will be stored with the corpus: the recipe file's, with the options merged in."""
    recipe_file: RecipeFile | None
    stamps: dict[str, dict[str, str]]
    """The recipe file's stamps, by the name that each source has there."""
    inherits_schedule: bool


def plan_build(arguments: Arguments, copies: Copies | None = None) -> BuildPlan:
    sources, settings, recipe_file, *_ = arguments
    output = fs.location(settings.output) if settings.output else None
    tokenizer = load_build_tokenizer(settings)
    if any(source.fim or source.group_by for source in sources):
        tokenizer = with_sentinels_as_controls(tokenizer)
    own_columns = recipe_file.own_columns if recipe_file else ()
    inputs = plan_inputs(sources, output, tokenizer, own_columns, copies)
    check_before_reading(inputs.sources, inputs.parts)

    date = template_date(settings, tokenizer, inputs.date)
    if date and output and not settings.overwrite:
        earlier = CorpusWriter(fs.absolute(output)).previous.get("date")
        date = template_date(settings, tokenizer, earlier or inputs.date)

    recipe = arguments.recipe([RecipeSource.of(source) for source in inputs.sources])
    inherits = recipe.schedule is None and inputs.schedule is not None
    if inputs.lost_mixes and recipe.schedule is None:
        raise TokenmillError(inputs.lost_mixes[0])
    recipe = replace(recipe, schedule=recipe.schedule or inputs.schedule)
    kept = {name for source in inputs.sources for name in source.keep}
    needs_quality = "quality" in groups_needed_by(recipe, kept) or bool(
        recipe_file and recipe_file.annotate.get("quality")
    )
    inputs.sources[:] = [
        _with_measuring(_with_windows(source, recipe), needs_quality) for source in inputs.sources
    ]
    unweighted = [s.name for s in recipe.stored_sources if s.weight is None and s.validation < 1]
    if unweighted and recipe.weights() and not recipe.schedule:
        logging.getLogger("tokenmill").warning(
            "Source %r has no weight, which `pack` and `export` will need.", unweighted[0]
        )
    given_names = [source.name or "" for source in sources]
    stamps = dict(zip(given_names, recipe_file.stamps, strict=True)) if recipe_file else {}
    return BuildPlan(settings, tokenizer, date, inputs, recipe, recipe_file, stamps, inherits)


def _with_windows(source: Source, recipe: Recipe) -> Source:
    """Return the source with its chats and middles limited to a row, unless it says otherwise."""
    limit = recipe.window_tokens(source.name or "")
    if limit and source.fim and not source.fim_tokens:
        source = replace(source, fim_tokens=limit)
    if not limit or source.chat_tokens or source.train_on == "all":
        return source
    return replace(source, chat_tokens=limit)


def _with_measuring(source: Source, needs_quality: bool) -> Source:
    """Return the source with `measure_unedited` on if that is wanted and has an effect."""
    measures = has_line_edit(source.edits) and (needs_quality or source.measure_unedited)
    return (
        source
        if measures == source.measure_unedited
        else replace(source, measure_unedited=measures)
    )
