"""Load chat templates, and choose the one that each conversation is rendered with.

A template comes from the tokenizer or from `--chat-template`. A tokenizer may have a second
template for chats with tools, and a record may set template variables of its own. Each combination
behaves differently, so each is probed separately and gets its own ChatFormat.
"""

import json
import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import orjson

from tokenmill import fs
from tokenmill.base.errors import BadRecord, LeftOut, TokenmillError, encode_utf8
from tokenmill.chat.format import ChatFormat
from tokenmill.records.conversation import Conversation
from tokenmill.tokenizer.spec import TokenizerSpec

CHATML = r"""{% set system = messages[0].content if messages[0].role == 'system' else none %}
{% if tools or documents %}
{{ '<|im_start|>system\n' + (system + '\n\n' if system else '') -}}
{% if documents %}
{{ 'The documents:' -}}
{% for document in documents %}{{ '\n' }}{{ document | tojson }}{% endfor %}
{{ '\n\n' if tools -}}
{% endif %}
{% if tools %}
{{ 'Call a tool with its name and arguments as JSON, in <tool_call> tags. The tools:' -}}
{% for tool in tools %}{{ '\n' }}{{ tool | tojson }}{% endfor %}
{% endif %}<|im_end|>
{% endif %}
{% for message in (messages[1:] if (tools or documents) and system is not none else messages) %}
{{ '<|im_start|>' + message.role + '\n' -}}
{% if message.role == 'assistant' and message.reasoning_content %}
{{ '<think>\n' + message.reasoning_content.strip() + '\n</think>\n\n' -}}
{% endif %}
{{ message.content or '' -}}
{% for call in message.tool_calls or () %}
{{ '\n' if message.content or not loop.first }}<tool_call>
{{ {'name': call.function.name, 'arguments': call.function.arguments} | tojson }}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""
"""The built-in template. It prints every part of a chat, with the reasoning of every turn."""


def read_template(given: str | os.PathLike[str]) -> str:
    """Return the template that a value of `--chat-template` stands for.

    The value may be `chatml`, the path of a Jinja file, the path of a JSON file with a
    `chat_template` key, or Jinja source itself.
    """
    name = fs.location(given)
    if "{%" in name or "{{" in name:
        return os.fspath(given)
    if name.lower() == "chatml" and not os.path.isfile(name):
        return CHATML
    try:
        text = fs.read(name).decode("utf-8-sig")
        template = orjson.loads(text)["chat_template"] if name.lower().endswith(".json") else text
    except (ValueError, LookupError, TypeError) as error:
        detail = error if isinstance(error, TokenmillError) else f"{name} holds no template."
        raise TokenmillError(f"--chat-template takes a Jinja file or `chatml`. {detail}") from None
    return re.sub(r"\r\n?", "\n", template) if isinstance(template, str) else template


def templates_by_name(tokenizer: TokenizerSpec) -> dict[str, str]:
    """Return the tokenizer's templates by name: "default", and for some also "tool_use"."""
    saved = tokenizer.settings.get("chat_template") or []
    if isinstance(saved, str):
        return {"default": saved}
    return {entry["name"]: entry["template"] for entry in saved}


class ChatFormats:
    """A cache of one ChatFormat for each template and set of variables, made when first needed."""

    def __init__(
        self,
        tokenizer: TokenizerSpec,
        variables: Mapping[str, Any],
        date: str,
        parses_controls: bool = False,
        replays: bool = False,
    ) -> None:
        """`parses_controls` and `replays` are as for ChatFormat."""
        self._replays = replays
        self._parses_controls = parses_controls
        self._tokenizer = tokenizer
        self._variables = dict(variables)
        self._date = date
        self._templates = templates_by_name(tokenizer)
        self._cached_format = lru_cache(32)(self._make)

    def __reduce__(self) -> tuple[Any, ...]:
        switches = self._parses_controls, self._replays
        return ChatFormats, (self._tokenizer, self._variables, self._date, *switches)

    def named(self, name: str) -> ChatFormat:
        """Return the format of the template called `name`, without any record's own variables."""
        return self._cached_format(name, b"{}")

    def of(self, conversation: Conversation) -> ChatFormat:
        """Return the format for this conversation, given its tools and its own variables."""
        name = "tool_use" if conversation.tools and "tool_use" in self._templates else "default"
        if name not in self._templates and self._templates.keys() == {"tool_use"}:
            raise LeftOut(
                "template_refused", "the tokenizer's only template is for chats with tools"
            )
        if not conversation.variables:
            return self.named(name)
        record_variables = encode_utf8(
            json.dumps(conversation.variables, ensure_ascii=False, default=str)
        )
        try:
            chat_format = self._cached_format(name, record_variables)
        except TokenmillError as error:
            self.named(name)  # raises if the record is not to blame
            raise BadRecord(
                "invalid_chat", f"its `chat_template_kwargs` make the template unusable: {error}"
            ) from None
        if chat_format.find_spelling_in_json(record_variables):
            raise BadRecord("invalid_chat", "its `chat_template_kwargs` spell a control token")
        return chat_format

    def _make(self, name: str, variables: bytes) -> ChatFormat:
        if name not in self._templates:
            raise TokenmillError(
                f"The input holds conversations, but tokenizer {self._tokenizer.name} has no chat "
                "template. Give one with --chat-template FILE, or use the built-in ChatML with "
                "--chat-template chatml --add-token."
            )
        merged = self._variables | json.loads(variables)
        switches = self._parses_controls, self._replays
        return ChatFormat(self._templates[name], self._tokenizer, merged, self._date, *switches)


def missing_markers(tokenizer: TokenizerSpec, date: str) -> list[str]:
    """Return the markers that the tokenizer's templates use but its vocabulary lacks."""
    formats = ChatFormats(tokenizer, {}, date)
    names = [name for name in ("default", "tool_use") if name in templates_by_name(tokenizer)]
    used = [formats.named(name) for name in names or ["default"]]
    for_turns = [marker for chat_format in used for marker in chat_format.missing_markers]
    for_calls = [marker for chat_format in used for marker in chat_format.missing_call_markers]
    return list(dict.fromkeys(for_turns + for_calls))


def check_chatml_has_markers(tokenizer: TokenizerSpec) -> None:
    """Refuse the built-in template for a tokenizer that would spell its markers in pieces."""
    markers = ("<|im_start|>", "<|im_end|>")
    is_chatml = tokenizer.settings.get("chat_template") == CHATML
    if is_chatml and None in map(tokenizer.reference.token_to_id, markers):
        raise TokenmillError(
            f"Tokenizer {tokenizer.name} lacks ChatML's markers, {' and '.join(markers)}. A "
            "message could then forge a turn, and no token would stop a reply. Pass --add-token to "
            "add them, and grow the model's embeddings to match."
        )
