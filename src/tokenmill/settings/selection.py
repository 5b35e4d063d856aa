"""The settings that choose and mix documents, for Python, `inspect` and `export`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tokenmill.settings.setting import group, option
from tokenmill.settings.values import amount, read_weights


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Choosing documents"""

    indices: Any = option(
        None, "only these documents: a .npy file, or whole numbers as text", metavar="FILE"
    )
    source: str | Sequence[str] | None = option(
        None, "only this source", metavar="NAME", repeats=True
    )
    min_tokens: int | None = option(None, "only documents this long or longer")
    max_tokens: int | None = option(None, "only documents this long or shorter")
    where: str | Sequence[str] = option(
        (),
        "on a column, such as 'score>=0.5' or 'web:lang==de,fr'",
        metavar="CONDITION",
        repeats=True,
    )
    unique: bool = option(False, "drop exact duplicates")


@group
class MixSettings:
    """Splitting and mixing"""

    validation: float | None = option(
        None, "split off this share of the records, such as 0.01", metavar="SHARE"
    )
    weights: Sequence[float] | Mapping[str, float] | bool | None = option(
        None,
        "shares of tokens: one for each DIR, or for each source of one, or SOURCE=W",
        metavar="W",
        gather=read_weights,
        argparse={"nargs": "+"},
        off_flag=("--no-weights", "set the recipe's weights aside"),
    )
    tokens: int | None = option(
        None, "the budget, such as 10B", parse=amount, otherwise="as many as there are"
    )
    shuffle: bool = option(False, "across the whole corpus")
    seed: int = option(0, "of the split, the mix and the shuffle", otherwise="0")


SELECTION_GROUPS = (Filters, MixSettings)


@dataclass(frozen=True, kw_only=True)
class Selection(MixSettings, Filters):
    """The filters, and what is then done with the documents that pass."""
