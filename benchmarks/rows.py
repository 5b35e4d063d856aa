"""Planning rows beside TRL, and serving them beside a datasets DataLoader.

The histograms are `length,count` files in DATA/lengths, from graphcore/tutorials
(Krell et al. 2021).
"""

import subprocess
import sys

from harness import Bench, Timing, describe, header, peer, row


def result(timing: Timing) -> list[float]:
    return list(map(float, timing.output.rpartition("result ")[2].splitlines()[0].split()))


def planning(bench: Bench) -> None:
    wikipedia, squad = (
        bench.data / "lengths" / f"{n}.csv" for n in ("wikipedia_bert_512", "squad_1_1_384")
    )
    header("lengths", "tool", "rows", "above tokens / length", "planning", "whole process")
    for name, tool, *arguments in [
        ("Wikipedia, 512", "tokenmill", wikipedia, 512),
        ("Wikipedia x 16, 8,193", "tokenmill", wikipedia, 8193, 16),
        ("Wikipedia x 256, 131,072", "tokenmill", wikipedia, 131_072, 256),
        ("SQuAD, 384", "tokenmill", squad, 384),
        ("SQuAD, 384", "trl", squad, 384),
    ]:
        timing = bench.once(peer("plan_with", tool, *arguments))
        rows, seconds, floor = result(timing)
        row(name, tool, f"{rows:,.0f}", f"{rows / floor - 1:.3%}", f"{seconds:.2f} s", timing)


def loading(bench: Bench) -> None:
    corpus, export = bench.data / "prose-corpus", bench.data / "prose-rows"
    packed = ["--format", "datasets", "--seq-len", "2048", "--tail", "drop", "--overwrite"]
    for arguments in (
        ["build", bench.data / "prose.jsonl", "-o", corpus, "--tokenizer", bench.tokenizer("gpt2")],
        ["export", corpus, "-o", export, *packed],
    ):
        subprocess.run(
            [sys.executable, "-m", "tokenmill", *arguments], check=True, capture_output=True
        )
    ours, theirs = (
        result(bench.once(peer("load_with", *a)))[0]
        for a in (("tokenmill", corpus), ("datasets", export))
    )
    header("batches of 8 x 2,048", "million tokens a second")
    row("tokenmill.Loader", f"{ours / 1e6:.1f}")
    row("datasets DataLoader", f"{theirs / 1e6:.1f} ({ours / theirs:.1f}x slower)")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (planning, loading)}
    bench = Bench(__doc__, cases)
    describe("numpy", "trl", "datasets", "torch")
    for name in bench.cases:
        cases[name](bench)
