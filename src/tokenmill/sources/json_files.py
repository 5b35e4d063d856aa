"""JSON Lines, JSON arrays, and JSON values one after another."""

import json
import re
from collections.abc import Generator, Iterator
from typing import IO, Any

import orjson

from tokenmill.errors import BadRecord
from tokenmill.sources.streams import Item, lines, too_large

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_DECODER = json.JSONDecoder(strict=False)  # takes a raw tab or newline inside a string
_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)
_SNIFF = 1 << 16


def is_json_lines(head: str) -> bool:
    """Whether a file that starts so has one record a line, whatever its extension."""
    first, *others = [line for line in head.lstrip("\ufeff").split("\n") if line.strip()] or [""]
    if first.lstrip().startswith("["):
        return bool(others) and first.rstrip().endswith("]") and others[0].lstrip().startswith("[")
    return not re.fullmatch(r"\s*\{\s*|.*,\s*", first) or not others or others[0].startswith("{")


def loads(text: str) -> Any:
    """By orjson, unless it would refuse the text or round an integer in it."""
    try:
        value = orjson.loads(text)
        if not _may_be_rounded(value, text):
            return value
    except orjson.JSONDecodeError:
        pass
    return _DECODER.decode(text)


def _may_be_rounded(value: Any, text: str | bytes) -> bool:
    """orjson makes a float of an integer past 64 bits."""
    if type(value) is not dict:
        data = text if isinstance(text, bytes) else text.encode()
        return b"0" * 19 in data.translate(_DIGITS)
    for item in value.values():  # for a flat record, far quicker than a search of its text
        kind = type(item)
        if kind is list:
            return _may_be_rounded(item, text)
        if (kind is float and abs(item) >= 2**63) or (kind is dict and _may_be_rounded(item, text)):
            return True
    return False


def read_json_lines(stream: IO[Any], limit: int) -> Generator[Item, None, int]:
    """Returns the number of lines."""
    number = 0
    for number, line in enumerate(lines(stream, limit), 1):
        if line is None:
            yield number, too_large(limit)
            continue
        try:
            record = orjson.loads(line)
            exact = not _may_be_rounded(record, line)
        except (orjson.JSONDecodeError, RecursionError):
            exact = False
        if not exact:
            # orjson rounds an integer past 64 bits, and refuses NaN, a BOM or a lone surrogate.
            text = line.decode(errors="tokenmill") if isinstance(line, bytes) else line
            if not (text := text.lstrip("\ufeff").strip()):
                continue
            try:
                record = _DECODER.decode(text)
            except (ValueError, RecursionError) as error:
                record = _broken(error)
                if "}\r{" in text:
                    record = BadRecord(
                        "invalid_json", "its lines end in a lone CR. Save it with LF or CRLF"
                    )
        del line
        yield number, record
    return number


def _broken(error: Exception) -> BadRecord:
    detail = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
    if isinstance(error, json.JSONDecodeError):
        detail = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    return BadRecord("invalid_json", f"this is not valid JSON ({detail})")


class _Window:
    """A moving view of a text stream, which knows its line number."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream
        self.text, self.position, self.line = "", 0, 1

    def fill(self) -> bool:
        more = self._stream.read(max(_SNIFF, len(self.text) - self.position))
        self.text, self.position = self.text[self.position :] + more, 0
        return bool(more)

    def advance(self, position: int) -> None:
        self.line += self.text.count("\n", self.position, position)
        self.position = position

    def peek(self) -> str:
        """The next character that is not a space, or "" at the end."""
        while True:
            self.advance(_SPACE.match(self.text, self.position).end())  # type: ignore[union-attr]
            if self.position < len(self.text) or not self.fill():
                return self.text[self.position : self.position + 1]

    def value(self, limit: int) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.position)
            except json.JSONDecodeError as error:
                cut_off = error.msg.startswith("Unterminated") or error.pos > len(self.text) - 16
                if len(self.text) - self.position > limit and cut_off:
                    raise too_large(limit) from None
                if not (cut_off and self.fill()):
                    if not cut_off:
                        self.advance(error.pos)
                    raise _broken(error) from None
            except (ValueError, RecursionError) as error:
                raise _broken(error) from None
            else:
                size = end - self.position
                if end < len(self.text) or not self.fill():  # a number may go on
                    self.advance(self.position + size)
                    return value if size <= limit else too_large(limit)


def read_json_values(stream: IO[str], limit: int) -> Iterator[Item]:
    """The elements of top-level arrays, and any other top-level values, in bounded memory."""
    window, in_array = _Window(stream), False
    try:
        while mark := window.peek():
            if mark == ("]" if in_array else "["):
                in_array = not in_array
            elif mark != "," or not in_array:
                yield window.line, window.value(limit)
                continue
            window.advance(window.position + 1)
        if in_array:
            raise BadRecord("invalid_json", "the JSON array is never closed")
    except BadRecord as problem:  # there is no telling where the next record starts
        yield (
            window.line,
            BadRecord("damaged_file", f"{problem}. The rest of the file cannot be read"),
        )
