"""What `tokenmill inspect` finds."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from tokenmill import fs
from tokenmill.base.errors import TokenmillError
from tokenmill.documents.view import View
from tokenmill.report.curation import curation
from tokenmill.report.edits import edit_findings
from tokenmill.report.stages import stage_findings
from tokenmill.report.statistics import Findings, intended_length, statistics, validation_counts
from tokenmill.rows.mixing import Share, mix_documents
from tokenmill.select.choice import Chosen, choose
from tokenmill.select.opening import open_views
from tokenmill.select.weights import Ingredients
from tokenmill.settings.selection import Selection
from tokenmill.store.manifest import input_path

Corpora = Sequence[str | os.PathLike[str]]


def selected(corpora: Corpora, **given: Any) -> tuple[Selection, Chosen, View, Findings]:
    """Return the settings, the selection, the documents to describe, and the mix that is asked for.

    The recipe's own weights are not applied to the documents, so each is described once.
    """
    selection = Selection(**given)
    views = open_views(corpora, selection.filters)
    if "seed" not in given:
        selection = replace(selection, seed=views[0].recipe.seed)
    chosen = choose(views, selection)
    view = chosen.train
    shares: dict[str, Share] = {}
    if selection.tokens is not None or (selection.overrides_weights and selection.weights):
        view, shares = mix_documents(
            chosen.ingredients(selection), selection.tokens, selection.seed
        )
    mixture = {name: asdict(share) for name, share in shares.items()}
    return selection, chosen, view.shuffled(selection.seed) if selection.shuffle else view, mixture


def inspect(
    corpora: Corpora,
    seq_len: Sequence[int] = (),
    ctx_len: int | None = None,
    html: str | os.PathLike[str] | None = None,
    **selecting: Any,
) -> Findings:
    """Return the findings. With `html`, also write the report there."""
    from tokenmill.report.page import COMMON_LENGTHS, page

    if html:
        fs.check_writable(fs.location(html))
    selection, chosen, view, mixture = selected(corpora, **selecting)
    if html:
        _check_replaceable(fs.location(html), view)
    lengths = seq_len
    if html and not lengths:
        lengths = [intended] if (intended := intended_length(view)) else COMMON_LENGTHS

    # A report is how the user finds out what is wrong, so a recipe that cannot run is a warning.
    stages: list[Findings] = []
    ingredients: Ingredients = {}
    try:
        if schedule := chosen.schedule(selection):
            stages, recipe_warnings = stage_findings(chosen.train, schedule, seq_len)
        else:
            ingredients = {} if mixture else chosen.ingredients(selection)
            if ingredients:
                shares = mix_documents(ingredients, None, selection.seed)[1]
                mixture = {name: asdict(share) for name, share in shares.items()}
            recipe_warnings = []
    except TokenmillError as error:
        ingredients = {}
        recipe_warnings = [
            f"The recipe's stages or weights cannot apply to this selection. {error}"
        ]

    found = statistics(view, lengths, ctx_len, ingredients)
    found |= {"mixture": mixture, "stages": stages, "not_selected": chosen.filtered.left_out}
    found["edits"] = [each for store in view.documents.stores for each in edit_findings(store)]
    found["curation"], column_warnings = curation(chosen.filtered)
    found["warnings"][:0] = [*chosen.filtered.warnings, *recipe_warnings, *column_warnings]
    if chosen.validation:
        validation = chosen.validation
        found["validation"] = validation_counts(validation)
    if html:
        fs.write(fs.location(html), page(view, found, lengths[0], ctx_len).encode())
    return found


def _check_replaceable(path: str, view: View) -> None:
    """Refuse to write the report over a file that is not an earlier report."""
    entry = fs.stat(path)
    if entry is None or not entry.size or entry.problem:
        return
    name = fs.redact_url(path)
    inputs = {
        input_path(store.manifest, name)
        for store in view.documents.stores
        for part in store.manifest["parts"]
        for name in part["files"]
    }
    if any(fs.same_file(path, each) for each in inputs):
        raise TokenmillError(f"{name} is one of the corpus's inputs. Choose another for --html.")
    is_page = path.lower().endswith((".html", ".htm"))
    if not is_page and fs.read(path, 0, 14).lower() != b"<!doctype html":
        raise TokenmillError(f"{name} is there and is not a report. Choose another for --html.")
