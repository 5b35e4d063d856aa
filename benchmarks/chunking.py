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
    """Neither peer uses more than one core by itself, so each is given a pool of two processes."""
    source, names = bench.data / "prose.jsonl", ("chonkie", "semchunk")
    gpt2 = bench.tokenizer("gpt2") / "tokenizer.json"
    commands = (peer("chunk_with", name, source, bench.out, gpt2) for name in names)
    ours, *others = bench.compare(chunk(bench, source), *commands)
    header("prose", "time, largest process", "tokenmill is faster by")
    row("tokenmill", ours, "")
    for name, theirs in zip(names, others, strict=True):
        row(name, theirs, f"{theirs.seconds / ours.seconds:.1f}x")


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
