"""The places where a text may be cut, from the best kind to the worst."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial

import sentencex

_CLOSERS = "\"'”’»›“«)]}）」』】》〉*_"
_STOPS = ".!?…。！？．｡।॥۔؟።፧։။។\u037e\u203c\u203d"
_TERMINAL = re.compile(rf"[{_STOPS}][-—{re.escape(_CLOSERS)}]*\Z")
_CLOSING = re.compile(rf"[{re.escape(_CLOSERS)}]*(?=\s|\Z)|[”’」』）》]+")
# What looks like a sentence's end, whatever follows. A short word could be an abbreviation.
_STOP = re.compile(rf"[.!?](?:(?<=[^\W\d]{{4}}\.)|(?<=[!?]))[{re.escape(_CLOSERS)}]*(?=\s)")
_INSIDE_A_WORD = re.compile("[.!?][A-Za-z0-9]")
_TO_PARAGRAPH_END = re.compile(rf"[-—{re.escape(_CLOSERS)}]*(?=\n\n|\Z)")
_QUOTES = '"“”„‘«»‹›()[]（）「」『』《》'
_QUOTE = re.compile(f"[{re.escape(_QUOTES)}]")
# Where "the 18th" is written "18.", which the splitter takes for an end before a capital.
_ORDINAL_DOTS = {"cs", "da", "de", "et", "fi", "hr", "hu", "lv", "nb", "no", "pl", "sk", "sl", "tr"}
_ORDINAL = re.compile(r"\s\d{1,2}\.\Z")
_UNQUOTE = dict.fromkeys(map(ord, _QUOTES), " ")
_STRONG_CLAUSE = re.compile(r"[;:؛；：](?:(?<=[；：])|(?=\s))")
_CLAUSE = re.compile(rf"[,،–—，、](?:[{re.escape(_CLOSERS)}]*(?=\s)|(?<=[，、—]))")
_WORD = re.compile(r"\S(?=\s)")
_SPACES = re.compile(r"\s*")
_NEWLINE = re.compile("\n")
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
_LINE_END = re.compile(
    r"[^\S\n]*\n(?:(?P<blank>[^\S\n]*\n)|(?P<underline>([-=~^*#])\3{2,}[^\S\n]*\n))?"
)
_NUMBER = r"(\d+(\.\d+)*|[IVXLC]+)"
_HEADING = re.compile(rf"\s*+(?:#{{1,6}} .*|{_NUMBER}[.)]|([-=~^*#])\3{{2,}})")
_DIVISION = "chapter|part|book|section|article|appendix|kapitel|teil|chapitre|cap[ií]tulo|глава"
# `Chapter 2.`, and any of the title that follows it.
_NUMBERED_TITLE = re.compile(
    rf"\s*+(?:\w++ {_NUMBER}\.|(?:(?i:{_DIVISION}) \w++|[A-Z]{{3,}}+ {_NUMBER})[.:].*)"
)
_TITLES = "Dña|Dr|Dra|Dott|Fr|Hr|Me|Mgr|Mlle|Mme|MM|Prof|Sig|Sr|Sra|Srta|St|Ste|डॉ|प्रो|श्री|पं"
_SHORT_WORD = re.compile(rf"(?<![\w'’.])(?:(?P<title>{_TITLES})|(?P<word>[^\W\d_]{{1,4}}))\.\Z")
_NUMBER_FOLLOWS = re.compile(r"[^\S\n]*\n?[^\S\n]*(?:[(\[]?[A-Z]?\d|[IVX]{2,}\b)")
_NEXT_LETTER = re.compile(r"[^\S\n]*\n?[^\S\n]*(?P<dash>[-–—][^\S\n]*)?(?P<letter>\w)")
_QUOTING = re.compile(
    r" ?(?:と|って|하고|라고|이라고)"
)  # what follows speech in Japanese and Korean
_LONGEST_HEADING = 100

Tier = Callable[[int, int], Iterator[int]]
"""Yields the cuts after the first position and up to the second, the last one first."""


def language_code(language: str) -> str:
    """The splitter knows `pt`, not `pt-BR`. It takes a code that it lacks for English."""
    return re.split("[-_]", language.lower())[0]


def _sentence_ends(text: str, language: str, plain: str | None = None) -> list[int]:
    """`plain` is the text as the splitter is to see it, if that is another of the same length."""
    ends = [
        found["start_index"] + len(sentence)
        for found in sentencex.get_sentence_boundaries(language, plain or text)
        if (sentence := found["text"].rstrip())
    ]
    if "。" in text:  # the splitter takes a following digit to continue the sentence
        return sorted({*ends, *(match.end() for match in re.finditer(r"。(?=[0-9a-z])", text))})
    return ends


def _could_be_a_title(line: str) -> bool:
    return len(line) <= _LONGEST_HEADING and not _TERMINAL.search(line[-6:])


class Boundaries:
    """A cut is the position just after a character that is not whitespace."""

    def __init__(self, text: str, language: str) -> None:
        self.text = text
        self._language = language
        self._ends: dict[int, list[int]] = {}
        self._one_stop = text
        """With every kind of stop as a full stop, since `rfind` is far quicker than a pattern."""
        for stop in _STOPS[1:]:
            if stop in text:
                self._one_stop = self._one_stop.replace(stop, ".")

    def _last_stop(self, after: int, up_to: int) -> int:
        """The position past the last full stop or the like that could end a sentence, or 0."""
        while (up_to := self._one_stop.rfind(".", after, up_to)) >= 0:
            if not _INSIDE_A_WORD.match(self.text, up_to):
                break
        return up_to + 1

    def fallbacks(self, after: int, up_to: int) -> Iterator[Tier]:
        """For when no sentence end fits between the two."""
        if self._last_stop(after, up_to):
            yield self._quoted_sentences
            yield partial(self._matches, _STOP)
        yield partial(self._line_ends, _BLANK_LINE)
        yield partial(self._line_ends, _NEWLINE)
        yield from (partial(self._matches, pattern) for pattern in (_STRONG_CLAUSE, _CLAUSE, _WORD))
        yield self._characters
        yield lambda after, up_to: (
            c for c in range(up_to, after, -1) if not self.text[c - 1].isspace()
        )

    def best(self, after: int, up_to: int) -> Iterator[int]:
        """The cuts of `sentences`, the one to try first."""
        return self.sentences(after, up_to)

    def sentences(self, after: int, up_to: int) -> Iterator[int]:
        """The splitter takes each paragraph by itself, so only those near a cut are given to it."""
        text = self.text
        position = up_to
        while position := self._last_stop(after, position):
            if last := _TO_PARAGRAPH_END.match(text, position):  # where the splitter always ends
                ends = [last.end()]
                position = position - 1
            else:
                start = max(0, text.rfind("\n\n", 0, position))
                ends = self._ends_in_paragraph(start, after, up_to)
                position = start
            for end in reversed(ends):
                if (cut := self._sentence_cut(end)) and cut <= up_to:
                    yield cut
                    up_to = cut - 1

    def _ends_in_paragraph(self, start: int, after: int, up_to: int) -> list[int]:
        if start not in self._ends:
            stop = self.text.find("\n\n", start + 2)
            paragraph = self.text[start:] if stop < 0 else self.text[start:stop]
            self._ends[start] = _sentence_ends(paragraph, self._language)
        ends = self._ends[start]
        within = ends[bisect_right(ends, after - start) : bisect_right(ends, up_to - start)]
        return [start + end for end in within]

    def _sentence_cut(self, end: int) -> int | None:
        """The splitter also ends one at a paragraph, in a URL, and before a closing quote."""
        text = self.text
        if closing := _CLOSING.match(text, end):
            end = closing.end()
        elif text[end - 1] in ".!?" and text[end : end + 1].isascii():
            return None
        if self._goes_on(end):
            return None
        if self._language in _ORDINAL_DOTS and _ORDINAL.search(text, max(0, end - 4), end):
            return None
        is_sentence = self._one_stop[end - 1] == "." or _TERMINAL.search(text, max(0, end - 6), end)
        return end if is_sentence and not self.strands(end) else None

    def _goes_on(self, end: int) -> bool:
        """As in `Eq. 12`, `M. Dupont` and `"No!" said he`."""
        text = self.text
        following = _NEXT_LETTER.match(text, end)
        is_speech = text[end - 1] in _CLOSERS or (following and following["dash"])
        if is_speech and text[end - 1] != ".":
            return bool((following and following["letter"].islower()) or _QUOTING.match(text, end))
        if not (short := _SHORT_WORD.search(text, max(0, end - 7), end)):
            return False
        word = short["word"] or ""
        is_name = short["title"] or (len(word) == 1 and word.isupper() and word != "I")
        return bool((is_name and following) or _NUMBER_FOLLOWS.match(text, end))

    def _quoted_sentences(self, after: int, up_to: int) -> Iterator[int]:
        """The splitter keeps a quotation whole, but a long one has sentences inside it."""
        text = self.text[after : up_to + 80]
        if _QUOTE.search(text) or self._follows_quote(after):
            for end in _sentence_ends(text, self._language, text.translate(_UNQUOTE))[-2::-1]:
                if (cut := self._sentence_cut(after + end)) and cut <= up_to:
                    yield cut

    def _follows_quote(self, position: int) -> bool:
        return bool(_QUOTE.search(self.text, self.text.rfind("\n\n", 0, position) + 1, position))

    def _line_ends(self, pattern: re.Pattern[str], after: int, up_to: int) -> Iterator[int]:
        text = self.text
        spaces = _SPACES.match(self.text, up_to)
        assert spaces
        cut = len(text)
        for found in reversed(list(pattern.finditer(text, after, spaces.end()))):
            if found.start() >= cut:  # in the gap that has just been crossed
                continue
            cut = found.start()
            while cut > after and text[cut - 1].isspace():
                cut -= 1
            if after < cut <= up_to and not self.strands(cut):
                yield cut
                up_to = cut - 1

    def _matches(self, pattern: re.Pattern[str], after: int, up_to: int) -> Iterator[int]:
        near = max(after, up_to - 100)  # there is often one close by
        for start, end in ((near, up_to), (after, near)):
            cuts = [match.end() for match in pattern.finditer(self.text, start, end + 8)]
            yield from (cut for cut in reversed(cuts) if cut <= end and not self.strands(cut))

    def _characters(self, after: int, up_to: int) -> Iterator[int]:
        """Keeps a letter with its accents, and an emoji with its parts."""
        text = self.text
        for cut in range(up_to, after, -1):
            joined = "\u200d" in text[cut - 1 : cut + 1] or (
                cut < len(text)
                and (
                    unicodedata.category(text[cut])[0] == "M"
                    or "\U0001f3fb" <= text[cut] <= "\U0001f3ff"
                )
            )
            if not joined and not text[cut - 1].isspace():
                yield cut

    def strands(self, cut: int) -> bool:
        """Whether a cut here would part a heading, or a line ending in a colon, from its sequel."""
        text = self.text
        earliest = cut - _LONGEST_HEADING if cut > _LONGEST_HEADING else 0
        start = text.rfind("\n", earliest, cut) + 1
        is_short = bool(start or not earliest)
        if is_short and _HEADING.fullmatch(text, start, cut):
            return True
        if not (ends_line := _LINE_END.match(text, cut)):
            return is_short and self._is_in_a_title(start, cut)
        is_stop = self._one_stop[cut - 1] == "."
        if not is_stop and text[max(0, cut - 4) : cut].rstrip("-—*_").endswith((":", "：")):
            return True
        if not is_short or ends_line.lastgroup != "blank":
            return is_short and ends_line.lastgroup == "underline"
        is_sentence = is_stop or _TERMINAL.search(text, max(start, cut - 6), cut)
        if is_sentence and not _NUMBERED_TITLE.fullmatch(text, start, cut):
            return False
        above = [earlier.strip() for earlier in text[max(0, start - 300) : start].split("\n")[:-1]]
        if any(above[-1:]):
            return False
        above = list(filter(None, above))[-2:]
        in_a_list = len(above) == 2 and all(map(_could_be_a_title, above))
        return not in_a_list

    def _is_in_a_title(self, start: int, cut: int) -> bool:
        """`start` is that of the line, on which more follows the cut."""
        text = self.text
        if not _NUMBERED_TITLE.fullmatch(text, start, cut):
            return False
        end = text.find("\n", cut, start + _LONGEST_HEADING)
        is_first = not start or not text[text.rfind("\n", 0, start - 1) + 1 : start].strip()
        return end >= 0 and is_first

    def unit_end(self, start: int) -> int | None:
        """Where what stands at `start` ends, if that must stay whole when it can."""
        return None

    def past_headings(self, start: int, up_to: int) -> int:
        """Where the headings that stand at `start` end."""
        text = self.text
        position = start
        limit = min(up_to, start + 3 * _LONGEST_HEADING)
        while (newline := text.find("\n", position, limit)) >= 0:
            if line := text[position:newline].rstrip():
                if not self.strands(position + len(line)):
                    break
                start = position + len(line)
            position = newline + 1
        return start
