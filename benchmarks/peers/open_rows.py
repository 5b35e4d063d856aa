"""open_rows.py pack|load CORPUS FILE: the seconds and private bytes that the first row takes."""

import sys
import time
from pathlib import Path

from tokenmill import Corpus, load_rows


def private_bytes():
    return 1024 * int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0])


how, corpus, path = sys.argv[1:]
before = private_bytes()
started = time.perf_counter()
rows = (
    load_rows(path) if how == "load" else Corpus(corpus).select(unique=True).pack(2048, "best-fit")
)
rows[len(rows) // 2]
print("result", time.perf_counter() - started, private_bytes() - before)
if how == "pack":
    rows.save(path)
