"""The settings that apply to a whole build. Those of one source are in `source_groups.py`."""

import datetime
import os
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tokenmill.base.errors import TokenmillError
from tokenmill.settings.checks import check_types, check_values
from tokenmill.settings.inputs import Inputs
from tokenmill.settings.setting import Changes, group, setting
from tokenmill.settings.source_groups import SourceSettings
from tokenmill.settings.values import amount

Path = str | os.PathLike[str]

NO_DATE = "2000-01-01"
"""The date given to a chat template that does not print it, or whose output is not kept."""


@group
class WorkerSettings:
    """Workers"""

    workers: int | None = setting(
        None,
        "the number of worker processes",
        Changes.NOTHING,
        least=1,
        otherwise="one for each core",
    )


@group
class ClusterSettings:
    """Workers"""

    ray: str | None = setting(
        None,
        "run on Ray; give a cluster's address, `auto` for a cluster that is running, or `local`",
        Changes.NOTHING,
        metavar="ADDRESS",
    )
    part_of: str | None = setting(
        None,
        "do only share I of N, as one job of a job array; when all are done, run once without "
        "this option to commit the result",
        Changes.NOTHING,
        metavar="I/N",
    )

    @property
    def share(self) -> tuple[int, int] | None:
        """Parse `--part-of I/N` into (share, number of shares), or return None if it is unset.

        Share N is the same as share 0, so that job arrays may count from 0 or from 1.
        """
        if self.part_of is None:
            return None
        match = re.fullmatch(r"(\d+)/([1-9]\d*)", self.part_of)
        if not match or int(match[1]) > int(match[2]):
            raise TokenmillError(f"--part-of takes I/N, such as 3/16, not {self.part_of!r}.")
        return int(match[1]) % int(match[2]), int(match[2])


@dataclass(frozen=True, init=False, repr=False, eq=False)
class OutputSettings:
    """The corpus"""

    output: Path | None = setting(
        None,
        "the folder to write the corpus to",
        Changes.NOTHING,
        flags=["-o", "--output"],
        metavar="DIR",
    )
    _: KW_ONLY
    overwrite: bool = setting(
        False,
        "start again instead of resuming; only files that tokenmill wrote are removed",
        Changes.NOTHING,
    )
    shard_tokens: int = setting(
        1 << 26,
        "start a new shard of the corpus after this many tokens",
        Changes.TOKENS,
        least=1,
        parse=amount,
        otherwise="64Mi",
    )


@dataclass(frozen=True, init=False, repr=False, eq=False)
class TokenizerSettings:
    """The tokenizer"""

    tokenizer: Any = setting(
        None,
        "the tokenizer to use: a Hugging Face Hub id, a folder, a tokenizer.json or a "
        "SentencePiece .model file",
        Changes.TOKENS,
        metavar="NAME",
    )
    _: KW_ONLY
    engine: str = setting(
        "auto",
        "the engine that encodes text, where `reference` turns the fast engine off",
        Changes.NOTHING,
        choices=("auto", "reference"),
    )


@group
class TokenSettings:
    """The tokenizer"""

    bos: bool | None = setting(
        None,
        "start each document with the beginning-of-sequence (BOS) token",
        Changes.TOKENS,
        otherwise="yes if the tokenizer adds one",
    )
    eos: bool = setting(
        True, "end each document with the end-of-sequence (EOS) token", Changes.TOKENS
    )
    bos_token: str | None = setting(
        None, "use this token as the BOS that starts each document", Changes.TOKENS, metavar="TOKEN"
    )
    eos_token: str | None = setting(
        None, "use this token as the EOS that ends each document", Changes.TOKENS, metavar="TOKEN"
    )
    add_token: bool | str | Sequence[str | bool] | Any = setting(
        False,
        "add this special token to the tokenizer; without a value, add the markers that the "
        "chat template needs",
        Changes.TOKENS,
        metavar="TOKEN",
        repeats=True,
        argparse={"nargs": "?", "const": True},
    )


@group
class TemplateSettings:
    """Turning a chat into tokens"""

    chat_template: Path | None = setting(
        None,
        "the template that turns a chat into text: a Jinja file, or `chatml`",
        Changes.TOKENS,
        metavar="FILE",
        otherwise="the tokenizer's template",
    )
    date: str | None = setting(
        None,
        "the date to give to a chat template that prints today's date",
        Changes.TOKENS,
        metavar="YYYY-MM-DD",
        otherwise="the date of the build's first run",
    )


BUILD_GROUPS = (
    OutputSettings,
    TokenizerSettings,
    TokenSettings,
    WorkerSettings,
    ClusterSettings,
    TemplateSettings,
)


# A dataclass takes the fields of its last base first.
@dataclass(frozen=True)
class BuildSettings(
    TemplateSettings,
    ClusterSettings,
    WorkerSettings,
    TokenSettings,
    TokenizerSettings,
    OutputSettings,
):
    """All the settings that apply to a whole build, checked when the object is made."""

    def __post_init__(self) -> None:
        check_types(BuildSettings, vars(self))
        check_values(self)
        try:
            if self.date:
                datetime.date.fromisoformat(self.date)
        except ValueError:
            raise TokenmillError(f"--date must be like 2025-01-31, not {self.date!r}.") from None
        if self.share and self.overwrite:
            raise TokenmillError("With --part-of, --overwrite would remove the other shares' work.")


@dataclass(frozen=True, init=False, repr=False, eq=False)
class _Inputs:
    inputs: Inputs


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BuildCall(SourceSettings, BuildSettings, _Inputs):
    """The parameters of `tokenmill.build`."""

    seq_len: int | None = None
    seed: int | None = None
    temperature: float | None = None
    split_by: str | None = None
    name: str | None = None
    progress: bool = False
