"""Telling a record's dialect from its shape, and reading it as a Conversation."""

import ast
import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

from tokenmill.errors import BadRecord
from tokenmill.records import fields
from tokenmill.records.conversation import Conversation, Message
from tokenmill.sources.streams import ExactObject

MESSAGE_COLUMNS = ("messages", "conversations", "conversation")
COLUMNS = (
    *MESSAGE_COLUMNS, "instruction", "input", "output", "history", "prompt", "completion",
    "system", "tools", "functions", "chat_template_kwargs", "chosen", "rejected", "label", "images",
)  # fmt: skip
_ROLES = {
    "system": "system", "developer": "developer", "user": "user", "human": "user",
    "assistant": "assistant", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant",
    "model": "assistant", "function_call": "function_call", "tool_call": "function_call",
    "tool": "tool", "function": "tool", "observation": "tool", "ipython": "tool",
    "function_response": "tool", "tool_response": "tool",
}  # fmt: skip
_REASONING = ("reasoning_content", "reasoning", "thinking")
_READ = {"role", "from", "content", "value", "weight", "tool_calls", "function_call", *_REASONING}
_PLAIN = {"role", "content"}
_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")
_ROLE_KEY = re.compile(r"""["'](role|from)["']\s*:""")


def _bad(message: str) -> BadRecord:
    return BadRecord("invalid_chat", message)


def maybe_json(value: Any) -> Any:
    """Lists and objects come as JSON text from CSV, and from tables whose rows differ in shape."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return _python_literal(value) if re.match(r"\s*\[\s*\{\s*'", value) else value
    return value


def _python_literal(text: str) -> Any:
    """pandas saves a list of objects so in a CSV."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def starts_as_messages(value: Any) -> bool:
    """Whether it is text that is meant as a list of messages, whole or not."""
    return isinstance(value, str) and bool(_MESSAGES.match(value) and _ROLE_KEY.search(value))


def holds_messages(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return False
    return not value or isinstance(maybe_json(value[0]), Mapping)


def lowercased(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """A spreadsheet's `Instruction` is `instruction`."""
    if all(isinstance(key, str) and key.islower() for key in record):
        return record
    return {str(key).casefold(): value for key, value in record.items()} | dict(record)


def recognise(record: Mapping[str, Any]) -> str:
    """The dialect of a record whose source names no field. Anything else is taken for text."""
    if record.get("chosen") is not None and record.get("rejected") is not None:
        raise BadRecord(
            "preference_pair",
            "this is a preference pair (chosen and rejected), as for DPO, which tokenmill does not "
            "build. To train on the chosen side alone, name it with --field, or --user and "
            "--assistant",
        )
    for column in MESSAGE_COLUMNS:
        if (
            column in record
            and holds_messages(found := maybe_json(record[column]))
            and (found or not record.get("text"))
        ):
            return "messages"
    if (
        "instruction" in record
        and "output" in record
        and (record["output"] or not record.get("text"))
    ):
        return "alpaca"
    if (
        "prompt" in record
        and "completion" in record
        and (record["completion"] or not record.get("text"))
    ):
        if isinstance(record.get("label"), bool):
            raise BadRecord(
                "preference_pair",
                "this is unpaired preference data (a completion with a true or false label), as "
                "for KTO. To train on every completion anyway, pass --dialect prompt-completion",
            )
        return "prompt-completion"
    return (
        "messages" if "text" not in record and any(c in record for c in MESSAGE_COLUMNS) else "text"
    )


def messages_in(record: Mapping[str, Any]) -> Any:
    columns = [column for column in MESSAGE_COLUMNS if column in record]
    if not columns:
        raise fields.missing(record, "messages", "--field")
    return next((record[column] for column in columns if record[column] is not None), None)


def alpaca_messages(record: Mapping[str, Any]) -> list[Message]:
    asked = [fields.get(record, "instruction", "--dialect"), record.get("input")]
    question = "\n\n".join(text for text in map(_string, asked) if text.strip())
    history = maybe_json(record.get("history")) or []
    if not isinstance(history, list) or any(
        not isinstance(p, list) or len(p) != 2 for p in history
    ):
        raise _bad("`history` is not a list of [question, answer] pairs")
    pairs = [*history, (question, fields.get(record, "output", "--dialect"))]
    return [
        {"role": role, "content": _string(text)}
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def _string(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if fields.is_null(value) else json.dumps(value, ensure_ascii=False, default=str)


def without_nulls(value: Any) -> Any:
    """A table gives each object the keys of every other row's, as nulls."""
    if isinstance(value, ExactObject):
        return dict(value)
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def read_conversation(
    raw: Any, record: Mapping[str, Any], roles: Mapping[str, str], columnar: bool
) -> tuple[Conversation, str]:
    """The messages in `raw` with the tools and system prompt of their `record`, and the dialect."""
    if record.get("images"):
        raise _not_text("image")
    as_stored = raw
    raw = maybe_json(without_nulls(raw) if columnar else raw) or []
    if starts_as_messages(raw):
        raise _bad(
            "the messages are text that is neither whole JSON nor a Python literal, as when a "
            "spreadsheet cuts a long cell or NumPy prints an array. Save them as JSON; or, if this "
            "is plain text, pass --dialect text"
        )
    if not isinstance(raw, list | tuple):
        raise _bad(f"the messages are {fields.kind_of(raw)}, not a list")
    messages = []
    trained = []
    dialect = "openai"
    for number, item in enumerate(raw, 1):
        item = maybe_json(item)
        if not isinstance(item, Mapping):
            raise _bad(f"message {number} is {fields.kind_of(item)}, not an object")
        dialect = "sharegpt" if "from" in item else dialect
        message = _message(item, number, roles)
        weight = item.get("weight")
        if weight not in (None, 0, 1):
            raise _bad(f"message {number} has weight {weight!r}; a turn is trained (1) or not (0)")
        messages.append(message)
        trained.append(message["role"] == "assistant" and weight != 0)
    system = record.get("system")
    if isinstance(system, str) and system.strip() and messages and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
        trained.insert(0, False)
    variables = record.get("chat_template_kwargs") or {}
    variables = maybe_json(without_nulls(variables) if columnar else variables)
    if not isinstance(variables, dict):
        raise _bad("`chat_template_kwargs` is not an object")
    conversation = Conversation(messages, trained, _tools(record, dialect, columnar), variables)
    if columnar and (conversation.tools or any("tool_calls" in message for message in messages)):
        conversation.lost_nulls = _has_nulls(as_stored, False) or _has_nulls(record.get("tools"))
    return conversation, dialect


def _has_nulls(value: Any, counts: bool = True) -> bool:
    """Whether `without_nulls` drops any. Unless it `counts`, only those below `arguments` do."""
    if isinstance(value, list):
        return any(_has_nulls(item, counts) for item in value)
    if not isinstance(value, dict) or isinstance(value, ExactObject):
        return False
    return any(
        (counts and item is None) or _has_nulls(item, counts or key == "arguments")
        for key, item in value.items()
    )


def _tools(record: Mapping[str, Any], dialect: str, columnar: bool) -> list[Any] | None:
    given = record.get("tools") or record.get("functions")
    if not given:
        return None
    given = maybe_json(without_nulls(given) if columnar else given)
    tools: list[Any] = list(map(maybe_json, given)) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(tool, dict) for tool in tools):
        raise _bad("`tools` is not a list of objects")
    if tools and (dialect == "sharegpt" or not record.get("tools")):  # these list bare functions
        return [t if "function" in t else {"type": "function", "function": t} for t in tools]
    return tools or None


def _message(item: Mapping[str, Any], number: int, roles: Mapping[str, str]) -> Message:
    name = item.get("role", item.get("from"))
    if not isinstance(name, str):
        keys = ", ".join(map(str, item))
        raise _bad(
            f"message {number} has no `role` or `from` (it has: {keys}). Reshape it with "
            "`transform`"
        )
    role = _ROLES.get(roles.get(name, name).lower())
    if role is None:
        raise _bad(
            f"message {number} has the role {name!r}. Say what that is with "
            f"--role '{name}=user' (or assistant, system or tool)"
        )
    content = item.get("content", item.get("value"))
    if item.keys() == _PLAIN and isinstance(content, str) and role != "function_call":
        return {"role": role, "content": content}
    if (
        not item.keys() & (_READ - {"role", "from", "weight"})
        and item.keys() - {"role", "from", "weight", "name"}
        and role != "tool"
    ):
        raise _bad(f"message {number} has no `content` or `value`. Reshape it with `transform`")
    calls = maybe_json(item.get("tool_calls") or item.get("function_call"))
    reasoning = next((item[key] for key in _REASONING if item.get(key)), None)
    if role == "function_call":
        thought = (
            re.match(r"\s*<think>(.*?)</think>", content, re.S)
            if isinstance(content, str)
            else None
        )
        if thought:
            reasoning = thought[1].strip()
            content = content[thought.end() :]
        role = "assistant"
        calls = maybe_json(content)
        content = None
    message: Message = {"role": role, "content": _content(content, role, number)}
    message |= {key: value for key, value in item.items() if key not in _READ and value is not None}
    if (calls or reasoning) and role != "assistant":
        raise _bad(f"message {number} has tool calls or reasoning, but is not the assistant's")
    if reasoning:
        message["reasoning_content"] = _string(reasoning)
    if calls:
        calls = calls if isinstance(calls, list | tuple) else [calls]
        message["tool_calls"] = [_call(maybe_json(call), number) for call in calls]
    return message


def _content(content: Any, role: str, number: int) -> str | list[str] | None:
    if content is None or isinstance(content, str):
        return content
    is_parts = isinstance(content, list | tuple) and all(
        (isinstance(part, Mapping) and "type" in part) or (isinstance(part, str) and role != "tool")
        for part in content
    )
    if not is_parts or (role == "tool" and not content):
        if role != "tool" and isinstance(content, Mapping | list):
            raise _bad(f"the content of message {number} is {fields.kind_of(content)}, not text")
        return _string(content)
    texts = []
    for part in content:
        if not isinstance(part, str) and part["type"] not in ("text", "input_text", "output_text"):
            if role == "tool" and not re.search("image|audio|video", str(part["type"])):
                return _string(content)  # a result that happens to have a key named `type`
            raise _not_text(str(part["type"]))
        if not isinstance(part, str) and "text" not in part:
            raise _bad(f"a text part of message {number} has no `text`")
        texts.append(part if isinstance(part, str) else _string(part.get("text")))
    return texts if len(texts) > 1 else "".join(texts)


def _not_text(kind: str) -> BadRecord:
    return BadRecord(
        "not_text", f"the conversation has a part of type {kind!r}, and tokenmill builds text only"
    )


def _call(call: Any, number: int) -> dict[str, Any]:
    function = maybe_json(call.get("function", call)) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise _bad(f"a tool call in message {number} is not a JSON object with a `name`")
    arguments = function.get("arguments", function.get("parameters"))
    whole = {"name": function["name"], "arguments": {} if arguments is None else arguments}
    if "function" in call:
        return {**call, "function": {**function, **whole}}
    return {"type": "function", "function": whole} | ({"id": call["id"]} if "id" in call else {})
