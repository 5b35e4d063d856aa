"""What a record says, by the settings of its source."""

from collections.abc import Callable
from typing import Any

from tokenmill.errors import BadRecord
from tokenmill.render import fields
from tokenmill.sources.reader import Wanted
from tokenmill.sources.source import Source
from tokenmill.sources.streams import UNDECODABLE
from tokenmill.tokens import Text


class LeftOut(Exception):
    """The record is sound but gives no document. The argument names the count that it joins."""


def utf8_of(string: str) -> bytes:
    try:
        return string.encode()
    except UnicodeEncodeError as error:
        before = string[max(0, error.start - 20) : error.start]
        if string[error.start] == UNDECODABLE:
            problem = (
                f"the bytes after {before!r} are not valid text. If the file is not UTF-8, pass "
                "--encoding"
            )
        else:
            problem = f"a lone surrogate, U+{ord(string[error.start]):04X}, follows {before!r}"
        raise BadRecord("invalid_text", problem) from None


def call(function: Callable[[Any], Any], value: Any) -> Any:
    try:
        return function(value)
    except Exception as error:
        name = getattr(function, "__name__", type(function).__name__)
        raise BadRecord(
            "function_failed", f"{name} raised {type(error).__name__}: {error}"
        ) from error


class Contents:
    """Turns one source's records into Text."""

    def __init__(self, source: Source) -> None:
        self._source = source
        template = source.template
        self._template = fields.Template(template) if isinstance(template, str) else None
        self._function = template if callable(template) else None
        paths = self._template.paths if self._template else [source.field or "text"]
        self.wanted = Wanted(
            {name for path in [*paths, *source.keep] for name in fields.top_level(path)},
            everything=bool(self._function or (source.transform and not source.field)),
        )

    def of(self, record: Any) -> Text:
        """Raises LeftOut if the record is empty, and BadRecord if it cannot be used."""
        source = self._source
        text = self._text(record)
        if not text.string or text.string.isspace():
            if source.placeholder is None:
                raise LeftOut("empty")
            return Text(source.placeholder, data=())
        if source.control_tokens == "parse":
            text.data = ()
        return text

    def _text(self, record: Any) -> Text:
        source = self._source
        field = source.field
        if isinstance(record, str):  # from a text file, which has no fields to choose among
            record, field = {"text": record}, None
        if source.transform:
            record = call(
                source.transform, fields.get(record, field, "--field") if field else record
            )
            field = None
            if record is None or isinstance(record, str):
                record = {"text": record}
        if self._template:
            return self._template.fill(record)
        if self._function:
            return _as_text(call(self._function, record), "the function's result")
        field = field or "text"
        return _as_text(fields.get(record, field, "--field"), f"field {field!r}")

    def kept(self, record: Any) -> dict[str, Any]:
        """The `--keep` columns that this record has."""
        values = ((path, fields.find(record, path)) for path in self._source.keep)
        return {path: value for path, value in values if value is not fields.MISSING}


def _as_text(value: Any, what: str) -> Text:
    if isinstance(value, str):
        return Text(value)
    if isinstance(value, bytes):  # a Parquet column that its writer did not mark as text
        return Text(value.decode(errors="tokenmill"))
    if fields.is_null(value):
        return Text("")
    raise BadRecord(
        "wrong_type",
        f"{what} is {fields.kind_of(value)}, not text. Choose another with --field, or format it "
        "with --template",
    )
