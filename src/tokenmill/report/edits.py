"""What each edit removed, with samples of the text before and after it.

A corpus stores only the counts, and where a few edited records are. The samples are made by reading
those records from the inputs again, so there are none if the inputs have gone. Where a source has
the `pii` edit, its samples show addresses only as dots.
"""

from collections.abc import Iterator
from contextlib import suppress
from os.path import commonprefix
from typing import Any

import numpy as np

from tokenmill.base.errors import LeftOut, TokenmillError
from tokenmill.documents.stored import Documents
from tokenmill.edits.editor import (
    CUT_REPEATS,
    Editor,
    EditSample,
    edit_names,
    merge_accounts,
    text_hash,
)
from tokenmill.edits.pii import masked
from tokenmill.origins import ancestry
from tokenmill.origins.stretches import locate, parts_to_search, stretch_of_file, stretches_by_part
from tokenmill.records.editing import strings_in
from tokenmill.records.scanner import Scanner
from tokenmill.settings.edit_settings import BUILT_IN_EDITS
from tokenmill.store.manifest import Manifest
from tokenmill.store.reader import CorpusReader

_SAMPLES = 2
_CONTEXT_CHARACTERS = 40
_SHOWN_CHARACTERS = 300


def edit_accounts(manifest: Manifest) -> list[dict[str, Any]]:
    """Return the counts of each edit of each source, in order."""
    by_source: list[list[Any]] = [[] for _ in manifest["sources"]]
    for part in (part for part in manifest["parts"] if "edits" in part):
        by_source[part["source"]].append(part["edits"])
    return [
        {"source": source["name"], "edit": name, **account, "samples": []}
        for source, accounts in zip(manifest["sources"], by_source, strict=True)
        for name, account in merge_accounts(accounts).items()
    ]


def edit_findings(store: CorpusReader) -> list[dict[str, Any]]:
    """Return what `edit_accounts` does, with the samples."""
    accounts = edit_accounts(store.manifest)
    if not accounts:
        return []
    sampler = _Sampler(store)
    for account in accounts:
        with suppress(TokenmillError):  # an input can no longer be read
            account["samples"] = list(sampler.samples(account["source"], account["edit"]))
    return accounts


class _Sampler:
    def __init__(self, store: CorpusReader) -> None:
        self._store = store
        self._parts = store.manifest["parts"]
        self._stretches = stretches_by_part(store)

    def samples(self, source_name: str, name: str) -> Iterator[dict[str, Any]]:
        sources = self._store.manifest["sources"]
        places = [
            (index, EditSample(*sample))
            for index, part in enumerate(self._parts)
            if sources[part["source"]]["name"] == source_name and name in part.get("edits", {})
            for sample in part["edits"][name]["samples"]
        ]
        for index, sample in places[:_SAMPLES]:
            part = self._parts[index]
            settings = sources[part["source"]]["settings"]
            strings = self._original(index, sample)
            if strings and (pair := self._around(name, strings, settings, index, sample)):
                line = part["lines_before"] + sample.line
                origin = {"source": source_name, "file": part["files"][sample.file], "line": line}
                yield {"origin": origin, **_excerpts(*pair, "pii" in settings.get("edits", ()))}

    def _original(self, index: int, sample: EditSample) -> list[str] | None:
        """Return a record's strings as they were before this corpus's edits, if they are found."""
        first, *later = ancestry.builds_of(self._store, self._parts[index]["source"])
        undone = ("cut_repeats", "group_by", "fim", *(() if later else ["edits"]))
        settings = {key: value for key, value in first["settings"].items() if key not in undone}
        sources = ancestry.sources_of([first | {"settings": settings}], None)
        if sources is None:
            return None
        stretches = self._stretches[index]
        stretch = stretches[stretch_of_file(stretches, np.array([sample.file]))[0][0]]
        places = [locate(self._store, name) for name in stretch.files]
        for part in parts_to_search(stretch, places, sources[0])[:1]:
            for record in Scanner(part, sources[0], is_preview=True):
                strings = strings_in(record.content)
                if text_hash(strings) == sample.text_hash:
                    return strings
                if len(places) == 1 and record.line > sample.line:
                    break
        return None

    def _around(
        self,
        name: str,
        strings: list[str],
        settings: dict[str, Any],
        index: int,
        sample: EditSample,
    ) -> tuple[str, str] | None:
        """Return a record's text just before and after an edit, or None if that cannot be known."""
        edits = settings.get("edits", [])
        position = [*edit_names(edits), CUT_REPEATS].index(name)
        earlier = [edit for edit in edits[:position] if edit in BUILT_IN_EDITS]
        try:
            strings = Editor(earlier).edit(strings, 0, 0, len(strings) == 1).strings
            before = "\n".join(strings)
            if name != CUT_REPEATS and edits[position] in BUILT_IN_EDITS:
                after = Editor([edits[position]]).edit(strings, 0, 0, len(strings) == 1).strings
                return before, "\n".join(after)
        except LeftOut:  # as it may be without the user's own edits
            return None
        if sample.cut and len(earlier) == position:
            start, end = sample.cut
            return before, (before.encode()[:start] + before.encode()[end:]).decode()
        # A corpus does not hold the user's function, so the stored text stands for its result.
        stored = None if ancestry.is_arranged(settings) else self._stored_text(index, sample)
        return None if stored is None else (before, stored)

    def _stored_text(self, index: int, sample: EditSample) -> str | None:
        documents = Documents([self._store])
        for shard, part in enumerate(self._store.parts):
            if part is self._parts[index]:
                table = self._store.table(shard)
                rows = np.flatnonzero(
                    (table["file"] == sample.file) & (table["line"] == sample.line)
                )
                if len(rows):
                    return documents.get(int(documents.first[shard] + rows[0])).text
        return None


def _excerpts(before: str, after: str, hides_addresses: bool) -> dict[str, str]:
    """Return the two texts from a little before the first place at which they differ."""
    start = max(0, len(commonprefix([before, after])) - _CONTEXT_CHARACTERS)
    texts = {"before": before, "after": after}
    return {
        key: (masked(text) if hides_addresses else text)[start : start + _SHOWN_CHARACTERS]
        for key, text in texts.items()
    }
