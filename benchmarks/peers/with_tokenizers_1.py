"""with_tokenizers_1.py JSONL OUT TOKENIZER_JSON LIBRARY: a plain script on `tokenizers` 1.0.

Two forked processes each encode half of the file. They write ids alone, with no EOS, boundaries,
checks or resuming. LIBRARY is the folder that has version 1.0, which transformers still excludes.
"""

import mmap
import os
import sys

source, out, tokenizer_json, library = sys.argv[1:]
sys.path.insert(0, library)

import numpy as np  # noqa: E402
import orjson  # noqa: E402
import tokenizers  # noqa: E402

with open(source, "rb") as file:
    data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
middle = data.find(b"\n", len(data) // 2) + 1
child = os.fork()
start, end = (0, middle) if child else (middle, len(data))

tokenizers.set_max_threads(1)
encode = tokenizers.Tokenizer.from_file(tokenizer_json).compile().encode
with open(source, "rb") as lines, open(f"{out}/ids-{start}.bin", "wb") as ids:
    lines.seek(start)
    while start < end:
        line = lines.readline()
        start += len(line)
        ids.write(np.from_dlpack(encode(orjson.loads(line)["text"]).ids_dlpack))
if child:
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
