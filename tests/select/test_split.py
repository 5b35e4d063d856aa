"""With no option given, nothing in validation data has been trained on."""

import itertools
import json
import pickle
import random
import re
import shutil
from collections import defaultdict

import golden
import numpy as np
import pytest
from chatting import chat
from support import ids_of, prose, public_data, texts_of, write_jsonl

import tokenmill
from tokenmill import Corpus, TokenmillError
from tokenmill.cli.main import main
from tokenmill.dedup.groups import _joined


def answers(prompts, each):
    return [chat(f"task {p}", f"answer {a}", task=p) for p in range(prompts) for a in range(each)]


def test_no_prompt_is_on_both_sides_by_any_route(chats, tmp_path):
    corpus = chats(*answers(60, 10), keep="task")
    training, validation = corpus.split(0.2)
    assert 60 <= len(validation) <= 200
    assert not set(training.column("task")) & set(validation.column("task"))
    assert ids_of(pickle.loads(pickle.dumps(validation))) == ids_of(validation)
    tokenmill.export(corpus, tmp_path / "x", "jsonl", validation=0.2, columns=["task"])
    lines = (tmp_path / "x" / "validation-00000.jsonl").read_text().splitlines()
    assert [json.loads(line)["task"] for line in lines] == validation.column("task").tolist()
    assert len(set(corpus.split(0.2, by="record")[1].column("task"))) > 40


def test_chats_of_the_first_release_are_grouped_by_their_prompts_ids(chats, tmp_path):
    chats(*answers(30, 5), keep="task")
    path = tmp_path / "out" / "manifest.json"
    manifest = json.loads(path.read_text())
    for part in manifest["parts"]:
        del part["behaviour"]
    path.write_text(json.dumps(manifest))
    shutil.rmtree(tmp_path / "out" / "prompts")
    training, validation = Corpus(tmp_path / "out").split(0.3)
    assert len(validation) and not set(training.column("task")) & set(validation.column("task"))
    assert len(Corpus(golden.FOLDER / "corpus").split(0.5)[1])


def test_groups_that_spoil_the_share_are_refused(chats):
    corpus = chats(*answers(1, 200), *(chat(f"other {i}", "A") for i in range(200)))
    refusals = 0
    for seed in range(12):
        try:
            assert len(corpus.split(0.25, seed)[1]) < 100
        except TokenmillError as error:
            assert "One such group has 200 records" in str(error)
            refusals += 1
    assert 0 < refusals < 12
    with pytest.raises(TokenmillError, match="200 of the 230 records"):
        corpus[:230].split(0.25)
    with pytest.raises(TokenmillError, match='only 1 such group.*by="record"'):
        corpus[:200].split(0.25)


def test_no_near_duplicate_is_on_both_sides(corpus_of):
    """Overlapping passages form chains, in which similar documents have different leaders."""
    pytest.importorskip("numba")
    rng = random.Random(0)
    books = [[f"w{rng.randrange(10**6)}" for _ in range(200)] for _ in range(30)]
    passages = [book[start : start + 120] for book in books for start in range(0, 80, 10)]
    rng.shuffle(passages)
    corpus = corpus_of([" ".join(words) for words in passages])
    tokenmill.annotate(corpus, near_duplicates=True)

    def grams(text):
        words = text.split()
        return {tuple(words[i : i + 5]) for i in range(len(words) - 4)}

    def leaks(**options):
        sides = [list(map(grams, texts_of(side))) for side in corpus.split(0.3, **options)]
        assert all(sides)
        return sum(len(a & b) >= 0.72 * len(a | b) for a, b in itertools.product(*sides))

    assert leaks(by="record") and not leaks() and not leaks(by="near") and not leaks(seed=1)


def test_corpora_are_compared_all_or_none(build):
    pytest.importorskip("numba")
    signed, other = (build(prose(9, seed), f"c{seed}", records=True) for seed in range(2))
    tokenmill.annotate(signed, near_duplicates=True)
    with pytest.raises(TokenmillError, match="annotate .*c1 --near-duplicates"):
        tokenmill.mix([signed, other]).split(0.3)


def test_text_without_duplicates_is_split_as_by_record(corpus_of):
    corpus = corpus_of(prose(60))
    assert ids_of(corpus.split(0.3)[1]) == ids_of(corpus.split(0.3, by="record")[1])


@pytest.mark.parametrize("seed", range(5))
def test_joining_in_batches_gives_the_connected_components(seed):
    links = np.random.default_rng(seed).integers(0, 40, (30, 2))
    roots = np.arange(40)
    for batch in np.split(links, 5):
        roots = _joined(roots, *batch.T)
    slow = list(range(40))
    for one, other in links.tolist():
        low, high = sorted((slow[one], slow[other]))
        slow = [low if root == high else root for root in slow]
    assert roots.tolist() == slow


def test_a_loader_state_from_the_old_split_says_how_to_resume(chats):
    pytest.importorskip("torch")

    corpus = chats(*answers(20, 3))

    def loader(**options):
        return tokenmill.Loader(corpus.split(0.3, **options)[0].pack(256), batch_size=2)

    state = loader(by="record").state_dict()
    with pytest.raises(TokenmillError, match='pass by="record"'):
        loader().load_state_dict(state)


def test_no_near_duplicate_of_a_real_page_is_on_both_sides(build):
    """Several extractors' texts of one page are natural near-duplicates."""
    pytest.importorskip("numba")
    corpus = build(public_data("text/pages.jsonl.xz"), keep="page")
    tokenmill.annotate(corpus, near_duplicates=True)

    def grams_by_page(side):
        pages = defaultdict(list)
        for document in side:
            words = re.findall(r"\w+", document.text.lower())
            grams = {tuple(words[i : i + 5]) for i in range(len(words) - 4)}
            pages[document.columns["page"]] += [grams] if grams else []
        return pages

    def leaked(**options):
        training, validation = map(grams_by_page, corpus.split(0.25, **options))
        return [
            any(len(a & b) >= 0.72 * len(a | b) for b in training[page])
            for page, texts in validation.items()
            for a in texts
        ]

    old, new = leaked(by="record"), leaked()
    assert sum(old) > 100 and len(new) > 100 and not any(new)


def books_recipe(tmp_path, bpe, path, more=""):
    text = f'tokenizer = "{bpe}"\noutput = "out"\nvalidation = 0.05\n'
    (tmp_path / "r.toml").write_text(f'{text}[[sources]]\nname = "books"\npath = "{path}"\n{more}')
    return tmp_path / "r.toml"


def test_one_of_two_books_is_not_held_out_and_the_advice_works(tmp_path, bpe, build, capsys):
    books = write_jsonl(tmp_path / "two.jsonl", [" ".join(prose(3000, seed)) for seed in (0, 1)])
    with pytest.raises(TokenmillError, match=r"hold out \d\d% of the tokens of source 'books'"):
        len(tokenmill.build(books_recipe(tmp_path, bpe, books)))
    assert len(tokenmill.build(books_recipe(tmp_path, bpe, books, "validation = 0"))) == 2

    whole = build(books, "whole")
    seed = next(seed for seed in range(999) if len(whole.split(0.05, seed, by="record")[1]) == 1)
    with pytest.raises(TokenmillError, match="of the tokens of the corpus"):
        whole.split(0.05, seed)

    chunks = tmp_path / "chunks.jsonl"
    main(["chunk", str(books), "-o", str(chunks), "--tokenizer", str(bpe), "--max-tokens", "256"])
    main(["build", str(books_recipe(tmp_path, bpe, chunks)), "--overwrite"])
    validation = Corpus(tmp_path / "out").validation
    tokens = validation.lengths.sum()
    assert 0.02 < tokens / whole.lengths.sum() < 0.1
    shown = f"Validation books: {len(validation)} documents, {tokens:,} tokens"
    assert shown in capsys.readouterr().out


def test_a_source_that_can_give_no_validation_data_is_named(tmp_path, bpe, caplog):
    book = write_jsonl(tmp_path / "one.jsonl", prose(1))
    assert len(tokenmill.build(books_recipe(tmp_path, bpe, book, "validation = 0"))) == 1
    assert not caplog.text
    assert len(tokenmill.build(books_recipe(tmp_path, bpe, book))) == 1
    assert "Source 'books' has no validation data" in caplog.text


@pytest.mark.parametrize("line", ['split_by = "url"', "seq_len = 8", 'tokenizer = "a"'])
def test_a_key_of_the_whole_recipe_under_a_source_says_where_it_belongs(line, tmp_path, bpe):
    with pytest.raises(TokenmillError, match="Move it to the top of the file"):
        tokenmill.build(books_recipe(tmp_path, bpe, "a.jsonl", line))
