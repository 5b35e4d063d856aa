"""A conversation, in the one shape that every dialect is read into."""

import json
from dataclasses import dataclass, field
from typing import Any

import orjson

from tokenmill.errors import utf8_of

Message = dict[str, Any]
"""As OpenAI spells it. `content` is a string, None, or a list of two or more strings."""


@dataclass(slots=True)
class Conversation:
    messages: list[Message]
    trained: list[bool]
    """For each message, whether it is an assistant's that may be trained."""
    tools: list[Any] | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    """The record's own variables for the template."""
    context: int = 0
    """How many messages at the start another document has already accounted for."""
    lost_nulls: bool = False
    """Whether nulls in its arguments or tools were taken for a table's padding."""

    def serialized(self) -> bytes:
        """Everything that it says, for its hash and to search in one go."""
        said = [self.messages, self.tools, self.variables]
        try:
            return orjson.dumps(said)
        except TypeError:  # an integer past 64 bits, or text that is not Unicode
            return utf8_of(json.dumps(said, ensure_ascii=False, default=str))


def content_of(message: Message) -> str:
    content = message.get("content")
    return content if isinstance(content, str) else "".join(content or ())


def says_something(message: Message) -> bool:
    return bool(
        content_of(message).strip() or message.get("tool_calls") or message.get("reasoning_content")
    )
