"""The choosing and mixing that `inspect` and `export` share."""

import operator
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tokenmill import fs
from tokenmill.corpus.corpus import Corpus, view_of
from tokenmill.corpus.view import View, end_to_end, positions_of
from tokenmill.errors import TokenmillError, did_you_mean
from tokenmill.settings.selection import Selection
from tokenmill.tokens import Ints, Mask

_COMPARISONS = {
    ">=": operator.ge, "<=": operator.le, "!=": operator.ne, "==": operator.eq,
    ">": operator.gt, "<": operator.lt, "=": operator.eq,
}  # fmt: skip
Corpora = str | os.PathLike[str] | Corpus | Sequence[str | os.PathLike[str] | Corpus]


@dataclass
class Chosen:
    train: View
    validation: View | None
    left_out: dict[str, int]
    """How many documents each step took away."""
    ingredients: dict[str, View] = field(default_factory=dict)
    """The parts of `train`, if it is to be mixed."""
    weights: list[float] | None = None


def choose(corpora: Corpora, selection: Selection, *, recipe_weights: bool) -> Chosen:
    given = [corpora] if isinstance(corpora, str | os.PathLike | Corpus) else list(corpora)
    opened = list(map(view_of, given))
    view = opened[0] if len(opened) == 1 else end_to_end(opened)
    left_out: Counter[str] = Counter()
    # Which of the given corpora each document is from.
    homes = np.repeat(np.arange(len(opened)), list(map(len, opened)))

    def narrow(reason: str, kept: Any) -> None:
        nonlocal view, homes
        positions = positions_of(kept, len(view))
        left_out[reason] += max(0, len(view) - len(positions))
        view = view.take(positions)
        homes = homes[positions]

    if (indices := selection.indices) is not None:
        is_file = isinstance(indices, str | os.PathLike)
        narrow("not in --indices", _read_indices(indices) if is_file else indices)
    if selection.source is not None:
        narrow("of other sources", view.from_sources(selection.source))
    if selection.min_tokens is not None or selection.max_tokens is not None:
        narrow(
            "too short or too long", view.with_lengths(selection.min_tokens, selection.max_tokens)
        )
    for condition in [selection.where] if isinstance(selection.where, str) else selection.where:
        narrow("failing --where", _meeting(view, condition))
    if selection.unique:
        narrow("duplicates", view.first_occurrences())
    validation = None
    if selection.validation:
        held = view.split_mask(selection.validation, selection.seed, held_out=True)
        view, validation, homes = view.take(~held), view.take(held), homes[~held]
        if not len(validation):
            raise TokenmillError(
                f"No record falls in a validation share of {selection.validation}. Raise it."
            )
    if not len(view):
        raise TokenmillError("The selection leaves no document.")
    chosen = Chosen(view, validation, {reason: n for reason, n in left_out.items() if n})
    names = [f"{each.documents.stores[0].name} ({number})" for number, each in enumerate(opened, 1)]
    # A view is already the caller's own choice or mix.
    _divide(
        chosen, selection, recipe_weights and all(each.is_whole for each in opened), names, homes
    )
    return chosen


def _divide(
    chosen: Chosen, selection: Selection, recipe_weights: bool, names: list[str], homes: Ints
) -> None:
    """`homes` says which of the given corpora, called `names`, each document is from."""
    view = chosen.train
    weights = selection.weights
    documents = view.documents
    present = [documents.source_names[i] for i in np.unique(view.sources)]
    if weights is None and recipe_weights and len(present) > 1:
        saved = {
            s["name"]: s["weight"] for store in documents.stores for s in store.manifest["sources"]
        }
        weights = {name: weight for name in present if (weight := saved[name]) is not None} or None
    if isinstance(weights, Mapping):
        for name in set(weights) - set(documents.source_names):
            raise TokenmillError(
                f"There is no source {name!r} to weigh. {did_you_mean(name, present)}"
            )
        for name in set(present) - set(weights):
            raise TokenmillError(
                f"Source {name!r} has no weight, though others do. Give each one with --weights "
                "NAME=W ..., or pass --no-weights."
            )
        chosen.ingredients = {name: view.where(View.from_sources, name) for name in weights}
        chosen.weights = list(weights.values())
    elif weights and not isinstance(weights, bool):
        chosen.ingredients = {name: view.take(homes == i) for i, name in enumerate(names)}
        if len(names) == 1 and len(weights) == len(present):
            chosen.ingredients = {name: view.where(View.from_sources, name) for name in present}
        chosen.weights = list(weights)
    elif selection.tokens is not None:
        chosen.ingredients = {"all": view}


def _read_indices(path: str | os.PathLike[str]) -> Ints:
    name = fs.location(path)
    try:
        if name.lower().endswith(".npy"):
            with fs.open_binary(name) as file:
                return np.asarray(np.load(file, allow_pickle=False))
        return np.array(re.findall(r"[^\s,;\[\]]+", fs.read(name).decode("utf-8-sig")), np.int64)
    except (ValueError, OverflowError, EOFError) as error:
        raise TokenmillError(
            f"--indices takes a .npy file, or a text file of whole numbers: {error}"
        ) from None


def _meeting(view: View, condition: str) -> Mask:
    """A document that lacks the field meets no condition."""
    match = re.fullmatch(rf"\s*(.+?)\s*({'|'.join(_COMPARISONS)})\s*(.+?)\s*", condition)
    if not match:
        raise TokenmillError(f"--where takes a condition such as 'score>=0.5', not {condition!r}.")
    values = view.column(match[1])
    compare = _COMPARISONS[match[2]]
    wanted = match[3].strip("'\"")
    try:
        number = float(wanted)
    except ValueError:
        if values.dtype.kind in "if" or re.search(r"[<>=]|^-?[\d,]+$", wanted):
            raise TokenmillError(
                f"--where {condition!r}: {wanted!r} is not a number. For several conditions, "
                "repeat --where."
            ) from None
        return np.array(
            [
                v is not None and compare(str(v), wanted.title() if isinstance(v, bool) else wanted)
                for v in values.tolist()
            ],
            bool,
        )
    try:  # a CSV's numbers are kept as text
        numbers = np.array([np.nan if v in (None, "") else v for v in values.tolist()], float)
    except (ValueError, TypeError) as error:
        raise TokenmillError(
            f"--where {condition!r}: {match[1]} is not always a number ({error})."
        ) from None
    return np.asarray(compare(numbers, number) & ~np.isnan(numbers))
