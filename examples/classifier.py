"""A column from a small transformers classifier.

    tokenmill annotate corpus --column cheer=examples/classifier.py:score
    tokenmill inspect corpus --where 'cheer>=0.5'

This model tells praise from complaint. To use a model as it is, you need no code:
`--column cheer=transformers:MODEL#POSITIVE`. Start from this file to prepare the texts or combine
the outputs in your own way.
"""

from functools import cache

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
BATCH = 16


@cache
def _load():
    """Once in each worker."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(MODEL).eval()
    return AutoTokenizer.from_pretrained(MODEL), model


def score(texts):
    import torch

    tokenizer, model = _load()
    scores = []
    for start in range(0, len(texts), BATCH):
        batch = tokenizer(
            texts[start : start + BATCH], padding=True, truncation=True, return_tensors="pt"
        )
        with torch.inference_mode():
            logits = model(**batch).logits
        scores += (logits if logits.shape[1] == 1 else logits.softmax(1))[:, -1].tolist()
    return scores
