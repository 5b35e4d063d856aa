"""`cut_repeats`, against a slow, obvious version."""

import json
import random
import shutil
import subprocess
import time

import pytest
from edited_recipe import write_recipe
from support import command, files_in, prose, shard_times, texts_of, write_jsonl

import tokenmill
from tokenmill import TokenmillError
from tokenmill.building import cutting, grouping, spool
from tokenmill.building.source_steps import StagedBuildTask
from tokenmill.edits import repeats
from tokenmill.report.inspection import inspect


def slow_cut(texts, size):
    """Cut each character whose bytes all lie in windows that have come, and ended, before."""
    first_seen = {}
    position = 0
    for text in texts:
        data = text.encode()
        is_cut = bytearray(len(data))
        for start in range(len(data) - size + 1):
            window = data[start : start + size]
            if first_seen.setdefault(window, position + start) + size <= position + start:
                is_cut[start : start + size] = b"\1" * size
        position += len(data)
        kept, at = [], 0
        for character in text:
            width = len(character.encode())
            kept += [] if all(is_cut[at : at + width]) else [character]
            at += width
        if "".join(kept).strip():
            yield "".join(kept)


def repetitive_texts(rng, size):
    alphabet = rng.choice(["ab", "abc \n", "aéè日本😀 ", "abcdefghijklmnopqrstuvwxyz    "])
    texts = ["".join(rng.choices(alphabet, k=3 * size))]
    for _ in range(rng.randint(5, 40)):
        text = ""
        for _ in range(rng.randint(1, 5)):
            earlier = rng.choice([*texts, text or texts[0]])
            start = rng.randrange(len(earlier))
            fresh = "".join(rng.choices(alphabet, k=rng.randint(1, size)))
            copied = earlier[start : start + rng.choice([size // 2, size - 1, size, 3 * size])]
            text += rng.choice([copied, copied, fresh, fresh[: rng.randint(1, 5)] * size])
        texts.append(text)
    return [text for text in texts if text.strip()]


@pytest.mark.parametrize("seed", range(40))
def test_it_equals_the_slow_version(corpus_of, monkeypatch, seed):
    rng = random.Random(seed)
    size = rng.choice([16, 17, 25, 40, 101])
    if seed % 4:  # so that small inputs have many blocks, ranges, chunks and slices
        monkeypatch.setattr(spool, "BLOCK_BYTES", rng.choice([600, 3000]))
        monkeypatch.setattr(cutting, "RANGE_ENTRIES", rng.choice([700, 10_000]))
        monkeypatch.setattr(repeats, "_CHUNK", rng.choice([128, 1000]))
        monkeypatch.setattr(repeats, "_ENTRIES_AT_ONCE", rng.choice([7, 10_000]))
    texts = repetitive_texts(rng, size)
    corpus = corpus_of(texts, cut_repeats=size, part_bytes=rng.choice([2000, 10**6]))
    assert texts_of(corpus) == list(slow_cut(texts, size))


def test_the_first_copy_stays_and_every_byte_is_accounted_for(corpus_of, tmp_path, caplog):
    notice = "All rights in this page are reserved by the mill's owners. "
    texts = [f"One. {notice}", f"Two! {notice}And more.", notice, "é" * 100, "short", "short"]
    corpus = corpus_of(texts, cut_repeats=40)
    expected = [texts[0], "Two!And more.", "é" * 20, "short", "short"]
    assert texts_of(corpus) == expected
    assert [document.origin.line for document in corpus] == [1, 2, 4, 5, 6]
    found = inspect([tmp_path / "out"])
    (account,) = found["edits"]
    assert (account["changed"], account["dropped"]) == (2, 1)
    assert account["removed"] == len("".join(texts).encode()) - len("".join(expected).encode())
    assert (found["records"], found["left_out"]) == (6, {"only_repeats": 1})
    assert [account["samples"][0][side] for side in ("before", "after")] == [texts[1], expected[1]]
    tokenmill.export(corpus, tmp_path / "lines", format="jsonl")
    lines = (tmp_path / "lines" / "train-00000.jsonl").read_text().splitlines()
    assert [json.loads(line)["text"] for line in lines] == expected
    assert not caplog.records


def test_sources_do_not_cut_each_other(build, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", prose(1) * 2)
    other = shutil.copy(path, tmp_path / "b.jsonl")
    sources = [tokenmill.Source(path, cut_repeats=50), tokenmill.Source(other, cut_repeats=50)]
    assert texts_of(build(sources)) == list(slow_cut(prose(1), 50)) * 2


def test_a_new_file_changes_the_files_after_it(build, tmp_path):
    texts = prose(30)
    write_jsonl(tmp_path / "in" / "b.jsonl", texts[:20])
    build(tmp_path / "in", cut_repeats=50)
    times = shard_times(tmp_path / "out")
    build(tmp_path / "in", cut_repeats=50)
    assert shard_times(tmp_path / "out") == times
    write_jsonl(tmp_path / "in" / "a.jsonl", texts[10:])
    assert texts_of(build(tmp_path / "in", cut_repeats=50)) == list(
        slow_cut(texts[10:] + texts[:20], 50)
    )


def test_a_selection_of_a_corpus_is_cut_after_its_filters(corpus_of, build):
    (text,) = slow_cut(prose(1), 50)
    raw = corpus_of([{"text": text, "ok": ok} for ok in (0, 1, 1)], keep="ok")
    cut = build(raw, "cut", where="ok==1", cut_repeats=50)
    assert [(each.text, each.origin.line) for each in cut] == [(text, 2)]


def test_a_bad_record_is_reported_at_its_line(build, tmp_path):
    path = tmp_path / "in.jsonl"
    path.write_text('{"text": "fine"}\n{"text": "\\ud800"}\n')
    with pytest.raises(TokenmillError, match="line 2: a lone surrogate"):
        build(path, cut_repeats=50)
    assert len(build(path, cut_repeats=50, on_error="skip")) == 1


def test_a_job_array_is_refused(corpus_of):
    with pytest.raises(TokenmillError, match="with --ray"):
        corpus_of(prose(3), cut_repeats=50, part_of="1/2")


def test_a_build_that_stops_at_any_stage_resumes_to_the_same_bytes(tmp_path, bpe, monkeypatch):
    monkeypatch.setattr(grouping, "_RANGE_BYTES", 10_000)
    recipe = write_recipe(tmp_path, bpe, 48)
    tokenmill.build(recipe, tmp_path / "whole", workers=1)
    run = StagedBuildTask.run
    steps = []

    def stop_at_every_ninth(task, item, advance):
        steps.append(getattr(item, "key", None))
        if len(steps) % 9 == 0:
            steps[-1] = None
            raise KeyboardInterrupt
        return run(task, item, advance)

    monkeypatch.setattr(StagedBuildTask, "run", stop_at_every_ninth)
    while not (tmp_path / "out" / "manifest.json").exists():
        try:
            tokenmill.build(recipe, tmp_path / "out", workers=1)
        except KeyboardInterrupt:
            assert not any(b"@b.org" in data for data in files_in(tmp_path / "out").values())
    done = list(filter(None, steps))
    assert len(done) == len(set(done)) > 60
    assert files_in(tmp_path / "out") == files_in(tmp_path / "whole")

    monkeypatch.setattr(StagedBuildTask, "run", run)
    for shard in sorted((tmp_path / "out" / "shards").iterdir())[::5]:
        shard.unlink()
    tokenmill.build(recipe, tmp_path / "out", workers=1)
    assert files_in(tmp_path / "out") == files_in(tmp_path / "whole")


def test_two_workers_that_are_killed_give_the_bytes_of_one(tmp_path, bpe):
    recipe = write_recipe(tmp_path, bpe, 800)
    tokenmill.build(recipe, tmp_path / "one", workers=1)
    arguments = command("build", recipe, "-o", tmp_path / "two", "--workers", 2)
    for receipts in (5, 60):
        with subprocess.Popen(
            arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as build:
            while len(list((tmp_path / "two" / "parts").glob("*.json"))) < receipts:
                assert build.poll() is None
                time.sleep(0.002)
            build.kill()
        assert not (tmp_path / "two" / "manifest.json").exists()
        time.sleep(0.3)  # for its workers to notice
    subprocess.run(arguments, check=True, capture_output=True)
    assert files_in(tmp_path / "two") == files_in(tmp_path / "one")
