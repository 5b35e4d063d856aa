"""Building over a corpus that the release built wrongly, by the release's own code."""

import json
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chatting import CASES
from overlays import released
from support import EOT, command, prose, shard_times, write_jsonl
from tokenizers import normalizers

from tokenmill import Corpus

CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
CHATML = ["--chat-template", "chatml", "--add-token"]


def json_column(folder):
    table = pa.table({"text": pa.array(['"a \\"b\\""'], pa.json_())})
    pq.write_table(table, folder / "bad.parquet")
    return ["bad.parquet"]


def long_number(folder):
    call = {"function": {"name": "f", "arguments": {"n": 10**21 + 1}}}
    messages = [CHAT[0], CHAT[1] | {"tool_calls": [call]}]
    write_jsonl(folder / "bad.jsonl", [{"messages": messages, "text": "x"}])
    return ["bad.jsonl", *CHATML]


def python_literal(folder):
    write_jsonl(folder / "bad.jsonl", [*prose(200), {"text": CHAT}, {"text": repr(CHAT)}])
    return ["bad.jsonl", "--field", "text", *CHATML]


def open_quote(folder):
    (folder / "bad.csv").write_text('id,text\n1,a\n2,"b\n3,c\n4,d\n')
    return ["bad.csv", "--on-error", "skip"]


def broken_array(folder):
    (folder / "bad.json").write_text('[\n{"text": "a"},\n{"text": b},\n{"text": "c"}\n]')
    return ["bad.json", "--on-error", "skip"]


def hashes_in(folder):
    return [document.hash for document in Corpus(folder)]


def rebuilt(arguments, cli, tmp_path):
    """Whether the first shard was kept. The result must equal a fresh build, and differ."""
    old = command("build", *arguments, "-o", "out")
    subprocess.run(old, env=released(), cwd=tmp_path, check=True, capture_output=True)
    wrong, before = hashes_in("out"), shard_times(tmp_path / "out")
    cli("build", *arguments, "-o", "out")
    cli("build", *arguments, "-o", "fresh")
    assert hashes_in("out") == hashes_in("fresh") != wrong
    assert "every part was already built" in cli("build", *arguments, "-o", "out").out
    first = Corpus("out").manifest["parts"][0]["shards"][0]["name"]
    return shard_times(tmp_path / "out")[first] == before[first]


@pytest.mark.parametrize(
    "fault", [json_column, long_number, python_literal, open_quote, broken_array]
)
def test_a_misread_part_is_built_again_and_the_others_are_kept(fault, cli, bpe, tmp_path):
    write_jsonl(tmp_path / "good.jsonl", prose(5))
    assert rebuilt(["--tokenizer", bpe, "good.jsonl", *fault(tmp_path)], cli, tmp_path)


@pytest.mark.parametrize(
    "record",
    [
        {"messages": CHAT, "label": False},
        {"messages": [CHAT[0], CHAT[1] | {"train": False}, *CHAT]},
        {"messages": CHAT, "system_prompt": "Be brief."},
        {"messages": [CHAT[0]], "response": "Hello"},
    ],
    ids=["label", "flag", "system prompt", "reply"],
)
def test_a_misread_chat_among_plain_ones_is_found(record, cli, bpe, tmp_path):
    plain = [{"messages": [CHAT[0], CHAT[1] | {"content": text}]} for text in prose(100)]
    write_jsonl(tmp_path / "good.jsonl", plain)
    write_jsonl(tmp_path / "bad.jsonl", [*plain, record])
    assert rebuilt(["--tokenizer", bpe, "good.jsonl", "bad.jsonl", *CHATML], cli, tmp_path)


def test_plain_chats_of_a_template_that_was_misread(cli, bpe, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"messages": CHAT}])
    template = ["--chat-template", CASES / "prompt_whitespace.jinja", "--add-token"]
    assert not rebuilt(["--tokenizer", bpe, "a.jsonl", *template], cli, tmp_path)


def test_a_csv_whose_data_was_taken_for_its_header_is_now_refused(cli, bpe, tmp_path):
    (tmp_path / "a.csv").write_text("id,type,content\n1,link,First\n2,text,Second\n3,text,Third\n")
    arguments = ["build", "a.csv", "-o", "out", "--tokenizer", bpe]
    subprocess.run(command(*arguments), env=released(), cwd=tmp_path, check=True)
    assert "no field 'text'" in cli(*arguments, fails=True).err


def test_a_long_unigram_text_is_encoded_again(cli, real, tmp_path):
    write_jsonl(tmp_path / "good.jsonl", prose(5))
    write_jsonl(tmp_path / "bad.jsonl", ["Start " + "." * 600001 + " end"])
    assert rebuilt(["good.jsonl", "bad.jsonl", "--tokenizer", real("t5")], cli, tmp_path)


def test_text_with_a_token_that_is_matched_after_normalizing(cli, live, tmp_path):
    live.normalizer = normalizers.NFC()
    live.add_tokens(["cafe"])
    (tmp_path / "tok").mkdir()
    live.save(str(tmp_path / "tok" / "tokenizer.json"))
    (tmp_path / "tok" / "tokenizer_config.json").write_text(json.dumps({"eos_token": EOT}))
    write_jsonl(tmp_path / "bad.jsonl", [*prose(9), "cafe\u0301", *prose(200)])
    assert not rebuilt(["bad.jsonl", "--tokenizer", "tok"], cli, tmp_path)
