"""Building text beside the two fastest scripts: one on `tokenizers` 1.0, and gigatoken alone."""

import subprocess
import sys
from pathlib import Path

from harness import Bench, describe, header, peer, row

JOBS = ("prose-gpt2", "prose-qwen3", "code-gpt2", "code-qwen3", "prose-bert", "prose-t5")
REFUSED_BY_GIGATOKEN = ("bert", "t5")


def tokenizers_1(bench: Bench) -> Path:
    """Install `tokenizers` 1.0 in a folder of its own, and return that folder."""
    folder = bench.data / "tokenizers-1"
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
        subprocess.run([*pip, "tokenizers==1.0.1"], check=True)
    return folder


if __name__ == "__main__":
    bench = Bench(__doc__, dict.fromkeys(JOBS))
    describe("tokenizers", "gigatoken", "tokie")
    header("job", "tokenmill", "tokenizers 1.0", "gigatoken alone", "of the faster script's time")
    for job in bench.cases:
        text, name = job.split("-")
        source, tokenizer = bench.data / f"{text}.jsonl", bench.tokenizer(name)
        arguments = (source, bench.out, tokenizer / "tokenizer.json")
        scripts = [peer("with_tokenizers_1", *arguments, tokenizers_1(bench))]
        if name not in REFUSED_BY_GIGATOKEN:
            scripts.append(peer("with_gigatoken", *arguments))
        ours, *theirs = bench.compare(bench.build(source, tokenizer), *scripts)
        ratio = ours.seconds / min(timing.seconds for timing in theirs)
        row(job, ours, *[*theirs, ""][:2], f"{ratio:.2f}x")
