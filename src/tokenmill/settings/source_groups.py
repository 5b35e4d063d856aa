"""The settings of a source, in the groups that commands offer.

The order of the fields is part of every stored key. You may add a setting anywhere, but do not move
one.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tokenmill.settings.amounts import AmountSettings
from tokenmill.settings.chat_settings import ChatSettings
from tokenmill.settings.chunk_settings import ChunkLimit, ChunkSettings
from tokenmill.settings.dialect_settings import DialectSettings
from tokenmill.settings.edit_settings import BuildEditSettings, EditSettings
from tokenmill.settings.filters import CorpusInputSettings, SourceFilters
from tokenmill.settings.formats import INPUT_FORMAT_NAMES
from tokenmill.settings.setting import Changes, group, setting
from tokenmill.settings.values import byte_amount, escaped


@group
class FileSettings:
    """Reading files"""

    input_format: str | None = setting(
        None,
        "read every input file as this format",
        Changes.PARTS,
        choices=tuple(INPUT_FORMAT_NAMES),
        metavar="FORMAT",
        otherwise="chosen by each file's extension",
    )
    source_files: bool = setting(
        False,
        "read every file in a folder as text, as for source code, except binary files and those"
        " that .gitignore names",
        Changes.TOKENS,
    )
    encoding: str = setting(
        "utf-8", "the text encoding of input files that have no BOM", Changes.TOKENS, metavar="NAME"
    )
    split_on: str | None = setting(
        None,
        "split text files so that each line or each paragraph is a record",
        Changes.TOKENS,
        choices=("line", "paragraph"),
        otherwise="each text file is one record",
        applies_to="text files",
    )
    separator: str | None = setting(
        None,
        "split text files into records at this string",
        Changes.TOKENS,
        metavar="STRING",
        parse=escaped,
        applies_to="text files",
    )
    delimiter: str | None = setting(
        None,
        "the character that separates the cells of a CSV file",
        Changes.TOKENS,
        metavar="CHAR",
        parse=escaped,
        otherwise="detected from the header",
        applies_to="CSV",
    )
    quotes: bool = setting(
        True, 'treat " as the character that quotes a CSV cell', Changes.TOKENS, applies_to="CSV"
    )
    on_error: str = setting(
        "fail",
        "whether to stop at a bad record, or to skip it and count it",
        Changes.BAD_RECORDS,
        choices=("fail", "skip"),
    )
    max_record_bytes: int = setting(
        256 << 20,
        "treat a record of more than this many bytes as a bad record",
        Changes.BAD_RECORDS,
        least=1,
        parse=byte_amount,
        otherwise="256MiB",
    )
    part_bytes: int | None = setting(
        None,
        "how many bytes of input make one part, which is the unit of work",
        Changes.PARTS,
        least=1,
        parse=byte_amount,
        otherwise="grows with the file",
    )


@group
class DatasetSettings:
    """Hugging Face datasets"""

    config: str | None = setting(
        None,
        "the configuration of the dataset to read, which load_dataset calls `name`",
        Changes.PARTS,
        metavar="NAME",
    )
    data_dir: str | None = setting(
        None, "read only this folder of the dataset", Changes.PARTS, metavar="DIR"
    )
    data_files: str | Sequence[str] | Mapping[str, Any] | None = setting(
        None,
        "read only the dataset's files that match this pattern",
        Changes.PARTS,
        metavar="GLOB",
        repeats=True,
    )
    revision: str | None = setting(
        None, "the branch, tag or commit of the dataset to read", Changes.PARTS, metavar="REV"
    )
    split: str | None = setting(
        None,
        "the split of the dataset to read, such as 'train[:10%]'; 'all' also reads the validation "
        "and test files of a folder",
        Changes.PARTS,
        otherwise="train",
    )
    keep_in_memory: bool = setting(
        False,
        "has no effect; it is accepted because load_dataset takes it",
        Changes.NOTHING,
        flags=(),
    )
    num_proc: int | None = setting(
        None,
        "the number of processes to use for a dataset that must be converted before it is read",
        Changes.NOTHING,
        least=1,
    )


@group
class TextSettings:
    """Turning a record into text"""

    field: str | None = setting(
        None,
        "the field of each record that holds its text; use dots for a nested field, as in "
        "meta.body",
        Changes.TOKENS,
        metavar="PATH",
        otherwise="text",
        applies_to="records with fields",
    )
    template: str | Callable[[Any], Any] | None = setting(
        None,
        "make each record's text from several of its fields, as in '{title}\\n\\n{body}'",
        Changes.TOKENS,
        metavar="STRING",
        parse=escaped,
    )
    transform: str | Callable[[Any], Any] | None = setting(
        None,
        "pass the chosen field, or else the whole record, through this Python function first",
        Changes.TOKENS,
        metavar="FILE.py:FUNCTION",
    )
    placeholder: str | None = setting(
        None,
        "use this text for a record that is empty",
        Changes.TOKENS,
        metavar="STRING",
        parse=escaped,
        otherwise="leave the record out",
    )


@group
class DocumentSettings:
    """Documents"""

    control_tokens: str | None = setting(
        None,
        "whether a control token that is spelled out in the data stays plain text (escape) or "
        "becomes that token (parse)",
        Changes.TOKENS,
        choices=("escape", "parse"),
        otherwise="escape, but stop at a text that is an already rendered chat",
    )
    keep: Sequence[str] = setting(
        (),
        "store this field of the record with each document",
        Changes.TOKENS,
        metavar="FIELD",
        repeats=True,
    )


READING_GROUPS = (FileSettings, DatasetSettings, TextSettings, EditSettings)
"""The groups that every command which reads inputs offers."""
SOURCE_GROUPS = (
    *READING_GROUPS,
    BuildEditSettings,
    DocumentSettings,
    DialectSettings,
    ChatSettings,
    ChunkLimit,
    ChunkSettings,
    SourceFilters,
    CorpusInputSettings,
)


# A dataclass takes the fields of its last base first.
@group
class SourceSettings(
    AmountSettings,
    CorpusInputSettings,
    SourceFilters,
    BuildEditSettings,
    EditSettings,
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
