#!/bin/sh
# From a folder of books to a tiny trained model: books.sh FOLDER
# It needs `pip install torch transformers`.
set -eu
tokenmill tokenizer train "$1" -o tok --kind bpe --size 2000
# To read the chunks, or to use them elsewhere:
tokenmill chunk "$1" -o chunks.json --tokenizer tok --max-tokens 127
# The build cuts the same way, leaving room for EOS:
tokenmill build "$1" -o corpus --tokenizer tok --chunk-tokens 128
tokenmill inspect corpus --seq-len 128
python "$(dirname "$0")/train_tiny.py" corpus checkpoint.pt --steps 20
