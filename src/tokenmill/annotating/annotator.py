"""What makes a group of columns, and the documents that it is given."""

from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

from numpy.typing import NDArray

from tokenmill.store.manifest import TokenizerInfo
from tokenmill.tokenizer.spec import TokenizerSpec
from tokenmill.tokens import Tokens


class Batch:
    """Some documents of a shard. Each form of them is made once, for all annotators."""

    def __init__(self, tokens: Tokens, tokenizer: TokenizerSpec, info: TokenizerInfo) -> None:
        self._tokens = tokens
        self._tokenizer = tokenizer
        self._prefix = info["prefix"]
        self._suffix = info["suffix"]

    @cached_property
    def texts(self) -> list[str]:
        """Decoded, without the BOS and EOS that the build put around them."""
        texts = []
        for start, end in pairwise(self._tokens.offsets.tolist()):
            ids = self._tokens.ids[start:end].tolist()
            if ids[: len(self._prefix)] == self._prefix:
                del ids[: len(self._prefix)]
            if self._suffix and ids[-len(self._suffix) :] == self._suffix:
                del ids[-len(self._suffix) :]
            texts.append(self._tokenizer.decode(ids))
        return texts


class Annotator(Protocol):
    name: str
    """Of its group."""
    key: str
    """A hash of all that decides its values, but for the shard."""
    columns: list[str]
    flags: str

    def values(self, batch: Batch) -> Mapping[str, NDArray[Any]]:
        """Each of its columns, for each document."""
