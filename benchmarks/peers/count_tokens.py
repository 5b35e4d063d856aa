"""count_tokens.py TOKENIZER_JSON JSONL: the tokens in the file's last 5 MB."""

import json
import sys

from tokenizers import Tokenizer

with open(sys.argv[2], "rb") as lines:
    lines.seek(-5_000_000, 2)
    texts = [json.loads(line)["text"] for line in lines.readlines()[1:]]
print(sum(map(len, Tokenizer.from_file(sys.argv[1]).encode_batch_fast(texts))))
