"""A corpus's folder: whose files are replaced, locks, and damage."""

import pytest
from support import (
    files_in,
    prose,
    shard_times,
    texts_of,
    write_jsonl,
)

from tokenmill import Corpus, TokenmillError
from tokenmill.store.lock import locked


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
    with locked(str(tmp_path / "out")), pytest.raises(TokenmillError, match="Another run"):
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
