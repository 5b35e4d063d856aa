"""The files of examples/recipes, each built on small data and packed.

Only the tokenizer, the models and the sizes of budgets and samples are replaced.
"""

import gzip
import json
import lzma
import re
import tomllib
from collections import Counter
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ROOT, prose, public_data, write_jsonl
from tiny_scorers import classifier_folder, fasttext_model

import tokenmill
from tokenmill.base.errors import LeftOut
from tokenmill.edits.lines import c4_lines, dclm_lines
from tokenmill.edits.pii import Redactor
from tokenmill.inputs.streams import zstd

RECIPES = ROOT / "examples" / "recipes"
CHATML = ["<|im_start|>", "<|im_end|>"]
STARCODER = ["<repo_name>", "<file_sep>", "<fim_prefix>", "<fim_suffix>", "<fim_middle>"]


@pytest.fixture
def run(tmp_path, bpe, monkeypatch):
    """Copies a recipe with some patterns replaced, builds it, and returns its path."""
    monkeypatch.chdir(tmp_path)

    def run(name, *replacements, more=""):
        text = (RECIPES / f"{name}.toml").read_text("utf-8")
        for pattern, new in [
            (r"(?m)^tokenizer = .*", f'tokenizer = "{bpe}"\n{more}'),
            *replacements,
        ]:
            text, count = re.subn(pattern, new, text)
            assert count
        (tmp_path / f"{name}.toml").write_text(text, "utf-8")
        tokenmill.build(f"{name}.toml", workers=1)
        return f"{name}.toml"

    return run


@pytest.fixture(scope="module")
def pages():
    lines = lzma.decompress(public_data("text/pages.jsonl.xz").read_bytes()).splitlines()
    return [text for line in lines[::4] if (text := json.loads(line)["text"]).strip()]


def write_crawl(folder, texts):
    (folder / "crawl").mkdir()
    with (folder / "crawl" / "0.warc.wet.gz").open("wb") as file:
        for number, body in enumerate(map(str.encode, texts)):
            header = (
                f"WARC/1.0\r\nWARC-Type: conversion\r\nWARC-Target-URI: http://example.org/{number}"
                f"\r\nWARC-Record-ID: <urn:uuid:{number}>\r\nContent-Length: {len(body)}\r\n\r\n"
            )
            file.write(gzip.compress(header.encode() + body + b"\r\n\r\n"))


def write_parquet(path, records):
    path.parent.mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(records), path)


def test_every_recipe_is_short_and_says_where_it_departs():
    paths = sorted(RECIPES.glob("*.toml"))
    tested = {name.removeprefix("test_") for name in globals()}
    assert len(paths) == 7 and {path.stem.replace("-", "_") for path in paths} <= tested
    for text in (path.read_text("utf-8") for path in paths):
        assert "departs from the original" in text and len(text.splitlines()) < 50


def test_fineweb(run, tmp_path, pages):
    german = public_data("text/udhr_de.txt").read_text("utf-8")
    write_crawl(tmp_path, [*pages, *(page + " One more." for page in pages), german])
    corpus = tokenmill.Corpus(run("fineweb"))
    numbers = [int(document.columns["url"].rpartition("/")[2]) for document in corpus]
    assert len(pages) / 3 < len(numbers) < len(pages)
    assert len({number % len(pages) for number in numbers}) == len(numbers)
    for document, number in zip(corpus, numbers, strict=True):
        assert document.text.startswith(Redactor()(c4_lines(pages[number % len(pages)]))[:-200])
    assert len(corpus.validation) and corpus.pack().seq_len == 2048


@pytest.mark.slow
def test_fineweb_edu(run, tmp_path):
    write_parquet(tmp_path / "data/fineweb/0.parquet", [{"text": text} for text in prose(200)])
    classifier_folder(tmp_path / "edu", initializer_range=1.5)
    recipe = run("fineweb-edu", ("HuggingFaceFW/fineweb-edu-classifier", "edu"))
    scores = tokenmill.Corpus(recipe, filters=False, weights=False).column("edu")
    corpus = tokenmill.Corpus(recipe)
    assert 1 < len(corpus) + len(corpus.validation) == (scores > 2.5).sum() < 200
    assert len(corpus.pack())


def dclm(page):
    with suppress(LeftOut):
        return dclm_lines(page)


def test_dclm(run, tmp_path, pages):
    write_crawl(tmp_path, pages)
    fasttext_model(tmp_path / "fasttext_oh_eli5.bin")
    corpus = tokenmill.Corpus(run("dclm"))
    assert len(pages) / 4 < len(corpus) < len(pages) and corpus.column("hq").min() >= 0.018112
    edited = {dclm(page) for page in pages}
    assert 0.3 < np.mean([document.text in edited for document in corpus]) < 1  # some are cut too
    assert len(corpus.pack())


def test_olmo3(run, tmp_path, pages):
    (tmp_path / "data/pages").mkdir(parents=True)
    notice = "\n" + " ".join(prose(3))[:600]
    lines = "".join(json.dumps({"text": page + notice}) + "\n" for page in pages)
    (tmp_path / "data/pages/0.jsonl.zst").write_bytes(zstd.compress(lines.encode()))
    fasttext_model(tmp_path / "quality.bin")
    recipe = run("olmo3")
    stored = tokenmill.Corpus(recipe, filters=False, weights=False)
    assert sum(notice in document.text for document in stored) == 1
    tokenmill.export(recipe, "lines", format="jsonl")
    lines = (tmp_path / "lines/train-00000.jsonl").read_text("utf-8").splitlines()
    copies = Counter(json.loads(line)["text"] for line in lines)
    corpus = tokenmill.Corpus(recipe)
    by_score = [copies[corpus[int(index)].text] for index in np.argsort(corpus.column("score"))]
    assert set(by_score[: len(corpus) // 4]) == {0} and by_score[-1] == max(by_score) == 7


def test_starcoder2(run, tmp_path):
    files = [
        {"repo_name": f"me/r{n % 20}", "path": f"f{n}.py", "content": f"# me@mill.org\n{text}"}
        for n, text in enumerate(prose(200))
    ]
    write_parquet(tmp_path / "data/stack/0.parquet", files)
    recipe = run("starcoder2", more=f"add_token = {json.dumps(STARCODER)}")
    text = "".join(each.text for each in tokenmill.Corpus(recipe, filters=False, weights=False))
    assert text.count("<file_sep>") == 200 and 30 < text.count("<fim_middle>") < 70
    assert "me@mill.org" not in text
    assert tokenmill.Corpus(recipe).pack().account.method == "best-fit"


def test_smollm3(run, tmp_path):
    table = tomllib.loads((RECIPES / "smollm3.toml").read_text("utf-8"))
    for seed, source in enumerate(table["sources"]):
        write_jsonl(tmp_path / source["path"] / "0.jsonl", prose(60, seed))
    smaller = [
        (r'tokens = "(\d+)0B"', r'tokens = "\1k"'),
        (r'(?<=\.\d)B"', 'k"'),
        (r"(?m)^seq_len = (\d+)", lambda found: f"seq_len = {int(found[1]) // 64}"),
    ]
    schedule = tokenmill.schedule(run("smollm3", *smaller))
    assert [stage.seq_len for stage in schedule.stages] == [64, 64, 64, 512, 1024]
    for stage, shares in zip(
        schedule.stages, [(0.12, 0.03), (0.15, 0.1), (0.24, 0.13)], strict=False
    ):
        assert [stage.sources[name].share for name in ("code", "math")] == pytest.approx(
            shares, abs=0.002
        )


def test_tulu3(run, tmp_path):
    sources = tomllib.loads((RECIPES / "tulu3.toml").read_text("utf-8"))["sources"]
    assert sum(source.get("sample", 240) for source in sources) == 939_344
    question = "How many sacks of oats can the old mill by the river grind in one day?"
    write_jsonl(tmp_path / "benchmarks/a.jsonl", [{"question": question}])
    for source in sources:
        questions = [
            question,
            *(f"{source['path']} {n}?" for n in range(source.get("sample", 0) // 1000 + 2)),
        ]
        chats = [
            [{"role": "user", "content": each}, {"role": "assistant", "content": "Yes."}]
            for each in questions
        ]
        write_jsonl(tmp_path / source["path"] / "0.jsonl", [{"messages": chat} for chat in chats])
    more = f'chat_template = "chatml"\nadd_token = {json.dumps(CHATML)}'
    recipe = run("tulu3", (r"(?<=\d)_\d{3}\b", ""), more=more)
    tokenmill.export(recipe, "lines", format="jsonl")
    lines = (tmp_path / "lines/train-00000.jsonl").read_text("utf-8").splitlines()
    found = Counter(json.loads(line)["messages"][0]["content"].split()[0] for line in lines)
    assert found == {source["path"]: source.get("sample", 20_000) // 1000 for source in sources}
