"""What makes a group of columns, and the documents that it is given."""

from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tokenmill.store.reader import CorpusReader
from tokenmill.tokenizer.spec import TokenizerSpec
from tokenmill.tokenizer.token_bytes import TokenBytes
from tokenmill.tokens import Mask, Tokens, without_framing

if TYPE_CHECKING:
    from tokenmill.chat.own_words import OwnWords


class Decoder:
    """For one corpus. Each part of it is made when first needed."""

    def __init__(self, store: CorpusReader) -> None:
        self._store = store
        self.prefix = store.manifest["tokenizer"]["prefix"]
        self.suffix = store.manifest["tokenizer"]["suffix"]

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, (self._store,)

    @cached_property
    def tokenizer(self) -> TokenizerSpec:
        return self._store.tokenizer()

    @cached_property
    def for_text(self) -> TokenBytes:
        return TokenBytes(self.tokenizer, hide_controls=True)

    @cached_property
    def for_chats(self) -> TokenBytes:
        return TokenBytes(self.tokenizer)

    @cached_property
    def own_words(self) -> "OwnWords":
        from tokenmill.chat.own_words import OwnWords

        return OwnWords(self.tokenizer, self._store.manifest["date"] or "2000-01-01")


class Batch:
    """Some documents of a shard. Each form of them is made once, for all annotators."""

    def __init__(self, tokens: Tokens, is_chat: Mask, decoder: Decoder) -> None:
        self._tokens = tokens
        self._is_chat = is_chat
        self._decoder = decoder

    @cached_property
    def utf8(self) -> list[bytes]:
        """What each says: no control token, and of a chat no system prompt, tools or headers."""
        decoder = self._decoder
        ids = self._tokens.ids
        offsets = self._tokens.offsets
        texts = decoder.for_text.decode(ids, offsets)
        if self._is_chat.any():
            renderings = decoder.for_chats.decode(ids, offsets)
            for index in np.flatnonzero(self._is_chat).tolist():
                texts[index] = decoder.own_words.of(renderings[index])
        return texts

    @cached_property
    def texts(self) -> list[str]:
        """Decoded, without the BOS and EOS that the build put around them."""
        prefix = self._decoder.prefix
        suffix = self._decoder.suffix
        texts = []
        for start, end in pairwise(self._tokens.offsets.tolist()):
            ids = without_framing(self._tokens.ids[start:end].tolist(), prefix, suffix)
            texts.append(self._decoder.tokenizer.decode(ids))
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
