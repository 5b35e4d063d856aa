"""Train a tiny Llama with transformers' Trainer. Run it again and it resumes.

python train_with_trainer.py corpus checkpoints --stop-at 4
python train_with_trainer.py corpus checkpoints
"""

import argparse
from pathlib import Path

from tiny_llama import tiny_llama
from transformers import Trainer, TrainerCallback, TrainingArguments

import tokenmill

parser = argparse.ArgumentParser()
parser.add_argument("corpus")
parser.add_argument("checkpoints", type=Path)
parser.add_argument("--steps", type=int, default=8)
parser.add_argument("--seq-len", type=int, default=128)
parser.add_argument("--stop-at", type=int, help="save and stop at this step")
arguments = parser.parse_args()


class Report(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == arguments.stop_at:
            control.should_save = control.should_training_stop = True

    def on_log(self, args, state, control, logs, **_):
        if "loss" in logs and state.is_world_process_zero:
            print(f"step {state.global_step} loss {logs['loss']}")


corpus = tokenmill.Corpus(arguments.corpus)
train, validation = corpus.split(validation=0.1)
trainer = Trainer(
    tiny_llama(corpus.tokenizer.vocab_size),
    TrainingArguments(
        arguments.checkpoints,
        max_steps=arguments.steps,
        per_device_train_batch_size=4,
        learning_rate=3e-3,
        logging_steps=1,
        disable_tqdm=True,
        report_to=[],
    ),
    train_dataset=train.pack(arguments.seq_len, "best-fit"),
    eval_dataset=validation.pack(arguments.seq_len, "best-fit"),
    # Trainer's own collators would let the documents of a row see each other.
    data_collator=tokenmill.collate,
    callbacks=[Report()],
)
rows = trainer.train_dataset
tokenmill.check_isolation(trainer.model, trainer.data_collator([rows[i] for i in range(4)]))
trainer.train(resume_from_checkpoint=any(arguments.checkpoints.glob("checkpoint-*")))
print("validation loss", trainer.evaluate(metric_key_prefix="held_out")["held_out_loss"])
