"""The scripts in examples/, run as they are."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, prose, public_data

pytest.importorskip("torch")
EXAMPLES = ROOT / "examples"


def run(folder, *command):
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],
        "OMP_NUM_THREADS": "1",
    }
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    done = subprocess.run(
        list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def losses(output):
    return [float(loss) for loss in re.findall(r"step \d+ loss (\S+)", output)]


def test_two_processes_stop_and_one_resumes_as_if_nothing_had_happened(corpus_of, tmp_path):
    corpus_of(prose(400))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [
        "torchrun",
        "--nproc-per-node",
        2,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        port,
    ]
    script = [EXAMPLES / "train_tiny.py", "out"]
    resumed = losses(run(tmp_path, *torchrun, *script, "a.pt", "--steps", 8))
    resumed += losses(run(tmp_path, "python", *script, "a.pt", "--steps", 16))
    unbroken = losses(run(tmp_path, "python", *script, "b.pt", "--steps", 16))
    assert len(resumed) == 16 and resumed[-1] < resumed[0] - 0.5
    assert resumed == pytest.approx(unbroken, abs=2e-3)


def books(folder):
    folder.mkdir()
    for name in ("pride_and_prejudice.txt", "udhr_en.txt"):
        shutil.copy(public_data(f"text/{name}"), folder)
    return folder


def test_from_books_to_a_model(tmp_path):
    found = losses(run(tmp_path, EXAMPLES / "books.sh", books(tmp_path / "books")))
    assert found[-1] < found[0] - 0.5
    assert len(json.loads((tmp_path / "chunks.json").read_text("utf-8"))) > 1000


def test_from_sharegpt_to_trl(real, tmp_path):
    pytest.importorskip("trl")
    output = run(
        tmp_path,
        EXAMPLES / "sharegpt.sh",
        public_data("chat/sharegpt_tools_en.json"),
        real("qwen3"),
        512,  # short rows, for speed
    )
    first, *_, last = map(float, re.search(r"losses (.*)", output)[1].split())
    assert last < first and "will be dropped" in (tmp_path / "report.html").read_text("utf-8")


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
