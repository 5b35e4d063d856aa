"""with_datasets.py JSONL TOKENIZER: the usual `datasets.map`, batched, on two processes."""

import sys

from datasets import load_dataset
from transformers import AutoTokenizer

if __name__ == "__main__":
    tokenizer = AutoTokenizer.from_pretrained(sys.argv[2])
    dataset = load_dataset("json", data_files=sys.argv[1], split="train")

    def encode(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        texts = [text + tokenizer.eos_token for text in batch["text"]]
        return {"input_ids": tokenizer(texts, return_attention_mask=False)["input_ids"]}

    dataset.map(encode, batched=True, num_proc=2, remove_columns=dataset.column_names)
