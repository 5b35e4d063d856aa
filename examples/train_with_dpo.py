"""Train on preference pairs with TRL: train_with_dpo.py EXPORT, which is of the format jsonl."""

import sys

from datasets import load_dataset
from tiny_llama import tiny_llama
from transformers import AutoTokenizer
from trl import DPOConfig, DPOTrainer

export = sys.argv[1]
tokenizer = AutoTokenizer.from_pretrained(f"{export}/tokenizer")
trainer = DPOTrainer(
    tiny_llama(len(tokenizer)),
    ref_model=tiny_llama(len(tokenizer)),
    args=DPOConfig(
        output_dir="trained",
        max_length=None,  # by default it cuts at 1,024 tokens
        max_steps=4,
        per_device_train_batch_size=2,
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        report_to=[],
    ),
    train_dataset=load_dataset("json", data_files=f"{export}/train-*.jsonl", split="train"),
    processing_class=tokenizer,
)
trainer.train()
print("losses", *(entry["loss"] for entry in trainer.state.log_history if "loss" in entry))
