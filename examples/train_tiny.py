"""Train a tiny Llama on a corpus, on any number of processes. Run it again and it resumes.

torchrun --nproc-per-node 2 train_tiny.py corpus checkpoint.pt --steps 20
python train_tiny.py corpus checkpoint.pt --steps 40
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as distributed
from tiny_llama import tiny_llama

import tokenmill

GLOBAL_BATCH = 8

parser = argparse.ArgumentParser()
parser.add_argument("corpus")
parser.add_argument("checkpoint", type=Path)
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--seq-len", type=int, help="by default the recipe's, or else 128")
arguments = parser.parse_args()
world_size, rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
if world_size > 1:
    distributed.init_process_group("gloo")

corpus = tokenmill.Corpus(arguments.corpus)
rows = corpus.pack(arguments.seq_len or corpus.manifest.get("seq_len", 128), "best-fit")
loader = tokenmill.Loader(rows, batch_size=GLOBAL_BATCH // world_size, epochs=None)

model = tiny_llama(corpus.tokenizer.vocab_size)
tokenmill.check_isolation(model, tokenmill.collate([rows[i] for i in range(GLOBAL_BATCH)]))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
stateful, done = {"model": model, "optimizer": optimizer, "loader": loader}, 0
if arguments.checkpoint.exists():
    saved = torch.load(arguments.checkpoint)
    for name, each in stateful.items():
        each.load_state_dict(saved[name])
    done = saved["steps"]

parallel = torch.nn.parallel.DistributedDataParallel(model) if world_size > 1 else model
for step, batch in zip(range(done + 1, arguments.steps + 1), loader, strict=False):
    # Divide by the trained tokens of all ranks, so that the number of ranks changes nothing.
    trained = (batch["labels"] != -100).sum()
    if world_size > 1:
        distributed.all_reduce(trained)
    loss = parallel(**batch, num_items_in_batch=trained.clamp(min=1)).loss
    (loss * world_size).backward()
    optimizer.step()
    optimizer.zero_grad()
    total, done = loss.detach(), step
    if world_size > 1:
        distributed.all_reduce(total)
    if rank == 0:
        print(f"step {step} loss {total:.4f}")

if rank == 0:
    torch.save(
        {name: each.state_dict() for name, each in stateful.items()} | {"steps": done},
        arguments.checkpoint,
    )
if world_size > 1:
    distributed.barrier()  # a rank that ends straight after an all_reduce can abort
    distributed.destroy_process_group()
