"""A small chat template, and helpers to build chats and show their masks."""

import json
import re

import pytest
from support import EOT, ROOT
from tokenizers import AddedToken, processors

from tokenmill.report.samples import highlight
from tokenmill.tokenizer.load import read_tokenizer

CASES = ROOT / "tests" / "fixtures" / "chats"
"""Small, model-written records and templates."""
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {
    "type": "function",
    "function": {"name": "get_rain", "description": "Rainfall.", "parameters": CITY},
}
TEMPLATE = (
    "{{ bos_token }}{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% "
    "endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@pytest.fixture
def chatty(live, tmp_path):
    """It adds BOS itself, its EOS does not end turns, and one marker is not flagged special."""
    live.add_special_tokens(["<|im_end|>"])
    live.add_tokens(
        [AddedToken(t, normalized=False) for t in ("<|im_start|>", "<think>", "</think>")]
    )
    live.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 1)])
    folder = tmp_path / "chatty"
    folder.mkdir()
    live.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<bos>", "eos_token": EOT, "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture
def chats(corpus_of, chatty):
    return lambda *records, **options: corpus_of(records, **{"tokenizer": chatty} | options)


def shown(corpus):
    """Each document with its trained tokens in brackets, and ChatML made short."""
    texts = [
        highlight(read_tokenizer(corpus.tokenizer), d.ids, d.mask, colour=False) for d in corpus
    ]
    return [
        re.sub(r"<\|im_start\|>(\w)\w+\n", r"\1:", t).replace("<|im_end|>", "|").replace("\n", "")
        for t in texts
    ]


def chat(*texts, **more):
    roles = ["user", "assistant"] * len(texts)
    return {
        "messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)],
        **more,
    }


def calls_with(arguments):
    call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def trained_of(corpus, side=lambda document: document):
    sides = map(side, corpus)
    return [corpus.tokenizer.decode(each.ids[each.mask]) for each in sides]


def said(role, content=None, **more):
    return {"role": role, "content": content, **more}
