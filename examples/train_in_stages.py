"""Train through a recipe's stages. Run it again and it resumes, without any documents you name.

python train_in_stages.py recipe.toml checkpoint.pt --stop-at 20
tokenmill step recipe.toml 25 --batch-size 4
python train_in_stages.py recipe.toml checkpoint.pt --exclude 0x5c0f...
"""

import argparse
from pathlib import Path

import torch
from tiny_llama import tiny_llama

import tokenmill

parser = argparse.ArgumentParser()
parser.add_argument("recipe")
parser.add_argument("checkpoint", type=Path)
parser.add_argument("--stop-at", type=int, help="the first step not to take")
parser.add_argument("--exclude", nargs="+", help="hashes, as `tokenmill step` prints them")
arguments = parser.parse_args()

run = tokenmill.schedule(arguments.recipe)
loader = tokenmill.Loader(run, batch_size=4, exclude=arguments.exclude)
model = tiny_llama(tokenmill.Corpus(arguments.recipe).tokenizer.vocab_size)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
stateful = {"model": model, "optimizer": optimizer, "loader": loader}
if arguments.checkpoint.exists():
    for name, state in torch.load(arguments.checkpoint).items():
        stateful[name].load_state_dict(state)

for step, batch in enumerate(loader, loader.step):
    loss = model(**batch).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    trained = (batch["labels"] != -100).sum()
    print(f"step {step} loss {loss.item():.4f} trained {trained} ids {batch['input_ids'].sum()}")
    if loader.step == arguments.stop_at:
        break

torch.save({name: each.state_dict() for name, each in stateful.items()}, arguments.checkpoint)
