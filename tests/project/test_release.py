"""What release 56426dc wrote and offered, which every later one must keep."""

import json
import shutil

import golden
import pytest
from support import shard_times

from tokenmill import Corpus
from tokenmill.store import manifest

STORED = golden.FOLDER / "corpus"


def saved(name):
    return json.loads((golden.FOLDER / name).read_text("utf-8"))


def shards_of(folder):
    parts = Corpus(folder).manifest["parts"]
    names = [shard["name"] for part in parts for shard in part["shards"]]
    return [(name, (folder / "shards" / name).read_bytes()) for name in names]


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_build_writes_the_bytes_that_the_release_wrote(engine, tmp_path):
    corpus = golden.build(tmp_path, engine=engine)
    assert shards_of(tmp_path) == shards_of(STORED)
    assert golden.facts(corpus) == saved("facts.json")
    assert corpus.manifest["tokenizer"]["files"] == Corpus(STORED).manifest["tokenizer"]["files"]


def test_the_releases_corpus_gives_the_same_hashes_and_splits(cli):
    assert golden.facts(Corpus(STORED)) == saved("facts.json")
    assert "is sound" in cli("verify", STORED).out


def test_building_over_the_releases_corpus_reuses_every_part(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "out")
    before = shard_times(folder)
    corpus = golden.build(folder)
    assert shard_times(folder) == before
    assert golden.facts(corpus) == saved("facts.json")


def test_every_flag_of_the_release_takes_what_it_took():
    now = golden.flags()
    for flag, then in saved("flags.json").items():
        assert (now[flag]["values"], now[flag]["repeats"]) == (then["values"], then["repeats"]), (
            flag
        )
        assert set(then["choices"]) <= set(now[flag]["choices"]), flag
    required = {flag for flag, then in saved("flags.json").items() if then["required"]}
    new_commands = ("tokenmill step ",)
    asked = {flag for flag in now if now[flag]["required"] and not flag.startswith(new_commands)}
    assert asked <= required


def test_every_function_of_the_release_takes_what_it_took():
    pytest.importorskip("torch")
    now = golden.signatures()
    for name, parameters in saved("signatures.json").items():
        for place, parameter in enumerate(parameters):
            if parameter[1] == "KEYWORD_ONLY":
                assert parameter in now[name], name
            elif parameter[1] != "VAR_KEYWORD":
                assert now[name][place] == parameter, name


def test_the_releases_corpus_outlives_a_higher_format_version(tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "LATEST_VERSION", manifest.LATEST_VERSION + 1)
    folder = shutil.copytree(STORED, tmp_path / "out")
    before = shard_times(folder)
    assert golden.facts(Corpus(folder)) == saved("facts.json")
    assert golden.build(folder).manifest["version"] == 1
    assert shard_times(folder) == before


@pytest.mark.parametrize("finished", [True, False])
def test_further_keys_in_a_manifest_or_receipt_do_no_harm(finished, tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "out")
    for path in [folder / "manifest.json", *(folder / "parts").iterdir()]:
        content = json.loads(path.read_text())
        for entry in [content, *content.get("parts", ()), *content.get("sources", ())]:
            entry["later"] = 1
        path.write_text(json.dumps(content))
    assert golden.facts(Corpus(folder)) == saved("facts.json")
    if not finished:
        (folder / "manifest.json").unlink()
    before = shard_times(folder)
    assert all(part["later"] == 1 for part in golden.build(folder).manifest["parts"])
    assert shard_times(folder) == before
