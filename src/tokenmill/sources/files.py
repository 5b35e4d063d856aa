"""An input file, and the format that its name claims."""

from functools import lru_cache
from typing import NamedTuple

from tokenmill import fs
from tokenmill.errors import TokenmillError
from tokenmill.sources.source import FORMATS

_COMPRESSIONS = {
    "gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bzip2", "xz": "xz",
}  # fmt: skip
_FORMATS = {
    "jsonl": "json", "ndjson": "json", "jsonlines": "json", "json": "json",
    "parquet": "parquet", "pq": "parquet", "arrow": "arrow", "feather": "arrow", "ipc": "arrow",
    "csv": "csv", "tsv": "tsv", "tab": "tsv",
    "txt": "text", "text": "text", "md": "text", "markdown": "text", "rst": "text",
}  # fmt: skip


class File(NamedTuple):
    url: str
    """Where to open it from any process. It may hold credentials."""
    name: str
    """As the user would know it: for messages and origins."""
    relative: str
    """Its path below the folder or glob that named it, the same wherever the data is copied."""
    size: int
    version: str
    format: str
    compression: str | None
    rows: tuple[int, int] | None = None
    """Which of its records are wanted, when a dataset's split is sliced."""


def split_extension(path: str) -> tuple[str | None, str | None]:
    """The format and compression that a name claims."""
    return _claims(fs.redact_url(path).rpartition("/")[2].partition(".")[2])


@lru_cache(maxsize=256)
def _claims(extensions: str) -> tuple[str | None, str | None]:
    words = extensions.lower().split(".")
    compression = _COMPRESSIONS.get(words[-1]) if words else None
    words = words[:-1] if compression else words
    return _FORMATS.get(words[-1]) if words else None, compression


def file_of(entry: fs.Entry, relative: str, forced: str | None) -> File:
    claimed, compression = split_extension(entry.path)
    name = fs.printable(fs.redact_url(entry.path))
    if entry.problem:
        raise fs.StorageError(f"Cannot read {name}: {entry.problem}.")
    format_ = _FORMATS.get(forced, forced) if forced else claimed
    if format_ is None:
        if name.lower().endswith((".yaml", ".yml")):
            raise TokenmillError(f"Cannot read {name}. A recipe is a .toml file.")
        raise TokenmillError(
            f"Cannot tell the format of {name} from its name. "
            f"Pass --input-format with one of {', '.join(FORMATS)}."
        )
    if format_ == "parquet" and compression and fs.read(entry.path, 0, 4) == b"PAR1":
        compression = None  # pandas' habit: x.parquet.gzip names the codec inside
    return File(
        fs.absolute(entry.path),
        name,
        relative,
        entry.size,
        entry.version,
        format_,
        compression,
    )
