"""The manifest, written last. docs/format.md describes every key."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NotRequired, TypedDict

from tokenmill import fs
from tokenmill.base import sealed
from tokenmill.base.errors import TokenmillError
from tokenmill.base.gc_pause import gc_paused
from tokenmill.edits.editor import EditAccounts
from tokenmill.inputs.accounts import RecordCounts
from tokenmill.inputs.files import COPIES, is_copy

FORMAT = "tokenmill-corpus"
LATEST_VERSION = 2
"""Every version up to this one is read."""
PLAIN_VERSION = 1
"""A corpus states the lowest version that reads it rightly, so that older releases can open it."""
PREFERENCES_VERSION = 2
"""Version 1 would read a pair as one chat, and train on its rejected side."""
TEXT_BEHAVIOUR = 4
CHAT_BEHAVIOUR = 4
"""A part is built again if its receipt's `behaviour` is lower than the one of these that applies.

When the same inputs and settings would give other shards, set the one for chats, or both if plain
text changes too, to one more than the higher of them.
"""
MANIFEST = "manifest.json"
UNFINISHED = "unfinished.json"
SHARDS = "shards"
RECEIPTS = "parts"
TOKENIZER = "tokenizer"
COLUMNS = "columns"
PROMPTS = "prompts"
ANCESTORS = "ancestors"
SCRATCH = ".tokenmill-scratch"
INPUTS = COPIES
"""Copies of data from memory. Version 0.2 copied the records of a corpus that was an input here."""


class Infilled(TypedDict):
    """What a reader needs to know of a shard's documents that have a middle."""

    ids: list[int]
    """The sentinels before a prefix, a suffix and a middle, and then those that end a middle."""
    longest: int


class ShardInfo(TypedDict):
    name: str
    size: int
    documents: int
    chats: int
    tokens: int
    trained: int
    masked: bool
    checksum: str
    table_checksum: str
    kept_checksum: NotRequired[str]
    """Present if the shard has kept fields, from version 0.3 on."""
    pairs: NotRequired[int]
    """This count and the next two are included in `chats`."""
    good_answers: NotRequired[int]
    bad_answers: NotRequired[int]
    unedited: NotRequired[int]
    """How many documents have the quality signals of their text before the line edits."""
    infilled: NotRequired[Infilled]


def has_preferences(shard: ShardInfo) -> bool:
    return "pairs" in shard


class Limits(TypedDict):
    """The settings that change only some parts, and so are not in a part's key."""

    on_error: str
    max_record_bytes: int
    """These two matter only if the part has a bad record."""
    chat_tokens: NotRequired[int]
    """This matters only if it has chats."""


class PartReceipt(TypedDict):
    """What building one part gave. It holds no name, so it outlives a source's renaming."""

    key: str
    behaviour: NotRequired[int]
    """See TEXT_BEHAVIOUR. Version 0.1 wrote none, which counts as 1."""
    limits: NotRequired[Limits]
    """If this is absent, they were the defaults."""
    is_last_block: NotRequired[bool]
    engine: str
    fast: bool
    lines: int
    records: int
    left_out: dict[str, int]
    notes: dict[str, int]
    problems: list[tuple[int, int, str]]
    """The first record left out for each reason: index of the file, line, message."""
    empty_files: NotRequired[list[int]]
    """The indices of the files in which it found no record."""
    never_kept: NotRequired[list[str]]
    """The `--keep` fields that none of its records had."""
    other_columns: NotRequired[list[str]]
    """With `--prompts-only`, the columns that its records had beside their prompts."""
    edits: NotRequired[EditAccounts]
    shards: list[ShardInfo]


class PartInfo(PartReceipt):
    """A part in the manifest: its receipt, and its place in the corpus."""

    source: int
    files: list[str]
    paths: NotRequired[list[str]]
    """Each text file's `path`, if the source could use that."""
    stretches: NotRequired[list[tuple[int, int | None]]]
    """If it was built from a corpus: for each stretch, its number of files and its piece."""
    size: int
    lines_before: int


class TokenizerInfo(TypedDict):
    name: str
    vocab_size: int
    bos_id: int | None
    eos_id: int | None
    pad_id: int | None
    prefix: list[int]
    suffix: list[int]
    spellings: NotRequired[dict[str, str]]
    """The token for each id of the prefix and the suffix."""
    files: dict[str, str]


class EngineInfo(TypedDict):
    name: str
    why: str


class PassedOver(TypedDict):
    count: int
    first: list[str]


class Ancestor(TypedDict):
    """An earlier build that a source's documents went through. See `origins/ancestry.py`."""

    settings: dict[str, Any]
    tokenizer: TokenizerInfo
    """Its files are in the ANCESTORS folder, each named by its checksum."""
    date: str | None
    preferred: bool
    """Whether the next build took only chosen sides and good answers."""


class MadeFrom(TypedDict):
    """The selection of another corpus that was a build's input."""

    name: str
    """The name that the input had in the build's arguments."""
    corpus: str
    folder: NotRequired[str]
    """The absolute path of the corpus that held this source."""
    filters: dict[str, Any]
    unfiltered: NotRequired[bool]
    """Whether the filters of the corpus's own recipe were set aside."""
    weight: NotRequired[float | None]
    """The input's weight, which was divided among the sources that it became."""
    left_out: dict[str, int]
    ancestors: NotRequired[list[Ancestor]]


class SourceInfo(TypedDict):
    name: str
    weight: float | None
    settings: dict[str, Any]
    passed_over: NotRequired[PassedOver]
    filters: NotRequired[dict[str, Any]]
    """The recipe's filters, which views apply. The shards hold the unfiltered documents."""
    sample: NotRequired[float]
    copies: NotRequired[float | list[list[Any]]]
    validation: NotRequired[float]
    stamps: NotRequired[dict[str, str]]
    """A hash of each key of the recipe file that decided what was stored."""
    made_from: NotRequired[MadeFrom]


class Manifest(TypedDict):
    format: str
    version: int
    dtype: str
    tokenizer: TokenizerInfo
    engine: EngineInfo
    date: str | None
    working_folder: NotRequired[str]
    """The folder that relative names of input files start from."""
    sources: list[SourceInfo]
    schedule: NotRequired[dict[str, Any]]
    """The recipe's `stages`, and the keys of its [schedule]."""
    seq_len: NotRequired[int]
    """The recipe's length of a row, if it has no stages."""
    subsets: NotRequired[list[dict[str, Any]]]
    """The recipe's sources that have `from`, each after its parent."""
    seed: NotRequired[int]
    temperature: NotRequired[float]
    split_by: NotRequired[str]
    inherits_schedule: NotRequired[bool]
    """Whether the stages came with a corpus that was the input, and not from the recipe file."""
    parts: list[PartInfo]


PartInputs = dict[str, list[str]]
"""The absolute paths of the files that each part is made from, by its key.

For a part that is made from another corpus, those are that corpus's manifest and the original
files.
"""


def read_ours(path: str) -> dict[str, Any] | None:
    """Return the JSON object at `path` if it is as tokenmill wrote it, and otherwise None."""
    if fs.stat(path) is None:
        return None
    with gc_paused():
        content = sealed.loads(fs.read(path))
    return content if content and content.get("format") == FORMAT else None


def check_version(content: dict[str, Any], folder: str) -> None:
    if content.get("version") not in range(1, LATEST_VERSION + 1):
        raise TokenmillError(
            f"{fs.redact_url(folder)} has corpus format {content.get('version')}, and this "
            f"tokenmill reads up to {LATEST_VERSION}. Upgrade tokenmill."
        )


def read_manifest(folder: str) -> Manifest:
    name = fs.redact_url(folder)
    content = read_ours(f"{folder}/{MANIFEST}")
    if content is None:
        if fs.stat(f"{folder}/{UNFINISHED}"):
            raise TokenmillError(
                f"The corpus in {name} is unfinished. Run the same `tokenmill build` again to "
                "finish it; the work done so far is kept."
            )
        if fs.stat(f"{folder}/{MANIFEST}"):
            raise TokenmillError(
                f"{name}/{MANIFEST} is damaged or is not tokenmill's. If this is a corpus, run the "
                "same `tokenmill build` again; it keeps the finished parts."
            )
        if fs.stat(f"{folder}/{fs.EXPORTED}"):
            raise TokenmillError(f"{name} is an export. Name the corpus that it was made from.")
        raise TokenmillError(f"There is no corpus in {name}. Make one with `tokenmill build`.")
    check_version(content, folder)
    if damage := damage_in(content, Manifest):
        raise TokenmillError(
            f"{name}/{MANIFEST} is damaged: {damage}. Run the same `tokenmill build` again; it "
            "keeps the finished parts."
        )
    return content  # type: ignore[return-value]


def damage_in(content: Any, kind: type) -> str | None:
    """Say why the content does not fit the TypedDict `kind`, if so. Further keys do no harm."""
    import msgspec

    try:
        with gc_paused():
            msgspec.convert(content, kind)
    except msgspec.ValidationError as error:
        return str(error)
    sources = range(len(content.get("sources", ())))
    if any(part["source"] not in sources for part in content.get("parts", ())):
        return "a part is of a source that it does not list"
    return None


def counts_of(parts: Iterable[PartInfo]) -> RecordCounts:
    """Add up the records, documents and tokens of some parts."""
    counts = RecordCounts()
    for part in parts:
        counts.bytes += part["size"]
        counts.records += part["records"]
        if part["left_out"] or part["notes"]:
            counts.left_out.update(part["left_out"])
            counts.notes.update(part["notes"])
        counts.add_problems(part["files"], part["lines_before"], part["problems"])
        all_if_none = () if part["records"] else range(len(part["files"]))
        counts.add_files(part["files"], part.get("empty_files", all_if_none))
        for shard in part["shards"]:
            counts.documents += shard["documents"]
            counts.chats += shard["chats"]
            counts.pairs += shard.get("pairs", 0)
            counts.good_answers += shard.get("good_answers", 0)
            counts.bad_answers += shard.get("bad_answers", 0)
            counts.tokens += shard["tokens"]
            counts.trained += shard["trained"]
    return counts


def parent_manifest(made_from: MadeFrom) -> str:
    """Return the path of the manifest of the corpus that a source was built from."""
    return f"{made_from.get('folder', made_from['corpus'])}/{MANIFEST}"


def input_path(manifest: Mapping[str, Any], name: str) -> str:
    """Return the absolute path of one of a part's `files`. Version 0.1 stored no working folder."""
    if fs.is_url(name):
        return name
    return fs.absolute(os.path.join(manifest.get("working_folder", ""), name))


def files_with_records(manifest: Mapping[str, Any], part: PartInfo) -> list[str]:
    """Return the absolute paths of those of a part's files in which it found a record.

    A copy of data from memory is part of the corpus, and is left out.
    """
    empty = set(part.get("empty_files", ()))
    names = (name for index, name in enumerate(part["files"]) if index not in empty)
    names = (name for name in names if not is_copy(name))
    return [input_path(manifest, name) for name in names] if part["records"] else []
