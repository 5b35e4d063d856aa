"""Every public chat file through every stock template, with default settings.

Each thing that the assistant said is trained in exactly one document, or else the build stops, and
every choice that its message names works. A third of the templates and a few records of each file
are taken, unless TOKENMILL_TEST_ALL_CHATS is set.
"""

import copy
import functools
import gzip
import json
import os
import random
import re
from collections import Counter

import pytest
from stock_templates import MARKER, stock_templates
from support import public_data, some_templates
from tokenizers import Tokenizer

from tokenmill import Source
from tokenmill.base.errors import BadRecord, LeftOut
from tokenmill.chat.templates import CHATML
from tokenmill.encode.encoders import Encoders
from tokenmill.encode.renderer import Renderer
from tokenmill.records.content import ContentReader
from tokenmill.records.conversation import Conversation, content_of, sides_of
from tokenmill.tokenizer.load import read_tokenizer

TEMPLATES = stock_templates()
RECORDS_A_FILE = None if os.environ.get("TOKENMILL_TEST_ALL_CHATS") else 4
MARK = re.compile(r"Zq[a-z]+\d+z")
DROPPED_BY = {"reasoning": "Zqthought", "call-text": "Zqbeside"}


@functools.cache
def records():
    """Return (file, content, marks) for each record, with unique marks in its trained turns."""
    found = []
    for path in sorted(public_data("chat").iterdir()):
        text = (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()).decode()
        is_lines = path.suffix == ".jsonl"
        every = list(map(json.loads, text.strip().split("\n"))) if is_lines else json.loads(text)
        fields = {"user": "{question}", "assistant": "{answer}"} if "question" in every[0] else {}
        reader = ContentReader(Source("-", **fields))
        for record in random.Random(0).sample(every, RECORDS_A_FILE or len(every)):
            content = copy.deepcopy(reader.of(record)[0])
            found.append((path.name, content, add_marks(content)))
    return found


def add_marks(content):
    """Mark the end of each trained text and call. Return the marks, and all the trained words."""
    marks = []

    def mark(kind):
        marks.append(f"Zq{kind}{len(marks)}z")
        return marks[-1]

    for side in sides_of(content):
        if not isinstance(side, Conversation):
            continue
        side.with_tags = None
        side.messages[:] = map(copy.deepcopy, side.messages)  # the sides may share messages
        for index, message in enumerate(side.messages):
            if not side.trained[index] or index in side.untrained_parts:
                continue
            if words := content_of(message).strip():
                kind = "beside" if "tool_calls" in message else "reply"
                first = "thought" if "</think>" in words else kind  # as templates take it
                message["content"] = f"{mark(first)} {words} {mark(kind)}"
            if words := message.get("reasoning_content", "").strip():
                message["reasoning_content"] = f"{mark('thought')} {words} {mark('thought')}"
            for call in message.get("tool_calls", ()):
                call["function"]["arguments"] = {"key": mark("call")}
    return marks


@functools.lru_cache(8)
def renderer(template, bpe_json, allow_drop=(), thinking=False, control_tokens=None):
    live = Tokenizer.from_str(bpe_json)
    live.add_special_tokens(sorted({"<eos>", "<bos>", *re.findall(MARKER, template)}))
    named = {"bos_token": "<bos>", "eos_token": "<eos>", "chat_template": template}
    variables = {"enable_thinking": True} if thinking else None
    parsing = {"control_tokens": control_tokens} if control_tokens else {}
    source = Source("-", allow_drop=allow_drop, variables=variables, **parsing)
    return Renderer(source, Encoders(read_tokenizer(live).changed(**named), "auto"), "2025-01-01")


def check(content, marks, template, bpe_json, **choices):
    """Return whether the record was built. If it was not, try each choice that was offered."""
    try:
        rendered = renderer(template, bpe_json, **choices).render(content, "openai", Counter())
        texts = [text for each in rendered.documents for text in (each.text, each.rejected) if text]
    except LeftOut:
        assert not marks
        return True
    except BadRecord as error:
        message = str(error)
        offered = []
        if "--chat-template chatml" in message:
            offered.append(check(content, marks, CHATML, bpe_json))
            assert offered[-1], "the built-in template must take every chat"
        if "--var enable_thinking=true" in message:
            offered.append(check(content, marks, template, bpe_json, **choices, thinking=True))
        if "--control-tokens parse" in message:
            more = choices | {"control_tokens": "parse"}
            offered.append(check(content, marks, template, bpe_json, **more))
        if parts := re.findall(r"--allow-drop ([\w-]+)", message):
            more = choices | {"allow_drop": (*choices.get("allow_drop", ()), *parts)}
            offered.append(check(content, marks, template, bpe_json, **more))
        assert offered, message
        return False
    trained = Counter(
        mark
        for text in texts
        for start, end in text.trained
        for mark in MARK.findall(text.string[start:end])
    )
    may_lack = tuple(DROPPED_BY.get(part, "-") for part in choices.get("allow_drop", ()))
    assert not [m for m in marks if trained[m] != 1 and (trained[m] or not m.startswith(may_lack))]
    return True


@pytest.mark.parametrize("name", some_templates(TEMPLATES, quick=["qwen3", "gptoss", "llama3_1"]))
def test_each_reply_and_thought_is_trained_once_or_the_build_stops(name, bpe_json):
    built = Counter()
    for file, content, marks in records():
        try:
            built[file] += check(content, marks, TEMPLATES[name], bpe_json)
        except AssertionError as error:
            raise AssertionError(f"in {file}: {error}") from error
    assert len(built) == len(list(public_data("chat").iterdir()))
    if name == "qwen3":  # which prints everything
        assert built.total() == len(records())
