"""Documents on their way from a record to a shard."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tokenmill.store.shard import Table
from tokenmill.tokens import Kind, Text, Tokens

_BATCH_CHARACTERS = 1 << 20
_BATCH_DOCUMENTS = 4096


@dataclass(slots=True)
class PendingDocument:
    """All that will be stored of a document, with text in place of its tokens."""

    text: Text
    kind: Kind
    markers: frozenset[str]
    """Added tokens that must stay text in its data, as special ones do."""
    record_hash: int
    file: int
    line: int
    kept: bytes
    """Its kept fields as a line of JSON, or nothing."""


class EncodedBatch(NamedTuple):
    tokens: Tokens
    table: Table
    kept: list[bytes]
    """A line for each document, or none."""


def in_batches(documents: Iterable[PendingDocument]) -> Iterator[list[PendingDocument]]:
    """Runs of a bounded size. Those of one run have the same markers, and so one encoder."""
    batch: list[PendingDocument] = []
    characters = 0
    for document in documents:
        if batch and document.markers != batch[0].markers:
            yield batch
            batch = []
            characters = 0
        batch.append(document)
        characters += len(document.text.string) + len(document.kept)
        if characters >= _BATCH_CHARACTERS or len(batch) >= _BATCH_DOCUMENTS:
            yield batch
            batch = []
            characters = 0
    if batch:
        yield batch
