"""An export's folder under kills, retries and rivals."""

import itertools
import os
import shutil

import pytest
from support import files_in, prose

import tokenmill
from tokenmill import TokenmillError
from tokenmill.exports.staging import staged

BESIDE = (".tokenmill-export", "export.json", "tokenizer")

STEPS = ("replace", "rename", "link", "symlink", "unlink", "rmdir", "mkdir")


def visible(folder):
    return {name: data for name, data in files_in(folder).items() if not name.startswith(".")}


def killed_at(step, action):
    """Runs the action in a child that dies before that change to a folder. False if it ended."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, 9)
        return status == 9
    try:
        count = itertools.count()

        def dying(function):
            return lambda *a, **k: os._exit(9) if next(count) == step else function(*a, **k)

        for name in STEPS:
            setattr(os, name, dying(getattr(os, name)))
        action()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("first", "second"),
    [(None, "megatron"), ("megatron", "megatron"), ("datatrove", "llmc"), ("llmc", "datatrove")],
)
def test_killed_at_any_step_it_is_the_old_export_or_the_new(first, second, corpus_of, tmp_path):
    corpus, folder = corpus_of(prose(40)), tmp_path / "x"

    def export(format, seed):
        tokenmill.export(corpus, folder, format, validation=0.3, seed=seed, overwrite=True)

    def start():
        shutil.rmtree(folder, ignore_errors=True)
        if first:
            export(first, 0)
            (folder / "notes.txt").write_text("mine")

    start()
    old = visible(folder)
    export(second, 1)
    new, whole, seen = visible(folder), files_in(folder), []
    stride = 3 if "datatrove" in (first, second) else 1  # its many files make many like steps
    for step in itertools.count(0, stride):
        start()
        if not killed_at(step, lambda: export(second, 1)):
            break
        assert visible(folder) in (old, new), step
        seen.append(visible(folder) == new)
        export(second, 1)
        assert files_in(folder) == whole and not list(folder.glob(".tokenmill-swap"))
    assert seen == sorted(seen) and set(seen) == {False, True}


@pytest.mark.parametrize("exists", [False, True])
def test_a_second_export_at_the_same_time_is_refused(exists, corpus_of, tmp_path):
    corpus = corpus_of(["a"])
    if exists:
        (tmp_path / "x").mkdir()
    with staged(str(tmp_path / "x"), overwrite=False, key="") as destination:
        destination.write("first.bin", b"first")
        with pytest.raises(TokenmillError, match="Another export"):
            tokenmill.export(corpus, tmp_path / "x", "nanogpt", overwrite=True)
    assert sorted(os.listdir(tmp_path / "x")) == [".tokenmill-export", "first.bin"]
    assert not list(tmp_path.glob(".tokenmill*"))


@pytest.mark.parametrize("inside", ["", "x"])
def test_what_the_release_left_is_cleared_whatever_its_pid(inside, corpus_of, tmp_path):
    left = tmp_path / inside / f".tokenmill-x.{os.getpid()}.tmp"
    left.mkdir(parents=True)
    (left / "train.bin").write_text("half")
    tokenmill.export(corpus_of(["a"]), tmp_path / "x", "nanogpt")
    assert set(os.listdir(tmp_path / "x")) == {*BESIDE, "train.bin"}
    assert not left.exists()


@pytest.mark.parametrize("lacking", ["link", "symlink"])
def test_overwriting_works_on_a_file_system_without_links(
    lacking, corpus_of, tmp_path, monkeypatch
):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, lacking, refuse)
    for format in ("datatrove", "nanogpt"):
        tokenmill.export(
            corpus_of(prose(40)), tmp_path / "x", format, validation=0.3, overwrite=True
        )
    assert set(os.listdir(tmp_path / "x")) == {*BESIDE, "train.bin", "val.bin"}
