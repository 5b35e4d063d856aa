"""Annotating, beside datatrove and beside the build, and as the documents grow in number.

datatrove needs an environment of its own, whose Python is DATATROVE_PYTHON:

    pip install datatrove==0.10.1 spacy 'xxhash<4' regex orjson nltk 'tokenizers<1' zstandard
"""

import os
import shutil
from pathlib import Path

from harness import Bench, Command, describe, header, peer, row

PEER_BYTES = 8_000_000  # all of the prose would take it most of an hour


def built(bench: Bench, source: Path) -> Path:
    corpus = bench.data / "annotated"
    shutil.rmtree(corpus, ignore_errors=True)
    bench.once(bench.build(source, bench.tokenizer("gpt2")))
    return (bench.out / "corpus").rename(corpus)


def questions(bench: Bench) -> Path:
    return bench.derived("questions.jsonl", "questions", bench.data / "prose.jsonl", 1319)


def annotate(bench: Bench, corpus: Path) -> Command:
    flags = ["--near-duplicates", "--quality", "--against", questions(bench), "--overwrite"]
    return ["-m", "tokenmill", "annotate", corpus, *flags]


def speed(bench: Bench) -> None:
    source = bench.data / "prose.jsonl"
    sample = bench.derived("sample.jsonl", "sample", source, PEER_BYTES)
    command = annotate(bench, built(bench, source))
    ours, build = bench.compare(command, bench.build(source, bench.tokenizer("gpt2")))
    theirs = bench.once(
        peer("curate_with_datatrove", sample, questions(bench), bench.out),
        python=os.environ["DATATROVE_PYTHON"],
    )
    our_rate = source.stat().st_size / 1e6 / ours.seconds
    their_rate = sample.stat().st_size / 1e6 / theirs.seconds
    header("prose", "time, memory", "")
    row("tokenmill", ours, f"{our_rate:.1f} MB/s")
    row("datatrove", theirs, f"{their_rate:.3f} MB/s: {our_rate / their_rate:.0f}x")
    row("the build", build, f"annotating takes {ours.seconds / build.seconds:.1f}x")


def one_document(bench: Bench) -> None:
    source = bench.derived("100.txt", "one_text", bench.data / "prose.jsonl", 100_000_000)
    header("input", "time, memory")
    row("100 MB as one document", bench.once(annotate(bench, built(bench, source))))


def scale(bench: Bench) -> None:
    header("short documents, a tenth of them near-duplicates", "time, memory")
    for count in (1_000_000, 3_000_000, 10_000_000):
        source = bench.derived(f"short-{count}.jsonl", "short", bench.data / "prose.jsonl", count)
        row(f"{count:,}", bench.once(annotate(bench, built(bench, source))))


CASES = {"speed": speed, "one-document": one_document, "scale": scale}

if __name__ == "__main__":
    bench = Bench(__doc__, dict(CASES))
    describe("numba")
    few = bench.derived("short-1000.jsonl", "short", bench.data / "prose.jsonl", 1000)
    bench.once(annotate(bench, built(bench, few)))  # compiles the kernels, once for each machine
    for case in bench.cases:
        CASES[case](bench)
