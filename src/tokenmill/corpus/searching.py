"""Finding the documents that hold a phrase.

It reads text, not ids: a phrase's tokens depend on what is around it, so ids would miss many.
"""

import re

import numpy as np

from tokenmill.corpus.view import View
from tokenmill.errors import TokenmillError
from tokenmill.tokens import Mask


def containing(view: View, phrase: str) -> Mask:
    """Letter case counts, and any run of whitespace matches any other."""
    from tokenmill.tokenizer.token_bytes import TokenBytes

    if not isinstance(phrase, str) or not phrase.strip():
        raise TokenmillError(f"--grep takes some text, not {phrase!r}.")
    tokenizer = view.tokenizer
    table = TokenBytes(tokenizer)
    # As the corpus would hold it: BERT, for one, lowercases and puts spaces around punctuation.
    ids = np.array(tokenizer.encode(phrase), np.int64)
    if (
        tokenizer.id_named("unk") in ids.tolist()
        and tokenizer.named_spellings["unk_token"] not in phrase
    ):
        raise TokenmillError(f"The tokenizer cannot spell {phrase!r}, so the corpus has lost it.")
    (stored,) = table.decode(ids, np.array([0, len(ids)]))
    search = re.compile(rb"\s+".join(map(re.escape, stored.split()))).search
    found = (
        search(text) is not None
        for block in view.blocks(np.uint32)
        for text in table.decode(block.ids, block.offsets)
    )
    return np.fromiter(found, bool, len(view))
