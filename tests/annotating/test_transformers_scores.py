"""A column from a transformers classifier, against the library called on one text at a time."""

import json
import shutil
import subprocess

import pytest
from mock_hub import environment, mock_hub
from support import command, prose, toml, write_jsonl
from tiny_scorers import MAX_LENGTH, classifier_folder

import tokenmill
from tokenmill import Corpus, TokenmillError

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow
TEXTS = [*prose(90), "a", " ".join(prose(40))]


def logits_of(folder, max_length=MAX_LENGTH):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    options = {"truncation": True, "max_length": max_length, "return_tensors": "pt"}
    with torch.no_grad():
        return torch.cat([model(**tokenizer(text, **options)).logits for text in TEXTS])


def close_to(expected):
    assert expected.std() > 0.01
    return pytest.approx(expected.tolist(), abs=1e-4)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def scores(corpus_of):
    corpus = corpus_of(TEXTS, part_bytes=8000)

    def scores(spelling, **options):
        tokenmill.annotate(corpus, columns={"s": f"transformers:{spelling}"}, **options)
        return corpus.column("s").tolist()

    return scores


def test_a_regression_head_gives_its_logit_on_any_number_of_workers(scores, tmp_path):
    folder = classifier_folder(tmp_path / "m")
    alone = scores(folder, workers=1)
    assert alone == close_to(logits_of(folder)[:, 0])
    assert scores(folder, overwrite=True) == scores(folder, workers=2, overwrite=True) == alone


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        (None, lambda logits: logits.softmax(1)),
        ("multi_label_classification", lambda logits: logits.sigmoid()),
        ("regression", lambda logits: logits),
    ],
)
def test_a_label_gives_what_the_model_was_trained_for(problem, expected, scores, tmp_path):
    labels = ("World", "Sci/Tech", "Sport")
    folder = classifier_folder(tmp_path / "m", labels=labels, problem_type=problem)
    assert scores(f"{folder}#Sci/Tech") == close_to(expected(logits_of(folder))[:, 1])
    for wrong in ("", "#Art"):
        with pytest.raises(TokenmillError, match="Its labels are World, Sci/Tech, Sport"):
            scores(f"{folder}{wrong}")


@pytest.mark.parametrize(
    ("model_type", "pad_id", "max_length"),
    [("roberta", 0, MAX_LENGTH - 1), ("gpt2", 0, MAX_LENGTH), ("gpt2", None, MAX_LENGTH)],
)
def test_padding_and_truncation_suit_the_model(model_type, pad_id, max_length, scores, tmp_path):
    folder = classifier_folder(tmp_path / "m", model_type=model_type, pad_token_id=pad_id)
    assert scores(folder) == close_to(logits_of(folder, max_length)[:, 0])


def test_a_folder_that_would_give_random_scores_is_refused(scores, tmp_path):
    folder = classifier_folder(tmp_path / "m")
    transformers.AutoModel.from_pretrained(folder).save_pretrained(folder)
    with pytest.raises(TokenmillError, match="is a BertModel, with no trained head"):
        scores(folder)
    edit_config(folder, architectures=None)
    with pytest.raises(TokenmillError, match="no trained weights for classifier.bias"):
        scores(folder)
    for path in classifier_folder(folder).glob("tokenizer*"):
        path.unlink()
    with pytest.raises(TokenmillError, match="has no tokenizer"):
        scores(folder)


def test_a_models_own_code_is_not_run(scores, tmp_path):
    folder = classifier_folder(tmp_path / "m")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    auto_map = {"AutoConfig": "own.Config", "AutoModelForSequenceClassification": "own.Model"}
    edit_config(folder, model_type="own", auto_map=auto_map)
    with pytest.raises(TokenmillError, match="needs code of its own"):
        scores(folder)
    assert not (tmp_path / "ran").exists()


def write_recipe(folder, tokenizer, spelling):
    write_jsonl(folder / "web.jsonl", TEXTS)
    table = {"tokenizer": str(tokenizer), "output": "out", "sources": [{"path": "web.jsonl"}]}
    (folder / "r.toml").write_text(toml(table | {"annotate": {"columns": {"s": spelling}}}))
    return folder / "r.toml"


def test_a_changed_folder_is_noticed_and_a_missing_one_is_not_needed(bpe, cli, tmp_path):
    recipe = write_recipe(tmp_path / "run", bpe, "transformers:model")
    folder = classifier_folder(recipe.parent / "model")
    cli("build", recipe)
    classifier_folder(folder / "checkpoint-9", seed=2)
    assert "0 of 1 shard read" in cli("annotate", recipe).out
    expected = logits_of(classifier_folder(folder, seed=1))[:, 0]
    assert "The column 's' was not made from" in cli("inspect", recipe, fails=True).err
    cli("annotate", recipe)
    shutil.rmtree(folder)
    assert Corpus(recipe).column("s").tolist() == close_to(expected)


def test_a_new_commit_on_the_hub_is_noticed(bpe, tmp_path):
    recipe = write_recipe(tmp_path, bpe, "transformers:lab/edu")
    first, second = (classifier_folder(tmp_path / f"m{seed}", seed) for seed in (0, 1))
    revisions = {"main": first}

    def run(*arguments, **variables):
        env = environment(hub, tmp_path / "home") | variables
        done = subprocess.run(command(*arguments), env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    with mock_hub({"lab/edu": revisions}) as hub:
        run("build", recipe)
        assert Corpus(recipe).column("s").tolist() == close_to(logits_of(first)[:, 0])
        assert "0 of 1 shard read" in run("annotate", recipe, HF_HUB_OFFLINE="1")
        revisions |= {"v2": second, "main": "v2"}
        run("annotate", recipe)
    assert Corpus(recipe).column("s").tolist() == close_to(logits_of(second)[:, 0])
