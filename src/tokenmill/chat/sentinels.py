"""Put marks into messages before rendering, and take them out of the text afterwards.

There are two kinds of mark:

- Anchors show where each message lands in the rendering. `2+2?` is given to the template as
  `<mark 0>2+2?<mark 1>`.
- A mark hides each control token that the data spells, so that `<|im_end|>` in a message is not
  mistaken for the end of a turn.

Marks are made of digits, which survive any escaping or change of case. Each is a random prefix,
which no data can contain on purpose, followed by an index. No result depends on which prefix was
drawn.
"""

import re
import secrets
from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

from tokenmill.base.tokens import Span
from tokenmill.records.conversation import Message

_INDEX_WIDTH = 7  # digits in the index that follows a mark's prefix


def _random_prefix() -> str:
    """Return 20 random digits to start a mark with.

    The first digit, 9, occurs nowhere else in the prefix. So digits in the text just before a mark
    cannot make the prefix match too early.
    """
    return "9" + "".join(secrets.choice("012345678") for _ in range(19))


_ANCHOR = _random_prefix()
_HIDDEN = _random_prefix()


@lru_cache(1024)
def _anchors_of(index: int) -> tuple[str, str]:
    """Return the opening and the closing anchor of the message with this index."""
    opening, closing = (f"{_ANCHOR}{2 * index + side:0{_INDEX_WIDTH}}" for side in (0, 1))
    return opening, closing


def anchored(content: str, index: int) -> str:
    """Return the content of the message with this index, as `with_anchors` changes it."""
    opening, closing = _anchors_of(index)
    if content.strip() is content:
        return f"{opening}{content}{closing}"
    return _mark_start(opening, _mark_end(closing, content))


def with_anchors(message: Message, index: int) -> Message:
    """Return the message with an anchor at each end of its content, inside any outer whitespace."""
    content = message["content"]
    if isinstance(content, str):
        return message | {"content": anchored(content, index)}
    opening, closing = _anchors_of(index)
    parts = list(content)
    parts[-1] = parts[-1] | {"text": _mark_end(closing, parts[-1]["text"])}
    parts[0] = parts[0] | {"text": _mark_start(opening, parts[0]["text"])}
    return message | {"content": parts}


def with_end_anchor(text: str, index: int) -> str:
    """Return the text with only a closing anchor. Blank text is returned unchanged."""
    return _mark_end(f"{_ANCHOR}{2 * index + 1:0{_INDEX_WIDTH}}", text) if text.strip() else text


def _mark_start(mark: str, text: str) -> str:
    rest = text.lstrip()
    return text[: len(text) - len(rest)] + mark + rest


def _mark_end(mark: str, text: str) -> str:
    stripped = text.rstrip()
    return stripped + mark + text[len(stripped) :]


def take_anchors(text: str) -> tuple[str, dict[int, int], list[int]]:
    """Remove the anchors from a rendering, and report where they were.

    Returns the text without anchors, the position at which each message first ends (by the
    message's index), and the sorted positions at which messages start.
    """
    first, *others = text.split(_ANCHOR)
    pieces = [first]
    position = len(first)
    ends = {}
    starts = []
    for piece in others:
        index, is_end = divmod(int(piece[:_INDEX_WIDTH]), 2)
        if not is_end:
            starts.append(position)
        elif index not in ends:
            ends[index] = position
        pieces.append(piece[_INDEX_WIDTH:])
        position += len(piece) - _INDEX_WIDTH
    return "".join(pieces), ends, starts


class HiddenSpellings:
    """The control-token spellings that are hidden from the template and the search for turns."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern
        self.spellings: list[str] = []

    def hide(self, value: Any, keep: Collection[str] = ()) -> Any:
        """Copy a JSON-like value, with a mark in place of each spelling not in `keep`."""

        def mark(match: re.Match[str]) -> str:
            if match[0] in keep:
                return match[0]
            if match[0] not in self.spellings:
                self.spellings.append(match[0])
            return f"{_HIDDEN}{self.spellings.index(match[0]):0{_INDEX_WIDTH}}"

        if isinstance(value, str):
            return self._pattern.sub(mark, value)
        if isinstance(value, dict):
            return {self.hide(key): self.hide(item, keep) for key, item in value.items()}
        return (
            [self.hide(item, keep) for item in value] if isinstance(value, list | tuple) else value
        )

    def restore(self, text: str, spans: Sequence[Span]) -> tuple[str, list[Span], list[Span]]:
        """Put the hidden spellings back into a rendering.

        Returns the restored text, `spans` shifted to match it, and the spans of the spellings.
        """
        first, *others = text.split(_HIDDEN)
        pieces = [first]
        old_position = len(first)
        new_position = len(first)
        mark_positions = []
        shifts = [0]
        spelling_spans = []
        for piece in others:
            spelling = self.spellings[int(piece[:_INDEX_WIDTH])]
            mark_positions.append(old_position)
            spelling_spans.append((new_position, new_position + len(spelling)))
            pieces += spelling, piece[_INDEX_WIDTH:]
            old_position += len(_HIDDEN) + len(piece)
            new_position += len(spelling) + len(piece) - _INDEX_WIDTH
            shifts.append(new_position - old_position)
        moved = [
            (
                start + shifts[bisect_left(mark_positions, start)],
                end + shifts[bisect_left(mark_positions, end)],
            )
            for start, end in spans
        ]
        return "".join(pieces), moved, spelling_spans
