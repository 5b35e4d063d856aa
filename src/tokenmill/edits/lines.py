"""The line edits of C4 and DCLM, which delete menus, counters and notices from web pages.

    Home                                      deleted by both: too few words
    We use cookies to improve this site.      deleted by C4
    The mill was built in 1820.[3]            C4 deletes the citation mark
    SHARE THIS WITH YOUR FRIENDS              deleted by DCLM: mostly upper case

The rules are those of Raffel et al. (2020) as FineWeb ran them, and of Li et al. (2024). Most rules
match only a rare line, so they search the whole page, which is far quicker than trying each line.
"""

import re
import string
from collections.abc import Iterable
from itertools import compress
from operator import gt

from tokenmill.base.errors import LeftOut

_LONGEST_WORD = 1000
_CITATION = re.compile(r"\[(?:\d*|edit|citation needed)\]")
_NOTICES = {  # each hint, with the phrases that have it
    b"javascript": [b"javascript"],
    b"terms of use": [b"terms of use"],
    b"privacy policy": [b"privacy policy"],
    b"cookie": [b"cookie policy", b"uses cookies", b"use of cookies", b"use cookies"],
}

_ONE_WORD = r"[^\S\n]*+\S*+[^\S\n]*+"  # which includes a line that is all digits
_COUNTER = (
    r"[^\w\n]*+\d[\d,.]*+(?i:[kmb]?[^\S\n]++(?:likes|shares|comments|retweets|reposts|quotes"
    r"|bookmarks|upvotes|downvotes|downloads|views|followers))[^\w\n]*+"
)
_WORD_OR_COUNTER = re.compile(rf"\n(?!\n)({_ONE_WORD}|{_COUNTER})(?=\n)")
_SHORT_LINE_WORDS = 10
_BUTTONS = {
    b"items in cart": re.compile(r"\s?items in cart", re.IGNORECASE),
    b"read more": re.compile(r"\s?read more...$", re.IGNORECASE),  # any three characters
    b"sign-in": re.compile(r"^sign-in\s?", re.IGNORECASE),
}
_MOST_WORDS_REMOVED = 0.05
# Without these bytes, a line of UTF-8 has one byte for each character that may be a capital. The
# ones from 0xE3 to 0xE9 start Chinese and Japanese characters.
_NEVER_CAPITALS = bytes(
    {*range(0xC0), *range(0xE3, 0xEA)} - {*f"{string.ascii_uppercase}\n".encode()}
)
_FASTTEXT_SPACES = b" \n\r\t\v\f\0"
_BYTE_CLASSES = b"".join(
    b" "
    if byte in _FASTTEXT_SPACES
    else b"u"
    if byte > 127
    else b"a"
    if chr(byte).isalnum()
    else b"."
    for byte in range(256)
)
_STARTS_BEYOND_ASCII = re.compile(rb" u")


def c4_lines(text: str) -> str:
    """Return the lines that C4 keeps, each stripped and without its citation marks.

    C4's rules that drop a whole page are not edits. They are the quality rules named `c4`.
    """
    lines = [line.strip() for line in text.splitlines() if len(line.split(None, 2)) == 3]
    if max(map(len, lines), default=0) > _LONGEST_WORD:
        lines = [line for line in lines if not _has_overlong_word(line)]
    text = "\n".join(lines)
    if "[" in text:
        text = _CITATION.sub("", text)
    lower = text.encode().lower()
    if phrases := [p for hint, own in _NOTICES.items() if hint in lower for p in own if p in lower]:
        pairs = zip(text.split("\n"), lower.split(b"\n"), strict=True)
        text = "\n".join([line for line, low in pairs if not any(map(low.__contains__, phrases))])
    return text.strip()


def _has_overlong_word(line: str) -> bool:
    if len(line) <= _LONGEST_WORD:
        return False
    # Such a word would fill one of these windows, so an ordinary paragraph need not be split.
    window = _LONGEST_WORD // 2
    if all(" " in line[end - window : end] for end in range(window, len(line) + 1, window)):
        return False
    return max(map(len, line.split())) > _LONGEST_WORD


def dclm_lines(text: str) -> str:
    """Return the page as DCLM edits it. Raise LeftOut if that removes over 5% of its words."""
    pieces = _WORD_OR_COUNTER.split(f"\n{text}\n")
    edited, removed = "".join(pieces[::2]), pieces[1::2]
    data = edited.encode()
    lines = edited.split("\n")
    maybe_capitals = data.translate(None, _NEVER_CAPITALS).split(b"\n")
    twice = [2 * len(capitals) for capitals in maybe_capitals]
    suspects = compress(lines, map(gt, twice, map(len, lines)))
    if loud := [line for line in suspects if 2 * sum(map(str.isupper, line)) > len(line)]:
        is_loud = set(loud).__contains__
        edited = "\n".join([line for line in lines if not is_loud(line)])
    edited = edited.strip()
    lost = _count_words(" ".join([*removed, *loud]))

    lower = data.lower()
    for pattern in (pattern for phrase, pattern in _BUTTONS.items() if phrase in lower):
        edited = "\n".join(_without_button(pattern, edited.split("\n"))).strip()
        lost = _count_words(text) - _count_words(edited)
    # A page's start usually has enough words to show that the share is small.
    if lost and all(
        lost > _MOST_WORDS_REMOVED * _count_words(each) for each in (text[: 256 * lost], text)
    ):
        raise LeftOut("mostly_boilerplate")
    return edited


def _without_button(pattern: re.Pattern[str], lines: Iterable[str]) -> Iterable[str]:
    for line in lines:
        if line and len(line.split(None, _SHORT_LINE_WORDS)) <= _SHORT_LINE_WORDS:
            line = pattern.sub("", line)
            if not line.strip():
                continue
        yield line


def _count_words(text: str) -> int:
    """Count fastText's tokens that start with a letter or a digit."""
    data = f" {text}".encode()
    classes = data.translate(_BYTE_CLASSES)
    starts = () if text.isascii() else map(re.Match.end, _STARTS_BEYOND_ASCII.finditer(classes))
    characters = (data[start - 1 : start + 3].decode(errors="ignore")[0] for start in starts)
    return classes.count(b" a") + sum(map(str.isalnum, characters))
