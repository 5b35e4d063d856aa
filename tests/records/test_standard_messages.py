"""The shortcuts for records in OpenAI's form, against the reader of every dialect."""

import json
import random

from chatting import TOOL

from tokenmill.base.errors import BadRecord, LeftOut
from tokenmill.records import chats
from tokenmill.records.content import ContentReader
from tokenmill.settings.source import Source

FILE = "JVBERi0" + "A" * 2000


def usually(rng, usual, *others):
    return usual if rng.random() < 0.93 else rng.choice(others)


def shuffled(rng, fields):
    items = [item for item in fields.items() if rng.random() < 0.99]
    return dict(usually(rng, items, rng.sample(items, len(items))))


def random_call(rng, id_):
    arguments = usually(rng, {"city": "Oslo"}, {}, None, '{"city": "Oslo"}', "")
    function = {"name": usually(rng, "weather", "time", 3), "arguments": arguments}
    call = {"id": usually(rng, id_, "a", "", None), "type": "function"}
    return shuffled(rng, call | {"function": shuffled(rng, function)} | usually(rng, {}, {"x": 1}))


def random_message(rng, letter, ids):
    role = {"s": "system", "u": "user", "t": "tool"}.get(letter, "assistant")
    content = usually(rng, "Words.", "", " ", None, ["Words."], FILE)
    message = {"role": usually(rng, role, "assistant", "user", "human"), "content": content}
    if letter in "cC":
        ids[:] = "ab"[: 1 + (letter == "C")]
        message["tool_calls"] = usually(rng, [random_call(rng, id_) for id_ in ids], [], None)
    elif letter == "t":
        message["tool_call_id"] = usually(rng, ids.pop(0), "a", "b", None)
    elif letter == "r":
        message["reasoning_content"] = usually(rng, "Hmm.", "", None, ["Hmm."])
    return shuffled(
        rng, message | usually(rng, {}, {"name": "time"}, {"name": None}, {"weight": 0})
    )


def outcome(read, record):
    try:
        chat, dialect = read(json.loads(json.dumps(record)))
    except (BadRecord, LeftOut) as error:
        return type(error), error.args
    return repr(chat), dialect  # which also shows the order of the keys


def test_the_shortcuts_read_a_record_as_the_general_reader_does(monkeypatch):
    rng = random.Random(0)
    records = []
    for _ in range(3000):
        ids = []
        roles = rng.choice(["ucta", "suCtta", "uCta", "urua", "ura", "uac", "uct", "cta"])
        record = {"messages": [random_message(rng, letter, ids) for letter in roles]}
        tools = usually(rng, [TOOL], [], None, [TOOL["function"]], [TOOL | {"function": None}], "x")
        records.append(shuffled(rng, record | {"tools": tools}))
    reader = ContentReader(Source("chats"))
    quick = [outcome(reader.of, record) for record in records]
    monkeypatch.setattr(chats, "standard_messages", lambda items: None)
    monkeypatch.setattr(reader, "_read", reader._read_any)
    assert quick == [outcome(reader.of, record) for record in records]
