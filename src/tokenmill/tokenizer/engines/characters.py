"""Which characters a fast engine must not be given. Each is judged when it is first seen."""

from collections.abc import Callable

import numpy as np

_ASCII = bytes(range(128))
_UNSEEN = 0
_SAFE = 1
_RISKY = 2
_FEW = 100  # characters; for fewer, a set is quicker than NumPy


class RiskyCharacters:
    def __init__(self, judge: Callable[[str], str]) -> None:
        """`judge` is given some characters, and returns those of them that are risky."""
        self._judge = judge
        self._ascii = [character.encode() for character in set(judge(_ASCII.decode()))]
        self._safe: set[str] = set()
        self._verdicts = np.full(0x110000, _UNSEEN, np.uint8)

    def found_in(self, utf8: bytes, is_ascii: bool) -> str:
        """Each once."""
        found = "".join([byte.decode() for byte in self._ascii if byte in utf8])
        if is_ascii:
            return found
        others = utf8.translate(None, _ASCII).decode()
        if len(others) < _FEW and self._safe.issuperset(others):
            return found
        codes = np.frombuffer(others.encode("utf-32-le"), np.uint32)
        verdicts = self._verdicts.take(codes)
        # Searched as bytes: NumPy's own searches use AVX-512, which slows a Xeon for a while after.
        if _UNSEEN in verdicts.tobytes():
            self._learn("".join(map(chr, np.unique(codes[verdicts == _UNSEEN]).tolist())))
            verdicts = self._verdicts.take(codes)
        if _RISKY not in verdicts.tobytes():
            return found
        return found + "".join(map(chr, np.unique(codes[verdicts == _RISKY]).tolist()))

    def _learn(self, characters: str) -> None:
        risky = self._judge(characters)
        self._safe |= set(characters) - set(risky)
        self._verdicts[list(map(ord, characters))] = _SAFE
        self._verdicts[list(map(ord, risky))] = _RISKY
