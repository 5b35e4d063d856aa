"""Take a shortcut for messages that are already in OpenAI's form, as most are.

`messages.py` reads any dialect, at several times the cost. The result here is always what it would
give, and a chat with anything unusual is left to it.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from tokenmill.records.conversation import Message
from tokenmill.records.media import refuse_encoded_file

_PLAIN_ROLES = ("user", "assistant", "system")
_ROLES = (*_PLAIN_ROLES, "tool")
_LABELS = ("name", "tool_call_id")
_MESSAGE_KEYS = {"role", "content", "reasoning_content", "tool_calls", *_LABELS}
_CALL_KEYS = {"id", "type", "function"}
_FUNCTION_KEYS = {"name", "arguments"}


def plain_messages(items: Sequence[Any]) -> list[Message] | None:
    """Return the messages if each is just a usual `role` and a string `content`, in that order."""
    for item in items:
        is_plain = type(item) is dict and tuple(item) == ("role", "content")
        if not is_plain or type(item["content"]) is not str or item["role"] not in _PLAIN_ROLES:
            return None
    return list(items)


def standard_messages(items: Sequence[Any]) -> list[Message] | None:
    """Return messages that may also have reasoning, calls and results, or None to decline them.

    Raises BadRecord if a tool's result is a file.
    """
    messages = []
    previous = None
    has_parallel_calls = False
    for item in items:
        if type(item) is not dict or not item.keys() <= _MESSAGE_KEYS:
            return None
        role = item.get("role")
        content = item.get("content")
        calls = item.get("tool_calls")
        # Two of the assistant's items in a row may be one turn.
        if type(role) is not str or role not in _ROLES or role == previous == "assistant":
            return None
        if type(content) is not str and not (content is None and calls):
            return None
        message: Message = {"role": role, "content": content}
        if len(item) > 2 or content is None:
            for key, value in item.items():
                if key in _LABELS and value is not None:
                    message[key] = value
            if reasoning := item.get("reasoning_content"):
                if role != "assistant" or type(reasoning) is not str:
                    return None
                message["reasoning_content"] = reasoning
            if calls:
                if role != "assistant" or type(calls) is not list or not all(map(_is_call, calls)):
                    return None
                message["tool_calls"] = calls.copy()
                has_parallel_calls |= len(calls) > 1
        if role == "tool" and content:
            refuse_encoded_file(content)
        messages.append(message)
        previous = role
    return None if has_parallel_calls and not _are_results_in_order(messages) else messages


def _is_call(call: Any) -> bool:
    function = call.get("function") if type(call) is dict and call.keys() <= _CALL_KEYS else None
    return (
        type(function) is dict
        and function.keys() == _FUNCTION_KEYS
        and type(function["name"]) is str
        and function["arguments"] is not None
    )


def _are_results_in_order(messages: list[Message]) -> bool:
    """Tell whether ids show that each turn with several calls has their results in order."""
    for index, message in enumerate(messages):
        ids = [call.get("id") for call in message.get("tool_calls", ())]
        if len(ids) < 2:
            continue
        results = takewhile(lambda later: later["role"] == "tool", messages[index + 1 :])
        if not all(type(id_) is str and id_ for id_ in ids) or len(set(ids)) < len(ids):
            return False
        if ids != [result.get("tool_call_id") for result in results]:
            return False
    return True
