"""Files by path or by URL. Local paths skip fsspec, which takes longer to import than to list."""

from tokenmill.errors import StorageError
from tokenmill.fs.backends import failing_as
from tokenmill.fs.files import (
    EXPORT_RECORD,
    EXPORTED,
    EXPORTED_TOKENIZER,
    TEMPORARY,
    NewFile,
    check_writable,
    open_binary,
    read,
    remove,
    write,
)
from tokenmill.fs.listing import (
    NOT_A_FILE,
    Entry,
    has_changed,
    matching,
    sizes,
    stat,
    stat_many,
    walk,
)
from tokenmill.fs.paths import (
    absolute,
    identity,
    is_url,
    location,
    printable,
    redact_url,
    same_file,
    some_of,
)

__all__ = [
    "EXPORTED",
    "EXPORTED_TOKENIZER",
    "EXPORT_RECORD",
    "NOT_A_FILE",
    "TEMPORARY",
    "Entry",
    "NewFile",
    "StorageError",
    "absolute",
    "check_writable",
    "failing_as",
    "has_changed",
    "identity",
    "is_url",
    "location",
    "matching",
    "open_binary",
    "printable",
    "read",
    "redact_url",
    "remove",
    "same_file",
    "sizes",
    "some_of",
    "stat",
    "stat_many",
    "walk",
    "write",
]
