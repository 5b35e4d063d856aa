"""Grow a model's embeddings for an extended tokenizer: grow_embeddings.py MODEL TOKENIZER OUTPUT.

Each new token starts as the mean of the old tokens that it stands for.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

model_name, folder, output = sys.argv[1:]
model = AutoModelForCausalLM.from_pretrained(model_name)
tokenizer = AutoTokenizer.from_pretrained(folder)
old_ids = json.loads(Path(folder, "new_tokens.json").read_bytes())

# Some models have spare rows already, which no token used.
rows = max(len(tokenizer), model.get_input_embeddings().num_embeddings)
model.resize_token_embeddings(rows, mean_resizing=False)
with torch.no_grad():
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        for new, old in old_ids.items():
            layer.weight[int(new)] = layer.weight[old].mean(dim=0)

model.save_pretrained(output)
tokenizer.save_pretrained(output)
