"""Every `sh`, `python` and `toml` block of the manual is run, in reading order, in one folder."""

import csv
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, prose

import tokenmill
from tokenmill.sources.streams import zstd

PAGES = [
    "README.md",
    *(
        f"docs/{name}.md"
        for name in [
            "inputs",
            "chats",
            "tokenizers",
            "chunking",
            "curation",
            "packing",
            "trainers",
            "runs",
            "exports",
            "report",
            "format",
            "clusters",
        ]
    ),
]
BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.S | re.M)


def make_inputs(folder):
    for name in ("data", "books"):
        (folder / name).mkdir()
    lines = "".join(
        json.dumps({"text": text, "score": i % 10 / 10}) + "\n" for i, text in enumerate(prose(400))
    )
    (folder / "data" / "a.jsonl.zst").write_bytes(zstd.compress(lines.encode()))
    (folder / "books" / "a.txt").write_text(
        "".join(p.read_text("utf-8") for p in sorted(ROOT.glob("docs/*.md"))), "utf-8"
    )
    pairs = list(zip(prose(60, 1), prose(60, 2), strict=True))
    with (folder / "articles.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("title", "body"), *pairs])
    chats = (
        {"messages": [{"role": "user", "content": a}, {"role": "assistant", "content": b}]}
        for a, b in pairs
    )
    (folder / "chats.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))


def test_the_examples_run(real, tmp_path, monkeypatch):
    for module in ("torch", "transformers", "datasets", "numba", "pycld2"):
        pytest.importorskip(module)
    real("gpt2"), real("smollm2")
    make_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    for page in PAGES:
        for language, code in BLOCK.findall((ROOT / page).read_text("utf-8")):
            if language == "toml":
                Path(code.split()[1]).write_text(code)
            elif language == "python":
                exec(compile(code, page, "exec"), {})
            else:
                done = subprocess.run(["sh", "-ec", code], capture_output=True, text=True)
                assert done.returncode == 0, f"{page}:\n{code}\n{done.stderr}"


def test_no_page_with_an_example_is_left_out_and_every_link_leads_somewhere():
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = path.read_text("utf-8")
        assert not BLOCK.search(text) or str(path.relative_to(ROOT)) in PAGES
        for link in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (path.parent / link).exists(), f"{path.name}: {link}"


def test_every_public_name_has_an_example():
    pytest.importorskip("torch")
    public = [getattr(tokenmill, name) for name in dir(tokenmill) if name != "hf"]
    public += [getattr(tokenmill.hf, name) for name in tokenmill.hf.__all__]
    assert not [each for each in public if "\n\n    " not in inspect.getdoc(each)]
