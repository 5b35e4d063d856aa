"""The words and messages of the tiny conversations that are tried on a template."""

import json
from typing import Any

from tokenmill.records.conversation import Message

# Words that no template prints by itself.
ASK, REPLY, ASK_2, REPLY_2, RESULT, THOUGHT, VALUE, NAME = (f"Qz{word}Jx" for word in "abcdefgh")
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": NAME,
            "description": "Looks it up.",
            "parameters": {
                "type": "object",
                "properties": {"key": {"type": "string", "description": "What to look up."}},
                "required": ["key"],
            },
        },
    }
]


def message_of(role: str, content: Any, **more: Any) -> Message:
    return {"role": role, "content": content, **more}


def tool_call_message(*values: str, content: str | None = None, as_string: bool = False) -> Message:
    arguments = [json.dumps({"key": v}) if as_string else {"key": v} for v in values]
    calls = [{"type": "function", "function": {"name": NAME, "arguments": a}} for a in arguments]
    return message_of("assistant", content, tool_calls=calls)


QUESTION = message_of("user", ASK)
QUESTION_2 = message_of("user", ASK_2)
ANSWER = message_of("assistant", REPLY)
ANSWER_2 = message_of("assistant", REPLY_2)
CALL = tool_call_message(VALUE)
CALL_RESULT = message_of("tool", RESULT)
SYSTEM = message_of("system", THOUGHT)


def after(text: str, word: str) -> str:
    return text.rpartition(word)[2] if word in text else ""


def between(text: str, first: str, second: str) -> str:
    found, has_second, _ = after(text, first).partition(second)
    return found if has_second else ""
