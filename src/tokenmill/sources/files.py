"""From a source's paths to its files, each with its format."""

import logging
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from tokenmill import storage
from tokenmill.errors import TokenmillError
from tokenmill.sources.source import FORMATS, Source, paths_of

log = logging.getLogger("tokenmill")

_COMPRESSIONS = {
    "gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bzip2", "xz": "xz",
}  # fmt: skip
_FORMATS = {
    "jsonl": "json", "ndjson": "json", "jsonlines": "json", "json": "json",
    "parquet": "parquet", "pq": "parquet", "arrow": "arrow", "feather": "arrow", "ipc": "arrow",
    "csv": "csv", "tsv": "tsv", "tab": "tsv",
    "txt": "text", "text": "text", "md": "text", "markdown": "text", "rst": "text",
}  # fmt: skip
_METADATA = re.compile(
    r"(dataset_infos?|dataset_dict|state)\.json|cache-\w+\.arrow|_SUCCESS|_\w*metadata"
)
_ABOUT = re.compile(r"(?i)(readme|licen[cs]e|notice|changelog|citation)(\.\w+)?")
_SHARD = re.compile(r"(|.*/)shards/[0-9a-f]{32}-\d+\.bin")
_OUTPUT = re.compile(
    r"((shards|parts)/[0-9a-f]{32}\b.*|(manifest|unfinished)\.json.*"
    r"|tokenizer/(tokenizer|chat_template)[._].*|tokenizer(_config)?\.json)"
)
"""The files of a corpus or of a trained tokenizer, below its folder."""
_NUMBER = re.compile(r"([0-9]+)")
_WILDCARD = re.compile(r"[*?\[]")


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
    return _claims(storage.public(path).rpartition("/")[2].partition(".")[2])


@lru_cache(maxsize=256)
def _claims(extensions: str) -> tuple[str | None, str | None]:
    words = extensions.lower().split(".")
    compression = _COMPRESSIONS.get(words[-1]) if words else None
    words = words[:-1] if compression else words
    return _FORMATS.get(words[-1]) if words else None, compression


def file_of(entry: storage.Entry, relative: str, forced: str | None) -> File:
    claimed, compression = split_extension(entry.path)
    name = storage.public(entry.path)
    format_ = _FORMATS.get(forced, forced) if forced else claimed
    if format_ is None:
        if name.lower().endswith((".yaml", ".yml")):
            raise TokenmillError(f"Cannot read {name}. A recipe is a .toml file.")
        raise TokenmillError(
            f"Cannot tell the format of {name} from its name. "
            f"Pass --input-format with one of {', '.join(FORMATS)}."
        )
    if format_ == "parquet" and compression and storage.read(entry.path, 0, 4) == b"PAR1":
        compression = None  # pandas' habit: x.parquet.gzip names the codec inside
    name = name.encode(errors="backslashreplace").decode()
    return File(
        storage.absolute(entry.path),
        name,
        relative,
        entry.size,
        entry.version,
        format_,
        compression,
    )


def list_files(source: Source, output: str | None = None) -> list[File]:
    """In the order given; folders and globs in natural order. Nothing under `output` is listed."""
    files: dict[str, File] = {}
    for path in map(storage.location, paths_of(source)):
        for file in _expand(path, source.input_format, output):
            if files.setdefault(file.url, file) is not file:
                log.warning(
                    "%s is named twice in source %r; it is read once.", file.name, source.name
                )
    return list(files.values())


def _expand(path: str, forced: str | None, output: str | None) -> list[File]:
    wildcard = _WILDCARD.search(storage.public(path))
    entry = None if wildcard and storage.is_url(path) else storage.stat(path)
    if entry:
        return [file_of(entry, storage.public(path).rpartition("/")[2], forced)]
    if wildcard and not os.path.isdir(path):
        root = path[: path.rfind("/", 0, wildcard.start()) + 1]
        entries = list({entry.path: entry for entry in storage.matching(path)}.values())
    else:
        root, entries = path.rstrip("/") + "/", storage.walk(path)
    if not entries:
        problem = (
            "matches no file"
            if wildcard
            else "holds no file"
            if os.path.isdir(path)
            else "does not exist"
        )
        if os.path.exists(path) and not os.path.isdir(path):
            problem = "is a pipe or device, which cannot be read in parts. Save it to a file"
        raise TokenmillError(f"Input {storage.public(path)} {problem}.")
    below = {entry.path.removeprefix(root): entry for entry in entries}
    if output:  # it may be unfinished, with no shard yet to know it by
        inside = storage.absolute(output) + "/"
        for relative, entry in list(below.items()):
            own = storage.absolute(entry.path) if _OUTPUT.search(relative) else ""
            if own.startswith(inside) and _OUTPUT.fullmatch(own, len(inside)):
                del below[relative]
    names = _data_among(
        below, forced, storage.public(path), exact=bool(wildcard) and path[-1] not in "*/"
    )
    return [file_of(below[name], name, forced) for name in sorted(names, key=_natural)]


def _data_among(names: Iterable[str], forced: str | None, path: str, exact: bool) -> list[str]:
    """Leave out what is in a folder but is not data, and say so. An `exact` glob means them all."""
    visible = [name for name in names if not name.startswith(".") and "/." not in name]
    corpora = {
        match[1] for name in visible if "shards/" in name and (match := _SHARD.fullmatch(name))
    }
    for corpus in corpora:
        visible = [
            n for n in visible if not (n.startswith(corpus) and _OUTPUT.fullmatch(n, len(corpus)))
        ]
    if exact and visible:
        return visible
    formats = {name: split_extension(name)[0] for name in visible}
    data = [
        name
        for name in visible
        if (forced or formats[name]) and not _METADATA.fullmatch(name.rpartition("/")[2])
    ]
    # A README or a licence is data only among text files of its own kind, or alone.
    about = {name for name in data if _ABOUT.fullmatch(name.rpartition("/")[2])}
    if about and (others := [name for name in data if name not in about]):
        all_text = all((forced or formats[name]) == "text" for name in others)
        kinds = {os.path.splitext(name)[1].lower() for name in others if all_text}
        data = [n for n in data if n not in about or os.path.splitext(n)[1].lower() in kinds]
    if not data:
        raise TokenmillError(
            f"Input {path} holds no file of a known format ({', '.join(FORMATS)}). "
            "To read files whatever their names, pass --input-format."
        )
    if passed := sorted(set(visible) - set(data)):
        shown = ", ".join(passed[:5]) + (", ..." if len(passed) > 5 else "")
        log.warning("Passed over %d file(s) in %s that are not data: %s", len(passed), path, shown)
    return data


def _natural(name: str) -> tuple[list[str | int], str]:
    """So that part2 comes before part10."""
    return [int(s) if i % 2 else s for i, s in enumerate(_NUMBER.split(name))], name
