"""Refusing a setting that cannot take effect, as the user then expects other data than they get.

A setting that several sources share needs to apply to only one of them. Some cases are known from
the list of files. The others are known only once the records have been read, and are refused before
the commit.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tokenmill.base.errors import TokenmillError
from tokenmill.inputs.parts import Part
from tokenmill.settings.edit_settings import has_line_edit
from tokenmill.settings.setting import settings_in
from tokenmill.settings.source import CAME_FROM, Source, was_given


@dataclass
class _Contents:
    """What one source turned out to hold."""

    source: Source
    formats: set[str] = field(default_factory=set)
    documents: int = 0
    chats: int = 0
    kept: set[str] = field(default_factory=set)


# For each `applies_to` of a setting: whether a source has that, and what to say if none has.
_Needs = Mapping[str, tuple[Callable[[_Contents], bool], str]]
_OF_FILES: _Needs = {
    "records with fields": (
        lambda found: found.formats != {"text"} or found.source.field == "text",
        "a text file has no fields (for a table or JSON named .txt, pass --input-format)",
    ),
    "text files": (lambda found: "text" in found.formats, "no input is a text file"),
    "CSV": (lambda found: bool(found.formats & {"csv", "tsv"}), "no input is a CSV or TSV file"),
}
_OF_SETTINGS: _Needs = {
    "chunks": (
        lambda found: found.source.chunk_tokens is not None,
        "it is for --chunk-tokens, which was not given",
    ),
    "infilling": (lambda found: found.source.fim > 0, "it is for `fim`, which was not given"),
    "groups": (
        lambda found: found.source.group_by is not None,
        "it is for `group_by`, which was not given",
    ),
    "line edits": (
        lambda found: has_line_edit(found.source.edits),
        "it is for --edit c4-lines or dclm-lines, and neither was given",
    ),
}
_OF_RECORDS: _Needs = {
    "text": (
        lambda found: found.documents > found.chats,
        "there are only chats, which are never chunked",
    ),
    "chats": (lambda found: found.chats > 0, "no record was read as a chat"),
}


def check_before_reading(
    sources: Sequence[Source], parts: Sequence[Part], is_build: bool = True
) -> None:
    contents = [_Contents(source) for source in sources]
    for part in parts:
        files = (piece.file for piece in part.pieces)
        contents[part.source].formats.update("text" if f.is_text else f.format for f in files)
    _check(contents, {**_OF_FILES, **(_OF_SETTINGS if is_build else {})})


def check_after_reading(
    sources: Sequence[Source], parts: Sequence[Part], receipts: Sequence[Mapping[str, Any]]
) -> None:
    contents = [_Contents(source) for source in sources]
    for part, receipt in zip(parts, receipts, strict=True):
        found = contents[part.source]
        found.documents += sum(shard["documents"] for shard in receipt["shards"])
        found.chats += sum(shard["chats"] for shard in receipt["shards"])
        found.kept.update(set(found.source.keep) - set(receipt.get("never_kept", ())))
    _check(contents, _OF_RECORDS)
    keeping: dict[str, list[_Contents]] = {}
    for found in (found for found in contents if was_given(found.source, "keep")):
        for name in found.source.keep:
            keeping.setdefault(name, []).append(found)
    for name, having in keeping.items():
        if name != CAME_FROM and not any(name in found.kept for found in having):
            raise _refusal(f"--keep {name}", having, contents, "no record has that field")


def _check(contents: list[_Contents], needs: _Needs) -> None:
    for name, declared in settings_in(Source).items():
        if declared.setting.applies_to not in needs:
            continue
        applies, why_not = needs[declared.setting.applies_to]
        given = (found for found in contents if was_given(found.source, name))
        having = [found for found in given if getattr(found.source, name) != declared.default]
        if having and not any(map(applies, having)):
            raise _refusal(declared.flags[0] if declared.flags else name, having, contents, why_not)


def _refusal(
    spelling: str, having: list[_Contents], every: list[_Contents], why: str
) -> TokenmillError:
    names = ", ".join(repr(found.source.name) for found in having)
    where = "" if len(having) == len(every) else f" in source {names}"
    return TokenmillError(
        f"{spelling} can have no effect{where}: {why}. Correct it, or leave it out."
    )
