"""Reads Common Crawl's WET files, which hold the text of web pages as WARC records.

    WARC/1.0
    WARC-Type: conversion
    WARC-Target-URI: http://example.org/1
    Content-Length: 12
                                             a blank line
    Elmwick mill                             exactly 12 bytes
                                             two line ends, and then the next record

A record that does not end where its length says is a bad record. Its length cannot be trusted, so
the next record is looked for from its start on, and no sound page is lost with it. warcio is not
used because it gives such a record as if it were whole, and cannot go on after a broken header.
"""

import base64
import codecs
import hashlib
import re
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import urlsplit

from tokenmill.base.errors import BadRecord, TokenmillError
from tokenmill.inputs.files import IS_WARC, IS_WAT, File
from tokenmill.inputs.streams import DAMAGE, InputStream, Item, too_large
from tokenmill.settings.source import Source

_FIRST_LINE = re.compile(rb"WARC/1\.[01](\r?\n)(?=[\w-]{1,64}:)")
_NOT_BLANK = re.compile(rb"\S")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_LENGTH = re.compile(r"[0-9]{1,18}")
_DIGEST = re.compile(r"sha1:([A-Z2-7]{32})")
_HEADER_BYTES = 1 << 16
_LOOK_AHEAD = 128  # bytes, which hold a record's first line and the name of its first field
_BLOCK = 1 << 18
_FIELDS = {
    "url": "warc-target-uri",
    "id": "warc-record-id",
    "date": "warc-date",
    "language": "warc-identified-content-language",
}
_CRAWLER_TYPES = ("request", "response", "resource", "revisit")
"""The types of record that hold what a crawler sent and received."""


class _Window:
    """Holds the part of a stream that is being parsed, which is `data[start:]`."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._has_ended = False
        self.data = b""
        self.start = 0
        self.line = 1
        """The number of the line that `start` is in."""
        self.damage: Exception | None = None
        """The error that ended the stream. It waits until the pages before it have been read."""

    def fill(self, size: int) -> None:
        """Read until the window holds `size` bytes or the stream ends. This may move `start`."""
        held = len(self.data) - self.start
        if held >= size or self._has_ended:
            return
        blocks = [self.data[self.start :]]
        while held < size + _BLOCK and not self._has_ended:
            try:
                block = self._stream.read1(_BLOCK)  # type: ignore[attr-defined]
            except DAMAGE as error:
                block, self.damage = b"", error
            self._has_ended = not block
            held += len(block)
            blocks.append(block)
        self.data = b"".join(blocks)
        self.start = 0

    def advance(self, size: int) -> None:
        self.line += self.data.count(b"\n", self.start, self.start + size)
        self.start += size

    def advance_to(self, pattern: re.Pattern[bytes]) -> bool:
        """Move to the next match of a short pattern, or to the end. Return whether it was found."""
        while not (match := pattern.search(self.data, self.start)):
            if self._has_ended:
                self.advance(len(self.data) - self.start)
                return False
            self.advance(max(0, len(self.data) - self.start - _LOOK_AHEAD))
            self.fill(_BLOCK)
        self.advance(match.start() - self.start)
        return True


def has_a_record_a_line(file: File, source: Source) -> bool:
    return False


def read(stream: InputStream) -> Iterator[Item]:
    """Yield each page, or a BadRecord, with the line at which its header starts."""
    if stream.encoding.startswith(("utf-16", "utf-32")):
        raise TokenmillError(
            f"{stream.file.name} was saved as {stream.encoding.upper()}, so the lengths of its "
            "records are wrong. Use the file as it was downloaded."
        )
    window = _Window(stream.data)
    window.fill(_HEADER_BYTES)
    if window.data.startswith(codecs.BOM_UTF8):
        window.advance(len(codecs.BOM_UTF8))
    while window.advance_to(_NOT_BLANK):
        line = window.line
        try:
            header, body = _take_record(window, stream)
        except BadRecord as problem:
            window.advance(1)
            # A record that was cut with its compressed file is counted once, as that damage.
            if window.advance_to(_FIRST_LINE) or not window.damage:
                yield line, problem
            continue
        if header["warc-type"] == "conversion":
            yield line, _page(header, body.decode(stream.encoding, "tokenmill"))
    if window.damage:
        raise window.damage


def _take_record(window: _Window, stream: InputStream) -> tuple[dict[str, str], bytes]:
    """Return the next record's header and body, and move past it. A BadRecord leaves it unread."""
    window.fill(_HEADER_BYTES)
    if not (first := _FIRST_LINE.match(window.data, window.start)):
        found = window.data[window.start : window.start + 30]
        raise _bad(f"a record should start here with WARC/1.0 and its header, not {found!r}")
    if not (blank := _BLANK_LINE.search(window.data, first.end(), window.start + _HEADER_BYTES)):
        raise _bad("the record's header does not end")
    header = _parse_header(window.data[first.end() : blank.start()].decode(errors="replace"))
    _check_type(header, stream.file)

    length = int(header["content-length"])
    limit = stream.source.max_record_bytes
    if length > (limit if header["warc-type"] == "conversion" else max(limit, _HEADER_BYTES)):
        raise too_large(limit)
    size = blank.end() - window.start + length
    window.fill(size + _LOOK_AHEAD)
    end = window.start + size
    body = window.data[end - length : end]
    following = window.data[end : end + _LOOK_AHEAD]
    if len(body) < length or not _is_whole(header, body, following, 2 * first[1]):
        raise _bad(
            f"the record does not end after its Content-Length of {length:,} bytes. It was "
            "cut, or the file was saved again with other line ends or another encoding"
        )
    window.advance(size)
    return header, body


def _parse_header(text: str) -> dict[str, str]:
    """Return a header's values by their names in lower case."""
    header: dict[str, str] = {}
    name = ""
    for line in text.split("\n"):
        if line[0] in " \t":  # a value may go on in an indented line
            header[name] = f"{header[name]} {line.strip()}".strip()
            continue
        name, colon, value = line.partition(":")
        name = name.lower()
        # A header that was cut runs into the next one, whose names then come a second time.
        if not colon or (name in header and name != "warc-concurrent-to"):
            raise _bad(f"the record's header is cut or damaged at {line[:30]!r}")
        header[name] = value.strip()
    if "warc-type" not in header or not _LENGTH.fullmatch(header.get("content-length", "")):
        raise _bad("the record's header lacks its WARC-Type or a valid Content-Length")
    return header


def _is_whole(header: dict[str, str], body: bytes, following: bytes, ending: bytes) -> bool:
    """Tell whether a record really ends where its length says, given the bytes that follow.

    A wrong length can happen to end at a blank line. If it is too short, more text follows where a
    header should. If it is too long, the body holds a header or the file's last line ends. A sound
    page may also quote a header, or come before damage, so the record's digest then decides.
    """
    if not ending.startswith(following[: len(ending)]):
        return False
    holds_ending = len(following) < len(ending) and (body + following).endswith(ending)
    following = following.lstrip()
    is_header_next = b"WARC/".startswith(following[:5]) or b"WARC-Type:" in following[:32]
    if is_header_next and not holds_ending and b"\nWARC-Type:" not in body:
        return True
    if not (digest := _DIGEST.fullmatch(header.get("warc-block-digest", ""))):
        return False
    return hashlib.sha1(body, usedforsecurity=False).digest() == base64.b32decode(digest[1])


def _check_type(header: dict[str, str], file: File) -> None:
    """Refuse a record of unknown type, and the other two kinds of file that a crawl has."""
    kind = header["warc-type"]
    if kind in _CRAWLER_TYPES:
        raise TokenmillError(f"{file.name} {IS_WARC}.")
    if kind == "metadata" and header.get("content-type", "").startswith("application/json"):
        raise TokenmillError(f"{file.name} {IS_WAT}.")
    if kind not in ("conversion", "warcinfo", "metadata"):
        raise _bad(f"the record has the unknown WARC-Type {kind[:30]!r}")


def _page(header: dict[str, str], text: str) -> dict[str, Any]:
    page: dict[str, Any] = {"text": text}
    page |= {field: header[name] for field, name in _FIELDS.items() if name in header}
    if url := page.get("url"):
        page["url"] = url = url[1:-1] if url[0] + url[-1] == "<>" else url  # as wget writes it
        page["domain"] = _host_of(url)
    return page


def _host_of(url: str) -> str | None:
    try:
        host = urlsplit(url).hostname
    except ValueError:
        return None
    return host.removesuffix(".") if host else None


def _bad(problem: str) -> BadRecord:
    return BadRecord("invalid_warc", problem)
