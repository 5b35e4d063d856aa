"""Describes an input file, and tells its format and compression from its name."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from tokenmill import fs
from tokenmill.base.errors import TokenmillError
from tokenmill.settings.formats import INPUT_FORMAT_NAMES, INPUT_FORMATS
from tokenmill.settings.source import Source

LFS_POINTER = b"version https://git-lfs.github.com/spec/"
"""The start of the small file that git leaves in place of a large one that it has not fetched."""
IS_LFS_POINTER = "is a Git LFS pointer. Run `git lfs pull`"
IS_WARC = (
    "is a WARC file, which holds pages as they were fetched, in HTML. Use the crawl's WET files, "
    "which hold their text, or extract the text with a tool such as trafilatura"
)
IS_WAT = (
    "is a WAT file, which holds facts about pages and not their text. Use the crawl's WET files"
)
_CRAWL_NAME = re.compile(r"(?i)\.(warc|wat)(\.(gz|zst))?$")
COPIES = "inputs"
"""The folder of a corpus that holds its copies of data from memory."""
_COPY = re.compile(rf"{COPIES}/[0-9a-f]{{32}}\.parquet")
_COMPRESSIONS = {
    "gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bzip2", "xz": "xz",
}  # fmt: skip
_BY_EXTENSION = {
    extension: name
    for name, input_format in INPUT_FORMATS.items()
    for extension in input_format.extensions
}


class File(NamedTuple):
    """An input file: where it is, which version was listed, and how to read it."""

    url: str
    """The absolute path or URL, which any process can open. It may hold credentials."""
    name: str
    """The name that the user knows the file by, for messages and origins."""
    relative: str
    """The path below the folder or glob that named the file. Moving the data does not change it."""
    size: int
    version: str
    format: str
    compression: str | None
    rows: tuple[int, int] | None = None
    """The start and stop of the records that are wanted, when a dataset's split is sliced."""
    companions: tuple[fs.Entry, ...] = ()
    """Other files that are read with this one: an index, a loss mask, or llm.c's next shards."""
    continues: bool = False
    """Whether the file starts in the middle of a document, which is read with the previous file."""

    @property
    def holds_tokens(self) -> bool:
        return INPUT_FORMATS[self.format].holds_tokens

    @property
    def is_table(self) -> bool:
        return INPUT_FORMATS[self.format].is_table

    @property
    def is_text(self) -> bool:
        return INPUT_FORMATS[self.format].is_text

    @property
    def reader(self) -> Any:
        """The module that reads the file's format."""
        return INPUT_FORMATS[self.format].reader


def is_copy(name: str) -> bool:
    """Tell whether a file's name is that of a copy of data from memory, within its corpus."""
    return bool(_COPY.fullmatch(name))


def name_in_memory(source_name: str) -> str:
    """Return the name that a source in memory has in messages, and from one build to the next."""
    return f"memory:{fs.printable(source_name)}"


def check_not_warc(name: str) -> None:
    """Say why a file cannot be read, if its name is that of a crawl's WARC or WAT file."""
    if match := _CRAWL_NAME.search(name):
        raise TokenmillError(f"{name} {IS_WAT if match[1].lower() == 'wat' else IS_WARC}.")


def split_extension(path: str) -> tuple[str | None, str | None]:
    """Return the format and the compression that a file's name implies, each None if unknown.

    For example, `a.jsonl.gz` gives `("json", "gzip")`.
    """
    return _parse_extensions(fs.redact_url(path).rpartition("/")[2].partition(".")[2])


@lru_cache(maxsize=256)
def _parse_extensions(extensions: str) -> tuple[str | None, str | None]:
    words = extensions.lower().split(".")
    compression = _COMPRESSIONS.get(words[-1]) if words else None
    words = words[:-1] if compression else words
    return _BY_EXTENSION.get(words[-1]) if words else None, compression


def file_for_source(source: Source, entry: fs.Entry, relative: str) -> File:
    """Return the File for a listed entry, in the format that the source's settings call for."""
    if source.source_files:  # in a source tree, an archive is a binary file and is not unpacked
        is_notebook = entry.path.lower().endswith(".ipynb")
        return describe_file(entry, relative, "notebook" if is_notebook else "text", unpacks=False)
    return describe_file(entry, relative, source.input_format)


def describe_file(entry: fs.Entry, relative: str, forced: str | None, unpacks: bool = True) -> File:
    """Return the File for a listed entry, in the format `forced` or else that of its extension."""
    claimed, compression = split_extension(entry.path)
    compression = compression if unpacks else None
    name = fs.printable(fs.redact_url(entry.path))
    if entry.problem:
        raise fs.StorageError(f"Cannot read {name}: {entry.problem}.")
    format_ = INPUT_FORMAT_NAMES[forced] if forced else claimed
    if format_ is None:
        check_not_warc(name)
        if name.lower().endswith((".yaml", ".yml")):
            raise TokenmillError(f"Cannot read {name}. A recipe is a .toml file.")
        raise TokenmillError(
            f"Cannot tell the format of {name} from its name. "
            f"Pass --input-format with one of {', '.join(INPUT_FORMAT_NAMES)}."
        )
    # Plain text is checked as it is read, which saves opening each of many small files twice.
    is_binary = compression or INPUT_FORMATS[format_].is_table
    if is_binary and 0 < entry.size < 1024 and fs.read(entry.path).startswith(LFS_POINTER):
        raise TokenmillError(f"{name} {IS_LFS_POINTER}.")
    if format_ == "parquet" and compression and fs.read(entry.path, 0, 4) == b"PAR1":
        compression = None  # with pandas, x.parquet.gzip names the codec inside the Parquet file
    return File(
        fs.absolute(entry.path),
        name,
        relative,
        entry.size,
        entry.version,
        format_,
        compression,
    )
