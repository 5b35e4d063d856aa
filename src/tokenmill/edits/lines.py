"""The line edits of C4 and DCLM, which delete menus, counters and notices from web pages.

    Home                                      deleted by both: too few words
    We use cookies to improve this site.      deleted by C4
    The mill was built in 1820.[3]            C4 deletes the citation mark
    SHARE THIS WITH YOUR FRIENDS              deleted by DCLM: mostly upper case

The rules are those of Raffel et al. (2020) as FineWeb ran them, and of Li et al. (2024). Most rules
match only a rare page, so each is first tried on the whole page, which is far quicker than trying
it on every line.
"""

import re
import string
from collections.abc import Iterable

from tokenmill.base.errors import LeftOut

_LONGEST_WORD = 1000
_CITATION = re.compile(r"\[(?:\d*|edit|citation needed)\]")
_NOTICES = (
    "javascript", "terms of use", "privacy policy", "cookie policy", "uses cookies",
    "use of cookies", "use cookies",
)  # fmt: skip
_NOTICE_HINTS = ("javascript", "terms of use", "y policy", "cookie")  # each notice has one

_COUNTER = re.compile(
    r"\W*\d[\d,.]*[kmb]?\s+(?:likes|shares|comments|retweets|reposts|quotes|bookmarks|upvotes"
    r"|downvotes|downloads|views|followers)\W*",
    re.IGNORECASE,
)
_SHORT_LINE_WORDS = 10
_BUTTONS = {
    "items in cart": re.compile(r"\s?items in cart", re.IGNORECASE),
    "read more": re.compile(r"\s?read more...$", re.IGNORECASE),  # any three characters
    "sign-in": re.compile(r"^sign-in\s?", re.IGNORECASE),
}
_MOST_WORDS_REMOVED = 0.05
# Without these bytes, a line of UTF-8 has one byte for each character that may be a capital.
_NEVER_CAPITALS = bytes({*range(0xC0)} - {*string.ascii_uppercase.encode(), ord("\n")})
_FASTTEXT_SPACES = str.maketrans("\n\r\t\v\f\0", " " * 6)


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
    lower = text.lower()
    if any(hint in lower for hint in _NOTICE_HINTS):
        pairs = zip(text.split("\n"), lower.split("\n"), strict=True)
        text = "\n".join([line for line, low in pairs if not any(map(low.__contains__, _NOTICES))])
    return text.strip()


def _has_overlong_word(line: str) -> bool:
    return len(line) > _LONGEST_WORD and max(map(len, line.split())) > _LONGEST_WORD


def dclm_lines(text: str) -> str:
    """Return the page as DCLM edits it. Raise LeftOut if that removes over 5% of its words."""
    lines = text.split("\n")
    capitals = text.encode().translate(None, _NEVER_CAPITALS).split(b"\n")
    is_counter = _COUNTER.fullmatch
    kept, removed = [], []
    for line, maybe_capitals in zip(lines, capitals, strict=True):
        if line and (
            len(line.split(None, 1)) < 2  # which includes a line that is all digits
            or is_counter(line)
            or (2 * len(maybe_capitals) > len(line) and 2 * sum(map(str.isupper, line)) > len(line))
        ):
            removed.append(line)
        else:
            kept.append(line)
    edited = "\n".join(kept).strip()

    lower = edited.lower()
    buttons = [pattern for phrase, pattern in _BUTTONS.items() if phrase in lower]
    for pattern in buttons:
        edited = "\n".join(_without_button(pattern, edited.split("\n"))).strip()
    lost = _count_words(" ".join(removed))
    if buttons:
        lost = _count_words(text) - _count_words(edited)
    if lost and not _has_words_to_spare(text, lost):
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
    tokens = text.translate(_FASTTEXT_SPACES).split(" ")
    return sum([token[0].isalnum() for token in tokens if token])


def _has_words_to_spare(text: str, lost: int) -> bool:
    """Tell whether `lost` words are at most 5% of a text's. Usually its start is enough to tell."""
    start = text[: 256 * lost]
    if lost <= _MOST_WORDS_REMOVED * (_count_words(start) - 1):
        return True
    return lost / _count_words(text) <= _MOST_WORDS_REMOVED
