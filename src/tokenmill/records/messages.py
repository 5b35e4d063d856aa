"""Reads a list of messages, in any dialect, into turns in OpenAI's form.

The items of the list and the resulting turns need not match one to one:

    user: [tool_result, tool_result]                    two tool messages    (Anthropic, Gemini)
    assistant: text; tool_call: a; tool_call: b         one assistant turn   (ms-swift, Responses)
    {"input": ..., "output": ...}                       two turns            (XTuner)

So each item is first read into drafts, and drafts that belong to one turn are then merged.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokenmill.records import fields, spellings
from tokenmill.records.conversation import Turn
from tokenmill.records.drafts import Draft, sort_results
from tokenmill.records.keys import KeyReader
from tokenmill.records.parts import ContentPartReader
from tokenmill.records.providers import normalize_item
from tokenmill.records.python_calls import parse_calls
from tokenmill.records.values import (
    as_string,
    bad_chat,
    first_given,
    is_given,
    maybe_json,
    without_keys,
    without_padding,
)

_CONTENT_KEYS = {
    "content",
    "value",
    "tool_calls",
    "function_call",
    "refusal",
    *spellings.REASONING_KEYS,
}
_BARE_KEYS = {"role", "from", "weight", "name", "function_calls", *spellings.MEDIA_COLUMNS}
_KNOWN_KEYS = {"role", "from", "weight", *_CONTENT_KEYS}
_OLMO_KEYS = ("functions", "function_calls")
"""These are read, and also stay in the message, since OLMo's own template prints them."""
_READ_KEYS = {*_KNOWN_KEYS, *_OLMO_KEYS}


class MessageReader:
    """Reads the messages of one conversation, noting its dialect and anything to report."""

    def __init__(self, roles: Mapping[str, str], keys: KeyReader) -> None:
        self._roles = roles
        self._keys = keys
        self.dialect = "openai"
        self.tools: Any = None
        """The tools, if a message lists them."""
        self.notes: dict[str, None] = {}
        self._parts = ContentPartReader(keys, self.notes)

    def read(self, items: Sequence[Any], prompt_items: int = 0) -> list[Turn]:
        """Return the turns. The first `prompt_items` are a prompt, which no later item joins."""
        drafts: list[Draft] = []
        is_from_api = False
        for number, given in _numbered_messages(items):
            if given.get("from") is not None:
                self.dialect = "sharegpt"
            item = normalize_item(given, number)
            is_from_api |= item is not given or given.get("type") == "message"
            drafts += self._read_item(item, self._read_role(item, number), number)
            drafts[-1].may_be_fragment = item is not given and "parts" in given
        is_from_api |= self._parts.is_from_api
        turns = drafts[:1]
        for draft in drafts[1:]:
            if draft.continues(turns[-1], is_from_api) and draft.number != prompt_items + 1:
                turns[-1].merge(draft)
            else:
                turns.append(draft)
        sort_results(turns)
        return [draft.to_turn() for draft in turns]

    def _read_role(self, item: Mapping[str, Any], number: int) -> str:
        """Return the item's standard role. Raise BadRecord if it lacks a role or content."""
        name = item.get("role") or item.get("from")
        if not isinstance(name, str):
            keys = ", ".join(map(str, item))
            raise bad_chat(
                f"message {number} has no `role` or `from` (it has: {keys}). Reshape it with "
                "--transform"
            )
        role = spellings.ROLES.get(self._roles.get(name, name).strip().lower())
        if role is None:
            raise bad_chat(
                f"message {number} has the role {name!r}. Say what that is with "
                f"--role {_quoted(name + '=user')} (or assistant, system or tool)"
            )
        if role != "tool" and _CONTENT_KEYS.isdisjoint(item) and not item.keys() <= _BARE_KEYS:
            raise bad_chat(
                f"message {number} has no `content` or `value`. Reshape it with --transform"
            )
        return role

    def _read_item(self, item: Mapping[str, Any], role: str, number: int) -> Iterator[Draft]:
        """Yield a draft for each tool result in the item, and then one for the rest of it.

        An item that holds nothing but tool results gets no draft of its own.
        """
        flag = self._keys.train_flag(item, number)
        draft = Draft("assistant" if role in ("function_call", "reasoning") else role, number)
        self._keys.note_unknown(item, _READ_KEYS, kept=True, is_reply=draft.role == "assistant")
        if flag and draft.role != "assistant" and not is_given(item.get("weight")):
            self.notes["prompts_flagged"] = None
        draft.is_trained = trained = flag is not False
        draft.extras = {k: v for k, v in item.items() if k not in _KNOWN_KEYS and v is not None}
        content = item.get("content") or first_given(item, "content", "value")
        calls = maybe_json(item.get("tool_calls") or item.get("function_call"))
        if draft.extras:
            self.tools = self._keys.value(item, "functions") or self.tools
            if not calls and (written := self._keys.value(item, "function_calls")):
                calls = parse_calls(written, number)
        thought = next((item[key] for key in spellings.REASONING_KEYS if item.get(key)), None)
        results: list[Draft] = []
        if role == "reasoning":
            thought = content
            draft.awaits_reply = True
        elif role == "function_call":
            draft.is_call_item = True
            if isinstance(content, str) and (
                inline := re.match(r"\s*<think>(.*?)</think>", content, re.S)
            ):
                thought = inline[1].strip()
                content = content[inline.end() :]
            calls = maybe_json(content)
        else:
            results = self._parts.read_content(content or item.get("refusal") or content, draft)
            if content and item.get("refusal") not in (None, "", content):
                self._keys.unread["refusal"] = None
        if thought and not draft.thoughts:
            draft.thoughts.append((as_string(thought), trained))
        if calls and not draft.calls:
            for call in calls if isinstance(calls, list | tuple) else [calls]:
                draft.calls.append(self._parts.read_call(maybe_json(call), draft))
        if draft.role == "assistant" and results:
            raise bad_chat(f"message {number} is the assistant's, but holds a tool's result")
        yield from results
        if draft.texts or draft.calls or draft.thoughts or not results:
            yield draft


def _numbered_messages(items: Sequence[Any]) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """Yield each item with its number. One that is a whole exchange gives several messages."""
    for number, item in enumerate(map(maybe_json, items), 1):
        if type(item) is not dict and not isinstance(item, Mapping):
            raise bad_chat(f"message {number} is {fields.kind_of(item)}, not an object")
        if item.get("role") or item.get("from") or item.get("type"):
            yield number, item
        else:
            yield from ((number, message) for message in _exchange(item, len(items) == 1))


def _exchange(item: Mapping[str, Any], is_alone: bool) -> list[Mapping[str, Any]]:
    """Return the messages of an item that holds a question and its reply, or else the item."""
    for asks, replies in spellings.EXCHANGES:
        if item.get(asks) is not None and replies in item:
            system = item.get("system")
            opening = [{"role": "system", "content": system}] if is_given(system) else []
            # XTuner writes a text for pretraining as the only exchange, with an empty input.
            if opening or item[asks] or not (is_alone and asks == "input"):
                opening.append({"role": "user", "content": item[asks]})
            rest = without_keys(without_padding(item), "system", asks, replies)
            return [*opening, {"role": "assistant", "content": item[replies]} | rest]
    return [item]


def _quoted(argument: str) -> str:
    """Quote an argument for the shell, even if it would be safe without quotes."""
    quoted = shlex.quote(argument)
    return quoted if quoted != argument else f"'{argument}'"
