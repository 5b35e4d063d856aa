"""The form in which a template wants its messages, learned by trying tiny conversations on it."""

import json
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from tokenmill.chat.sandbox import Refused, SandboxedTemplate
from tokenmill.errors import LeftOut, TokenmillError
from tokenmill.records.conversation import Message, content_of

# Words that no template prints by itself.
ASK, REPLY, ASK_2, REPLY_2, RESULT, THOUGHT, VALUE, NAME = (f"Qz{word}Jx" for word in "abcdefgh")
_REASONING_KEYS: tuple[str, ...] = ("reasoning_content", "thinking")  # transformers gives both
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


class _CallForm(NamedTuple):
    blank: str | None
    """The content of a message that has only calls."""
    arguments: type
    prints_result: bool


class MessageAdapter:
    """Gives a template each message as it came wherever the template takes that form."""

    def __init__(self, template: SandboxedTemplate) -> None:
        self._template = template
        self._parts_only = self._takes_parts = self._needs_ids = False
        self._takes_developer = True
        self._reasoning_keys = _REASONING_KEYS
        self._blanks: list[str | None] = [None, ""]
        self._argument_types: list[type] = [dict, str]
        self._why_no_calls: str | None = None
        self._drops_later_calls = self._moves_text = False
        self._learn_content()
        self._learn_calls()

    def try_render(self, messages: list[Message], tools: Any = None, prompt: bool = False) -> str:
        """The rendering, or nothing if the template refuses."""
        try:
            return self._template.render(self.adapt(messages), tools, prompt)
        except (Refused, LeftOut):
            return ""

    def _learn_content(self) -> None:
        chat = [message_of("user", ASK), message_of("assistant", REPLY)]

        def prints_both() -> bool:
            text = self.try_render(chat)
            return ASK in text and REPLY in text

        if not prints_both():
            self._parts_only = True
        if not prints_both():
            try:
                self._template.render(chat)
                why = "it does not print both messages"
            except Refused as error:
                why = str(error)
            raise TokenmillError(
                f"The chat template cannot render a question and an answer: {why}."
            )
        self._takes_parts = True
        text = self.try_render(
            [message_of("user", [ASK, ASK_2]), message_of("assistant", [REPLY, REPLY_2])]
        )
        self._takes_parts = (
            all(w in text for w in (ASK, ASK_2, REPLY, REPLY_2))
            and not _as_python(text)
            and '"text"' not in text
        )
        self._takes_developer = THOUGHT in self.try_render(
            [message_of("developer", THOUGHT), *chat]
        )
        thinking = [chat[0], message_of("assistant", REPLY, reasoning_content=THOUGHT)]
        if THOUGHT not in self.try_render(thinking):
            self._reasoning_keys = (*_REASONING_KEYS, "reasoning")

    def _learn_calls(self) -> None:
        without_ids = list(self._forms_of_calls_that_work())
        forms = [form for form in without_ids if form.prints_result]
        if not forms:
            self._needs_ids = True
            forms = [form for form in self._forms_of_calls_that_work() if form.prints_result]
        if not forms:
            self._needs_ids = False
            forms = without_ids
        if not forms:
            try:
                self._template.render(
                    self.adapt([message_of("user", ASK), tool_call_message(VALUE, content="")]),
                    TOOLS,
                )
                self._why_no_calls = "the template does not print tool calls"
            except Refused as error:
                self._why_no_calls = f"the template cannot print tool calls ({error})"
            return
        self._blanks = list(dict.fromkeys(form.blank for form in forms))
        self._argument_types = list(dict.fromkeys(form.arguments for form in forms))
        text = self.try_render([message_of("user", ASK), tool_call_message(VALUE, THOUGHT)], TOOLS)
        self._drops_later_calls = bool(text) and THOUGHT not in text
        text = self.try_render(
            [
                message_of("user", ASK),
                tool_call_message(VALUE, content=REPLY),
                message_of("tool", RESULT),
            ],
            TOOLS,
        )
        self._moves_text = text.find(REPLY) > text.find(RESULT) >= 0

    def _forms_of_calls_that_work(self) -> Iterator[_CallForm]:
        for blank, kind in product((None, ""), (dict, str)):
            chat = [
                message_of("user", ASK),
                tool_call_message(VALUE, content=blank, as_string=kind is str),
            ]
            turn = self.try_render(chat, TOOLS).partition(ASK)[2]
            if VALUE in turn and "None" not in turn and '\\"' not in turn and not _as_python(turn):
                yield _CallForm(
                    blank,
                    kind,
                    RESULT in self.try_render([*chat, message_of("tool", RESULT)], TOOLS),
                )

    def adapt(self, messages: list[Message]) -> list[Message]:
        """Raises LeftOut for what the template is known to lose."""
        adapted = [
            message
            if len(message) == 2
            and type(message["content"]) is str
            and message["role"] != "developer"
            and not self._parts_only
            else self._adapt(message)
            for message in messages
        ]
        return _with_ids(adapted) if self._needs_ids else adapted

    def _adapt(self, message: Message) -> Message:
        message, content = dict(message), message["content"]
        if message["role"] == "developer" and not self._takes_developer:
            message["role"] = "system"
        if "reasoning_content" in message:
            message |= dict.fromkeys(self._reasoning_keys, message["reasoning_content"])
        text: str | None = content_of(message)
        if calls := message.get("tool_calls"):
            self._check_calls(len(calls), bool(text and text.strip()))
            message["tool_calls"] = [self._adapt_call(call) for call in calls]
            if not text:
                text = content if content in self._blanks else self._blanks[0]
        several = (
            isinstance(content, list)
            and self._takes_parts
            and message["role"] in ("user", "assistant")
        )
        if text is None:
            del message["content"]  # as transformers does with a null
        elif several or self._parts_only:
            message["content"] = [
                {"type": "text", "text": t} for t in (content if several else [text])
            ]
        else:
            message["content"] = text
        return message

    def _check_calls(self, count: int, with_text: bool) -> None:
        if self._why_no_calls:
            raise LeftOut("tool_calls_unsupported", self._why_no_calls)
        if count > 1 and self._drops_later_calls:
            raise LeftOut(
                "tool_calls_unsupported", "the template prints only a turn's first tool call"
            )
        if with_text and self._moves_text:
            raise LeftOut(
                "turns_not_found", "the template moves the text beside a tool call after the result"
            )

    def with_arguments_adapted(self, message: Message) -> Message:
        calls = message.get("tool_calls")
        return message | {"tool_calls": list(map(self._adapt_call, calls))} if calls else message

    def _adapt_call(self, call: dict[str, Any]) -> dict[str, Any]:
        arguments = call["function"]["arguments"]
        if type(arguments) in self._argument_types:
            return call
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False, default=str)
        if str not in self._argument_types:
            try:
                arguments = json.loads(arguments.strip() or "{}")
            except ValueError:
                raise LeftOut(
                    "tool_arguments_not_json", "a tool call's arguments are not JSON"
                ) from None
        return call | {"function": call["function"] | {"arguments": arguments}}


def _as_python(text: str) -> bool:
    """Whether the template printed an object that it took for a string."""
    return "'type': 'text'" in text or f"{{'key': '{VALUE}'}}" in text


def _with_ids(messages: list[Message]) -> list[Message]:
    """Give ids to calls that lack them, and to each result the id and name of its call."""
    result: list[Message] = []
    waiting: list[dict[str, Any]] = []
    for number, message in enumerate(messages):
        if message.get("tool_calls"):
            # Nine letters and digits is what the strictest templates ask for.
            calls = [{"id": f"c{number:05}{i:03}"} | c for i, c in enumerate(message["tool_calls"])]
            message = message | {"tool_calls": calls}
            waiting = list(calls)
        elif message["role"] == "tool" and waiting:
            call = next((c for c in waiting if c["id"] == message.get("tool_call_id")), waiting[0])
            waiting.remove(call)
            message = {"tool_call_id": call["id"], "name": call["function"]["name"]} | message
        result.append(message)
    return result
