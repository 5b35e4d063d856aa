"""Training each kind of tokenizer, beside its bare trainer."""

from pathlib import Path

from harness import Bench, describe, header, peer, row

TRAIN = ["-m", "tokenmill", "tokenizer", "train"]


def bpe(bench: Bench) -> None:
    compare_kinds(bench, "o200k", "bpe")


def other_kinds(bench: Bench) -> None:
    compare_kinds(bench, "wordpiece", "sentencepiece", "unigram")


def compare_kinds(bench: Bench, *kinds: str) -> None:
    header("50 MB, 32,000 entries", "tokenmill", "bare trainer", "time")
    for kind in kinds:
        pattern = {"bpe": "gpt2", "o200k": "o200k"}.get(kind)
        flags = ["-t", "bpe", "--pattern", pattern] if pattern else ["-t", kind]
        ours, theirs = bench.compare(
            [*TRAIN, sample(bench), "-o", bench.out, "-s", 32_000, *flags],
            peer("train_with", kind, sample(bench), bench.out, 32_000),
        )
        row(kind, ours, theirs, f"{ours.seconds / theirs.seconds:.2f}x")


def extend(bench: Bench) -> None:
    names = ("smollm2", "llama3", "qwen3", "mistral")
    add = [*TRAIN, sample(bench), "-o", bench.out, "--add", 8000, "--extend"]
    afresh, *timings = bench.compare(
        peer("train_with", "bpe", sample(bench), bench.out, 32_000),
        *([*add, bench.tokenizer(name)] for name in names),
    )
    header("8,000 more entries from 50 MB", "time, largest process", "of the first's time")
    row("tokenizers, 32,000 afresh", afresh, "")
    for name, timing in zip(names, timings, strict=True):
        row(name, timing, f"{timing.seconds / afresh.seconds:.2f}x")


def sample(bench: Bench) -> Path:
    return bench.derived("prose-50mb.jsonl", "head", bench.data / "prose.jsonl", 50_000_000)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (bpe, other_kinds, extend)}
    bench = Bench(__doc__, cases)
    describe("tokenizers", "gigabpe", "sentencepiece")
    for name in bench.cases:
        cases[name](bench)
