"""chats_with_datasets.py JSONL TOKENIZER: `apply_chat_template` in a batched `map`. No masks."""

import sys
from functools import partial

from datasets import load_dataset
from transformers import AutoTokenizer

if __name__ == "__main__":
    tokenizer = AutoTokenizer.from_pretrained(sys.argv[2])
    dataset = load_dataset("json", data_files=sys.argv[1], split="train")

    def encode(batch: dict[str, list[object]]) -> dict[str, list[list[int]]]:
        if "tools" in batch:  # a batch can have only one list of them
            render = partial(tokenizer.apply_chat_template, tokenize=False)
            pairs = zip(batch["messages"], batch["tools"], strict=True)
            texts = [render(messages, tools) for messages, tools in pairs]
            return {"input_ids": tokenizer(texts, add_special_tokens=False)["input_ids"]}
        return {"input_ids": tokenizer.apply_chat_template(batch["messages"], return_dict=False)}

    dataset.map(encode, batched=True, num_proc=2, remove_columns=dataset.column_names)
