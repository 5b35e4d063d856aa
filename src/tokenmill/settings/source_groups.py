"""The settings of a source, in the groups that commands offer.

Their order is part of every stored key: add a setting anywhere, but move none.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tokenmill.settings.filters import SourceFilters
from tokenmill.settings.formats import INPUT_FORMAT_NAMES
from tokenmill.settings.setting import Changes, group, setting
from tokenmill.settings.values import add_role, add_variable, byte_amount, escaped


@group
class FileSettings:
    """Reading files"""

    input_format: str | None = setting(
        None,
        "of every file",
        Changes.PARTS,
        choices=tuple(INPUT_FORMAT_NAMES),
        metavar="FORMAT",
        otherwise="by extension",
    )
    source_files: bool = setting(
        False,
        "take a folder's files as text, but for binary ones and what .gitignore names",
        Changes.TOKENS,
    )
    encoding: str = setting("utf-8", "of the files' text", Changes.TOKENS, metavar="NAME")
    split_on: str | None = setting(
        None,
        "make each a record",
        Changes.TOKENS,
        choices=("line", "paragraph"),
        otherwise="a text file is one",
        applies_to="text files",
    )
    separator: str | None = setting(
        None,
        "split text files at this string",
        Changes.TOKENS,
        metavar="STRING",
        parse=escaped,
        applies_to="text files",
    )
    delimiter: str | None = setting(
        None,
        "between CSV cells",
        Changes.TOKENS,
        metavar="CHAR",
        parse=escaped,
        otherwise="as in the header",
        applies_to="CSV",
    )
    quotes: bool = setting(True, 'whether " quotes a CSV cell', Changes.TOKENS, applies_to="CSV")
    on_error: str = setting(
        "fail", "stop at a bad record, or count it", Changes.BAD_RECORDS, choices=("fail", "skip")
    )
    max_record_bytes: int = setting(
        256 << 20,
        "a larger record is a bad one",
        Changes.BAD_RECORDS,
        least=1,
        parse=byte_amount,
        otherwise="256MiB",
    )
    part_bytes: int | None = setting(
        None,
        "size of a unit of work",
        Changes.PARTS,
        least=1,
        parse=byte_amount,
        otherwise="grows with the file",
    )


@group
class DatasetSettings:
    """Hugging Face datasets"""

    config: str | None = setting(None, "the `name` of load_dataset", Changes.PARTS, metavar="NAME")
    data_dir: str | None = setting(None, "a folder in the dataset", Changes.PARTS, metavar="DIR")
    data_files: str | Sequence[str] | Mapping[str, Any] | None = setting(
        None, "files in the dataset", Changes.PARTS, metavar="GLOB", repeats=True
    )
    revision: str | None = setting(None, "a branch, tag or commit", Changes.PARTS, metavar="REV")
    split: str | None = setting(None, "such as 'train[:10%]'", Changes.PARTS, otherwise="train")
    keep_in_memory: bool = setting(
        False, "as load_dataset takes it; a build has no use for it", Changes.NOTHING, flags=()
    )
    num_proc: int | None = setting(
        None, "processes for a dataset that must be converted", Changes.NOTHING, least=1
    )


@group
class TextSettings:
    """From a record to text"""

    field: str | None = setting(
        None, "such as meta.body", Changes.TOKENS, metavar="PATH", otherwise="text"
    )
    template: str | Callable[[Any], Any] | None = setting(
        None, r"such as '{title}\n\n{body}'", Changes.TOKENS, metavar="STRING", parse=escaped
    )
    transform: str | Callable[[Any], Any] | None = setting(
        None,
        "a function of the field, or of the record",
        Changes.TOKENS,
        metavar="FILE.py:FUNCTION",
    )
    placeholder: str | None = setting(
        None,
        "stands for an empty record",
        Changes.TOKENS,
        metavar="STRING",
        parse=escaped,
        otherwise="leave it out",
    )


@group
class DocumentSettings:
    """Documents"""

    control_tokens: str = setting(
        "escape",
        "whether their spellings in data stay text, or become those tokens",
        Changes.TOKENS,
        choices=("escape", "parse"),
    )
    keep: Sequence[str] = setting(
        (), "store this field with each document", Changes.TOKENS, metavar="FIELD", repeats=True
    )


@group
class DialectSettings:
    """From a record to a chat"""

    dialect: str | None = setting(
        None,
        "how to read a record",
        Changes.TOKENS,
        choices=(
            "text",
            "openai",
            "sharegpt",
            "alpaca",
            "prompt-completion",
            "gemini",
            "responses",
            "tokens",
        ),
        metavar="NAME",
        otherwise="by its shape",
    )
    roles: Mapping[str, str] | None = setting(
        None,
        "such as customer=user; repeatable",
        Changes.CHATS,
        flags=["--role"],
        metavar="THEIRS=OURS",
        gather=add_role,
        applies_to="chats",
    )
    system: str | None = setting(
        None,
        "for the chats that have no system prompt",
        Changes.CHATS,
        metavar="STRING",
        parse=escaped,
        applies_to="chats",
    )
    user: str | None = setting(
        None,
        "make a chat from fields, such as '{question}'",
        Changes.TOKENS,
        metavar="STRING",
        parse=escaped,
    )
    assistant: str | None = setting(
        None, "such as '{answer}'", Changes.TOKENS, metavar="STRING", parse=escaped
    )
    label_field: str | None = setting(
        None,
        "says whether the last answer is good, as true or false, or 1 or 0",
        Changes.CHATS,
        metavar="PATH",
        otherwise="label, if it is true or false",
        applies_to="chats",
    )
    train_keys: Sequence[str] = setting(
        (),
        "a key of a message or part that says whether it is trained",
        Changes.CHATS,
        flags=["--train-key"],
        metavar="KEY",
        repeats=True,
        applies_to="chats",
    )
    ignore_keys: Sequence[str] = setting(
        (),
        "a key of a message, or a chat's column, that is harmless",
        Changes.CHATS,
        flags=["--ignore-key"],
        metavar="KEY",
        repeats=True,
    )


@group
class ChatSettings:
    """From a chat to tokens"""

    train_on: str = setting(
        "assistant",
        "which turns are trained",
        Changes.CHATS,
        choices=("assistant", "last", "all"),
        applies_to="chats",
    )
    per_turn: bool = setting(
        False, "one document for each assistant turn", Changes.CHATS, applies_to="chats"
    )
    variables: Mapping[str, Any] | None = setting(
        None,
        "for the template, such as enable_thinking=false; repeatable",
        Changes.CHATS,
        flags=["--var"],
        metavar="NAME=VALUE",
        gather=add_variable,
        applies_to="chats",
    )
    mask_reasoning: str | None = setting(
        None,
        "leave empty think blocks untrained, or all reasoning",
        Changes.CHATS,
        choices=("empty", "all"),
        applies_to="chats",
    )
    chat_tokens: int | None = setting(
        None,
        "make a longer chat into windows of at most N tokens",
        Changes.CHATS,
        least=1,
        applies_to="chats",
    )
    tool_result_tokens: int | None = setting(
        None,
        "cut the middle out of a tool's result that is longer than this",
        Changes.CHATS,
        least=8,
        applies_to="chats",
    )
    prompts_only: bool = setting(
        False,
        "build each chat's prompt without its last answer, for RL",
        Changes.TOKENS,
        applies_to="chats",
    )


@group
class ChunkLimit:
    """Chunking"""

    chunk_tokens: int | None = setting(
        None,
        "cut text at sentences, so that each document fits a row of N",
        Changes.TOKENS,
        applies_to="text",
    )


@group
class ChunkSettings:
    """Chunking"""

    min_tokens: int | None = setting(
        None,
        "a shorter tail is balanced with the chunk before",
        Changes.TOKENS,
        otherwise="50",
        applies_to="chunks",
    )
    overlap: int = setting(
        0, "repeat whole sentences, up to N tokens", Changes.TOKENS, applies_to="chunks"
    )
    close_early: bool = setting(
        False,
        "end at the first sentence end from --min-tokens on",
        Changes.TOKENS,
        applies_to="chunks",
    )
    language: str = setting(
        "en", "for the sentence splitter", Changes.TOKENS, metavar="CODE", applies_to="chunks"
    )
    markup: str | None = setting(
        None,
        "cut between blocks or lines, and keep indents",
        Changes.TOKENS,
        choices=("markdown", "code"),
        otherwise="prose",
        applies_to="chunks",
    )


READING_GROUPS = (FileSettings, DatasetSettings, TextSettings)
"""Those of every command that reads inputs."""
SOURCE_GROUPS = (
    *READING_GROUPS,
    DocumentSettings,
    DialectSettings,
    ChatSettings,
    ChunkLimit,
    ChunkSettings,
    SourceFilters,
)


# A dataclass takes the fields of its last base first.
@group
class SourceSettings(
    SourceFilters,
    ChunkSettings,
    ChunkLimit,
    ChatSettings,
    DialectSettings,
    DocumentSettings,
    TextSettings,
    DatasetSettings,
    FileSettings,
):
    """All of a source's settings but its name."""

    weight: float | None = setting(None, "its share of a mix's tokens", Changes.NOTHING, flags=())
