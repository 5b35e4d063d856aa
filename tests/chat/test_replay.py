"""The shortcuts that replay a template's trace, against running the template for every chat."""

import json
import random
import re
from collections import Counter

import pytest
from chatting import TEMPLATE, TOOL
from stock_templates import MARKER, stock_templates
from support import EOT, some_templates, write_jsonl

from tokenmill.base.errors import BadRecord, LeftOut
from tokenmill.chat import replay
from tokenmill.chat.sandbox import SandboxedTemplate, TemplateRefused, to_json
from tokenmill.chat.templates import CHATML
from tokenmill.chat.trace import Trace
from tokenmill.encode.encoders import Encoders
from tokenmill.encode.renderer import Renderer
from tokenmill.records.content import ContentReader
from tokenmill.settings.chat_settings import DROPPABLE
from tokenmill.settings.source import Source
from tokenmill.tokenizer.load import read_tokenizer

DATE = "2025-01-01"
AWKWARD = [
    " ", "\n", "\n\n", "\t", "\u3000", "\x1c", "a", "b", "ab", "x", "e\u0301", "é", '"', "\\", "<",
    "&", "%s", "{}", "9", "think", "assistant", "<think>", "</think>", "</th", "ink>", "/no_think",
    "<tool_response>", "</tool_response>", "<|im_end|>", "\U000f0000", "\U000f0001", "\u0378",
]  # fmt: skip
# In each expression, `c` is a message's content and `m` is the message.
TRACED = [
    "c", "c | trim", "c.strip('\\n')", "c.lstrip() ~ c.rstrip(' ')", "(' ' + c + c + '\\n') | trim",
    "c | tojson", "c | trim | tojson(true) | trim", "m | tojson(indent=2)", "tools | tojson",
    "'</think>' in c", "'a' not in c.strip()", "c.split('</think>')[-1]", "c.replace('ab', 'x')",
    "c.startswith('ab') or c.endswith('\\n')", "c == ''", "c | trim != ' '", "c or 'x'",
    "c | trim | length > 0", "c | length == 0", "[c, 1, c] | join('\\n') | trim",
    "c is string", "m.get('content', 'x')", "m.other | default(c)", "[c, 'x'] | reverse | first",
    "messages | selectattr('role', 'eq', 'user') | map(attribute='content') | list | last",
]  # fmt: skip
DECLINED = [
    "c | length", "c[0]", "c[1:]", "c | upper", "c.lower()", "c == 'a'", "c < 'b'", "c in 'abab'",
    "'' < c < 'b'", "c in ['a', 'b']", "'a' in [c]", "'ab' in c + 'b'", "'ab' in c + c", "[c]", "m",
    "c.split() | length", "c.strip('a')", "c | trim('a')", "c | e", "('<' | safe) + c", "c | first",
    "c % ()", "'%3s' % c", "'{:3}'.format(c)", "c.format()", "c['upper']()", "c.count('a')",
    "{c: 1}.a", "{'a': 1}[c]", "{'a': 1}.get(c)", "[c, 'a'] | unique | list | length", "c is lower",
    "c is in(['a'])", "[c].count('a')", "[c] | map('length') | first", "'a'.replace(c, '')",
    "messages | selectattr('content', 'eq', 'a') | list | length", "loop.changed(c)", "c * 2",
    "(c + 'xyz').startswith('y', 2)", "c | length > 1", "[[c]] | join", "['a', 'b'] | join(c)",
    "[c] | map(attribute='0') | first", "tools[0].function.name", "tools[0] | length", "'' ~ tools",
    "'function' in tools[0]", "tools[0].get('type')", "namespace(tools[0]).type",
    "dict(**tools[0])",
]  # fmt: skip
DECLINED_STATEMENTS = [
    "{% for letter in c %}.{% endfor %}",
    "{% for key in tools[0] %}{{ key }}{% endfor %}",
    "{% set a, b = c + '.' %}{{ a }}",
    "{% for a, b in [c + '.'] %}{{ a }}{% endfor %}",
    "{% filter upper %}{{ c }}{% endfilter %}",
    "{% set n | length %}{{ c }}{% endset %}{{ n }}",
    "{% macro size(text) %}{{ text | length }}{% endmacro %}{{ size(c) }}",
    "{% autoescape true %}{{ c }}{% endautoescape %}",
]
ROLES = ["ua", "sua", "uaua", "suaua", "ucta", "uCtta", "uctaua", "uaur", "uau", "ssua", "aua"]
TEMPLATES = stock_templates() | {"chatml": CHATML, "chatty": TEMPLATE}
SETTINGS = [{}, {"train_on": "all"}, {"mask_reasoning": "empty", "allow_drop": DROPPABLE}]


@pytest.fixture
def eager(monkeypatch):
    """Trace from the start, and make no later checks, which would hide a wrong replay."""
    monkeypatch.setattr(replay, "WARM_UP", 0)
    monkeypatch.setattr(replay, "_COST_OF_TRACE", 0)
    monkeypatch.setattr(replay, "CHECKED_EVERY", 10**9)


def words(rng, awkward):
    if rng.random() < awkward:
        return "".join(rng.choices(AWKWARD, k=rng.randint(0, 3)))
    return f"Some words, such as {rng.randrange(1000)}."


def random_record(rng, roles):
    """The letters are s, u, a and t, with r for reasoning, c for a call and C for two calls."""
    awkward = rng.choice([0, 0.1, 0.4])
    messages = []
    ids = []
    for letter in roles:
        role = {"s": "system", "u": "user", "t": "tool"}.get(letter, "assistant")
        message = {"role": role, "content": words(rng, awkward)}
        if letter == "r":
            message["reasoning_content"] = words(rng, awkward)
        elif letter == "t":
            message["tool_call_id"] = ids.pop(0)
        elif letter in "cC":
            ids = [f"id{rng.randrange(10**7):07}" for _ in range(1 + (letter == "C"))]
            function = {
                "name": rng.choice(["find", "a"]),
                "arguments": {"city": words(rng, awkward)},
            }
            message["tool_calls"] = [
                {"id": i, "type": "function", "function": function} for i in ids
            ]
            message["content"] = rng.choice(["", "", message["content"]])
        messages.append(message)
    if "t" not in roles:
        return {"messages": messages}
    function = TOOL["function"] | {"description": words(rng, 0.3)}
    return {"messages": messages, "tools": [TOOL | {"function": function}]}


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (TemplateRefused, BadRecord, LeftOut) as error:
        return type(error), error.args


@pytest.mark.parametrize(
    "body", [*(f"{{{{ {each} }}}}" for each in TRACED + DECLINED), *DECLINED_STATEMENTS]
)
def test_a_template_is_replayed_only_where_the_words_cannot_matter(eager, monkeypatch, body):
    source = f"{{% for m in messages %}}{{% set c = m.content %}}[{body}]{{% endfor %}}"
    slow = SandboxedTemplate(source, {}, DATE)
    quick = replay.ReplayedTemplate(source, {}, DATE, replays=True)
    rng = random.Random(0)
    # The first chats look like the stand-ins, so that the check of a new trace does not catch it.
    for contents in [["\U000f0000"]] * 2 + [["?"]] * 2 + [[words(rng, 1)] for _ in range(100)]:
        messages = [{"role": "user", "content": content} for content in contents]
        assert outcome(quick.render, messages, [TOOL]) == outcome(slow.render, messages, [TOOL])
    has_blank = any(trace.blanks == 2 for trace in quick._traces.values() if trace)
    assert has_blank == (body[3:-3] in TRACED)


@pytest.mark.parametrize("parts, trims", [(66_000, 0), (132_000, 0), (1, 66_000)])
def test_a_chat_with_more_blanks_than_there_are_marks_is_not_replayed(eager, parts, trims):
    source = (
        "{% set text = messages[0].content[-1].text %}"
        "{% for _ in range(trims) %}{% set unused = text | trim %}{% endfor %}"
        "{{ 'x' in (text | trim if trims else text) }}"
    )
    quick = replay.ReplayedTemplate(source, {"trims": trims}, DATE, replays=True)
    for letter in "aaax":
        messages = [{"role": "user", "content": [{"text": letter}] * parts}]
        assert quick.render(messages) == str(letter == "x")


@pytest.mark.parametrize("name", some_templates(TEMPLATES, quick=["qwen3", "llama3_1", "chatml"]))
def test_replayed_chats_have_the_same_text_spans_notes_and_refusals(eager, live, tmp_path, name):
    live.add_special_tokens(sorted(set(re.findall(MARKER, TEMPLATES[name]))))
    live.save(str(tmp_path / "tokenizer.json"))
    config = {"bos_token": "<bos>", "eos_token": EOT, "chat_template": TEMPLATES[name]}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    tokenizer = read_tokenizer(tmp_path)
    rng = random.Random(name)
    source = Source("chats", **rng.choice(SETTINGS))
    quick, slow = (Renderer(source, Encoders(tokenizer, e), DATE) for e in ("auto", "reference"))

    def rendered(renderer, record):
        notes = Counter()
        documents, *facts = renderer.render(*ContentReader(source).of(record), notes)
        return list(documents), facts, +notes

    for _ in range(500):
        record = random_record(rng, rng.choice(ROLES))
        assert outcome(rendered, quick, record) == outcome(rendered, slow, record)
    assert slow._forms is None and not slow._plain_format._template.replays
    if name in ("qwen3", "llama3_1", "chatml"):
        assert quick._forms.uses > 50 and quick._plain_format._template.replays > 50


def stored(corpus):
    documents = [(each.ids.tolist(), each.mask.tolist()) for each in corpus]
    return documents, [part["left_out"] for part in corpus.manifest["parts"]]


@pytest.fixture
def many_chats(tmp_path):
    rng = random.Random(0)
    records = [random_record(rng, rng.choice(ROLES[:4])) for _ in range(300)]
    return write_jsonl(tmp_path / "chats.jsonl", records)


def test_a_build_with_every_shortcut_stores_what_the_reference_does(
    eager, build, chatty, many_chats
):
    options = {"tokenizer": chatty, "on_error": "skip"}
    quick = build(many_chats, **options)
    assert quick.manifest["engine"]["name"] == "gigatoken"
    assert stored(quick) == stored(build(many_chats, "slow", engine="reference", **options))


@pytest.mark.parametrize("options", [{}, {"per_turn": True}])
def test_a_wrong_replay_redoes_the_build(eager, monkeypatch, build, chatty, many_chats, options):
    options = options | {"tokenizer": chatty, "on_error": "skip"}
    expected = stored(build(many_chats, "slow", engine="reference", **options))
    text = Trace.text
    monkeypatch.setattr(Trace, "text", lambda *given: text(*given).replace("as 7", "as 8"))
    monkeypatch.setattr(replay, "CHECKED_EVERY", 1)
    corpus = build(many_chats, **options)
    assert stored(corpus) == expected
    assert "redone" in corpus.manifest["engine"]["why"]


def test_the_remembered_json_of_a_tool_is_never_that_of_a_similar_one():
    for value in (
        1,
        1.0,
        True,
        0.0,
        -0.0,
        None,
        float("nan"),
        "é",
        {"a": 1, "b": 2},
        {"b": 2, "a": 1},
    ):
        for options in ({}, {"indent": 2}, {"ensure_ascii": True}, {"sort_keys": True}):
            tool = {"function": value}
            assert to_json(tool, **options) == json.dumps(tool, **{"ensure_ascii": False} | options)
