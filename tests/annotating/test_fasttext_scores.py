"""A column from a fastText model, and how a change to a model's file is noticed."""

import os
import shutil
import sys

import pytest
from support import prose, toml, write_jsonl
from tiny_scorers import SPAM, fasttext_model

import tokenmill
from tokenmill import Corpus, TokenmillError, fs
from tokenmill.annotating.scores.fasttext_file import read_header

fasttext = pytest.importorskip("fasttext")
TEXTS = [*prose(20, 5), SPAM, f"  The first line\r\n\n{SPAM}\u2028and the last\n", "unheard"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return [fasttext_model(folder / f"{seed}.bin", seed) for seed in (0, 1)]


def as_in_dclm(path, texts=TEXTS):
    model = fasttext.load_model(str(path))
    scores = []
    for text in texts:
        (label,), (probability,) = model.predict(" ".join(text.strip().splitlines()))
        scores.append(min(1, max(0, 1 - probability if label == "__label__cc" else probability)))
    return scores


@pytest.fixture
def recipe(models, bpe, tmp_path):
    folder = tmp_path / "take #1"
    write_jsonl(folder / "web.jsonl", TEXTS)
    shutil.copy(models[0], folder / "edu.bin")
    table = {
        "tokenizer": str(bpe),
        "output": "out",
        "annotate": {"columns": {"edu": "fasttext:edu.bin#__label__hq"}},
        "sources": [{"path": "web.jsonl", "where": ["edu>=0.5"]}],
    }
    (folder / "r.toml").write_text(toml(table))
    return folder / "r.toml"


def stored(recipe):
    return Corpus(recipe.parent / "out", filters=False).column("edu").tolist()


def test_the_scores_are_dclms_from_a_recipe_a_flag_and_python(recipe, models, cli):
    expected = as_in_dclm(models[0])
    assert expected[0] > 0.9 and expected[20] < 0.1
    cli("build", recipe)
    assert stored(recipe) == expected
    assert len(Corpus(recipe)) == sum(score >= 0.5 for score in expected)
    out = recipe.parent / "out"
    cli("annotate", out, "--column", "a=fasttext:take #1/edu.bin#__label__hq")
    fs.write("memory://models/edu.bin", models[0].read_bytes())
    tokenmill.annotate(out, columns={"b": "fasttext:memory://models/edu.bin#__label__hq"})
    corpus = Corpus(out, filters=False)
    assert corpus.column("a").tolist() == corpus.column("b").tolist() == expected


def test_any_number_of_workers_gives_the_same_scores(corpus_of, models):
    corpus = corpus_of(TEXTS, part_bytes=1000)
    tokenmill.annotate(corpus, columns={"edu": f"fasttext:{models[0]}#__label__hq"}, workers=2)
    assert corpus.column("edu").tolist() == as_in_dclm(models[0])


@pytest.mark.parametrize(
    ("labels", "loss"), [(("hq", "cc", "c#"), "hs"), (("hq", "cc"), "ova")], ids=["hs", "ova"]
)
def test_other_models_give_the_labels_own_probability(labels, loss, corpus_of, tmp_path):
    path = fasttext_model(tmp_path / "m.bin", labels=labels, loss=loss)
    texts, label = [*TEXTS[:21], "c#"], f"__label__{labels[-1]}"
    corpus = tokenmill.annotate(corpus_of(texts), columns={"p": f"fasttext:{path}#{label}"})
    model = fasttext.load_model(str(path))
    expected = [dict(zip(*model.predict(text, k=-1), strict=True)).get(label, 0) for text in texts]
    assert corpus.column("p").tolist() == [min(1, each) for each in expected]
    assert max(expected) > 0.5


def test_a_changed_model_is_refused_until_the_column_is_made_again(recipe, models, cli):
    cli("build", recipe)
    for command, model in (("annotate", models[1]), ("build", models[0])):
        shutil.copy(model, recipe.parent / "edu.bin")
        assert "Run `tokenmill annotate" in cli("inspect", recipe, fails=True).err
        cli(command, recipe)
        assert stored(recipe) == as_in_dclm(model) and len(Corpus(recipe))
    assert as_in_dclm(models[0]) != as_in_dclm(models[1])


def test_an_unchanged_model_is_not_loaded_and_training_needs_none(recipe, cli, monkeypatch):
    cli("build", recipe)
    count = len(Corpus(recipe))
    monkeypatch.setattr(fasttext, "load_model", None)
    os.utime(recipe.parent / "edu.bin", (1, 1))
    assert len(Corpus(recipe)) == count
    assert "0 of 1 shard read" in cli("annotate", recipe).out
    with monkeypatch.context() as patch:
        patch.setattr(fs, "checksum_at", None)  # the model is not even read
        assert len(Corpus(recipe)) == count
    (recipe.parent / "edu.bin").unlink()
    monkeypatch.setitem(sys.modules, "fasttext", None)
    moved = recipe.parent.rename(recipe.parent.with_name("elsewhere")) / "r.toml"
    assert len(Corpus(moved)) == count
    moved.write_text(moved.read_text().replace("__label__hq", "__label__cc"))
    with pytest.raises(TokenmillError, match="The column 'edu' was not made from"):
        Corpus(moved)


def test_a_model_is_not_loaded_for_the_sake_of_another_column(corpus_of, models, monkeypatch):
    columns = {"edu": f"fasttext:{models[0]}#__label__hq"}
    corpus = tokenmill.annotate(corpus_of(TEXTS), columns=columns)
    monkeypatch.setattr(fasttext, "load_model", None)
    tokenmill.annotate(corpus, columns=columns | {"size": lambda texts: list(map(len, texts))})
    assert corpus.column("size").tolist() == list(map(len, TEXTS))


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ("edu.bin", "needs a label. Its labels are __label__"),
        ("edu.bin#hq", "has no label 'hq'. Its labels are __label__"),
        ("gone.bin#__label__hq", "there is no file"),
        ("web.jsonl#__label__hq", "web.jsonl is not a fastText model"),
    ],
)
def test_a_mistake_is_reported_before_the_build(spelling, message, recipe, cli):
    recipe.write_text(recipe.read_text().replace("edu.bin#__label__hq", spelling))
    assert message in cli("build", recipe, fails=True).err
    assert not (recipe.parent / "out").exists()


def test_a_missing_library_is_named_with_its_extra(recipe, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "fasttext", None)
    assert "pip install 'tokenmill[fasttext]'" in cli("build", recipe, fails=True).err


@pytest.mark.parametrize("options", [None, {}, {"qnorm": True, "cutoff": 300}])
def test_the_header_has_the_librarys_labels_and_a_cut_file_is_refused(options, models, tmp_path):
    model, path = fasttext.load_model(str(models[0])), tmp_path / "m.ftz"
    if options is not None:
        model.quantize(**options)
    model.save_model(str(path))
    assert read_header(str(path)) == (model.get_labels(), True)
    whole = path.read_bytes()
    for size in (len(whole) - 1, len(whole) // 2, 120, 10):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="cut short"):
            read_header(str(path))
