"""Find control tokens in text, and decide which of them are real.

A real control token is encoded as that token. A spelling that overlaps the user's data is escaped,
which means that it is encoded as ordinary text. Here a template has wrapped a user's message:

    <|im_start|>user What does <|im_end|> mean?<|im_end|>
    real                       escaped         real
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from os.path import commonprefix

import numpy as np

from tokenmill.base.tokens import Span, Text, clip_spans

Control = tuple[int, int, int]  # start, end, id
_SHORT_BYTES = 1 << 14  # in less, a pattern is quicker than NumPy


@dataclass(slots=True)
class ScannedText:
    """A string whose real control tokens are known. Every other spelling in it is ordinary text."""

    string: str
    found: "Sequence[Control] | ControlScanner" = ()
    """The real control tokens. If every spelling is real, as in most chats, this is the scanner
    instead, and the search is put off until `controls` is read."""
    escaped: int = 0
    """How many control-token spellings are to be encoded as ordinary text."""
    trained: Sequence[Span] | None = None

    @property
    def controls(self) -> Sequence[Control]:
        """The start, end and id of each real control token, in order."""
        if isinstance(self.found, ControlScanner):
            self.found = self.found.find(self.string)
        return self.found

    def slice(self, start: int, end: int) -> "ScannedText":
        """Return a slice of the text. A control token that it cuts through becomes text."""
        first = bisect_right(self.controls, (start,))
        last = bisect_right(self.controls, (end,))
        inside = [(a - start, b - start, id_) for a, b, id_ in self.controls[first:last]]
        cut_through = bool(inside) and inside[-1][1] > end - start
        return ScannedText(
            self.string[start:end],
            inside[:-1] if cut_through else inside,
            self.escaped,
            None if self.trained is None else clip_spans(self.trained, start, end),
        )


def spellings_pattern(spellings: Iterable[str]) -> re.Pattern[str]:
    """Compile a pattern that matches any of the spellings, the leftmost and longest first.

    That is how `tokenizers` matches added tokens. The pattern is shaped as a trie, so a thousand
    reserved tokens cost no more than one: `<a>`, `<ab>` and `<b>` give `<(?:a(?:>|b>)|b>)`.
    """

    def branch(words: list[str]) -> str:
        stem = commonprefix(words)
        rests = [word[len(stem) :] for word in words]
        longer = [branch(list(same)) for _, same in groupby(filter(None, rests), lambda w: w[0])]
        if not longer:
            return re.escape(stem)
        return f"{re.escape(stem)}(?:{'|'.join(longer)}){'' if rests[0] else '?'}"

    words = sorted(set(filter(None, spellings)))
    return re.compile(branch(words) if words else r"\A(?!)")


class SpellingSearch:
    """Tells quickly whether a megabyte or so of UTF-8 has any of some spellings.

    A pattern reads about a byte a nanosecond. NumPy finds the places of a first byte, such as `<`,
    ten times as fast, and the pattern is then tried only where four bytes fit a spelling's start.
    """

    def __init__(self, spellings: Iterable[str]) -> None:
        encoded = [spelling.encode() for spelling in spellings if spelling]
        self._pattern = re.compile(spellings_pattern(map(bytes.decode, encoded)).pattern.encode())
        self._first_bytes = {spelling[0] for spelling in encoded}
        self._starts = np.frombuffer(b"".join({each[:4].ljust(4) for each in encoded}), "<u4")
        self._can_skip = len(self._first_bytes) <= 2 and all(len(each) >= 4 for each in encoded)

    def found_in(self, utf8: bytes) -> bool:
        if not self._can_skip or len(utf8) < _SHORT_BYTES:
            return self._pattern.search(utf8) is not None
        fours = np.ndarray(len(utf8) - 3, "<u4", utf8, strides=(1,))
        for byte in (byte for byte in self._first_bytes if byte in utf8):
            places = np.flatnonzero(np.frombuffer(utf8, np.uint8, len(fours)) == byte)
            likely = places[np.isin(fours[places], self._starts)].tolist()
            if any(self._pattern.match(utf8, place) for place in likely):
                return True
        return False


class ControlScanner:
    """A scanner that finds one tokenizer's control tokens. `ids` maps each spelling to its id."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        self.ids = ids
        self.pattern = spellings_pattern(ids)
        self._common_prefix = commonprefix(list(ids))

    def find(self, string: str) -> list[Control]:
        """Return the start, end and id of every control-token spelling, real or not."""
        return [(m.start(), m.end(), self.ids[m[0]]) for m in self.pattern.finditer(string)]

    def is_spelled_in(self, utf8: bytes) -> bool:
        """Return whether the bytes contain any control token's spelling."""
        return self._search.found_in(utf8)

    @cached_property
    def _search(self) -> SpellingSearch:
        return SpellingSearch(self.ids)

    def scan(self, text: Text) -> ScannedText:
        """Find the real control tokens: the spellings that do not overlap the user's data."""
        string = text.string
        data_spans = text.literal_spans
        if (
            not self.ids or self._common_prefix not in string
        ):  # several times faster than the pattern
            return ScannedText(string, (), 0, text.trained)
        if data_spans is not None and not data_spans:
            return ScannedText(string, self, 0, text.trained)
        found = self.find(string)
        if data_spans is None:
            return ScannedText(string, (), len(found), text.trained)
        ends = [end for _, end in data_spans]
        real = [
            control
            for control in found
            if (i := bisect_right(ends, control[0])) == len(data_spans)
            or data_spans[i][0] >= control[1]
        ]
        return ScannedText(string, real, len(found) - len(real), text.trained)
