"""Encode runs of plain text records on a fast path.

Taking a sentence-sized record through every step on its own costs ten times as much as encoding it.
So a run of records is checked as a whole, and takes the general path in `documents.py` only if
something in the run needs it.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import xxhash

from tokenmill.base.tokens import Kind
from tokenmill.records.scanner import TextRun
from tokenmill.store.prompts import PROMPT_ROW
from tokenmill.store.shard import EncodedBatch, make_table_rows
from tokenmill.tokenizer.encoder import Encoder, Framing
from tokenmill.tokenizer.engines.crosscheck import CheckSample

_MIN_RECORDS = 16  # a shorter run of records is not worth the fixed cost of a batch


class PlainTexts(NamedTuple):
    """A run of text records that can take the fast path, with each one's bytes."""

    run: TextRun
    utf8: list[bytes]

    @staticmethod
    def of(run: TextRun, encoder: Encoder) -> "PlainTexts | None":
        """Check a run. Return None if it must take the general path.

        That is so if the run is too short, or if a text is not valid Unicode or spells a control
        token.
        """
        try:
            encoded = list(map(str.encode, run.strings))
        except UnicodeEncodeError:
            return None
        if len(encoded) < _MIN_RECORDS or encoder.controls.is_spelled_in(b"\n".join(encoded)):
            return None
        return PlainTexts(run, encoded)

    def encode(
        self, encoder: Encoder, framing: Framing, notes: Counter[str], sample: CheckSample
    ) -> EncodedBatch:
        tokens = encoder.plain_documents(self.run.strings, self.utf8, framing, notes, sample)
        hashes = list(map(xxhash.xxh3_64_intdigest, self.utf8))
        files, lines, kept = zip(*self.run.items, strict=True)
        table = make_table_rows(tokens, [Kind.TEXT.value] * len(lines), hashes, files, lines)
        # Plain text has no prompt, so the record's hash stands for both of the prompt hashes.
        prompts = np.repeat(table["record_hash"], 2).view(PROMPT_ROW)
        return EncodedBatch(tokens, table, list(kept) if kept[0] else [], prompts)
