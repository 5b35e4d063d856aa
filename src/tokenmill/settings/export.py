"""The settings of an export."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, MISSING, dataclass
from typing import Any

from tokenmill.errors import TokenmillError
from tokenmill.settings.checks import check_values
from tokenmill.settings.formats import EXPORT_FORMATS
from tokenmill.settings.selection import SELECTION_GROUPS, Selection
from tokenmill.settings.setting import group, option
from tokenmill.settings.values import amount


@dataclass(frozen=True, init=False, repr=False, eq=False)
class ExportFiles:
    """The files"""

    output: str | os.PathLike[str] = option(
        MISSING, "a folder", flags=["-o", "--output"], metavar="OUT"
    )
    format: str = option(
        MISSING, "what reads them", choices=tuple(EXPORT_FORMATS), metavar="FORMAT"
    )
    _: KW_ONLY
    drop_mask: bool = option(False, "train every token of the chats")
    shard_tokens: int = option(
        10**8, "in a file of parquet, datasets or llmc", least=1, parse=amount, otherwise="100M"
    )
    overwrite: bool = option(False, "replace an earlier export; no other file is removed")


@group
class PackingSettings:
    """Packing, for parquet and datasets"""

    seq_len: int | None = option(None, "pack rows of up to N tokens", otherwise="a document a row")
    packing: str | None = option(
        None,
        "how rows are filled",
        choices=("concat", "best-fit", "pad"),
        otherwise="best-fit if there is any chat, else concat",
    )
    ctx_len: int | None = option(None, "cut documents into segments of at most N first")
    overflow: str | None = option(
        None,
        "for a longer document",
        choices=("split", "truncate", "drop"),
        otherwise="split text, drop chats",
    )
    tail: str | None = option(
        None,
        "keep or drop concat's last, short row",
        choices=("pad", "drop"),
        otherwise="pad, which keeps it",
    )
    offsets: bool = option(False, "add each row's offsets (cu_seqlens)")


EXPORT_GROUPS = (ExportFiles, PackingSettings, *SELECTION_GROUPS)


@dataclass(frozen=True)
class ExportSettings(Selection, PackingSettings, ExportFiles):
    def __post_init__(self) -> None:
        check_values(self)
        for_rows = self.packing or self.ctx_len or self.overflow or self.tail or self.offsets
        if self.seq_len is None and for_rows:
            raise TokenmillError(
                "--packing, --ctx-len, --overflow, --tail and --offsets need --seq-len."
            )
        if self.seq_len is not None and not EXPORT_FORMATS[self.format].holds_rows:
            raise TokenmillError(
                f"{self.format} holds documents, which its trainer cuts into rows. Leave out "
                "--seq-len."
            )


@dataclass(frozen=True, init=False, repr=False, eq=False)
class _Corpora:
    corpora: Sequence[Any] | Any


@dataclass(frozen=True, repr=False, eq=False)
class ExportCall(ExportSettings, _Corpora):
    """The parameters of `tokenmill.export`."""
