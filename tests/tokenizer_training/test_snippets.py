"""Counting distinct snippets gives the words, and so the merges, that the whole text gives."""

import itertools
import json
import random
import sys
from collections import Counter

import pytest
import regex
from support import odd_strings, prose
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

from tokenmill.tokenizer import patterns
from tokenmill.tokenizer_training import merges
from tokenmill.tokenizer_training.snippets import CUTTABLE_PATTERNS, count_snippets

EACH_CLASS = "as A1'/.\n\r\t\x1c\x85\u3000é\u0301中"
CUTTABLE = [name for name, pattern in patterns.NAMED.items() if pattern in CUTTABLE_PATTERNS]


def counted(texts):
    groups = count_snippets([text.encode() for text in texts])
    return [pair for group in groups for pair in zip(*group, strict=True)]


def test_the_example_has_these_snippets():
    assert dict(counted(["the cat, the cat's hat, the hat"])) == {
        "the": 1, " cat": 1, ",": 2, " the": 2, " cat's": 1, " hat": 2,
    }  # fmt: skip


def test_a_snippet_never_spans_two_pieces():
    assert dict(counted(["", "a  ", "b", "", "c", " ", "d"])) == {
        "a": 1, "  ": 1, "b": 1, "c": 1, " ": 1, "d": 1,
    }  # fmt: skip
    assert counted([""]) == counted([]) == []


def test_no_cut_comes_between_a_space_and_any_other_whitespace():
    spaces = regex.findall(r"\s", "".join(map(chr, range(sys.maxunicode + 1))))
    texts = [f"\n {space}\n" for space in spaces]
    assert counted(texts) == [(text, 1) for text in texts]


@pytest.mark.parametrize("name", CUTTABLE)
def test_snippets_hold_the_same_words_as_the_whole_text(name):
    rng = random.Random(0)
    texts = ["".join(letters) for letters in itertools.product(EACH_CLASS, repeat=3)]
    texts += ["".join(rng.choices(EACH_CLASS + "    ", k=12)) for _ in range(5000)]
    texts += odd_strings(2000)
    split = regex.compile(patterns.NAMED[name]).findall
    words = Counter(word for snippet, count in counted(texts) for word in split(snippet) * count)
    assert words == Counter(word for text in texts for word in split(text))


@pytest.mark.parametrize("first", [patterns.GPT2, patterns.O200K, r"\S+ \S+"])
def test_batches_and_a_second_pattern_give_the_reference_trainers_merges(first, monkeypatch):
    monkeypatch.setattr(merges, "_SMALLEST_BATCH", 1)
    monkeypatch.setattr(merges, "_ROUND_BYTES", 6000)
    texts = [*prose(60), *odd_strings(300, seed=1, extra=["1234", "a/\n/b"]) * 2]
    splits = [first, r"\p{N}|\P{N}+"]
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    pieces = [text.encode() for text in texts]
    ours = merges.learn(pieces, merges.StartingTokenizer(splits, letters), 300)

    theirs = Tokenizer(models.BPE())
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in splits]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    theirs.pre_tokenizer = pre_tokenizers.Sequence([*steps, to_bytes])
    trainer = trainers.BpeTrainer(vocab_size=556, initial_alphabet=letters, show_progress=False)
    theirs.train_from_iterator(texts, trainer)
    assert list(map(list, ours[:300])) == json.loads(theirs.to_str())["model"]["merges"][:300]
