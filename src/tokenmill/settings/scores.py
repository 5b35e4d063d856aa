"""The spellings of a column that needs no code, and the stamp that says what it was made from.

    fasttext:edu.bin#__label__hq     a fastText model, and the label whose probability is wanted
    transformers:NAME#LABEL          a folder or a hub id; a regression head needs no label
    scores.parquet#edu@doc_id        files of scores, their column, and the field to join on

A stamp is three hashes: of the spelling, of the files' sizes and times, and of their content. So a
recipe opens without reading a model that has not been touched, and on a machine that lacks it.
"""

import os
import re
from dataclasses import dataclass
from typing import NamedTuple

from tokenmill import fs
from tokenmill.base.errors import TokenmillError
from tokenmill.settings.file_identity import content_hash, visible_files
from tokenmill.settings.fingerprint import fingerprint

_MODEL_KINDS = ("fasttext", "transformers")
_FUNCTION = re.compile(r"\.py:[^/#]*$")
_ON_THE_WEB = ("http://", "https://", "hf://")
SPELLINGS = "fasttext:MODEL.bin#LABEL, transformers:NAME, SCORES.parquet#COLUMN or file.py:function"


class Stamp(NamedTuple):
    """What a column was made from. It is stored as its three hashes, joined by dashes."""

    spelling: str
    versions: str
    content: str


@dataclass(frozen=True)
class ScoreSpec:
    """Where a column's scores come from."""

    kind: str
    """One of "fasttext", "transformers" and "file"."""
    written: str
    """The path or hub id as the user wrote it."""
    path: str
    """The same as an absolute path or a URL."""
    label: str
    """The model's label, or the files' column. It is empty if none was given."""
    id_field: str = "id"

    @property
    def shown(self) -> str:
        return fs.redact_url(self.written)

    def spelled(self, place: str, label: str | None = None) -> str:
        """Return the spelling with this path or hub id, and optionally another label."""
        prefix = "" if self.kind == "file" else f"{self.kind}:"
        label = self.label if label is None else label
        suffix = "" if self.id_field == "id" else f"@{self.id_field}"
        return f"{prefix}{fs.redact_url(place)}{'#' if label else ''}{label}{suffix}"

    def files(self) -> dict[str, fs.Entry]:
        """Return the files that the scores depend on, by name. There are none for a hub id."""
        if self.kind == "transformers":
            # The folders below a model's own hold other checkpoints.
            names = fs.sizes(self.path) if os.path.isdir(self.path) else ()
            found = {n: fs.stat(f"{self.path}/{n}") for n in names if not n.startswith(".")}
            return {name: entry for name, entry in found.items() if entry}
        if entry := fs.stat(self.path):
            return {"": entry}
        return visible_files(self.path) if self.kind == "file" else {}

    def stamp(self, commit: str = "") -> Stamp:
        """Read the files and return their stamp. A model on the hub is known by its `commit`."""
        files = self.files()
        return Stamp(self._spelling_hash(), _versions(files), commit or _content(files))

    def agrees_with(self, stored: str) -> bool:
        """Tell whether a stored stamp is of this spelling, and of the files as they now are.

        Files that are absent, out of reach or on the web are taken to be unchanged, so that
        training needs neither them nor the internet.
        """
        hashes = stored.split("-")
        if len(hashes) != len(Stamp._fields) or hashes[0] != self._spelling_hash():
            return False
        try:
            return self.path.startswith(_ON_THE_WEB) or not self.has_changed(Stamp(*hashes))
        except fs.StorageError:
            return True

    def has_changed(self, stamp: Stamp) -> bool:
        """Tell whether there are files, and they are not those of the stamp."""
        files = self.files()
        return (
            bool(files) and _versions(files) != stamp.versions and _content(files) != stamp.content
        )

    def _spelling_hash(self) -> str:
        return fingerprint(self.spelled(self.written))


def _versions(files: dict[str, fs.Entry]) -> str:
    return fingerprint([(n, f.size, f.version, f.inode) for n, f in sorted(files.items())])


def _content(files: dict[str, fs.Entry]) -> str:
    return fingerprint({name: content_hash(files[name]) for name in sorted(files)})


def parse_scores(spelling: str, folder: str = "") -> ScoreSpec | None:
    """Parse the value of a column, whose path is relative to `folder`. None means a function."""
    kind, colon, rest = spelling.partition(":")
    if not colon or kind not in _MODEL_KINDS:
        if _FUNCTION.search(spelling):
            return None
        kind, rest = "file", spelling

    def resolved(path: str) -> str:
        path = fs.location(path)
        return fs.absolute(path if fs.is_url(path) else os.path.join(folder, path))

    # A folder's name may hold a `#`, and so may a label, as in `__label__c#`.
    ends = [*(match.start() for match in re.finditer("#", rest)), len(rest)]
    usual = ends[0] if kind != "file" or len(ends) == 1 else ends[-2]
    end = next((end for end in ends if end and os.path.exists(resolved(rest[:end]))), usual)
    written, label = rest[:end], rest[end + 1 :]
    id_field = ""
    if kind == "file":
        label, _, id_field = label.partition("@")
    if not written.strip() or (kind == "file" and not label):
        raise TokenmillError(f"A column is {SPELLINGS}, not {fs.redact_url(spelling)!r}.")
    return ScoreSpec(kind, written, resolved(written), label, id_field or "id")
