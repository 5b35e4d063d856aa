"""The tables of the formats that tokenmill reads and writes.

Each format names its module instead of importing it, so that `--help` loads none of them.
"""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

_imported = cache(import_module)  # called once per file, and there may be millions


class InputFormat(NamedTuple):
    """A format that a build can read."""

    extensions: tuple[str, ...]
    module: str
    """The reader's module in `tokenmill.inputs`, where `reader.py` says what it must offer."""
    is_table: bool = False
    """A table is read by rows and columns. Any other format is read as a stream."""
    other_names: tuple[str, ...] = ()
    holds_tokens: bool = False
    """Whether the files hold token ids instead of text.

    Such a file is divided as a table is, and its module offers `groups` and `read_tokens`.
    """
    is_text: bool = False
    """Whether a file is one text unless it is split, with no field but `text` and `path`."""

    @property
    def reader(self) -> ModuleType:
        return _imported(f"tokenmill.inputs.{self.module}")


INPUT_FORMATS = {
    "json": InputFormat(
        ("jsonl", "ndjson", "jsonlines", "json", "traj"), "json_layout", other_names=("jsonl",)
    ),
    "parquet": InputFormat(("parquet", "pq"), "tables", is_table=True),
    "arrow": InputFormat(("arrow", "feather", "ipc"), "tables", is_table=True),
    "csv": InputFormat(("csv",), "csv_files"),
    "tsv": InputFormat(("tsv", "tab"), "csv_files"),
    "text": InputFormat(("txt", "text", "md", "markdown", "rst"), "text_files", is_text=True),
    "notebook": InputFormat(("ipynb",), "notebooks", is_text=True),
    "wet": InputFormat(("wet",), "wet_files"),
    "megatron": InputFormat(("idx",), "indexed_tokens", is_table=True, holds_tokens=True),
    "datatrove": InputFormat(("ds",), "indexed_tokens", is_table=True, holds_tokens=True),
    "nanogpt": InputFormat(("bin",), "raw_tokens", is_table=True, holds_tokens=True),
    "llmc": InputFormat((), "raw_tokens", is_table=True, holds_tokens=True),
}
INPUT_FORMAT_NAMES = {
    spelling: name for name, each in INPUT_FORMATS.items() for spelling in (*each.other_names, name)
}
"""Maps each word that `--input-format` takes to the format that it means."""


class ExportFormat(NamedTuple):
    """A format that `export` can write."""

    module: str
    """The writer's module in `tokenmill.exports`.

    It has a function, named after the format, that takes an `ExportRequest`.
    """
    holds_masks: bool = False
    holds_rows: bool = False
    """Whether the format can hold packed rows, and so takes `--seq-len`.

    If it cannot, the trainer cuts the rows itself and finds the ends of documents by EOS.
    """
    holds_records: bool = False
    """Whether the format holds the documents' text or messages instead of their tokens."""
    has_one_separator: bool = False
    """Whether one token must stand between any two documents."""
    reads_urls: bool = True
    """Whether the loading code that `export` prints can open the files on object storage."""

    @property
    def writer(self) -> ModuleType:
        return _imported(f"tokenmill.exports.{self.module}")


EXPORT_FORMATS = {
    "parquet": ExportFormat("tables", holds_masks=True, holds_rows=True),
    "datasets": ExportFormat("tables", holds_masks=True, holds_rows=True),
    "jsonl": ExportFormat("jsonl", holds_masks=True, holds_records=True),
    "megatron": ExportFormat("megatron", reads_urls=False),
    "nanogpt": ExportFormat("nanogpt", reads_urls=False),
    "llmc": ExportFormat("llmc", has_one_separator=True, reads_urls=False),
    "datatrove": ExportFormat("datatrove"),
    "olmo": ExportFormat("olmo", holds_masks=True, has_one_separator=True),
}
