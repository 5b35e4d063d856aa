"""The sentinels with which each family of code models marks infilling and repositories.

A family is recognised by its tokens, so a tokenizer that was derived from one of these works too.
This is a repository of two files, of which the second is infilled:

    StarCoder2  <repo_name>NAME<file_sep>PATH\\nCODE
                <file_sep><fim_prefix>PATH\\nprefix<fim_suffix>suffix<fim_middle>middle
    Qwen        <|repo_name|>NAME\\n<|file_sep|>PATH\\nCODE\\n
                <|file_sep|>PATH\\n<|fim_prefix|>prefix<|fim_suffix|>suffix<|fim_middle|>middle
    CodeGemma   PATH\\nCODE
                <|file_separator|>PATH\\n<|fim_prefix|>prefix and so on, as for Qwen
    DeepSeek    # PATH\\nCODE\\n
                BEGIN# PATH\\nprefixHOLEsuffixENDmiddle
"""

import re
import shlex
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tokenmill.base.errors import TokenmillError


class Infilling(NamedTuple):
    """The sentinels before a file's three parts, and the token that ends the middle."""

    prefix: str
    suffix: str
    middle: str
    end: str | None = None
    """If the family has none, or the tokenizer lacks it, the EOS ends the middle."""
    joins_middle: bool = False
    """Whether a middle that directly follows its prefix is encoded in one string with it."""


class RepositoryFormat(NamedTuple):
    """How the files of a repository are joined."""

    name: str | None
    """The sentinel before the repository's name, if the name is printed."""
    separator: str | None
    """The sentinel between files. A family without one has each path in a comment."""
    line_breaks: bool = False
    """Whether a line break follows the name, and each whole file but the last."""
    infills_path: bool = False
    """Whether the path is part of the text that is cut in three, and not a line before it."""
    is_shuffled: bool = False
    """Whether files come in a random order, and half of the repositories lack name and paths."""


_DEEPSEEK = Infilling("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>")
_INFILLINGS = (
    Infilling("<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<|endoftext|>"),
    Infilling("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|endoftext|>"),
    Infilling("▁<PRE>", "▁<SUF>", "▁<MID>", "▁<EOT>", joins_middle=True),
    _DEEPSEEK,
)
_LAYOUTS = (
    RepositoryFormat("<|repo_name|>", "<|file_sep|>", line_breaks=True),
    RepositoryFormat("<repo_name>", "<file_sep>", infills_path=True, is_shuffled=True),
    RepositoryFormat(None, "<|file_separator|>"),
)
SENTINELS = frozenset(
    token for tokens in (*_INFILLINGS, *_LAYOUTS) for token in tokens if isinstance(token, str)
)
_ANY_SENTINEL = re.compile("|".join(re.escape(token.lstrip("▁")) for token in sorted(SENTINELS)))
_COMMENTS = {
    "// {}": "c cc cpp cs cu cxx dart go h hpp java js jsx kt php rs scala swift ts tsx zig",
    "-- {}": "hs lua sql",
    "/* {} */": "css",
    "<!-- {} -->": "htm html md vue xml",
}
_COMMENT_BY_EXTENSION = {each: form for form, names in _COMMENTS.items() for each in names.split()}


def find_formats(
    tokens: Collection[str], tokenizer_name: str, *, infills: bool, groups: bool
) -> tuple[Infilling | None, RepositoryFormat | None]:
    """Return the formats that are needed, for a tokenizer that has these `tokens`.

    Raises a TokenmillError that names every sentinel to add.
    """
    infilling = _find_infilling(tokens) if infills else None
    layout = _find_layout(tokens) if groups else None
    lacking: dict[str, Sequence[str]] = {}
    if infills and not infilling:
        lacking["`fim`"] = _INFILLINGS[0][:3]
    if groups and not layout:
        lacking["`group_by`"] = ("<repo_name>", "<file_sep>")
    if not lacking:
        return infilling, layout
    sentinels = [sentinel for each in lacking.values() for sentinel in each]
    listed = ", ".join(f'"{sentinel}"' for sentinel in sentinels)
    flags = " ".join(f"--add-token {shlex.quote(sentinel)}" for sentinel in sentinels)
    raise TokenmillError(
        f"{' with '.join(lacking)} needs sentinel tokens, and tokenizer {tokenizer_name} has those "
        f"of no known family. To add StarCoder2's, put {listed} in the recipe's `add_token` list, "
        f"or pass {flags}. Qwen's format, which always has names and paths, takes the same names "
        "with bars, as in <|fim_prefix|>. The model's embeddings must then grow to match."
    )


def _find_infilling(tokens: Collection[str]) -> Infilling | None:
    for infilling in _INFILLINGS:
        if all(sentinel in tokens for sentinel in infilling[:3]):
            return infilling if infilling.end in tokens else infilling._replace(end=None)
    return None


def _find_layout(tokens: Collection[str]) -> RepositoryFormat | None:
    for layout in _LAYOUTS:
        if all(sentinel in tokens for sentinel in layout[:2] if sentinel):
            return layout
    if _DEEPSEEK.prefix in tokens:
        return RepositoryFormat(None, None, line_breaks=True, infills_path=True)
    return None


def path_line(layout: RepositoryFormat, path: str) -> str:
    """Return the line that names a file."""
    if layout.separator:
        return f"{path}\n"
    extension = path.rpartition(".")[2].lower()
    return _COMMENT_BY_EXTENSION.get(extension, "# {}").format(path) + "\n"


def without_sentinels(text: str) -> str:
    return _ANY_SENTINEL.sub("\n", text)
