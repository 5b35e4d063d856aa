"""with_gigatoken.py JSONL OUT TOKENIZER_JSON: the engine alone. No EOS, boundaries or checks."""

import sys

import gigatoken
import numpy as np

tokenizer = gigatoken.Tokenizer(sys.argv[3])
documents = tokenizer.encode_files(gigatoken.JsonlFileSource([sys.argv[1]]))
np.asarray(documents.layout.content.data).tofile(f"{sys.argv[2]}/ids.bin")
