"""What a record says, by the settings of its source: text, or a conversation."""

from collections.abc import Callable, Mapping
from typing import Any

from tokenmill.errors import BadRecord, LeftOut
from tokenmill.records import dialects, fields
from tokenmill.records.conversation import Conversation
from tokenmill.settings.source import Source
from tokenmill.sources.reader import Wanted
from tokenmill.sources.streams import ColumnarRecord
from tokenmill.tokens import Text

Content = tuple[Text | Conversation, str]
"""With the name of the dialect that it was read as."""


class ContentReader:
    """Reads one source's records. It needs no tokenizer."""

    def __init__(self, source: Source) -> None:
        self._source = source
        template = source.template
        self._template = fields.FormatString(template) if isinstance(template, str) else None
        self._function = template if callable(template) else None
        self._roles = dict(source.roles or {})
        self._turns = {
            role: fields.FormatString(template, f"--{role}", needs_field=role != "system")
            for role in ("system", "user", "assistant")
            if (template := getattr(source, role)) is not None
        }
        templates = [*self._turns.values(), *([self._template] if self._template else [])]
        paths = [path for template in templates for path in template.paths]
        if not self._template and "user" not in self._turns:
            paths += [source.field or "text", *dialects.COLUMNS]
        self.wanted = Wanted(
            {name for path in [*paths, *source.keep] for name in fields.top_level(path)},
            everything=bool(self._function or (source.transform and not source.field)),
        )

    def of(self, record: Any) -> Content:
        """Raises LeftOut if the record is empty, and BadRecord if it cannot be used."""
        source = self._source
        content, dialect = self._read(record)
        if isinstance(content, Conversation):
            if not content.messages:
                raise LeftOut("empty")
        elif not content.string or content.string.isspace():
            if source.placeholder is None or content.trained is not None:
                raise LeftOut("empty")
            content = Text(source.placeholder, literal_spans=())
        return content, dialect

    def _read(self, record: Any) -> Content:
        source = self._source
        field = self._source.field
        columnar = isinstance(record, ColumnarRecord)
        if isinstance(record, str):  # from a text file, which has no fields to choose among
            record = {"text": record}
            field = None
        value = fields.get(record, field, "--field") if field else record
        if source.transform:
            value = _call(source.transform, value)
            if isinstance(value, Mapping):  # a new record
                record = value
                field = None
        if self._template:
            return self._template.fill(record), "text"
        if self._function:
            return _as_text(_call(self._function, record), "the function's result"), "text"
        if "user" in self._turns:
            return self._conversation(
                self._filled("user", "assistant", record=record), record, {}
            ), "templates"
        if field or value is not record or isinstance(record, list):
            what = f"field {field!r}" if field else "the record"
            return self._of_value(value, record, columnar, what)
        return self._of_record(record, columnar)

    def _of_value(self, value: Any, record: Any, columnar: bool, what: str) -> Content:
        dialect = self._source.dialect
        if dialect != "text" and (
            dialect or dialects.holds_messages(value) or _is_json_of_messages(value)
        ):
            return self._messages(value, record if isinstance(record, Mapping) else {}, columnar)
        return _as_text(value, what), "text"

    def _of_record(self, original: Any, columnar: bool) -> Content:
        if not isinstance(original, Mapping):
            raise fields.missing(original, "text", "--field")
        record = dialects.lowercased(original)
        dialect = self._source.dialect or dialects.recognise(record)
        if dialect == "text":
            return _as_text(fields.get(original, "text", "--field"), "field 'text'"), "text"
        if dialect == "alpaca":
            return self._conversation(dialects.alpaca_messages(record), original, record), dialect
        if dialect != "prompt-completion":
            return self._messages(dialects.messages_in(record), record, columnar)
        prompt, completion = (
            fields.get(record, key, "--dialect") for key in ("prompt", "completion")
        )
        if isinstance(prompt, list) and isinstance(completion, list):
            conversation, _ = self._messages([*prompt, *completion], record, columnar)
            asked = len(conversation.messages) - len(completion)
            if self._source.train_on != "all":
                conversation.trained[:asked] = [False] * asked
            return conversation, dialect
        prompt = _as_text(prompt, "`prompt`").string
        completion = _as_text(completion, "`completion`").string
        if not completion.strip():
            raise LeftOut("nothing_to_train" if prompt.strip() else "empty")
        start = 0 if self._source.train_on == "all" else len(prompt)
        return Text(prompt + completion, [(start, len(prompt) + len(completion))]), dialect

    def _filled(self, *roles: str, record: Any) -> list[dict[str, str]]:
        return [{"role": role, "content": self._turns[role].fill(record).string} for role in roles]

    def _conversation(self, messages: Any, record: Any, extras: Mapping[str, Any]) -> Conversation:
        return self._with_system(dialects.read_conversation(messages, extras, {}, False)[0], record)

    def _messages(
        self, raw: Any, record: Mapping[str, Any], columnar: bool
    ) -> tuple[Conversation, str]:
        conversation, dialect = dialects.read_conversation(raw, record, self._roles, columnar)
        return self._with_system(conversation, record), dialect

    def _with_system(self, conversation: Conversation, record: Any) -> Conversation:
        """`--system` is for the conversations that have no system prompt of their own."""
        messages = conversation.messages
        if (
            "system" in self._turns
            and messages
            and messages[0]["role"] not in ("system", "developer")
        ):
            (system,) = self._filled("system", record=record)
            if system["content"]:
                messages.insert(0, system)
                conversation.trained.insert(0, False)
        return conversation


def _call(function: Callable[[Any], Any], value: Any) -> Any:
    try:
        return function(value)
    except Exception as error:
        name = getattr(function, "__name__", type(function).__name__)
        raise BadRecord(
            "function_failed", f"{name} raised {type(error).__name__}: {error}"
        ) from error


def _is_json_of_messages(value: Any) -> bool:
    """As a CSV cell holds a conversation. Other JSON in a text field is text."""
    if not isinstance(value, str) or not value[:16].lstrip().startswith("["):
        return False
    messages = dialects.maybe_json(value)
    if not isinstance(messages, list):
        return dialects.starts_as_messages(value)
    keys = messages[0].keys() if messages and isinstance(messages[0], dict) else set()
    return bool(keys >= {"role", "content"} or keys >= {"from", "value"})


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
