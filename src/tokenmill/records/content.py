"""What a record says, by the settings of its source: text, a conversation, or a preference."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tokenmill.base.errors import BadRecord, LeftOut
from tokenmill.base.tokens import Text
from tokenmill.inputs.reader import WantedFields
from tokenmill.inputs.streams import ColumnarRecord, TextRecord
from tokenmill.inputs.token_files import ID_COLUMNS
from tokenmill.records import chats, dialects, fields, labels, preferences, questions, values
from tokenmill.records.by_dialect import DialectReader, Read
from tokenmill.records.conversation import (
    Conversation,
    Labelled,
    Pair,
    sides_of,
)
from tokenmill.records.ids import asks_for_ids, looks_for_ids
from tokenmill.records.members import member_fields
from tokenmill.records.objects import as_object
from tokenmill.records.parsed import ParsedRecord
from tokenmill.records.spellings import ANY_KEY, COMPANION_COLUMNS
from tokenmill.records.unread_columns import suspect_columns
from tokenmill.settings.source import Source

_KNOWN_COLUMNS = {
    name.casefold()
    for name in (*dialects.COLUMNS, *chats.OWN_COLUMNS, *preferences.COLUMNS, *labels.LABELS)
}
_CHAT_COLUMNS = {*dialects.COLUMNS, *preferences.COLUMNS} - {"text"}
_WITH_TOOLS = (("messages", "tools"), ("tools", "messages"))


def reshapes_records(source: Source) -> bool:
    """Tell whether a source's settings make a new text or chat out of a record's fields."""
    return bool(source.template or source.transform or source.user or source.field)


def makes_new_records(source: Source) -> bool:
    """Tell whether a corpus's record becomes another one under a source, with another hash."""
    return reshapes_records(source) or bool(source.edits)


def for_words_alone(source: Source) -> Source:
    """Return the source for a command that trains on no chat, so no unread column can mislead."""
    return replace(source, ignore_keys=(*source.ignore_keys, ANY_KEY))


class ContentReader:
    """Reads one source's records. It needs no tokenizer."""

    def __init__(self, source: Source) -> None:
        self._source = source
        template = source.template
        self._template = fields.FormatString(template) if isinstance(template, str) else None
        self._function = template if callable(template) else None
        self._transform = source.transform if callable(source.transform) else None
        self._chats = chats.ChatReader(source)
        self._turns = {
            role: fields.FormatString(template, f"--{role}", needs_field=role != "system")
            for role in ("system", "user", "assistant")
            if (template := getattr(source, role)) is not None
        }
        templates = [*self._turns.values(), *([self._template] if self._template else [])]
        paths = [path for template in templates for path in template.paths]
        self._labels = labels.LabelReader(source, paths)
        self._dialects = DialectReader(source, self._turns.get("system"), self._labels)
        if "user" in self._turns:
            paths += self._labels.keys
        goes_by_dialect = not self._template and "user" not in self._turns
        if goes_by_dialect:
            paths += [
                source.field or "text",
                *dialects.COLUMNS,
                *chats.OWN_COLUMNS,
                *preferences.COLUMNS,
                *labels.LABELS,
            ]
        if source.label_field:
            paths.append(source.label_field)
        if asks_for_ids(source):
            paths = [source.field or "input_ids", *ID_COLUMNS]
        reshapes = (
            source.template
            or source.transform
            or self._turns
            or source.dialect
            or source.label_field
            or source.prompts_only
            or asks_for_ids(source)
        )
        self._goes_by_shape = not (source.field or reshapes)
        self._takes_tools_quickly = not source.ignore_keys
        self._is_text_in_field = source.field is not None and not reshapes
        self.wanted = WantedFields(
            {
                name
                for path in [*paths, *source.keep, *source.train_keys, *member_fields(source)]
                for name in fields.top_level(path)
            },
            everything=bool(self._function or (source.transform and not source.field)),
            further=self._further_in_table
            if goes_by_dialect and not asks_for_ids(source)
            else None,
        )

    def _further_in_table(self, names: Sequence[str]) -> list[str]:
        """Return the columns of a table that are needed only because of its other columns."""
        source = self._source
        ids = list(ID_COLUMNS) if "input_ids" in names and looks_for_ids(source) else []
        chat_columns = {name.casefold() for name in names} & _CHAT_COLUMNS
        if (source.field or source.dialect) == "text" or not (source.field or chat_columns):
            return ids
        further = _further_columns(tuple(names))
        return ids + [name for name in further if name not in source.ignore_keys]

    @property
    def notes(self) -> Counter[str]:
        """Counts of what the user should hear about, by the keys of `phrases.NOTES`."""
        return self._dialects.notes

    @notes.setter
    def notes(self, notes: Counter[str]) -> None:
        self._dialects.notes = notes

    def plain_text(self, record: Any) -> str | None:
        """Take a shortcut for the commonest record, which is plain text and nothing more.

        Returns its string, "" if it is left out as empty, or None if it must go through `of`.
        """
        kind = type(record)
        value = None
        if kind is ParsedRecord:
            value = record.content.string if record.is_whole_text and self._goes_by_shape else None
        elif kind is not dict and kind is not ColumnarRecord:
            value = record if self._goes_by_shape else None
        elif self._goes_by_shape:
            if len(record) == 1 or (
                _only_known_column(tuple(record)) == "text" and "input_ids" not in record
            ):
                value = record.get("text")
        elif self._is_text_in_field:
            value = record.get(self._source.field)
            value = None if values.is_json_of_messages(value) else value
        if type(value) is not str:
            return None
        if value and not value.isspace():
            return value
        return "" if self._source.placeholder is None else None

    def of_parsed(self, record: ParsedRecord) -> Read:
        """Apply the source's settings to a record of a corpus, which is not parsed again."""
        source = self._source
        content = record.content
        if reshapes_records(source):  # these settings work on fields, so give them some
            fields_ = record.kept | as_object(content, source, preferred=False, prompts_only=False)
            return self.of(fields_)
        sides = [
            self._dialects.with_system(side, record.kept)
            if isinstance(side, Conversation)
            else side
            for side in sides_of(content)
        ]
        if isinstance(content, Pair):
            return Pair(*sides), "corpus"
        if isinstance(content, Labelled) and not source.label_field:
            return Labelled(sides[0], content.label), "corpus"
        is_plain_text = isinstance(content, Text) and content.trained is None
        if source.label_field and not is_plain_text:
            return self._labels.attach(sides[0], record.kept), "corpus"
        return sides[0], "corpus"

    def of(self, record: Any) -> Read:
        """Return what a record says. Raises LeftOut if it is empty, or BadRecord if unusable."""
        source = self._source
        content, dialect = self._read(record)
        first = sides_of(content)[0]
        if isinstance(first, Conversation):
            if not first.messages:
                raise LeftOut("empty")
        elif not first.string or first.string.isspace():
            if source.placeholder is None or first.trained is not None:
                raise LeftOut("empty")
            content = Text(source.placeholder, literal_spans=())
        return content, dialect

    def _read(self, record: Any) -> Read:
        if self._goes_by_shape and type(record) in (dict, ColumnarRecord):
            keys = tuple(record)
            has_tools = self._takes_tools_quickly and keys in _WITH_TOOLS
            column = "messages" if has_tools else _only_known_column(keys)
            value = record.get(column)
            if column == "text" and type(value) is str:
                return Text(value), "text"
            if column == "messages" and type(value) is list and value and type(value[0]) is dict:
                beside = record if has_tools else {}
                conversation, dialect = self._chats.read(value, beside, type(record) is not dict)
                is_usual = conversation.messages[0]["role"] != "assistant"
                if is_usual and chats.EMPTY_USER not in conversation.notes:
                    return conversation, dialect
        return self._read_any(record)

    def _read_any(self, record: Any) -> Read:
        """Read a record in the general way: the field, then the transform, then any template."""
        source = self._source
        field = source.field
        columnar = isinstance(record, ColumnarRecord)
        if isinstance(record, str):  # from a text file, which has no fields to choose among
            record = {"text": record}
            field = None
        elif type(record) is TextRecord:
            field = None
        value = fields.get(record, field, "--field") if field else record
        if self._transform:
            value = _call(self._transform, value)
            if isinstance(value, Mapping):  # a new record
                record = value
                field = None
        if self._template:
            return self._template.fill(record), "text"
        if self._function:
            return values.as_text(_call(self._function, record), "the function's result"), "text"
        if "user" in self._turns:
            roles = [role for role in ("user", "assistant") if role in self._turns]
            messages = [self._filled(role, record) for role in roles]
            conversation, _ = self._chats.read(messages, {}, False)
            questions.check_is_asked(conversation, source.placeholder, from_cells=True)
            conversation = self._dialects.with_system(conversation, record)
            return self._labels.attach(conversation, record, guess=False), "templates"
        if field or value is not record or isinstance(record, list):
            what = f"field {field!r}" if field else "the record"
            return self._read_value(value, record, columnar, what)
        if not isinstance(record, Mapping):
            raise fields.missing(record, "text", "--field")
        return self._dialects.read(record, columnar)

    def _read_value(self, value: Any, record: Any, columnar: bool, what: str) -> Read:
        dialect = self._source.dialect
        is_chat = dialect or values.holds_messages(value) or values.is_json_of_messages(value)
        if dialect == "text" or not is_chat:
            return values.as_text(value, what), "text"
        return self._dialects.read_messages(
            value, record if isinstance(record, Mapping) else {}, columnar
        )

    def _filled(self, role: str, record: Any) -> dict[str, str]:
        return {"role": role, "content": self._turns[role].fill(record).string}


@lru_cache(maxsize=256)
def _only_known_column(keys: tuple[Any, ...]) -> str | None:
    """Return the one column that tokenmill reads, if a record has no other, as is usual."""
    known = [key for key in keys if str(key).casefold() in _KNOWN_COLUMNS]
    if known == ["messages"] and _further_columns(keys):
        return None
    return known[0] if len(known) == 1 else None


def _further_columns(names: tuple[Any, ...]) -> list[Any]:
    """Return the columns that matter beside messages, but not beside plain text."""
    companions = [name for name in names if name in COMPANION_COLUMNS]
    return [*companions, *suspect_columns(names)]


def _call(function: Callable[[Any], Any], value: Any) -> Any:
    try:
        return function(value)
    except Exception as error:
        name = getattr(function, "__name__", type(function).__name__)
        raise BadRecord(
            "function_failed", f"{name} raised {type(error).__name__}: {error}"
        ) from error
