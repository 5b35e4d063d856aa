"""A corpus's folder while it is being built, and the commit that ends the build.

Before the first part is built, `unfinished.json` takes the place of the manifest, so that nobody
reads half a corpus. The commit writes the new manifest, and then removes those of tokenmill's own
files that it does not list. A file that tokenmill did not write is never removed.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, cast

from tokenmill import fs
from tokenmill.base import sealed
from tokenmill.base.errors import TokenmillError
from tokenmill.inputs.files import is_copy, name_in_memory
from tokenmill.store.columns import ColumnStore
from tokenmill.store.manifest import (
    ANCESTORS,
    FORMAT,
    INPUTS,
    MANIFEST,
    PLAIN_VERSION,
    PROMPTS,
    RECEIPTS,
    SCRATCH,
    SHARDS,
    TOKENIZER,
    UNFINISHED,
    Manifest,
    PartInfo,
    PartInputs,
    PartReceipt,
    check_version,
    damage_in,
    files_with_records,
    input_path,
    parent_manifest,
    read_ours,
)
from tokenmill.store.prompts import prompts_name

_TOKENIZER_FILES = r"tokenizer\.(json|model)|tokenizer_config\.json|chat_template\.jinja"
_NAMING_INPUTS = ("parts", "committed_inputs", "inputs")  # keys of a manifest, or of the note
_OURS = {  # the names that tokenmill gives its files, by subfolder
    SHARDS: re.compile(r"[0-9a-f]{32}-\d+\.bin"),
    RECEIPTS: re.compile(r"[0-9a-f]{32}\.json"),
    PROMPTS: re.compile(r"[0-9a-f]{32}\.bin"),
    ANCESTORS: re.compile(r"[0-9a-f]{32}"),
    INPUTS: re.compile(r"[0-9a-f]{32}\.(jsonl\.zst|parquet)"),
    TOKENIZER: re.compile(_TOKENIZER_FILES),
    "": re.compile(r"(manifest|unfinished)\.json"),
}


def _receipt_in(part: PartInfo) -> PartReceipt:
    """Return a part without its place in the corpus. Keys that a later version wrote are kept."""
    place = PartInfo.__annotations__.keys() - PartReceipt.__annotations__.keys()
    return cast(PartReceipt, {key: value for key, value in part.items() if key not in place})


def has_shards(folder: str) -> bool:
    """Tell whether a folder is a corpus, or a part of one, whatever has become of its manifest."""
    return any(map(_OURS[SHARDS].fullmatch, fs.sizes(f"{folder}/{SHARDS}")))


class CorpusWriter:
    def __init__(self, folder: str) -> None:
        """Open the folder. Refuse one in which building would replace someone else's files."""
        self.folder = folder
        if fs.stat(folder):
            raise TokenmillError(
                f"The output {fs.redact_url(folder)} is a file. A corpus is a folder."
            )
        self._manifest = read_ours(f"{folder}/{MANIFEST}")
        self.previous: dict[str, Any] = self._manifest or read_ours(f"{folder}/{UNFINISHED}") or {}
        """The manifest, or what an unfinished build noted in its place."""
        self.has_lost_manifest = False
        if self.previous:
            check_version(self.previous, folder)
            if self._manifest and damage_in(self._manifest, Manifest):  # the receipts will do
                date = self.previous.get("date")
                self.previous = {"date": date if isinstance(date, str) else None}
                self._manifest = None
                self.has_lost_manifest = True
        elif has_shards(folder):
            # Another share of a job array may have begun just now.
            self.has_lost_manifest = not read_ours(f"{folder}/{UNFINISHED}")
        else:
            for path in [*self._ours(""), *self._ours(TOKENIZER), *islice(self._ours(RECEIPTS), 1)]:
                # Another share of a job array may have begun just now.
                if not fs.TEMPORARY.search(path) and not read_ours(f"{folder}/{UNFINISHED}"):
                    raise TokenmillError(
                        f"{fs.redact_url(folder)}/{path} is not tokenmill's, and building here "
                        "would replace it. Choose another output."
                    )

    def _ours(self, subfolder: str) -> Iterator[str]:
        """Yield the files of a subfolder whose names are of tokenmill's own making."""
        for name in fs.sizes(f"{self.folder}/{subfolder}".rstrip("/")):
            if _OURS[subfolder].fullmatch(fs.TEMPORARY.sub("", name)):
                yield f"{subfolder}/{name}".lstrip("/")

    @property
    def committed_parts(self) -> list[PartInfo]:
        return self._manifest["parts"] if self._manifest else []

    def committed_receipts(self) -> dict[str, PartReceipt]:
        return {part["key"]: _receipt_in(part) for part in self.committed_parts}

    def shard_keys(self) -> set[str]:
        """Return the key of the part, or block, of every shard in the folder."""
        names = (path.rpartition("/")[2] for path in self._ours(SHARDS))
        return {name.partition("-")[0] for name in names if name.endswith(".bin")}

    def committed_inputs(self) -> PartInputs:
        """Return the inputs of each part of the last commit, even if an update has begun since."""
        if "parts" not in self.previous:
            inputs: PartInputs = self.previous.get("committed_inputs", {})
            return inputs
        inputs = {}
        for part in (part for part in self.previous["parts"] if part["shards"]):
            source = self.previous["sources"][part["source"]]
            made_from = source.get("made_from")
            parent = [input_path(self.previous, parent_manifest(made_from))] if made_from else []
            # Version 0.2 gave a copy inside the corpus as the file of such a part.
            has_files = not made_from or "stretches" in part
            files = files_with_records(self.previous, part) if has_files else []
            if not made_from and is_copy(part["files"][0]):
                files = [name_in_memory(source["name"])]
            inputs[part["key"]] = parent + files
        return inputs

    def stored_inputs(self) -> PartInputs:
        """Return the inputs of every part whose tokens are in the folder, committed or not."""
        planned: PartInputs = self.previous.get("inputs", {})
        built = fs.sizes(f"{self.folder}/{RECEIPTS}") if planned else {}
        unfinished = {key: paths for key, paths in planned.items() if f"{key}.json" in built}
        return unfinished | self.committed_inputs()

    def restore(self) -> None:
        """Put back the manifest that `begin` removed, if it was this run that removed it."""
        if "parts" in self.previous:
            fs.write(f"{self.folder}/{MANIFEST}", sealed.dumps(self.previous))
            fs.remove([f"{self.folder}/{UNFINISHED}"])

    def begin(
        self, date: str | None, inputs: PartInputs, overwrite: bool, stays_open: bool = False
    ) -> None:
        """Mark the corpus as unfinished. From here until the commit, it does not open.

        `inputs` are those of the parts to be built. They are noted beside those of the stored
        parts, so that a later build knows what it would delete. With `stays_open`, the old
        manifest is left until the commit.
        """
        if overwrite:
            self.previous = {k: v for k, v in self.previous.items() if k not in _NAMING_INPUTS}
        note = {
            "format": FORMAT,
            "version": self.previous.get("version", PLAIN_VERSION),
            "date": date,
            "tokenizer": {"files": self._tokenizer_files()},
            "committed_inputs": self.committed_inputs(),
            "inputs": self.previous.get("inputs", {}) | inputs,
        }
        fs.write(f"{self.folder}/{UNFINISHED}", sealed.dumps(note))
        if not stays_open:
            fs.remove([f"{self.folder}/{MANIFEST}"])
            self._manifest = None

    def _tokenizer_files(self) -> list[str]:
        """Return the names of the tokenizer's files that an earlier commit wrote."""
        return list(self.previous.get("tokenizer", {}).get("files", ()))

    def clear(self) -> None:
        """Forget all finished work. Only files that tokenmill wrote are removed."""
        fs.remove(
            f"{self.folder}/{p}" for sub in (RECEIPTS, SHARDS, PROMPTS) for p in self._ours(sub)
        )

    def commit(
        self,
        manifest: Manifest,
        tokenizer_files: Mapping[str, bytes],
        ancestor_files: Mapping[str, bytes],
    ) -> None:
        """Write the tokenizers' files and then the manifest, and remove what it does not list."""
        old_tokenizer = self._manifest and self._manifest["tokenizer"]["files"]
        if old_tokenizer and old_tokenizer != manifest["tokenizer"]["files"]:
            fs.remove([f"{self.folder}/{MANIFEST}"])  # which `begin` left, and is about to be wrong
        for checksum, data in ancestor_files.items():
            fs.write(f"{self.folder}/{ANCESTORS}/{checksum}", data)
        for name, data in tokenizer_files.items():
            fs.write(f"{self.folder}/{TOKENIZER}/{name}", data)
        wanted = {f"{TOKENIZER}/{name}" for name in tokenizer_files}
        wanted |= {f"{ANCESTORS}/{checksum}" for checksum in ancestor_files}
        ours = {f"{TOKENIZER}/{name}" for name in self._tokenizer_files()}
        wanted |= {p for p in self._ours(TOKENIZER) if p not in ours and not fs.TEMPORARY.search(p)}
        for part in manifest["parts"]:
            wanted.add(f"{RECEIPTS}/{part['key']}.json")
            wanted.update(f"{SHARDS}/{shard['name']}" for shard in part["shards"])
            wanted.update(f"{PROMPTS}/{prompts_name(shard)}" for shard in part["shards"])
            if not manifest["sources"][part["source"]]["settings"].get("edits"):
                # A copy of data from memory holds all that an edit has removed, so it cannot stay.
                tables = (name for name in part["files"] if name.endswith(".parquet"))
                wanted.update(f"{INPUTS}/{name.rpartition('/')[2]}" for name in tables)
        # Another tokenizer's files must go first, or they would be loaded in place of this one's.
        self._sweep([TOKENIZER], wanted)
        fs.write(f"{self.folder}/{MANIFEST}", sealed.dumps(manifest))
        self._sweep(["", RECEIPTS, SHARDS, PROMPTS, ANCESTORS, INPUTS], wanted | {MANIFEST})
        if fs.folders(f"{self.folder}/{SCRATCH}"):
            fs.remove_folder(f"{self.folder}/{SCRATCH}")
        checksums = {shard["checksum"] for part in manifest["parts"] for shard in part["shards"]}
        ColumnStore(self.folder).sweep(checksums)

    def _sweep(self, subfolders: list[str], wanted: set[str]) -> None:
        stale = [path for sub in subfolders for path in self._ours(sub) if path not in wanted]
        fs.remove(f"{self.folder}/{path}" for path in stale)
