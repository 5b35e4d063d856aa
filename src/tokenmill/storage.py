"""Files by path or by URL. Local paths skip fsspec, which takes longer to import than to list."""

import glob
import os
import re
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from stat import S_ISREG
from typing import IO, Any, NamedTuple

from tokenmill import web
from tokenmill.errors import RemoteError, TokenmillError
from tokenmill.errors import StorageError as StorageError

UNKNOWN_VERSION = "unknown-"
NOT_A_FILE = "it is a pipe or device"
EXPORTED = ".tokenmill-export"
"""Names the files of an export, so that they are not taken for data, nor others for them."""
TEMPORARY = re.compile(r"\.[0-9a-f]{8}\.tmp$")
_SECRETS = re.compile(r"(?<=://)[^/\s'\"]*@|(?<=://)[^/\s:@'\"]*:[^\s@'\"]*@")
_QUERY = re.compile(r"(https?://[^\s?'\"]*)\?[^\s'\"]*")


class Entry(NamedTuple):
    """A file, and what changes when its content does."""

    path: str
    size: int
    version: str
    inode: int = 0
    problem: str = ""
    """Why something that is listed cannot be read as a file."""


def is_url(path: str) -> bool:
    return "://" in path


def location(path: str | os.PathLike[str]) -> str:
    """A URL as it is, or a local path with `~` expanded."""
    path = os.fspath(path).removeprefix("file://")
    return path if is_url(path) else os.path.expanduser(path)


def absolute(path: str) -> str:
    return path.rstrip("/") if is_url(path) else os.path.abspath(path)


def printable(name: str) -> str:
    """A file's name may hold bytes that are not UTF-8. They become escapes."""
    return name.encode(errors="backslashreplace").decode()


def public(text: str) -> str:
    """The text without the passwords or signatures of any URL in it."""
    return _QUERY.sub(r"\1", _SECRETS.sub("", text)) if "://" in text else text


def some_of(names: Sequence[str], total: int = 0) -> str:
    """The first few, for a message."""
    more = ", ..." if max(total, len(names)) > 5 else ""
    return printable(", ".join(map(public, names[:5])) + more)


@contextmanager
def failing_as(action: str, path: str) -> Iterator[None]:
    """Turn a failure of the storage into one message that names the file."""
    try:
        yield
    except TokenmillError:
        raise
    except Exception as error:  # each fsspec back end raises its own kinds
        if not isinstance(error, OSError) and not is_url(path):
            raise
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if isinstance(error, FileNotFoundError):
            cause = "it does not exist"
        elif web.serves(path):
            cause = web.cause_of(error)
        # `web` has tried again already.
        is_final = isinstance(error, FileNotFoundError | PermissionError) or web.serves(path)
        kind = RemoteError if is_url(path) and not is_final else StorageError
        raise kind(public(f"Cannot {action} {path}: {cause}.")) from None


def _remote(url: str) -> tuple[Any, str]:
    import fsspec

    # Cloudflare's R2 refuses an upload whose parts differ in size.
    options = {"fixed_upload_size": True} if url.startswith(("s3://", "s3a://")) else {}
    try:
        filesystem, path = fsspec.core.url_to_fs(url, **options)
    except ImportError as error:
        how = "pip install 'tokenmill[s3]'" if url.startswith("s3") else str(error)
        raise TokenmillError(
            f"{public(url)} needs a package that is not installed: {how}"
        ) from None
    except ValueError as error:
        raise TokenmillError(public(f"Cannot use {url}: {error}.")) from None
    filesystem.invalidate_cache()  # other machines write here too
    return filesystem, path


def _remote_entry(url: str, info: dict[str, Any]) -> Entry:
    keys = ("ETag", "etag", "blob_id", "md5Hash", "generation", "mtime", "LastModified", "created")
    # With nothing to know the content by, never take it for the same as last time.
    version = next(
        (info[key] for key in keys if info.get(key)), UNKNOWN_VERSION + secrets.token_hex(8)
    )
    if isinstance(version, datetime):  # some back ends give a number in other calls
        version = version.timestamp()
    if info.get("size") is None:
        raise TokenmillError(f"{public(url)} does not say how large it is. Download it first.")
    return Entry(url, int(info["size"]), str(version).strip('"'))


def _entry(path: str, status: os.stat_result) -> Entry:
    problem = "" if S_ISREG(status.st_mode) else NOT_A_FILE
    return Entry(path, status.st_size, str(status.st_mtime_ns), status.st_ino, problem)


def _local_entry(path: str) -> Entry:
    try:
        return _entry(path, os.stat(path))
    except OSError as error:  # such as a link that leads nowhere
        return Entry(path, 0, "", problem=error.strerror or "it cannot be found")


def _as_url(like: str, path: str, found: str) -> str:
    """fsspec lists paths without their protocol and host, so put back those of `like`."""
    if is_url(found):
        return found
    like = like.rstrip("/")
    if like.endswith(path.rstrip("/")):
        return like.removesuffix(path.rstrip("/")) + found
    return f"{like.partition('://')[0]}://{found}"


def stat(path: str) -> Entry | None:
    """The file at `path`. None if there is nothing, or a folder."""
    if not is_url(path):
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return None
        return _entry(path, status) if S_ISREG(status.st_mode) else None
    with failing_as("read", path):
        with suppress(FileNotFoundError):
            if web.serves(path):
                info = web.info(path)
            else:
                filesystem, inner = _remote(path)
                info = filesystem.info(inner)
            return _remote_entry(path, info) if info["type"] == "file" else None
        return None


def stat_many(paths: list[str]) -> list[Entry | None]:
    """As `stat`, with one call to the hub for all the files that it holds."""
    with failing_as("list", paths[0] if paths else ""):
        known = web.hub_infos(paths)
    return [_remote_entry(path, known[path]) if path in known else stat(path) for path in paths]


def has_changed(path: str, size: int, version: str) -> bool:
    if web.never_changes(path):
        return False
    now = stat(path)
    if now is None or now.size != size:
        return True
    return now.version != version and not version.startswith(UNKNOWN_VERSION)


def _without_markers(found: dict[str, Any]) -> dict[str, Any]:
    """Consoles and Hadoop put an empty object where a folder would be."""
    parents = {path.rpartition("/")[0] for path in found}
    return {
        path: info
        for path, info in found.items()
        if info.get("size") or not (path.endswith(("/", "_$folder$")) or path in parents)
        if info["type"] != "directory"
    }


def _entries(like: str, inner: str, found: dict[str, Any]) -> list[Entry]:
    if like.startswith(("http://", "https://")):  # a page of links gives no sizes
        files = [url for url, info in found.items() if info["type"] == "file"]
        return [entry for entry in map(stat, files) if entry]
    return [
        _remote_entry(_as_url(like, inner, path), info)
        for path, info in _without_markers(found).items()
    ]


def walk(folder: str) -> list[Entry]:
    """Every file below the folder. A hidden local folder is one entry, and is not entered."""

    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise StorageError(f"Cannot list {error.filename}: {error.strerror}.")

    with failing_as("list", folder):
        if is_url(folder):
            filesystem, inner = _remote(folder)
            return _entries(
                folder, inner, web.patiently(lambda: filesystem.find(inner, detail=True))
            )
        entries: list[Entry] = []
        seen = set()
        for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
            names += [name for name in folders if name.startswith(".")]
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            if (real := os.path.realpath(parent)) in seen:  # a link that leads back
                folders.clear()
                continue
            seen.add(real)
            entries += map(_local_entry, map(os.path.join(parent, "").__add__, names))
        return entries


def _folders_from(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """What `**/` matches. Python's own goes round a link that leads back, for a very long time."""
    real = os.path.realpath(folder)
    if real in above:
        return
    yield folder
    for name in glob.glob("*/", root_dir=folder or None):
        yield from _folders_from(folder + name, above | {real})


def _local_matches(root: str, pattern: str) -> list[str]:
    before, stars, after = f"/{pattern}/".partition("/**/")
    if not stars:
        return [root + path for path in glob.glob(pattern, root_dir=root or None)]
    tops = _local_matches(root, f"{before[1:]}/") if before else [root]
    if not after.strip("/"):  # each stands for all that is below it
        return [top or "." for top in tops]
    folders = [folder for top in tops for folder in _folders_from(top)]
    return [path for folder in folders for path in _local_matches(folder, after[:-1])]


def matching(root: str, pattern: str) -> list[Entry]:
    """The files that a glob matches in the folder `root`, and those below folders that it does."""
    whole = root + pattern
    with failing_as("list", whole):
        if not is_url(root):
            paths = _local_matches(root, pattern)
            return [e for p in paths for e in (walk(p) if os.path.isdir(p) else [_local_entry(p)])]
        filesystem, inner = _remote(whole)
        found = web.patiently(lambda: filesystem.glob(inner, detail=True))
        entries = _entries(whole, inner, found)
        folders = [path for path, info in found.items() if info["type"] == "directory"]
        return entries + [e for path in folders for e in walk(_as_url(whole, inner, path))]


def sizes(folder: str) -> dict[str, int]:
    """The size of each file directly in the folder, by name."""
    with failing_as("list", folder), suppress(FileNotFoundError):
        if is_url(folder):
            filesystem, inner = _remote(folder)
            files = [info for info in filesystem.ls(inner, detail=True) if info["type"] == "file"]
            return {info["name"].rpartition("/")[2]: info["size"] for info in files}
        found, descriptor = {}, os.open(folder, os.O_RDONLY)  # so that no path is looked up again
        try:
            for entry in os.scandir(descriptor):
                try:
                    if entry.is_file():
                        found[entry.name] = entry.stat().st_size
                except FileNotFoundError:  # another process's temporary file
                    continue
        finally:
            os.close(descriptor)
        return found
    return {}


def open_binary(path: str, size: int | None = None) -> IO[bytes]:
    """Unbuffered, so that a remote read fetches the bytes asked for and no more."""
    with failing_as("read", path):
        if not is_url(path):
            return open(path, "rb", buffering=0)
        if web.serves(path):
            return web.WebFile(path, size)  # type: ignore[return-value]
        filesystem, inner = _remote(path)
        file: IO[bytes] = filesystem.open(inner, "rb", cache_type="none")
        return file


def read(path: str, start: int = 0, end: int | None = None) -> bytes:
    with failing_as("read", path):
        if is_url(path) and not web.serves(path):
            filesystem, inner = _remote(path)
            return bytes(filesystem.cat_file(inner, start=start or None, end=end))
        with open_binary(path) if is_url(path) or end is None else open(path, "rb") as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)


class NewFile:
    """A file that appears under its name only on `commit`. Leaving `with` before that drops it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._temporary = f"{path}.{secrets.token_hex(4)}.tmp"
        self._open = True
        with failing_as("write", path):
            if is_url(path):
                filesystem, inner = _remote(path)
                if "s3" not in filesystem.protocol:  # S3 has no folders to make
                    filesystem.makedirs(inner.rpartition("/")[0], exist_ok=True)
                self.file: Any = filesystem.open(inner, "wb", autocommit=False)
            else:
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
                self.file = open(self._temporary, "wb")  # noqa: SIM115

    def write(self, data: bytes | memoryview) -> None:
        with failing_as("write", self.path):
            self.file.write(data)

    def flush(self) -> None:
        with failing_as("write", self.path):
            self.file.flush()

    def commit(self) -> None:
        with failing_as("write", self.path):
            self.file.close()
            if is_url(self.path):
                self.file.commit()
            else:
                os.replace(self._temporary, self.path)
        self._open = False

    def discard(self) -> None:
        if not self._open:
            return
        self._open = False
        with suppress(Exception):  # the failure that led here is the one to report
            self.file.discard() if is_url(self.path) else self.file.close()
        if not is_url(self.path):
            with suppress(OSError):
                os.unlink(self._temporary)

    def __enter__(self) -> "NewFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()


def check_writable(path: str) -> None:
    """Fail now if a local file could not be written there later. It leaves nothing behind."""
    if is_url(path):
        return
    if os.path.isdir(path):
        raise TokenmillError(f"Cannot write {path}: it is a folder.")
    folder = os.path.dirname(absolute(path))
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    with failing_as("write", path), tempfile.TemporaryFile(dir=folder):
        pass


def same_file(one: str, other: str) -> bool:
    if is_url(one) or is_url(other):
        return one == other
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def write(path: str, data: bytes) -> None:
    with NewFile(path) as file:
        file.write(data)
        file.commit()


def remove(paths: Iterable[str]) -> None:
    for path in paths:
        with failing_as("remove", path), suppress(FileNotFoundError):
            if is_url(path):
                filesystem, inner = _remote(path)
                filesystem.rm_file(inner)
            else:
                os.unlink(path)
