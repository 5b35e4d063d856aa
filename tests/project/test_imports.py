"""What is imported, and when."""

import subprocess
import sys

import pytest
from support import prose, write_jsonl

import tokenmill


def test_building_imports_neither_torch_nor_transformers_and_help_nothing_heavy(bpe, tmp_path):
    script = """
import contextlib, sys, tokenmill
from tokenmill.cli.main import main
with contextlib.suppress(SystemExit):
    main(["build", "--help"])
assert not {"numpy", "tokenizers", "pyarrow", "rich", "fsspec"} & set(sys.modules)
tokenmill.build(sys.argv[1], sys.argv[2], tokenizer=sys.argv[3]).pack(8)[0]
assert not {"torch", "transformers", "datasets", "ray", "pyarrow"} & set(sys.modules)
"""
    path = write_jsonl(tmp_path / "a.jsonl", ["a"])
    done = subprocess.run(
        [sys.executable, "-c", script, path, tmp_path / "out", bpe], capture_output=True
    )
    assert done.returncode == 0, done.stderr


_READ = """
import sys
libraries = ("tokenizers", "sentencepiece", "jinja2", "gigatoken", "tokie")
sys.modules.update(dict.fromkeys(libraries))  # importing any of them now fails
import tokenmill
path, out = sys.argv[1:]
rows = tokenmill.Corpus(path).shuffle().pack(8)
rows.save(f"{out}/saved.rows")
saved = tokenmill.load_rows(f"{out}/saved.rows")
run = tokenmill.schedule(path, [{"tokens": 64}], seq_len=8)
rows[0], saved[0], run[0], tokenmill.mix([rows, saved], [1, 1])[0]
"""
_EXPORT = """
from tokenmill.cli.main import main
for name in ("megatron", "nanogpt", "llmc", "olmo", "parquet"):
    assert main(["export", path, "-o", f"{out}/{name}", "--format", name]) == 0
"""
_FEED = "next(iter(tokenmill.Loader(run, 2)))"


@pytest.mark.parametrize(
    "use",
    [pytest.param(_EXPORT, id="export"), pytest.param(_FEED, id="feed", marks=pytest.mark.slow)],
)
def test_using_a_corpus_imports_no_tokenizer_library(use, bpe, tmp_path):
    if use == _FEED:
        pytest.importorskip("torch")
    corpus = tmp_path / "corpus"
    tokenmill.build(write_jsonl(tmp_path / "a.jsonl", prose(20)), corpus, tokenizer=bpe)
    done = subprocess.run(
        [sys.executable, "-c", _READ + use, corpus, tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
