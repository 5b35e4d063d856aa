"""The scripts in examples/, run as they are."""

import json
import os
import re
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import ROOT, prose, public_data, write_jsonl
from two_processes import on_two_processes

import tokenmill

pytest.importorskip("torch")
pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples"


def run(folder, *command):
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],
        "ACCELERATE_USE_CPU": "true",
    }
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    done = subprocess.run(
        list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.fixture
def run_here(tmp_path, monkeypatch, capsys):
    """In this process, since a new one spends longer importing torch than training."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run_here(*command):
        monkeypatch.setattr(sys, "argv", list(map(str, command)))
        capsys.readouterr()
        with mock.patch.dict(os.environ):  # trainers write to it
            runpy.run_path(sys.argv[0])
        return capsys.readouterr().out

    return run_here


def losses(output):
    return [float(loss) for loss in re.findall(r"step \d+ loss (\S+)", output)]


@pytest.mark.parametrize("name", ["tiny", "with_accelerate", "with_lightning"])
def test_two_processes_stop_and_one_resumes_as_if_nothing_had_happened(
    name, corpus_of, tmp_path, run_here
):
    corpus_of(prose(400))
    script = [EXAMPLES / f"train_{name}.py", "out"]
    stop = "--steps" if name == "tiny" else "--stop-at"
    unbroken = losses(run_here(*script, "b.pt", stop, 12))  # first, so the ranks share its imports
    if name == "with_lightning":  # it starts the second process itself
        first = run(tmp_path, "python", *script, "a.pt", "--devices", 2, stop, 6)
    else:
        first, _ = on_two_processes(lambda: run_here(*script, "a.pt", stop, 6))
    resumed = losses(first) + losses(run_here(*script, "a.pt", stop, 12))
    assert len(resumed) == 12 and resumed[-1] < resumed[0] - 0.5
    assert resumed == pytest.approx(unbroken, abs=2e-3)


def test_the_trainer_stops_and_resumes_as_if_nothing_had_happened(corpus_of, run_here):
    corpus_of(prose(400))
    script = [EXAMPLES / "train_with_trainer.py", "out"]
    resumed = losses(run_here(*script, "a", "--stop-at", 3))
    resumed += losses(run_here(*script, "a"))
    assert len(resumed) == 8 and resumed[-1] < resumed[0] - 0.2
    assert resumed == pytest.approx(losses(run_here(*script, "b")), abs=2e-3)


def books(folder):
    folder.mkdir()
    for name in ("pride_and_prejudice.txt", "udhr_en.txt"):
        shutil.copy(public_data(f"text/{name}"), folder)
    return folder


def test_from_books_to_a_model(tmp_path):
    found = losses(run(tmp_path, EXAMPLES / "books.sh", books(tmp_path / "books")))
    assert found[-1] < found[0] - 0.5
    assert len(json.loads((tmp_path / "chunks.json").read_text("utf-8"))) > 1000


def test_from_sharegpt_to_trl(real, live, tmp_path):
    """It has Qwen 3's template over a tiny vocabulary, as the real one makes every step slow."""
    pytest.importorskip("trl")
    template = (real("qwen3") / "chat_template.jinja").read_text("utf-8")
    live.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    (tmp_path / "tok").mkdir()
    live.save(str(tmp_path / "tok" / "tokenizer.json"))
    config = {"eos_token": "<|im_end|>", "chat_template": template}
    (tmp_path / "tok" / "tokenizer_config.json").write_text(json.dumps(config))
    output = run(
        tmp_path,
        EXAMPLES / "sharegpt.sh",
        public_data("chat/sharegpt_tools_en.json"),
        "tok",
        1024,  # short rows, for speed
    )
    first, *_, last = map(float, re.search(r"losses (.*)", output)[1].split())
    assert last < first and "windows" in (tmp_path / "report.html").read_text("utf-8")
    corpus = tokenmill.Corpus(tmp_path / "sft")
    exported = pq.read_table(list((tmp_path / "sft-parquet").glob("train-*.parquet")))
    lengths = [length for row in exported["seq_lengths"].to_pylist() for length in row]
    assert sorted(lengths) == sorted(corpus.lengths.tolist())


def test_from_a_recipe_to_megatron(real, tmp_path):
    real("gpt2")
    books(tmp_path / "books")
    (tmp_path / "web").mkdir()
    for copy in ("a", "b"):
        shutil.copy(public_data("text/c4_demo.jsonl"), tmp_path / "web" / f"{copy}.jsonl")
    shutil.copy(public_data("chat/gsm8k_test.jsonl"), tmp_path / "math.jsonl")
    shutil.copy(EXAMPLES / "mix.toml", tmp_path)
    output = run(tmp_path, EXAMPLES / "mix.sh")
    assert re.search(r"web +(59|60)\.\d%", output) and "300 documents: duplicates" in output
    for split in ("train", "validation"):
        assert np.fromfile(tmp_path / "megatron" / f"{split}.bin", np.uint16)[-1] == 50256


def test_a_column_from_a_classifier(real, corpus_of, cli):
    real("gpt2")  # skips if there is no model hub
    pytest.importorskip("transformers")
    corpus = corpus_of(["A wonderful, moving film.", "Dull and far too long. " * 400])
    cli("annotate", "out", "--column", f"cheer={EXAMPLES}/classifier.py:score")
    assert corpus.column("cheer").tolist() == pytest.approx([1, 0], abs=0.05)
    model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    cli("annotate", "out", "--column", f"same=transformers:{model}#POSITIVE")
    assert corpus.column("same") == pytest.approx(corpus.column("cheer"), abs=1e-5)


def test_stages_stop_and_resume_without_a_document(bpe, cli, tmp_path, run_here):
    pytest.importorskip("transformers")
    recipe = f'tokenizer = "{bpe}"\noutput = "c"\nschedule.seq_len = 64\n'
    for number, name in enumerate("ab"):
        write_jsonl(tmp_path / f"{name}.jsonl", prose(150, number))
        recipe += f'[[sources]]\npath = "{name}.jsonl"\n'
        recipe += f"[[stages]]\ntokens = 2048\nweights = {{a = 1, b = {number}}}\n"
    (tmp_path / "r.toml").write_text(recipe)
    cli("build", "r.toml")

    def steps(*arguments):
        output = run_here(EXAMPLES / "train_in_stages.py", "r.toml", *arguments)
        lines = re.findall(r"step (.+) loss (.+) trained (.+) ids (.+)", output)
        return np.array(lines, float)

    whole = steps("whole.pt")
    first = steps("stopped.pt", "--stop-at", 10)
    pieces = json.loads(cli("step", "r.toml", 12, "--batch-size", 4, "--json").out)["rows"]
    bad = next(d for row in pieces for d in row["documents"] if d["length"] > 5)
    resumed = np.concatenate([first, steps("stopped.pt", "--exclude", bad["hash"])])
    assert len(whole) == 16 and resumed[:, [0, 3]].tolist() == whole[:, [0, 3]].tolist()
    assert resumed[12, 2] <= whole[12, 2] - bad["length"] + 1
    changed = np.flatnonzero(resumed[:, 2] != whole[:, 2])
    assert len(changed) <= 3 and resumed[: changed[0]].tolist() == whole[: changed[0]].tolist()


def test_new_embeddings_start_from_the_old(bpe, cli, tmp_path, run_here):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=520, num_hidden_layers=1, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained("base")
    write_jsonl(tmp_path / "a.jsonl", ["мельница крутится"] * 5)
    cli("tokenizer", "train", "a.jsonl", "-o", "tok", "--extend", bpe, "--add", 9)
    run_here(EXAMPLES / "grow_embeddings.py", "base", "tok", "grown")
    old, new = map(transformers.AutoModelForCausalLM.from_pretrained, ("base", "grown"))
    parts = json.loads((tmp_path / "tok" / "new_tokens.json").read_bytes())["528"]
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        before, after = old.state_dict()[name], new.state_dict()[name]
        assert len(after) == 529 and after[:520].equal(before)
        assert after[528].allclose(before[parts].mean(dim=0))
