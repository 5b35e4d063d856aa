"""Reads a Jupyter notebook as a text file that holds its cells, with a blank line between them.

Outputs, attachments and metadata are left out, and so is the data of a picture that was pasted into
a cell. nbformat is not used, since it checks a notebook against a schema, and a fault in a part
that is left out should not lose the cells.
"""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

from tokenmill.base.errors import BadRecord
from tokenmill.inputs import text_files
from tokenmill.inputs.files import File
from tokenmill.inputs.streams import InputStream, Item, too_large
from tokenmill.settings.source import Source

# Encoders wrap base64 at 64 or 76 characters, so only a line that long can go on in the next.
# A prefix with next to no data after it is code or prose about such URLs, and stays.
_PASTED_DATA = re.compile(
    r"data:[\w.+-]+/[\w.+-]+(?:;[\w=.-]+)*;base64, ?"
    r"(?:(?:[A-Za-z0-9+/]{60,}+\r?\n)++[A-Za-z0-9+/=]*+(?=[\s]*[\"')])|[A-Za-z0-9+/=%]{32,}+)"
)
_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")


def has_a_record_a_line(file: File, source: Source) -> bool:
    return False


def read(stream: InputStream) -> Iterator[Item]:
    """Yield the notebook's text, whole or split as the source's text files are."""
    limit = stream.source.max_record_bytes
    ((_, content),) = text_files.read_whole(stream.text(), limit)
    if isinstance(content, BadRecord):
        yield 1, too_large(limit, "Clear the notebook's outputs, or: ")
        return
    try:
        text = _text_of(json.loads(content, strict=False)) if content.strip() else ""
    except json.JSONDecodeError as error:
        is_conflict = content.startswith("<<<<<<<", error.pos)
        cause = "it has a merge conflict" if is_conflict else error.msg.removesuffix(" at")
        yield error.lineno, BadRecord("invalid_json", f"the notebook is not valid JSON ({cause})")
    except RecursionError:
        yield 1, BadRecord("too_deep", "the notebook is nested too deeply")
    except BadRecord as problem:
        yield 1, problem
    else:
        data = text.encode(errors="surrogatepass")  # which is rejected later, as in any text file
        file = stream.file._replace(size=len(data))
        yield from text_files.read(
            stream._replace(data=io.BytesIO(data), file=file, encoding="utf-8")
        )


def _text_of(notebook: Any) -> str:
    """Join the cells that are not blank. Raise BadRecord if the JSON is not a notebook."""
    if isinstance(notebook, dict) and "worksheets" in notebook:  # before version 4 of the format
        sheets = _objects_under(notebook, "worksheets")
    else:
        sheets = [notebook]
    cells = (cell for sheet in sheets for cell in _objects_under(sheet, "cells"))
    return "\n\n".join(filter(None, map(_text_of_cell, cells)))


def _objects_under(holder: Any, key: str) -> list[dict[str, Any]]:
    objects = holder.get(key) if isinstance(holder, dict) else None
    if not isinstance(objects, list) or not all(isinstance(each, dict) for each in objects):
        raise BadRecord("missing_field", f"the file is not a notebook, as it has no list of {key}")
    return objects


def _text_of_cell(cell: dict[str, Any]) -> str:
    source = cell.get("source", cell.get("input"))  # version 3 has `input` for code
    lines: list[Any] = source if isinstance(source, list) else [source]
    if not all(isinstance(line, str) for line in lines):
        raise BadRecord("wrong_type", "the source of a notebook's cell is missing or is not text")
    text = _PASTED_DATA.sub("", "".join(lines))
    return _LEADING_BLANK_LINES.sub("", text).rstrip()
