"""load_with.py tokenmill|datasets PATH: prints the tokens a second of one shuffled epoch."""

import sys
import time

import torch

tool, path = sys.argv[1:]
if tool == "tokenmill":
    from tokenmill import Corpus, Loader

    started = time.perf_counter()
    loader = Loader(Corpus(path).pack(2048, tail="drop"), batch_size=8)
else:
    from datasets import load_from_disk

    started = time.perf_counter()
    rows = load_from_disk(path).with_format("torch", columns=["input_ids", "labels"])
    loader = torch.utils.data.DataLoader(rows, batch_size=8, shuffle=True, drop_last=True)
tokens = sum(batch["input_ids"].numel() for batch in loader)
print("result", tokens / (time.perf_counter() - started))
