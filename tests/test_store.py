"""The corpus on disk: repeatable, resumable, never stale, and checked."""

import json
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support import (
    ROOT,
    command,
    files_in,
    ids_of,
    prose,
    run_script,
    shard_times,
    texts_of,
    write_jsonl,
)

from tokenmill import Corpus, TokenmillError
from tokenmill.store.lock import locked


def test_any_number_of_workers_gives_the_same_files_in_source_order(build, tmp_path):
    texts = prose(400)
    path, suffix = write_jsonl(tmp_path / "a.jsonl", texts), "!"
    for workers in (1, 2, 11):
        corpus = build(
            path,
            f"out{workers}",
            workers=workers,
            part_bytes=5000,
            shard_tokens=900,
            template=lambda r: r["text"] + suffix,
        )
    assert len(shard_times(tmp_path / "out1")) > len(corpus.manifest["parts"]) >= 12
    assert (
        files_in(tmp_path / "out1") == files_in(tmp_path / "out2") == files_in(tmp_path / "out11")
    )
    assert texts_of(corpus) == [text + "!" for text in texts]


def test_a_document_larger_than_a_shard_is_stored_whole(corpus_of):
    texts = ["a", "word " * 500, "b"]
    assert texts_of(corpus_of(texts, shard_tokens=10)) == texts


def test_hashes_tell_documents_and_records_apart(corpus_of):
    a, b, again = corpus_of([{"text": "a", "id": 1}, "b", {"text": "a", "id": 2}])
    assert a.hash == again.hash != b.hash and a.record_hash == again.record_hash != b.record_hash
    assert (a.kind, a.mask, a.columns) == ("text", None, {})


def test_adding_a_file_tokenizes_only_it_and_removing_one_drops_its_shards(build, tmp_path):
    write_jsonl(tmp_path / "in" / "b.jsonl", ["b"])
    build(tmp_path / "in")
    before = shard_times(tmp_path / "out")
    write_jsonl(tmp_path / "in" / "a.jsonl", ["a"])
    assert texts_of(build(tmp_path / "in")) == ["a", "b"]
    assert before.items() < shard_times(tmp_path / "out").items()
    (tmp_path / "in" / "a.jsonl").unlink()
    assert texts_of(build(tmp_path / "in")) == ["b"]
    assert shard_times(tmp_path / "out") == before


def test_one_more_small_file_disturbs_one_run(build, tmp_path):
    for i in range(0, 600, 2):
        write_jsonl(tmp_path / "in" / f"{i}.jsonl", [str(i)])
    build(tmp_path / "in", part_bytes=40_000)
    before = shard_times(tmp_path / "out")
    write_jsonl(tmp_path / "in" / "101.jsonl", ["101"])
    corpus = build(tmp_path / "in", part_bytes=40_000)
    assert 5 < len(before) < 40 and len(before.items() - shard_times(tmp_path / "out").items()) <= 1
    assert corpus[51].origin == ("in", f"{tmp_path}/in/101.jsonl", 1) and len(corpus) == 301


def test_changed_inputs_and_settings_are_never_stale(build, bpe, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", ["a"])
    assert texts_of(build(path, template="{text}.")) == ["a."]
    assert texts_of(build(path, template="{text}!")) == ["a!"]
    write_jsonl(path, ["b"])
    assert texts_of(build(path, template="{text}!")) == ["b!"]
    before = shard_times(tmp_path / "out")
    build(path, template="{text}!", tokenizer=shutil.copytree(bpe, tmp_path / "moved"))
    assert shard_times(tmp_path / "out") == before


SCRIPT = """
import re, sys, tokenmill, helper
from functools import partial
SKIP = {"x", "y", "GLOBAL"}
class Joiner:
    def __init__(self, mark): self.mark = mark
    def __call__(self, text):
        from late import mark
        return text + self.mark + "METHOD" + mark()
def make(closed, joiner):
    return lambda r, default="DEFAULT": (
        joiner(helper.clean(r["text"])) + closed + default + min(SKIP) + re.escape("CODE"))
function = partial(make("CLOSURE", Joiner("STATE")))
corpus = tokenmill.build(
    "a.jsonl", "out", sys.argv[1], template=function, part_bytes=9, workers=int(sys.argv[2]))
print(corpus.tokenizer.decode(corpus[0].ids))
"""


def test_a_function_is_known_by_its_code_and_closure_in_a_script_with_no_main_guard(bpe, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", ["a", "b"])

    def run(word="", workers=1):
        helper = "def clean(text): return text + 'HELPER'"
        script, helper = (s.replace(word, word + "2") if word else s for s in (SCRIPT, helper))
        (tmp_path / "helper.py").write_text(helper)
        (tmp_path / "late.py").write_text(f"def mark(): return 'LATE{'2' * (word == 'LATE')}'")
        done = run_script(tmp_path / "script.py", script, bpe, workers, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert run(workers=2).startswith("aHELPERSTATEMETHODLATECLOSUREDEFAULTGLOBALCODE")
    before = shard_times(tmp_path / "out")
    run()
    assert shard_times(tmp_path / "out") == before
    shutil.copytree(tmp_path / "out", tmp_path / "kept")
    for word in ("HELPER", "LATE", "STATE", "METHOD", "CLOSURE", "DEFAULT", "GLOBAL", "CODE"):
        shutil.rmtree(tmp_path / "out")
        shutil.copytree(tmp_path / "kept", tmp_path / "out")
        assert f"{word}2" in run(word)


def test_overwrite_starts_afresh_and_removes_only_our_files(corpus_of, build, tmp_path):
    corpus_of(["a"])
    theirs = [
        tmp_path / "out" / name
        for name in ("notes.txt", "shards/mine.bin", "tokenizer/tokenizer.model")
    ]
    for path in theirs:
        path.write_text("mine")
    before = shard_times(tmp_path / "out")
    build(tmp_path / "records.jsonl", overwrite=True)
    assert len(before.items() & shard_times(tmp_path / "out").items()) == 1
    assert all(path.read_text() == "mine" for path in theirs)


@pytest.mark.parametrize(
    "name", ["manifest.json", "tokenizer/tokenizer.json", f"parts/{'a' * 32}.json"]
)
def test_someone_elses_file_is_never_replaced(name, corpus_of, tmp_path):
    write_jsonl(tmp_path / "out" / name, ["theirs"])
    with pytest.raises(TokenmillError, match="is not tokenmill's"):
        corpus_of(["a"], overwrite=True)
    assert "theirs" in (tmp_path / "out" / name).read_text()


def test_a_second_build_at_the_same_time_is_refused(corpus_of, tmp_path):
    with locked(str(tmp_path / "out")), pytest.raises(TokenmillError, match="Another build"):
        corpus_of(["a"])
    assert len(corpus_of(["a"])) == 1


def test_an_unfinished_corpus_does_not_open_and_keeps_its_work(build, tmp_path):
    write_jsonl(tmp_path / "in" / "a.jsonl", ["a"])
    (tmp_path / "in" / "b.jsonl").write_text("{oops")
    with pytest.raises(TokenmillError, match="line 1"):
        build(tmp_path / "in")
    with pytest.raises(TokenmillError, match="unfinished. Run the same `tokenmill build` again"):
        Corpus(tmp_path / "out")
    before = shard_times(tmp_path / "out")
    write_jsonl(tmp_path / "in" / "b.jsonl", ["b"])
    assert texts_of(build(tmp_path / "in")) == ["a", "b"]
    assert before.items() < shard_times(tmp_path / "out").items()


def test_opening_and_verify_catch_damage_and_building_mends_it(cli, corpus_of, build, tmp_path):
    corpus_of(prose(40), part_bytes=1000)
    sound = files_in(tmp_path / "out")
    assert "sound" in cli("verify", "out").out
    gone, short, flipped, *_ = (tmp_path / "out" / "shards").iterdir()
    flipped.write_bytes(bytes([flipped.read_bytes()[0] ^ 1]) + flipped.read_bytes()[1:])
    for damage, path in [(lambda: short.write_bytes(b"x"), short), (gone.unlink, gone)]:
        damage()
        with pytest.raises(TokenmillError, match=path.name):
            Corpus("out")
    message = cli("verify", "out", fails=True).err
    assert all(path.name in message for path in (gone, short, flipped))
    flipped.unlink()
    build(tmp_path / "records.jsonl", part_bytes=1000)
    assert files_in(tmp_path / "out") == sound


def start(tmp_path, bpe, output, **options):
    if not (tmp_path / "big.jsonl").exists():
        write_jsonl(tmp_path / "big.jsonl", prose(300) * 40)
    flags = [
        "--part-bytes",
        30_000,
        "--shard-tokens",
        4000,
        "--workers",
        2,
        "--engine",
        "reference",
    ]
    return subprocess.Popen(
        command("build", "big.jsonl", "-o", output, "--tokenizer", bpe, *flags),
        cwd=tmp_path,
        text=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
        **options,
    )


def wait_for_parts(process, folder, count):
    while process.poll() is None and len(list(folder.glob("parts/*.json"))) < count:
        time.sleep(0.003)
    assert process.poll() is None


def test_a_build_killed_at_random_moments_equals_an_unbroken_one(tmp_path, bpe):
    assert start(tmp_path, bpe, "whole").wait() == 0
    rng, out = random.Random(0), tmp_path / "out"
    for kill in (os.killpg, os.kill, os.killpg, os.kill, os.killpg):
        process = start(tmp_path, bpe, "out")
        wait_for_parts(process, out, len(list(out.glob("parts/*.json"))) + rng.randint(1, 8))
        time.sleep(rng.random() / 50)
        kill(process.pid, signal.SIGKILL)
        process.communicate(timeout=60)  # returns only once the orphaned workers have gone too
        assert not (out / "manifest.json").exists()
    assert start(tmp_path, bpe, "out").wait() == 0
    assert files_in(out) == files_in(tmp_path / "whole")


@pytest.mark.parametrize("parts", [0, 3])
def test_ctrl_c_gives_one_message_and_keeps_the_finished_work(parts, tmp_path, bpe):
    process = start(
        tmp_path, bpe, "out", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    if parts:
        wait_for_parts(process, tmp_path / "out", parts)
    else:  # while the workers are starting
        children = f"/proc/{process.pid}/task/{process.pid}/children"
        if not os.path.exists(children):
            process.kill()
            pytest.skip("needs Linux's list of a process's children")
        while len(open(children).read().split()) < 4:  # noqa: SIM115
            time.sleep(0.01)
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGINT)
    lines = process.communicate(timeout=60)[1].splitlines()
    assert len(lines) == 1, "\n".join(lines)
    assert "Interrupted" in lines[0] and process.returncode == 130
    assert len(list(tmp_path.glob("out/parts/*.json"))) >= parts


def test_a_full_disk_gives_one_message(tmp_path, bpe):
    import resource

    def limit():  # writes past it fail, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    write_jsonl(tmp_path / "in" / "a.jsonl", ["a"])
    write_jsonl(tmp_path / "in" / "b.jsonl", prose(300))
    build = command("build", "in", "-o", "out", "--tokenizer", bpe)
    done = subprocess.run(build, cwd=tmp_path, text=True, capture_output=True, preexec_fn=limit)
    (line,) = done.stderr.splitlines()
    assert "Cannot write" in line and done.returncode == 1
    assert len(shard_times(tmp_path / "out")) == 1


def test_a_dead_worker_gives_one_message(corpus_of):
    with pytest.raises(TokenmillError, match="A worker process died"):
        corpus_of(prose(40), template=lambda record: os._exit(1), workers=2, part_bytes=1000)


def test_an_input_that_changes_while_it_is_read_is_an_error(build, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", ["a"])
    with pytest.raises(TokenmillError, match="changed while"):
        build(path, template=lambda record: os.utime(path, (1, 1)) or "a")


def test_5000_shards_read_at_random_with_few_file_descriptors(corpus_of, tmp_path):
    corpus_of([str(i) for i in range(5000)], shard_tokens=1)
    assert len(shard_times(tmp_path / "out")) == 5000
    script = """
import random, resource, sys, tokenmill
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
corpus = tokenmill.Corpus(sys.argv[1])
kept = {i: corpus[i] for i in random.Random(0).sample(range(5000), 5000)}
assert all(corpus.tokenizer.decode(d.ids[:-1]) == str(i) for i, d in kept.items())
print(len(corpus.pack(1 << 16)[0]["offsets"]))
"""
    done = run_script(tmp_path / "read.py", script, tmp_path / "out")
    assert done.stdout == "5002\n", done.stderr


def test_a_pickled_corpus_reopens_unless_it_was_rebuilt(corpus_of):
    corpus = corpus_of(prose(200))
    pickled = pickle.dumps(corpus)
    assert len(pickled) < 1000 and ids_of(pickle.loads(pickled)) == ids_of(corpus)
    corpus_of(["other"])
    with pytest.raises(TokenmillError, match="rebuilt"):
        pickle.loads(pickled)


def test_a_later_format_is_refused(corpus_of, tmp_path):
    manifest = corpus_of(["a"]).manifest
    (tmp_path / "out" / "manifest.json").write_text(json.dumps(manifest | {"version": 2}))
    for action in (lambda: Corpus(tmp_path / "out"), lambda: corpus_of(["a"])):
        with pytest.raises(TokenmillError, match="Upgrade tokenmill"):
            action()


def test_the_first_format_still_opens(cli):
    """The fixture is never made again: it stands for what users have stored."""
    folder = ROOT / "tests" / "fixtures" / "corpus-v1"
    corpus = Corpus(folder)
    expected = json.loads((folder.parent / "corpus-v1.json").read_text("utf-8"))
    for document, fields in zip(corpus, expected, strict=True):
        assert corpus.tokenizer.decode(document.ids) == fields.pop("text")
        for name, value in fields.items():
            assert np.array_equal(getattr(document, name), value) or list(document.origin) == value
    cli("verify", folder)
    assert json.loads(cli("inspect", folder, "--json").out)["documents"] == len(expected)


def test_building_imports_neither_torch_nor_transformers_and_help_nothing_heavy(bpe, tmp_path):
    script = """
import contextlib, sys, tokenmill
from tokenmill.cli.main import main
with contextlib.suppress(SystemExit):
    main(["build", "--help"])
assert not {"numpy", "tokenizers", "pyarrow", "rich", "fsspec"} & set(sys.modules)
tokenmill.build(sys.argv[1], sys.argv[2], tokenizer=sys.argv[3]).pack(8)[0]
assert not {"torch", "transformers", "datasets", "ray"} & set(sys.modules)
"""
    path = write_jsonl(tmp_path / "a.jsonl", ["a"])
    done = subprocess.run(
        [sys.executable, "-c", script, path, tmp_path / "out", bpe], capture_output=True
    )
    assert done.returncode == 0, done.stderr
