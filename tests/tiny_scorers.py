"""Tiny models that score texts, made on the spot with the real libraries."""

import tempfile
from pathlib import Path

import pytest
from support import WORDS, prose

SPAM = "buy cheap pills now click here"
MAX_LENGTH = 48


def fasttext_model(path, seed=0, labels=("hq", "cc"), **options):
    """Save a classifier for which `prose` is __label__hq and SPAM is __label__cc; return `path`.

    Any further label is that of its own name as a word. Another `seed` gives other scores.
    """
    fasttext = pytest.importorskip("fasttext")
    lines = []
    for text in prose(40, seed):
        examples = zip(labels, [text, SPAM, *labels[2:]], strict=True)
        lines += [f"__label__{label} {example}\n" for label, example in examples]
    settings = {"dim": 8, "epoch": 8, "lr": 0.5, "wordNgrams": 2, "bucket": 400} | options
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.txt").write_text("".join(lines), "utf-8")
        model = fasttext.train_supervised(
            f"{folder}/train.txt", thread=1, seed=seed, verbose=0, **settings
        )
    model.save_model(str(path))
    return path


def classifier_folder(folder, seed=0, labels=("score",), model_type="bert", **config):
    """Save a random transformers classifier with its tokenizer, and return `folder`.

    With one label it is a regression head, as FineWeb-Edu's is. It reads MAX_LENGTH positions.
    """
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = dict.fromkeys(["[PAD]", "[UNK]", *WORDS, *SPAM.split()])
    backend = Tokenizer(models.WordLevel({word: id_ for id_, word in enumerate(words)}, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="[PAD]", unk_token="[UNK]"
    ).save_pretrained(folder)
    settings = {
        "vocab_size": len(words),
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": MAX_LENGTH,
        "initializer_range": 0.5,
        "pad_token_id": 0,
        "id2label": dict(enumerate(labels)),
    }
    torch.manual_seed(seed)
    made = transformers.AutoConfig.for_model(model_type, **settings | config)
    transformers.AutoModelForSequenceClassification.from_config(made).save_pretrained(folder)
    return folder
