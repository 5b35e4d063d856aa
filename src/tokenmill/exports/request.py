"""The request that each export format's function receives: what to write, and where."""

import glob
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tokenmill.base.tokens import document_ranges, offsets_of
from tokenmill.documents.view import View
from tokenmill.exports.pieces import WORK, Destination
from tokenmill.rows.base import Rows
from tokenmill.rows.saved import SavedRowsFile
from tokenmill.rows.writing import save
from tokenmill.settings.export import ExportSettings
from tokenmill.store.manifest import TokenizerInfo

if TYPE_CHECKING:
    from tokenmill.origins.lookup import RecordLookup


@dataclass(frozen=True)
class ExportRequest:
    """The selected documents or rows of an export, with its settings and its destination."""

    destination: Destination
    shown: str
    """The folder where the files will end up, to print in the code that loads them."""
    view: View
    splits: dict[str, View]
    """The documents of `train` and perhaps `validation`. A blend has `train-NAME` per source."""
    rows: dict[str, Rows]
    """The packed rows of each split. It is empty if the export is not packed."""
    masked: bool
    """Whether the export includes a loss mask."""
    holds_pairs: bool
    settings: ExportSettings
    blend: dict[str, float] = field(default_factory=dict)
    """The weight of each training split, if the trainer is to mix them itself."""

    @cached_property
    def shared(self) -> dict[str, Any]:
        """Each split's rows, or else its documents, in a form to send to workers.

        They are saved to a file and read back, so that no worker has to select them again.
        """
        contents = self.rows or self.splits
        path = f"{self.destination.folder}/{WORK}/plan"
        save(path, contents)
        saved = SavedRowsFile(path, self.view.documents.stores)
        return {name: saved.get(name) for name in contents}

    @contextmanager
    def record_lookup(self) -> Iterator["RecordLookup"]:
        """Give a lookup of the documents' records, whose scratch files last for the block."""
        from tokenmill.origins.lookup import RecordLookup  # which imports the tokenizer libraries

        folder = None if self.destination.is_remote else f"{self.destination.folder}/{WORK}"
        with (
            tempfile.TemporaryDirectory(prefix="tokenmill-", dir=folder) as scratch,
            closing(RecordLookup(scratch, self.settings)) as records,
        ):
            yield records

    def file_ranges(self, split: str) -> dict[str, tuple[int, int]]:
        """Map the stem of each of a split's files to the range of documents that it holds.

        This is for the formats that write one file for each split unless --sharded is given.
        """
        lengths = self.splits[split].lengths
        if not self.settings.sharded:
            return {split: (0, len(lengths))}
        ranges = document_ranges(self.settings.shard_tokens, offsets_of(lengths))
        return {f"{split}-{number:05}": documents for number, documents in enumerate(ranges)}

    @property
    def tokenizer(self) -> TokenizerInfo:
        return self.view.manifest["tokenizer"]

    @property
    def dtype(self) -> str:
        return self.view.manifest["dtype"]

    @property
    def eos(self) -> int | None:
        """The id that ends a document of plain text, or else the tokenizer's EOS, if it has one."""
        suffix = self.tokenizer["suffix"]
        return suffix[-1] if suffix else self.tokenizer["eos_id"]

    def path(self, name: str) -> str:
        """Return the final path of an exported file, to show to the user."""
        return f"{self.shown}/{name}"

    def pattern(self, names: str) -> str:
        """Return a glob for `names` in the output folder, with the folder's own name escaped."""
        return f"{glob.escape(self.shown)}/{names}"
