"""Chunking at 512 tokens of GPT-2, beside chonkie and semchunk."""

from harness import Bench, describe, header, peer, row


def chunk(bench: Bench, source: object) -> list:
    flags = [
        "-o",
        bench.out / "chunks.jsonl",
        "--tokenizer",
        bench.tokenizer("gpt2"),
        "--max-tokens",
        512,
    ]
    return ["-m", "tokenmill", "chunk", source, *flags]


def peers(bench: Bench) -> None:
    source = bench.derived("prose-50mb.jsonl", "head", bench.data / "prose.jsonl", 50_000_000)
    names, gpt2 = ("chonkie", "semchunk"), bench.tokenizer("gpt2") / "tokenizer.json"
    runs = [(name, processes) for name in names for processes in (1, 2)]
    commands = (peer("chunk_with", name, source, bench.out, gpt2, n) for name, n in runs)
    ours, *others = bench.compare(chunk(bench, source), *commands)
    header("50 MB of prose", "time, largest process", "tokenmill is faster by")
    row("tokenmill", ours, "")
    for (name, processes), theirs in zip(runs, others, strict=True):
        how = "as it comes" if processes == 1 else "in a pool of two processes"
        row(f"{name}, {how}", theirs, f"{theirs.seconds / ours.seconds:.1f}x")


def scaling(bench: Bench) -> None:
    header("one text file", "25 MB", "100 MB", "time")
    for name, how in (("prose", "one_text"), ("with no full stop or newline", "no_stops")):
        sizes = [
            bench.derived(f"{how}-{mb}.txt", how, bench.data / "prose.jsonl", mb * 10**6)
            for mb in (25, 100)
        ]
        small, large = (bench.once(chunk(bench, source)) for source in sizes)
        row(name, small, large, f"{large.seconds / small.seconds:.1f}x")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (peers, scaling)}
    bench = Bench(__doc__, cases)
    describe("sentencex", "chonkie", "semchunk")
    for name in bench.cases:
        cases[name](bench)
