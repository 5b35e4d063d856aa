"""Define what a fast engine must offer. The encoder uses an engine only through this protocol."""

from collections.abc import Callable, Sequence
from typing import Protocol

from tokenmill.base.tokens import Encoded, Ints, Text, Tokens
from tokenmill.tokenizer.controls import ScannedText


class Unsupported(Exception):
    """Raised when an engine cannot run a tokenizer exactly. The message is a phrase for reports."""


class FastEngine(Protocol):
    """An engine that is faster than the reference library and gives the same ids.

    It may decline any text, which the reference then encodes. It must never return wrong ids.
    """

    name: str
    may_forge_controls: bool
    """Whether the normalizer could turn other text into a control token's spelling."""

    def encode(self, texts: Sequence[ScannedText]) -> list[Encoded | None]:
        """Return each text's ids, with a mask if it has trained spans, or None to decline it."""

    def encode_plain(self, strings: list[str], utf8: list[bytes]) -> Sequence[Ints | None]:
        """Return the ids of each string, or None for one that needs `encode` or the reference.

        The strings hold no control-token spelling, and `utf8` has the same ones as bytes. This does
        less for each string than `encode`.
        """

    def encode_chats(self, texts: Sequence[Text]) -> Tokens | None:
        """Encode texts that have trained spans, and in which every control token is real.

        This is quicker than `encode`. It returns None to decline them all, and declines a single
        text by giving it no tokens.
        """

    def ruler(self, text: ScannedText) -> tuple[Ints | None, Callable[[str], int] | None]:
        """Return where each token ends, and a function that counts a slice's tokens quickly.

        The chunker uses these. Either may be None, and the encoder then takes a slower way.
        """
