"""A corpus: a sequence of tokenized documents."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.corpus.documents import Document, Documents
from tokenmill.corpus.rows import Rows
from tokenmill.packing.plan import position
from tokenmill.packing.planner import plan_rows
from tokenmill.store.manifest import Manifest
from tokenmill.store.stored import Stored

if TYPE_CHECKING:
    from tokenmill.tokenizer.tokenizer import Tokenizer


class Corpus:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._documents = Documents([Stored(storage.location(path))])

    def __len__(self) -> int:
        return len(self._documents)

    def __getitem__(self, index: int) -> Document:
        return self._documents.get(position(index, len(self), "document"))

    def __iter__(self) -> Iterator[Document]:
        return map(self.__getitem__, range(len(self)))

    @property
    def manifest(self) -> Manifest:
        return self._documents.stores[0].manifest

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self._documents.lengths

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        from tokenmill.tokenizer.load import load_tokenizer

        return load_tokenizer(f"{self._documents.stores[0].folder}/tokenizer")

    def pack(
        self,
        seq_len: int,
        method: str | None = None,
        ctx_len: int | None = None,
        *,
        tail: str = "pad",
    ) -> Rows:
        plan = plan_rows(self.lengths, seq_len, method or "concat", ctx_len, tail=tail)
        info = self.manifest["tokenizer"]
        pad_id = next(id_ for id_ in (info["pad_id"], info["eos_id"], 0) if id_ is not None)
        return Rows(self._documents, None, plan, pad_id)
