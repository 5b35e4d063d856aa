"""What a format is given."""

import glob
from dataclasses import dataclass
from pathlib import Path

from tokenmill.corpus.rows import Rows
from tokenmill.corpus.view import View
from tokenmill.settings.export import ExportSettings
from tokenmill.store.manifest import TokenizerInfo
from tokenmill.tokenizer.encoder import id_type


@dataclass(frozen=True)
class ExportRequest:
    folder: Path
    """Where to write. It is moved into place afterwards."""
    shown: str
    """Where the files will be, for the lines that load them."""
    view: View
    splits: dict[str, View]
    """`train`, and maybe `validation`."""
    rows: dict[str, Rows]
    """The same splits, if they are packed."""
    masked: bool
    holds_pairs: bool
    settings: ExportSettings

    @property
    def tokenizer(self) -> TokenizerInfo:
        return self.view.manifest["tokenizer"]

    @property
    def dtype(self) -> str:
        return id_type(self.tokenizer["vocab_size"])

    @property
    def eos(self) -> int | None:
        """What ends a document of plain text."""
        suffix = self.tokenizer["suffix"]
        return suffix[-1] if suffix else self.tokenizer["eos_id"]

    def path(self, name: str) -> str:
        return f"{self.shown}/{name}"

    def pattern(self, names: str) -> str:
        """A glob, in which the folder's own brackets and stars match only themselves."""
        return f"{glob.escape(self.shown)}/{names}"


def write_ids(view: View, path: Path, dtype: str) -> None:
    with path.open("wb") as file:
        for block in view.blocks(dtype):
            file.write(block.ids.data)
