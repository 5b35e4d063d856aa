"""A chat's prompt: cutting it from its answer, and the hashes that tell prompts apart."""

from itertools import takewhile
from typing import NamedTuple

import xxhash

from tokenmill.errors import utf8_of
from tokenmill.records.conversation import Content, Conversation, Side, Turn, content_of, sides_of
from tokenmill.tokens import Text


class PromptHashes(NamedTuple):
    task: int
    """Of the first thing that the user says. A split keeps chats that share it on one side."""
    prompt: int
    """Of all before the first reply; or where the record says what its prompt is, of that."""


def prompt_hashes(content: Content) -> PromptHashes:
    side = sides_of(content)[0]
    if isinstance(side, Text):
        hashed = _hash(prompt_of_text(side) or side.string)
        return PromptHashes(hashed, hashed)
    messages = side.messages
    first_user = next((i for i, m in enumerate(messages) if m["role"] == "user"), 0)
    length = side.prompt_length
    if length is None:
        roles = (message["role"] for message in messages[first_user:])
        length = first_user + len(list(takewhile(lambda role: role != "assistant", roles)))
    task = _hash(content_of(messages[first_user]))
    if length == 1:
        return PromptHashes(task, task)
    return PromptHashes(task, _hash("\0".join(content_of(m).strip() for m in messages[:length])))


def _hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(utf8_of(text.strip()))


def prompt_of_text(text: Text) -> str:
    return text.string[: text.trained[0][0]] if text.trained else text.string


def prompt_of(content: Content) -> Side:
    """Without its last answer, and with nothing trained. It may be empty."""
    side = sides_of(content)[0]
    if isinstance(side, Text):
        return Text(prompt_of_text(side), trained=[], is_prompt=True)
    ends_with_reply = side.messages[-1]["role"] == "assistant"
    length = side.answer_start() if ends_with_reply or side.prompt_length else len(side.messages)
    prompt: Conversation = side.with_turns([Turn(m, False) for m in side.messages[:length]])
    prompt.prompt_length = length
    if side.with_tags:
        written = prompt_of(side.with_tags)
        prompt.with_tags = written if isinstance(written, Conversation) else None
    return prompt
