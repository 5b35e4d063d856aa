#!/bin/sh
# From ShareGPT chats with tool calls to fine-tuning with TRL: sharegpt.sh FILE TOKENIZER
# The tokenizer's chat template must print tool calls, as Qwen 3's and Llama 3.1's do.
set -eu
tokenmill build "$1" -o sft --tokenizer "$2"
tokenmill inspect sft --seq-len 512 --html report.html
tokenmill export sft -o sft-parquet --format parquet --seq-len 512
python "$(dirname "$0")/train_with_trl.py" sft sft-parquet
