"""Builds a Conversation from a record's messages and the columns beside them.

`messages.py` reads the messages themselves. This module adds what a record may keep in other
columns: a system prompt, tools, documents, and variables for the chat template.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from tokenmill.base.errors import BadRecord
from tokenmill.inputs.accounts import unread_key
from tokenmill.records import fields, hermes, providers, spellings
from tokenmill.records.conversation import SYSTEM_ROLES, Conversation, Turn, content_of
from tokenmill.records.keys import KeyReader
from tokenmill.records.media import media_under
from tokenmill.records.messages import MessageReader
from tokenmill.records.standard import plain_messages, standard_messages
from tokenmill.records.tools import normalize_tools
from tokenmill.records.values import (
    as_string,
    bad_chat,
    has_nulls,
    is_given,
    maybe_json,
    parse_bool,
    starts_as_messages,
    without_nulls,
)
from tokenmill.settings.source import Source

COLUMNS = (
    *spellings.SYSTEM_COLUMNS,
    *spellings.MEDIA_COLUMNS,
    *spellings.SWITCH_COLUMNS,
    *spellings.TOOL_COLUMNS,
    "documents",
    "chat_template_kwargs",
)
OWN_COLUMNS = tuple(name for name in COLUMNS if "." not in name)
_PATHS = [(name, *name.partition(".")[::2]) for name in COLUMNS]
_COLUMN_SET = frozenset(column for _, column, _ in _PATHS)
EMPTY_USER = "empty_user"
"""The note on a conversation that has an empty user message."""


class ChatReader:
    """Reads the conversations of one source, using its settings for roles and train flags."""

    def __init__(self, source: Source) -> None:
        self._roles = dict(source.roles or {})
        self._train_keys = source.train_keys
        self._ignored = source.ignore_keys

    def read(
        self,
        stored: Any,
        record: Mapping[str, Any],
        columnar: bool,
        are_tools_bare: bool = False,
        prompt_items: int = 0,
    ) -> tuple[Conversation, str]:
        """Return the conversation and the name of its dialect, "openai" or "sharegpt".

        `stored` is the list of messages, or its JSON text, and `record` supplies the other columns.
        `columnar` says that the record came from a table, whose nulls are padding and are dropped.
        `are_tools_bare` says that tools are listed without OpenAI's `{"type": "function"}` wrapper.
        `prompt_items` is how many of the messages are the prompt, if an answer was put after them.
        """
        items = as_list(without_nulls(stored) if columnar else stored)
        messages = None if self._roles else plain_messages(items)
        if messages is None and not (self._roles or self._train_keys):
            messages = standard_messages(items)
        if messages is not None:
            conversation = Conversation(messages, [m["role"] == "assistant" for m in messages])
            dialect = "openai"
        else:
            conversation, dialect = self._read_messages(items, prompt_items)
        if not _COLUMN_SET.isdisjoint(record):
            columns = self._columns(record, columnar)
            conversation = _with_columns(
                conversation,
                columns,
                are_tools_bare or dialect == "sharegpt",
                spellings.ANY_KEY not in self._ignored,
            )
        has_calls = columnar and any("tool_calls" in m for m in conversation.messages)
        uses_tools = has_calls or (columnar and conversation.tools)
        if uses_tools and (has_nulls(stored, at_any_level=False) or has_nulls(record.get("tools"))):
            conversation.notes += ("nulls_dropped",)
        has_tags = False
        for message in conversation.messages:
            content = message["content"]
            text = content if type(content) is str else content_of(message)
            if "<tool" in text:  # Hermes writes calls as <tool_call> tags in the text
                has_tags = True
            elif (not text or text.isspace()) and message["role"] == "user":
                conversation.notes = tuple(dict.fromkeys((*conversation.notes, EMPTY_USER)))
        return hermes.parse_tool_tags(conversation) if has_tags else conversation, dialect

    def _columns(self, record: Mapping[str, Any], columnar: bool) -> dict[str, Any]:
        """Return those of `COLUMNS` that have a value in the record and are not ignored."""
        columns = {}
        for name, column, key in _paths_among(tuple(record)):
            if name in self._ignored or column in self._ignored:
                continue
            value = record[column]
            if key:
                holder = maybe_json(value)
                value = holder.get(key) if isinstance(holder, Mapping) else None
            if is_given(value):
                columns[name] = without_nulls(value) if columnar else value
        return columns

    def _read_messages(self, items: Sequence[Any], prompt_items: int) -> tuple[Conversation, str]:
        keys = KeyReader(self._train_keys, self._ignored)
        reader = MessageReader(self._roles, keys)
        conversation = Conversation([], []).with_turns(reader.read(items, prompt_items))
        if reader.tools:
            conversation.tools = _read_tools({"functions": reader.tools}, True)
        conversation.other_keys = tuple(keys.for_template)
        conversation.notes = (*reader.notes, *map(unread_key, keys.unread))
        return conversation, reader.dialect


@lru_cache(maxsize=256)
def _paths_among(columns: tuple[Any, ...]) -> list[tuple[str, str, str]]:
    return [path for path in _PATHS if path[1] in columns]


def as_list(value: Any) -> Sequence[Any]:
    """Return the messages as a list, parsing JSON text if need be. Raise BadRecord otherwise."""
    if type(value) is list:
        return value
    items = maybe_json(value) or []
    if starts_as_messages(items):
        raise bad_chat(
            "the messages are text that is neither whole JSON nor a Python literal, as when a "
            "spreadsheet cuts a long cell or NumPy prints an array. Save them as JSON; or, if this "
            "is plain text, pass --dialect text"
        )
    if not isinstance(items, list | tuple):
        raise bad_chat(f"the messages are {fields.kind_of(items)}, not a list")
    return items


def with_system(conversation: Conversation, system: str) -> Conversation:
    """Put `system` first, unless the conversation is empty or already has a system prompt."""
    messages = conversation.messages
    if not messages or messages[0]["role"] in SYSTEM_ROLES:
        return conversation
    turns = [Turn({"role": "system", "content": system}, False), *conversation.turns()]
    result = conversation.with_turns(turns)
    if result.prompt_length is not None:
        result.prompt_length += 1
    if conversation.with_tags:
        result.with_tags = with_system(conversation.with_tags, system)
    return result


def _with_columns(
    conversation: Conversation, columns: dict[str, Any], are_tools_bare: bool, is_strict: bool
) -> Conversation:
    """Add the system prompt, tools, variables and documents that the record's columns give.

    Raises BadRecord if a column holds images, audio or video. If `is_strict`, it also does so for a
    system prompt that differs from the chat's own.
    """
    if columns.keys() == {"tools"}:  # as is usual
        conversation.tools = _read_tools(columns, are_tools_bare) or conversation.tools
        return conversation
    for key in spellings.MEDIA_COLUMNS:
        if columns.get(key) and columns[key] != "[]":
            raise media_under(key, "the conversation has a column")
    name = next((key for key in spellings.SYSTEM_COLUMNS if key in columns), "")
    system = providers.system_text(columns[name]) if name else ""
    if system.strip() and conversation.messages:
        first = conversation.messages[0]
        if first["role"] == "developer":
            turns = [Turn({"role": "system", "content": system}, False), *conversation.turns()]
            conversation = conversation.with_turns(turns)
        elif first["role"] != "system":
            conversation = with_system(conversation, system)
        elif system.strip() not in content_of(first) and is_strict:
            raise BadRecord(
                "unread_key",
                f"it has a system message, and another system prompt in `{name}`. To use the "
                f"message alone, pass --ignore-key {name}; to join them, use --transform",
            )
    conversation.tools = _read_tools(columns, are_tools_bare) or conversation.tools
    conversation.variables = _template_variables(columns)
    if documents := maybe_json(columns.get("documents")):
        listed = documents if isinstance(documents, list | tuple) else [documents]
        conversation.documents = [
            d if isinstance(d, dict) else {"text": as_string(d)} for d in listed
        ]
    return conversation


def _template_variables(columns: dict[str, Any]) -> dict[str, Any]:
    """Return the record's template variables. `chat_template_kwargs` overrides other columns."""
    template_kwargs = maybe_json(columns.get("chat_template_kwargs") or {})
    if not isinstance(template_kwargs, dict):
        raise bad_chat("`chat_template_kwargs` is not an object")
    switches = {key: columns[key] for key in spellings.SWITCH_COLUMNS if key in columns}
    if parse_bool(switches.get("enable_thinking")) is not None:
        switches["enable_thinking"] = parse_bool(switches["enable_thinking"])
    return switches | template_kwargs


def _read_tools(columns: dict[str, Any], are_bare: bool) -> list[Any] | None:
    """Return the tools of the first column that has any, in OpenAI's form, or None."""
    name = next(filter(columns.get, spellings.TOOL_COLUMNS), "")
    given = maybe_json(columns.get(name))
    if not given:
        return None
    tools = list(map(maybe_json, given)) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(tool, dict) for tool in tools):
        raise bad_chat(
            f"`{name}` is not a list of objects. If it does not define the chat's tools, "
            f"pass --ignore-key {name}"
        )
    return normalize_tools(tools, are_bare or name != "tools")
