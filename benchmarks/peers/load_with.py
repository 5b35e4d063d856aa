"""load_with.py tokenmill|schedule|datasets PATH: prints the tokens a second of a shuffled epoch."""

import sys
import time

import torch

tool, path = sys.argv[1:]
if tool == "tokenmill":
    from tokenmill import Corpus, Loader

    started = time.perf_counter()
    loader = Loader(Corpus(path).pack(2048, tail="drop"), batch_size=8)
elif tool == "schedule":
    from tokenmill import Corpus, Loader, schedule

    started = time.perf_counter()
    sources = {str(i): Corpus(path)[i::4].pack(2048, tail="drop") for i in range(4)}
    half = sum(rows.tokens for rows in sources.values()) // 2
    stages = [
        {"tokens": half, "weights": dict(zip(sources, w, strict=True))}
        for w in ((4, 3, 2, 1), (1, 2, 3, 4))
    ]
    loader = Loader(schedule(sources, stages), batch_size=8)
else:
    from datasets import load_from_disk

    started = time.perf_counter()
    rows = load_from_disk(path).with_format("torch", columns=["input_ids", "labels"])
    loader = torch.utils.data.DataLoader(rows, batch_size=8, shuffle=True, drop_last=True)
tokens = sum(batch["input_ids"].numel() for batch in loader)
print("result", tokens / (time.perf_counter() - started))
