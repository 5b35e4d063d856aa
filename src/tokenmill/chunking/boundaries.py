"""The places where a text may be cut, from the best kind to the worst."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property

import sentencex

_CLOSERS = "\"'”’»›“«)]}）」』】》〉*_"
_TERMINAL = re.compile(rf"[.!?…。！？．｡।॥۔؟።፧։။។\u037e\u203c\u203d][-—{re.escape(_CLOSERS)}]*\Z")
_UNQUOTE = dict.fromkeys(map(ord, '"“”„‘«»‹›()[]（）「」『』《》'), " ")
_PARAGRAPH = re.compile(r"\S(?=[^\S\n]*\n[^\S\n]*\n)")
_LINE = re.compile(r"\S(?=[^\S\n]*\n)")
_CLAUSE = re.compile(rf"[,;:،؛–—][{re.escape(_CLOSERS)}]*(?=\s)|[，、；：]|—(?=\w)")
_WORD = re.compile(r"\S(?=\s)")
_LINE_END = re.compile(r"[^\S\n]*\n")
_BLANK_LINE = re.compile(r"[^\S\n]*\n[^\S\n]*\n")
_UNDERLINE = re.compile(r"[^\S\n]*\n([-=~^*#])\1{2,}[^\S\n]*\n")
_NUMBER = r"(\d+(\.\d+)*|[IVXLC]+)"
_HEADING = re.compile(rf"#{{1,6}} .*|{_NUMBER}[.)]|([-=~^*#])\3{{2,}}")
_NUMBERED_TITLE = re.compile(rf"\w+ {_NUMBER}\.")
_LONGEST_HEADING = 100

Tier = Callable[[int, int], Iterator[int]]
"""Yields the cuts after the first position and up to the second, the last one first."""


def language_code(language: str) -> str:
    """The splitter knows `pt`, not `pt-BR`. It takes a code that it lacks for English."""
    return re.split("[-_]", language.lower())[0]


def _sentence_ends(text: str, language: str) -> list[int]:
    return [
        found["start_index"] + len(sentence)
        for found in sentencex.get_sentence_boundaries(language, text)
        if (sentence := found["text"].rstrip())
    ]


class Boundaries:
    """A cut is the position just after a character that is not whitespace."""

    def __init__(self, text: str, language: str) -> None:
        self.text, self._language = text, language
        self.fallbacks: list[Tier] = [
            self._quoted_sentences,
            *(self._matches(pattern) for pattern in (_PARAGRAPH, _LINE, _CLAUSE, _WORD)),
        ]

    @cached_property
    def _ends(self) -> list[int]:
        return _sentence_ends(self.text, self._language)

    def sentences(self, after: int, up_to: int) -> Iterator[int]:
        ends = self._ends
        for index in range(bisect_right(ends, up_to) - 1, bisect_right(ends, after) - 1, -1):
            if self._ends_sentence(ends[index]):
                yield ends[index]

    def _ends_sentence(self, cut: int) -> bool:
        """The splitter also ends one at each paragraph, and at the end of what it was given."""
        return bool(_TERMINAL.search(self.text, max(0, cut - 6), cut)) and not self.strands(cut)

    def _quoted_sentences(self, after: int, up_to: int) -> Iterator[int]:
        """The splitter keeps a quotation whole, but a long one has sentences inside it."""
        text = self.text[after : up_to + 80]
        if not re.search(r"[.!?。！？।]", text):
            return
        for end in reversed(_sentence_ends(text.translate(_UNQUOTE), self._language)[:-1]):
            cut = after + end
            while cut < len(self.text) and self.text[cut] in _CLOSERS:
                cut += 1
            if cut <= up_to and self._ends_sentence(cut):
                yield cut

    def _matches(self, pattern: re.Pattern[str]) -> Tier:
        def tier(after: int, up_to: int) -> Iterator[int]:
            if pattern in (_PARAGRAPH, _LINE) and self.text.find("\n", after, up_to + 80) < 0:
                return
            near = max(after, up_to - 200)  # there is usually one close by
            for start, end in ((near, up_to), (after, near)):
                cuts = [m.end() for m in pattern.finditer(self.text, start, end + 80)]
                yield from (cut for cut in reversed(cuts) if cut <= end and not self.strands(cut))

        return tier

    def characters(self, after: int, up_to: int) -> Iterator[int]:
        """Keeps a letter with its accents, and an emoji with its parts."""
        text = self.text
        for cut in range(up_to, after, -1):
            joined = "\u200d" in text[cut - 1 : cut + 1] or (
                cut < len(text) and unicodedata.category(text[cut]) in ("Mn", "Mc", "Me", "Sk")
            )
            if not joined and not text[cut - 1].isspace():
                yield cut

    def strands(self, cut: int) -> bool:
        """Whether a cut here would part a heading, or a line ending in a colon, from its sequel."""
        text = self.text
        ends_line = _LINE_END.match(text, cut)
        if ends_line and text[max(0, cut - 4) : cut].rstrip("-—*_").endswith((":", "：")):
            return True
        earliest = max(0, cut - _LONGEST_HEADING)
        start = text.rfind("\n", earliest, cut) + 1
        if not start and earliest:
            return False
        line = text[start:cut].strip()
        if _HEADING.fullmatch(line) or _UNDERLINE.match(text, cut):
            return True
        alone = (
            _BLANK_LINE.match(text, cut)
            and not text[text.rfind("\n", 0, max(0, start - 1)) + 1 : start].strip()
        )
        return bool(alone and (_NUMBERED_TITLE.fullmatch(line) or not _TERMINAL.search(line[-6:])))

    def past_headings(self, start: int, up_to: int) -> int:
        """Where the headings that stand at `start` end."""
        for match in _LINE.finditer(self.text, start, min(up_to, start + 3 * _LONGEST_HEADING)):
            if not self.strands(match.end()):
                break
            start = match.end()
        return start
