"""plan_with.py tokenmill|trl HISTOGRAM_CSV SEQ_LEN [SCALE]: prints the rows and the seconds."""

import sys
import time

import numpy as np

tool, path, seq_len, scale = *sys.argv[1:3], int(sys.argv[3]), int((*sys.argv, 1)[4])
rng = np.random.default_rng(0)
lengths = rng.permutation(np.repeat(*np.loadtxt(path, np.int64, delimiter=",", skiprows=1).T))
if scale > 1:  # the same shape, stretched over every length up to seq_len
    lengths = lengths * scale - rng.integers(0, scale, len(lengths))
if tool == "tokenmill":
    from tokenmill import plan_rows

    started = time.perf_counter()
    rows = len(plan_rows(lengths, seq_len))
else:
    from datasets import Dataset
    from trl import pack_dataset

    dataset = Dataset.from_dict({"input_ids": [np.zeros(n, np.int32) for n in lengths]})
    started = time.perf_counter()
    rows = len(pack_dataset(dataset, seq_len, "bfd"))
print("result", rows, time.perf_counter() - started, -(-lengths.sum() // seq_len))
