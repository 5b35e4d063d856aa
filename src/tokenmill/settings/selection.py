"""The settings that choose and mix documents, for Python, `inspect` and `export`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tokenmill.errors import TokenmillError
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
    preferred: bool = option(False, "chosen sides and good answers, as plain chats")
    min_tokens: int | None = option(None, "only documents this long or longer")
    max_tokens: int | None = option(None, "only documents this long or shorter")
    where: str | Sequence[str] = option(
        (),
        "on a column, such as 'score>=0.5' or 'web:lang==de,fr'",
        metavar="CONDITION",
        repeats=True,
    )
    decontaminate: bool = option(False, "drop documents that hold an item of a benchmark")
    contains: str | None = option(
        None, "only documents that hold this phrase", flags=["--grep", "--contains"], metavar="TEXT"
    )
    unique: bool = option(False, "drop exact duplicates")
    unique_by: str | None = option(
        None,
        "keep the first record with each `prompt`, or each value of a column",
        metavar="COLUMN",
    )

    def __post_init__(self) -> None:
        if isinstance(self.unique, str):  # select(unique="prompt")
            object.__setattr__(self, "unique_by", self.unique)
            object.__setattr__(self, "unique", False)
        where = () if self.where is None else self.where
        where = (
            [where] if isinstance(where, str) or not isinstance(where, Iterable) else list(where)
        )
        if not all(isinstance(condition, str) for condition in where):
            raise TokenmillError(
                "`where` takes conditions such as 'score>=0.5'. Give a bool for each document as "
                "`indices`."
            )
        object.__setattr__(self, "where", tuple(where))
        if not isinstance(self.source, str | None):
            object.__setattr__(self, "source", tuple(self.source))


@group
class MixSettings:
    """Splitting and mixing"""

    validation: float | None = option(
        None, "split off this share of the records, such as 0.01", metavar="SHARE"
    )
    split_by: str | None = option(
        None,
        "keep records with one `prompt`, or one value of a column, on one side",
        metavar="COLUMN",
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

    def __post_init__(self) -> None:
        Filters.__post_init__(self)
        if self.split_by is not None and not self.validation:
            raise TokenmillError("--split-by needs --validation.")
