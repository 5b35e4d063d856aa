"""Preference data: finding a pair's prompt and its two answers, and an unpaired answer's label.

prompt, chosen, rejected            TRL's explicit prompt, as messages or as plain strings
chosen, rejected                    its implicit prompt, which is what the two start with
conversations or instruction, ...   ShareGPT's and Alpaca's
input, preferred_output, ...        OpenAI's
"\\n\\nHuman: ... \\n\\nAssistant: ..."   hh-rlhf's
"""

import re
from collections.abc import Callable, Collection, Mapping
from os.path import commonprefix
from typing import Any

from tokenmill.errors import LeftOut
from tokenmill.records import dialects, fields
from tokenmill.records.chats import as_list
from tokenmill.records.conversation import Conversation, Pair
from tokenmill.records.values import bad_chat, holds_messages, is_given, maybe_json, truth_of
from tokenmill.tokens import Text

LABELS = ("label", "kto_tag")
COLUMNS = (
    "chosen", "rejected", "preferred_output", "non_preferred_output", "rejected_response",
    "rejected_messages", "question", *LABELS,
)  # fmt: skip
_COLUMN_SET = frozenset(COLUMNS)
_SPEAKER = re.compile(r"(?:^|\n\n)(Human|Assistant): ?")
ReadChat = Callable[[list[Any], Mapping[str, Any]], Conversation]
"""From messages, and the record that has their tools and the like."""


def is_pair(record: Mapping[str, Any]) -> bool:
    if _COLUMN_SET.isdisjoint(record):
        return False
    if any(
        is_given(record.get(key))
        for key in ("preferred_output", "rejected_response", "rejected_messages")
    ):
        return True
    sides = [record.get("chosen"), record.get("rejected")]
    if all(isinstance(side, str | list | tuple | Mapping) for side in sides):
        return any(sides)
    if None not in sides:
        raise bad_chat("`chosen` and `rejected` are neither text nor messages")
    return False


def read_pair(record: Mapping[str, Any], read_chat: ReadChat) -> Pair:
    if is_given(record.get("preferred_output")):
        request = maybe_json(record.get("input"))
        if not isinstance(request, Mapping) or not is_given(record.get("non_preferred_output")):
            raise bad_chat("`preferred_output` needs `input.messages` and `non_preferred_output`")
        sides = [record["preferred_output"], record["non_preferred_output"]]
        return _of_chats(list(as_list(request.get("messages"))), sides, request, read_chat)
    if is_given(record.get("rejected_messages")):
        return _of_chats(
            [], [dialects.messages_in(record), record["rejected_messages"]], record, read_chat
        )
    if is_given(record.get("rejected_response")):
        messages = list(as_list(dialects.messages_in(record)))
        return _of_chats(
            messages[:-1], [messages[-1:], record["rejected_response"]], record, read_chat
        )

    sides = [record["chosen"], record["rejected"]]
    prompt = _prompt_in(record)
    is_text = all(isinstance(s, str) and not _is_json_of_messages(s) for s in sides)
    if is_text and isinstance(prompt, str):
        # Some sets have the prompt in a column, and again at the start of each side.
        is_repeated = all(side.startswith(prompt) for side in sides)
        wholes = sides if is_repeated else [prompt + side for side in sides]
        if all(re.match(r"\s*Human:", whole) and "\n\nAssistant:" in whole for whole in wholes):
            return _of_chats([], list(map(_transcript, wholes)), record, read_chat)
        if not is_given(record.get("system")):
            return _of_texts(prompt, *wholes)
    asked = dialects.as_messages(prompt, "user") if prompt else []
    return _of_chats(asked, sides, record, read_chat)


def _is_json_of_messages(text: str) -> bool:
    return dialects.as_messages(text, "assistant") != [{"role": "assistant", "content": text}]


def _prompt_in(record: Mapping[str, Any]) -> Any:
    """Messages, or the string of a `prompt` column, which is empty if there is none."""
    prompt = record.get("prompt")
    if isinstance(prompt, list | tuple) or (
        isinstance(prompt, str) and _is_json_of_messages(prompt)
    ):
        return list(as_list(prompt))
    for column in dialects.MESSAGE_COLUMNS:
        if is_given(record.get(column)) and holds_messages(maybe_json(record[column])):
            return list(as_list(record[column]))
    if is_given(record.get("instruction")):
        return dialects.alpaca_prompt(record)
    if is_given(prompt):
        return prompt
    questions = (record[key] for key in ("question", "input") if is_given(record.get(key)))
    return next((dialects.as_messages(question, "user") for question in questions), "")


def _transcript(text: str) -> list[dict[str, str]]:
    """A speaker who comes twice in a row is being quoted."""
    _, *pieces = _SPEAKER.split(text.lstrip())
    messages: list[dict[str, str]] = []
    for speaker, words in zip(pieces[::2], pieces[1::2], strict=True):
        role = "user" if speaker == "Human" else "assistant"
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += f"\n\n{speaker}: {words}"
        else:
            messages.append({"role": role, "content": words})
    return messages


def _of_texts(prompt: str, chosen: str, rejected: str) -> Pair:
    start = len(prompt)
    if not prompt:  # what they share, back to the end of a word
        shared = commonprefix([chosen, rejected])
        start = len(shared.rstrip()) if shared[-1:].isspace() else max(0, shared.rfind(" "))
    if not chosen[start:].strip():
        raise LeftOut("nothing_to_train")
    return Pair(Text(chosen, [(start, len(chosen))]), Text(rejected, [(start, len(rejected))]))


def _of_chats(
    prompt: list[Any], sides: list[Any], record: Mapping[str, Any], read_chat: ReadChat
) -> Pair:
    answers = [dialects.as_messages(side, "assistant") for side in sides]
    if not all(answers):
        raise LeftOut("nothing_to_train")
    first_roles = {read_chat(answer[:1], {}).messages[0]["role"] for answer in answers}
    if first_roles <= {"assistant", "tool"} and prompt:
        length = len(read_chat(prompt, record).messages)
        chosen, rejected = (read_chat(prompt + answer, record) for answer in answers)
    else:  # the sides hold the prompt themselves, whatever a column repeats of it
        chosen, rejected = (read_chat(answer, record) for answer in answers)
        length = _shared_length(chosen, rejected)
    for side in (chosen, rejected):
        if length >= len(side.messages) or side.messages[length]["role"] != "assistant":
            raise bad_chat("the two sides of the pair do not answer one prompt")
    if not length:
        raise bad_chat("the pair has no prompt: no `prompt` column, and no shared first message")
    return Pair(chosen.with_prompt(length), rejected.with_prompt(length))


def _shared_length(chosen: Conversation, rejected: Conversation) -> int:
    """Up to the reply at which they part. Identical sides part at their last."""
    length = 0
    for ours, theirs in zip(chosen.messages[:-1], rejected.messages[:-1], strict=False):
        if ours != theirs:
            break
        length += 1
    return length


def label_of(
    record: Mapping[str, Any], declared: str | None, ignored: Collection[str]
) -> bool | str | None:
    """True or False; or the name of a note, for a 0 that could be a class as well as a verdict."""
    if declared:
        value = fields.get(record, declared, "--label-field")
        if is_given(value) and truth_of(value) is None:
            raise bad_chat(f"its label is {value!r:.40}, which is neither true nor false")
        return truth_of(value)
    for key in LABELS:
        truth = truth_of(record.get(key)) if key in record and key not in ignored else None
        if truth is None:
            continue
        if key == "kto_tag" or str(record[key]).strip().lower() in ("true", "false"):
            return truth
        if not truth:
            return "label_of_zero"
    return None
