"""Hash the files that a setting names, so that a change to any of them is noticed."""

import os
import re
from typing import Any

from tokenmill import fs
from tokenmill.fs.listing import UNKNOWN_VERSION
from tokenmill.settings.fingerprint import fingerprint


def file_identity(path: Any) -> str:
    """Return a hash that changes with the files that a path names: one, a folder's or a glob's.

    A web address or a dataset on the hub is known by its last component alone, so that opening a
    recipe does not need the internet. So is a path that names no file.
    """
    if isinstance(path, list):
        return fingerprint(list(map(file_identity, path)))
    place = fs.location(str(path))
    if os.path.isdir(local_dataset := place.removeprefix("hf:")):
        place = local_dataset
    if not place.startswith(("http://", "https://", "hf:")):
        if entry := fs.stat(place):
            return content_hash(entry)
        if files := visible_files(place):
            return fingerprint({name: content_hash(files[name]) for name in sorted(files)})
    return str(path).rpartition("/")[2]


def visible_files(path: str) -> dict[str, fs.Entry]:
    """Return the files below a folder or that a glob matches, by their names below that folder."""
    root, pattern = path.rstrip("/") + "/", ""
    for wildcard in re.finditer(r"[^/]*[*?\[][^/]*", path):
        if not os.path.isdir(path[: wildcard.end()]):  # a folder may be named `a[1]`
            root, pattern = path[: wildcard.start()], path[wildcard.start() :]
            break
    entries = fs.matching(root, pattern) if pattern else fs.walk(path)
    files = {entry.path.removeprefix(root): entry for entry in entries if not entry.problem}
    return {name: entry for name, entry in files.items() if "/." not in f"/{name}"}


def content_hash(entry: fs.Entry) -> str:
    """Hash a local file. A remote one is known by its size and version, to save fetching it."""
    if fs.is_url(entry.path) and not entry.version.startswith(UNKNOWN_VERSION):
        return f"{entry.size}-{entry.version}"
    return fs.checksum_at(entry.path)
