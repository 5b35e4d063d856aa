"""Hold the documents that are waiting to be encoded, and group them into batches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tokenmill.base.tokens import Encoded, Kind, Text
from tokenmill.records.conversation import Content
from tokenmill.records.members import GroupMember

_BATCH_CHARACTERS = 1 << 20
_BATCH_DOCUMENTS = 4096


@dataclass(slots=True)
class PendingDocument:
    """Everything that will be stored about a document, with text in place of its tokens."""

    content: Content
    """The document's content, before any template is applied."""
    text: Text
    rejected: Text | None
    """The rejected side of a pair, whose chosen side is `text`."""
    kind: Kind
    markers: frozenset[str]
    """Added tokens that, like special tokens, are encoded as text where the data spells them."""
    record_hash: int
    prompts: tuple[int, int]
    """The two hashes of the document's prompt, as in `PROMPT_ROW`."""
    file: int
    line: int
    kept: bytes
    """The record's kept fields as a line of JSON, or empty if no fields are kept."""
    encoded: Encoded | None = None
    """The tokens, if the record already held ids. `text` is then empty."""
    signals: bytes = b""
    member: GroupMember | None = None
    """These two are as in `Record`."""


def without_content(document: PendingDocument) -> PendingDocument:
    """Let go of the content of a document that is only to be encoded, and return the document.

    A chat is many small objects, and the cycle collector would visit them all while a batch fills.
    """
    document.content = document.text
    return document


def in_batches(documents: Iterable[PendingDocument]) -> Iterator[list[PendingDocument]]:
    """Group consecutive documents into batches of a bounded size.

    The documents of a batch have the same markers, so one encoder serves them all. Documents that
    already have ids are never batched with ones that do not.
    """
    batch: list[PendingDocument] = []
    characters = 0
    for document in documents:
        if batch and (
            document.markers != batch[0].markers or bool(document.encoded) != bool(batch[0].encoded)
        ):
            yield batch
            batch = []
            characters = 0
        batch.append(document)
        characters += len(document.text.string) + len(document.kept)
        if document.encoded:
            characters += len(document.encoded.ids)
        elif document.rejected:
            characters += len(document.rejected.string)
        if characters >= _BATCH_CHARACTERS or len(batch) >= _BATCH_DOCUMENTS:
            yield batch
            batch = []
            characters = 0
    if batch:
        yield batch
