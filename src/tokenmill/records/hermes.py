"""Hermes' way of writing tool use, as tags in the text, which a template would print again.

system      ... <tools>[...]</tools> ...            kept as written; the record's `tools` go
assistant   <tool_call>{"name": ...}</tool_call>    becomes a call
tool        <tool_response>...</tool_response>      becomes a message for each
"""

import re
from collections.abc import Iterator
from typing import Any

from tokenmill.records.conversation import SYSTEM_ROLES, Conversation, Turn, content_of
from tokenmill.records.values import maybe_json

_CALL = re.compile(r"\s*<tool_call>\s*(\{.*?\})\s*</tool_call>", re.S)
_RESPONSE = re.compile(r"\s*<tool_response>\n?(.*?)\n?</tool_response>", re.S)
_TOOLS = re.compile(r"<tools>(.*?)</tools>", re.S)


def without_tags(conversation: Conversation) -> Conversation:
    """Tags count only in a chat that shows tool use, as any other may just speak of them."""
    first = conversation.messages[0]
    listed = "".join(_TOOLS.findall(content_of(first))) if first["role"] in SYSTEM_ROLES else ""
    has_results = any(
        message["role"] == "tool" or content_of(message).lstrip().startswith("<tool_response>")
        for message in conversation.messages
    )
    if not (conversation.tools or listed.strip() or has_results):
        return conversation
    if conversation.tools and all(_name_of(tool) in listed for tool in conversation.tools):
        conversation.tools = None
    written = conversation.turns()
    turns: list[Turn] = []
    for turn in written:
        awaits_results = bool(turns) and (
            "tool_calls" in turns[-1].message or turns[-1].message["role"] == "tool"
        )
        if turn.message["role"] == "assistant":
            turns.append(_with_calls(turn))
        elif turn.message["role"] == "tool" or (awaits_results and turn.message["role"] == "user"):
            turns += _results(turn)
        else:
            turns.append(turn)
    if turns == written:
        return conversation
    read = conversation.with_turns(turns)
    read.with_tags = conversation
    return read


def _name_of(tool: dict[str, Any]) -> str:
    function = tool.get("function", tool)
    return str(function.get("name") if isinstance(function, dict) else function) or "\0"


def _whole(pattern: re.Pattern[str], text: str) -> list[str] | None:
    """What each tag holds, if the text is nothing but such tags."""
    found = []
    position = 0
    while match := pattern.match(text, position):
        found.append(match[1])
        position = match.end()
    return None if text[position:].strip() else found


def _with_calls(turn: Turn) -> Turn:
    content = turn.message["content"]
    if not isinstance(content, str) or "tool_calls" in turn.message or turn.untrained_parts:
        return turn
    start = content.find("<tool_call>", content.find("</think>") + 1)
    if start < 0:
        return turn
    functions = list(map(maybe_json, _whole(_CALL, content[start:]) or ()))
    if not functions or not all(map(_is_function, functions)):
        return turn
    calls = [
        {"type": "function", "function": {"name": f["name"], "arguments": f.get("arguments", {})}}
        for f in functions
    ]
    own = {"content": content[:start].rstrip() or None, "tool_calls": calls}
    return turn._replace(message=turn.message | own)


def _is_function(value: Any) -> bool:
    is_named = isinstance(value, dict) and isinstance(value.get("name"), str)
    return is_named and value.keys() <= {"name", "arguments"}


def _results(turn: Turn) -> Iterator[Turn]:
    results = _whole(_RESPONSE, content_of(turn.message))
    if not results:
        yield turn
    for result in results or ():
        yield Turn(turn.message | {"role": "tool", "content": result}, False)
