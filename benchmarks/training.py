"""Training each kind of tokenizer, beside its bare trainer."""

import shutil

from harness import Bench, describe, header, peer, row

if __name__ == "__main__":
    bench = Bench(__doc__, dict.fromkeys(("bpe", "wordpiece", "sentencepiece", "unigram")))
    prose = bench.data / "prose.jsonl"
    source = bench.derived("prose-50mb.jsonl", "head", prose, 50_000_000)
    describe("tokenizers", "gigabpe", "sentencepiece")
    header(
        "50 MB, 32,000 entries",
        "tokenmill",
        "bare trainer",
        "time",
        "tokens on held-out text",
        "from code.jsonl",
    )
    for kind in bench.cases:
        train = ["-m", "tokenmill", "tokenizer", "train", "-o", bench.out, "-t", kind, "-s", 32_000]
        commands = [*train, source], peer("train_with", kind, source, bench.out, 32_000)
        ours, theirs = bench.compare(*commands)
        counts = []
        for command in commands if kind == "bpe" else ():
            bench.once(command)
            saved = shutil.copy(bench.out / "tokenizer.json", bench.data / "trained.json")
            counts.append(int(bench.once(peer("count_tokens", saved, prose)).output))
        more = f"{counts[0] / counts[1] - 1:+.2%}" if counts else ""
        large = bench.once([*train, bench.data / "code.jsonl"])
        row(kind, ours, theirs, f"{ours.seconds / theirs.seconds:.2f}x", more, large)
