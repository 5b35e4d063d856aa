"""Fine-tune with TRL on a packed Parquet export: train_with_trl.py CORPUS EXPORT.

The model here is tiny and random. For a real one, use AutoModelForCausalLM.from_pretrained.
"""

import sys

from datasets import load_dataset
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from trl import SFTConfig, SFTTrainer

import tokenmill

corpus, export = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(f"{corpus}/tokenizer")
sizes = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
trainer = SFTTrainer(
    LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes)),
    SFTConfig(
        output_dir="trained",
        packing=False,  # the rows are packed already, and packing again would lose their boundaries
        max_length=None,
        padding_free=True,  # without it, TRL 1.17 ignores the boundaries
        max_steps=4,
        per_device_train_batch_size=2,
        learning_rate=1e-2,
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        report_to=[],
    ),
    train_dataset=load_dataset("parquet", data_files=f"{export}/train-*.parquet", split="train"),
    processing_class=tokenizer,
)
tokenmill.check_isolation(trainer.model, next(iter(trainer.get_train_dataloader())))
trainer.train()
print("losses", *(entry["loss"] for entry in trainer.state.log_history if "loss" in entry))
