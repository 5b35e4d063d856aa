"""Reads Common Crawl's WET files, which hold the text of web pages as WARC records.

    WARC/1.0
    WARC-Type: conversion
    WARC-Target-URI: http://example.org/1
    Content-Length: 12
                                             a blank line
    Elmwick mill                             exactly 12 bytes
                                             two line ends, and then the next record

A record that does not end where its length says is a bad record. Its length cannot be trusted, so
the next record is looked for from its second line on, and no sound page is lost with it. warcio is
not used because it gives such a record as if it were whole, and cannot go on after a broken header.
"""

import base64
import codecs
import hashlib
import io
import re
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import urlsplit

from tokenmill.base.errors import BadRecord, TokenmillError
from tokenmill.inputs.files import IS_WARC, File
from tokenmill.inputs.streams import InputStream, Item, too_large
from tokenmill.settings.source import Source

_FIRST_LINE = re.compile(rb"WARC/1\.[01]\r?\n\Z")
_LENGTH = re.compile(r"[0-9]{1,18}")
_HEADER_BYTES = 1 << 18
_FIELDS = {
    "url": "warc-target-uri",
    "id": "warc-record-id",
    "date": "warc-date",
    "language": "warc-identified-content-language",
}
_OF_A_CRAWL = ("request", "response", "resource", "revisit")
"""The types of record that hold what a crawler sent and received."""


class _Cursor:
    """Reads bytes, counts their lines, and can take back what was read too soon."""

    def __init__(self, data: IO[bytes]) -> None:
        self._data = data
        self._given_back = io.BytesIO()
        self.line = 1

    def readline(self) -> bytes:
        """Return the next line, or a piece of a very long one."""
        line = self._given_back.readline(_HEADER_BYTES)
        if not line.endswith(b"\n"):
            line += self._data.readline(_HEADER_BYTES - len(line))
        self.line += line.endswith(b"\n")
        return line

    def read(self, size: int) -> bytes:
        data = self._given_back.read(size)
        data += self._data.read(size - len(data))
        self.line += data.count(b"\n")
        return data

    def give_back(self, data: bytes) -> None:
        self.line -= data.count(b"\n")
        self._given_back = io.BytesIO(data + self._given_back.read())


def has_a_record_a_line(file: File, source: Source) -> bool:
    return False


def read(stream: InputStream) -> Iterator[Item]:
    """Yield each page, or a BadRecord, with the line at which its header starts."""
    if stream.encoding.startswith(("utf-16", "utf-32")):
        raise TokenmillError(
            f"{stream.file.name} was saved as {stream.encoding.upper()}, so the lengths of its "
            "records are wrong. Use the file as it was downloaded."
        )
    cursor = _Cursor(stream.data)
    cursor.give_back(cursor.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8))
    is_in_damage = False
    while True:
        number = cursor.line
        if not (line := cursor.readline()):
            return
        start = _FIRST_LINE.search(line[-10:])
        is_stray = bool(line[: -len(start[0])].strip() if start else line.strip())
        if is_stray and not is_in_damage:
            is_in_damage = True
            yield number, _bad(f"a record should start here with WARC/1.0, not {line[:30]!r}")
        if start:
            record = _next_record(cursor, stream, b"\r\n" if b"\r" in start[0] else b"\n")
            is_in_damage = isinstance(record, BadRecord)
            if record is not None:
                yield number, record


def _next_record(
    cursor: _Cursor, stream: InputStream, line_end: bytes
) -> dict[str, Any] | BadRecord | None:
    """Read a record from its second line on. Return None for one that is about the file."""
    taken: list[bytes] = []
    try:
        header = _read_header(cursor, taken)
        kind = header["warc-type"]
        _check_holds_text(header, stream.file)
        if kind not in ("conversion", "warcinfo", "metadata"):
            raise _bad(f"the record has the unknown WARC-Type {kind[:30]!r}")
        length = int(header["content-length"])
        if length > stream.source.max_record_bytes and kind == "conversion":
            raise too_large(stream.source.max_record_bytes)
        body = cursor.read(min(length, max(stream.source.max_record_bytes, _HEADER_BYTES)))
        end = cursor.read(2 * len(line_end))
        taken += body, end
        is_whole = len(body) == length and (2 * line_end).startswith(end)
        if not is_whole or _runs_into_another(body, header, cursor):
            raise _bad(
                f"the record does not end after its Content-Length of {length:,} bytes. It was "
                "cut, or the file was saved again with other line ends or another encoding"
            )
    except BadRecord as problem:
        cursor.give_back(b"".join(taken))
        return problem
    return (
        _page(header, body.decode(stream.encoding, "tokenmill")) if kind == "conversion" else None
    )


def _read_header(cursor: _Cursor, taken: list[bytes]) -> dict[str, str]:
    """Return a header's values by their names in lower case, and add its lines to `taken`."""
    header: dict[str, str] = {}
    name = ""
    size = 0
    while True:
        line = cursor.readline()
        taken.append(line)
        size += len(line)
        if size > _HEADER_BYTES or not line.endswith(b"\n"):
            raise _bad("the record's header does not end")
        if line in (b"\r\n", b"\n"):
            break
        text = line.decode(errors="replace")
        if name and text[0] in " \t":  # a value may go on in an indented line
            header[name] = f"{header[name]} {text.strip()}".strip()
            continue
        name, colon, value = text.partition(":")
        name = name.lower()
        # A header that was cut runs into the next one, whose names then come a second time.
        if not colon or (name in header and name != "warc-concurrent-to"):
            raise _bad(f"the record's header is cut or damaged at {line[:30]!r}")
        header[name] = value.strip()
    if "warc-type" not in header or not _LENGTH.fullmatch(header.get("content-length", "")):
        raise _bad("the record's header lacks its WARC-Type or a valid Content-Length")
    return header


def _runs_into_another(body: bytes, header: dict[str, str], cursor: _Cursor) -> bool:
    """Tell whether a cut record's length happens to end at a blank line of a later record.

    A page may also quote a record. Then its digest is right, and the next record follows it.
    """
    if b"\r\nWARC-Type:" not in body:
        return False
    if re.fullmatch("sha1:[A-Z2-7]{32}", digest := header.get("warc-block-digest", "")):
        return hashlib.sha1(body, usedforsecurity=False).digest() != base64.b32decode(digest[5:])
    cursor.give_back(following := cursor.read(16))
    return not b"WARC/".startswith(following.lstrip()[:5])


def _check_holds_text(header: dict[str, str], file: File) -> None:
    """Refuse the other two kinds of file that Common Crawl has for each crawl."""
    kind = header["warc-type"]
    if kind in _OF_A_CRAWL:
        raise TokenmillError(f"{file.name} {IS_WARC}.")
    if kind == "metadata" and header.get("content-type") == "application/json":
        raise TokenmillError(
            f"{file.name} is a WAT file, which holds facts about pages and not their text. Use "
            "the crawl's WET files."
        )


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
