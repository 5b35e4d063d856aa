"""Separate what a template is given into its shape and its words.

The shape holds the keys, the roles, and any string that is only whitespace. Every other string is a
*blank*, and so is each tool and each call's arguments, as a whole:

    [{"role": "user", "content": "2+2?"}, {"role": "assistant", "content": "4."}]

    shape    [{"role": "user", "content": _}, {"role": "assistant", "content": _}]
    blanks   "2+2?", "4."

So a blank is never empty, even when its whitespace is stripped. `tracing.py` relies on that.
"""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

Shape = tuple[Any, ...]
"""A value, flattened so that it can be hashed quickly.

A dict is the tuple of its keys and then its values, and a list is its length and then its items. A
string or None is itself, a number or bool is its JSON as bytes, and a sealed object is `...`.
"""
_FIRST_MARK = 0xF0000  # the start of a plane of Unicode that is for private use
_MOST_MARKS = 0x10000  # the size of that plane
MARK = re.compile("([\U000f0000-\U000fffff])")
"""A pattern for the character that stands for a blank while a template is traced."""
_BLANK = chr(_FIRST_MARK)
_KEPT_KEYS = ("role", "type")  # templates choose by these values, which are few


class Untraceable(Exception):
    """Raised where a rendering may depend on the words in a way that a trace cannot record."""


class Sealed(dict[str, str]):
    """The stand-in for an object that a template may print as JSON, but may not look into."""


def mark_of(number: int) -> str:
    """Return the character that stands for the blank with this number, or raise Untraceable."""
    if number >= _MOST_MARKS:
        raise Untraceable
    return chr(_FIRST_MARK + number)


def number_of(mark: str) -> int:
    return ord(mark) - _FIRST_MARK


def take_apart(messages: Sequence[Any], tools: Any) -> tuple[Shape, list[Any]]:
    """Return the shape and the blanks. Raise Untraceable for a value of an unusual type."""
    shape: list[Any] = []
    blanks: list[Any] = []
    _add(messages, shape, blanks)
    if type(tools) is list and all(type(tool) is dict and tool for tool in tools):
        shape += [len(tools), *[...] * len(tools)]
        blanks += tools
    else:
        _add(tools, shape, blanks)
    return tuple(shape), blanks


def _add(value: Any, shape: list[Any], blanks: list[Any]) -> None:
    """Append a value's shape and blanks. This runs for each chat, so it makes few calls."""
    kind = type(value)
    if kind is list:
        shape.append(len(value))
    elif value is None or kind is bool or kind is int:
        shape.append(None if value is None else json.dumps(value).encode())
        return
    elif kind is dict:
        value = (value,)
    else:
        raise Untraceable
    for item in value:
        if type(item) is not dict:
            _add(item, shape, blanks)
            continue
        shape.append(tuple(item))
        for key, entry in item.items():
            if type(entry) is str:
                if (key in _KEPT_KEYS and entry.isascii()) or not entry or entry.isspace():
                    shape.append(entry)
                else:
                    shape.append(_BLANK)
                    blanks.append(entry)
            elif key == "arguments" and type(entry) is dict and entry:
                shape.append(...)
                blanks.append(entry)
            else:
                _add(entry, shape, blanks)


def stand_ins(shape: Shape) -> tuple[Any, Any]:
    """Return messages and tools of this shape, in which each blank is its own mark."""
    items = iter(shape)
    marks = map(mark_of, count())
    return _build(items, marks), _build(items, marks)


def _build(items: Iterator[Any], marks: Iterator[str]) -> Any:
    item = next(items)
    if type(item) is tuple:
        if not all(type(key) is str and not MARK.search(key) for key in item):
            raise Untraceable
        return {key: _build(items, marks) for key in item}
    if type(item) is int:
        return [_build(items, marks) for _ in range(item)]
    if type(item) is str:
        return next(marks) if item == _BLANK else item
    if item is ...:
        return Sealed(mark=next(marks))
    return None if item is None else json.loads(item)


def filled(value: Any, blanks: Sequence[Any]) -> Any:
    """Return a copy of a value that was made of stand-ins, with the real blanks put in."""
    if type(value) is Sealed:
        return blanks[number_of(value["mark"])]
    if type(value) is str:
        return MARK.sub(lambda mark: blanks[number_of(mark[0])], value)
    if type(value) is dict:
        return {key: filled(item, blanks) for key, item in value.items()}
    return [filled(item, blanks) for item in value] if type(value) in (list, tuple) else value
