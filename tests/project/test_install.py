"""The package as users get it: installed, with its names, and perhaps without an extra."""

import os
import re
import subprocess
import sys
import tomllib

import pytest
from manual import assert_shown, blocks, run, shell
from overlays import run_under
from packaging.requirements import Requirement
from support import ROOT, write_jsonl

from tokenmill.tokenizer.proto import read_model


def python(*arguments, **how):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **how)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["wheel", "git"])
def test_the_readmes_first_example_runs_outside_the_checkout(how, real, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    real("gpt2")
    install, *example = blocks("README.md")[:4]
    extras = re.fullmatch(r"\$ pip install '\.(\[.*\])'\n", install.code)[1]
    pip, url = ["-m", "pip", "-q", "--retries", 0], f"git+file://localhost{ROOT}"
    if how == "wheel":
        python(*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT)
        url = next(tmp_path.glob("*.whl"), ROOT).as_uri()
    elif not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    site = tmp_path / "site"
    done = python(*pip, "install", "--no-deps", "--target", site, f"tokenmill{extras} @ {url}")
    if done.returncode:
        pytest.skip(f"pip could not build the package: {done.stderr[-300:]}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("PATH", f"{site / 'bin'}:{os.environ['PATH']}")
    assert python("-c", "import tokenmill; print(tokenmill.__file__)").stdout.startswith(str(site))
    assert [block.language for block in example] == ["toml", "sh", "python"]
    for block in example:
        is_python = block.language == "python"
        output = python("-c", block.code, check=True).stdout if is_python else run(block)
        assert_shown(block.shown, output)
    shell("tokenmill inspect corpus --html report.html")  # which needs the package's data files
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("extra", "module", "call"),
    [
        ("torch", "torch", "tokenmill.Loader"),
        ("datasets", "datasets", "tokenmill.build('hf:a/b', 'out', tok)"),
        ("ray", "ray", "tokenmill.build('a.jsonl', 'out', tok, ray='local')"),
        ("s3", "s3fs", "tokenmill.build('s3://bucket/a.jsonl', 'out', tok)"),
    ],
)
def test_a_missing_extra_names_its_install_command(extra, module, call, bpe, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", ["a"])
    script = f"import sys, tokenmill; sys.modules[{module!r}] = None; tok = {str(bpe)!r}; {call}"
    last = python("-c", script, cwd=tmp_path).stderr.splitlines()[-1]
    assert "TokenmillError" in last and f"pip install 'tokenmill[{extra}]'" in last


@pytest.mark.parametrize(
    ("system", "machine", "version", "expected"),
    [
        ("linux", "x86_64", "3.13", ["numba", "pycld2"]),
        ("darwin", "arm64", "3.11", ["numba", "pycld2"]),
        ("linux", "x86_64", "3.14", ["numba"]),
        ("linux", "aarch64", "3.12", ["numba"]),
        ("darwin", "x86_64", "3.13", ["numba"]),
        ("darwin", "x86_64", "3.14", []),
    ],
)
def test_the_curate_extra_asks_only_for_what_has_a_wheel(system, machine, version, expected):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    where = {"sys_platform": system, "platform_machine": machine, "python_version": version}
    wanted = map(Requirement, project["optional-dependencies"]["curate"])
    assert [each.name for each in wanted if each.marker.evaluate(where)] == expected


def test_our_schema_reads_a_model_as_sentencepieces_own_does(spm):
    theirs = pytest.importorskip("sentencepiece.sentencepiece_model_pb2")
    expected, ours = theirs.ModelProto.FromString(spm.read_bytes()), read_model(spm.read_bytes())
    assert theirs.ModelProto.FromString(ours.SerializeToString()) == expected
    pairs = [(ours.trainer_spec, expected.trainer_spec), (ours.pieces[5], expected.pieces[5])]
    for one, other in [*pairs, (ours.normalizer_spec, expected.normalizer_spec)]:
        for field in one.DESCRIPTOR.fields:
            own = other.DESCRIPTOR.fields_by_name[field.name]
            assert (field.number, field.default_value) == (own.number, own.default_value)


@pytest.mark.slow
def test_a_model_loads_trains_and_masks_with_year_old_protobuf_and_sentencepiece():
    tests = [
        "tests/tokenizer/test_exact.py",
        "tests/tokenizer_training",
        "-k",
        "sentencepiece or spm",
    ]
    assert " passed" in run_under("old-protobuf", "-m", "pytest", "-q", *tests, cwd=ROOT)
