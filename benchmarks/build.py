"""Building plain text with GPT-2, beside datatrove, datasets.map and the bare engine."""

from harness import Bench, describe, header, peer, row


def prose(bench: Bench) -> None:
    source, gpt2 = bench.data / "prose.jsonl", bench.tokenizer("gpt2")
    halves = bench.derived("prose-halves", "halves", source)
    ours, datatrove, datasets = bench.compare(
        bench.build(source, gpt2),
        peer("with_datatrove", halves, bench.out, gpt2 / "tokenizer.json", "<|endoftext|>"),
        peer("with_datasets", source, gpt2),
    )
    header("prose.jsonl", "time, largest process", "tokenmill is faster by")
    row("tokenmill", ours, "")
    row("datatrove", datatrove, f"{datatrove.seconds / ours.seconds:.1f}x")
    row("datasets.map", datasets, f"{datasets.seconds / ours.seconds:.1f}x")


def code(bench: Bench) -> None:
    source, gpt2 = bench.data / "code.jsonl", bench.tokenizer("gpt2")
    tenth = bench.derived("code-tenth.jsonl", "head", source, source.stat().st_size // 10)
    ours, bare, small = bench.compare(
        bench.build(source, gpt2),
        peer("with_gigatoken", source, bench.out, gpt2 / "tokenizer.json"),
        bench.build(tenth, gpt2),
    )
    header("code.jsonl", "time, largest process", "tokenmill takes")
    row("tokenmill", ours, "")
    row("bare gigatoken script", bare, f"{ours.seconds / bare.seconds:.2f}x the time")
    row("tokenmill on a tenth of it", small, f"{ours.peak_mb / small.peak_mb:.2f}x the memory")


def layouts(bench: Bench) -> None:
    source, gpt2 = bench.data / "prose.jsonl", bench.tokenizer("gpt2")
    small = bench.derived("prose-small", "small_files", source, 50_000)
    inputs = {
        "one JSONL file": source,
        "one Parquet row group": bench.derived("prose.parquet", "parquet", source),
        "one gzip file": bench.derived("prose.jsonl.gz", "gzipped", source),
        "one zstd file": bench.derived("prose.jsonl.zst", "zstd", source),
        "one CSV file": bench.derived("prose.csv", "as_csv", source),
        "one JSON array": bench.derived("prose-array.json", "array", source),
    }
    header("prose as", "two workers", "of the first's time")
    for group in (inputs, {"50,000 records": small.with_suffix(".jsonl"), "50,000 files": small}):
        timings = bench.compare(*(bench.build(path, gpt2) for path in group.values()))
        for name, timing in zip(group, timings, strict=True):
            row(name, timing, f"{timing.seconds / timings[0].seconds:.2f}x")


def serial(bench: Bench) -> None:
    arguments = bench.build(bench.data / "code.jsonl", bench.tokenizer("gpt2"))[2:]
    header("code.jsonl", "CPU seconds")
    driver, workers = map(float, bench.once(peer("cpu_times", *arguments)).output.split()[-2:])
    row("the driver", f"{driver:.2f} ({driver / (driver + workers):.1%})")
    row("the workers", f"{workers:.2f}")


def one_document(bench: Bench) -> None:
    source = bench.derived("one_text-100.txt", "one_text", bench.data / "prose.jsonl", 100_000_000)
    header("100 MB as one document", "time, largest process")
    for name in ("gpt2", "smollm2", "llama3", "qwen3", "mistral", "bert", "t5"):
        row(name, bench.once(bench.build(source, bench.tokenizer(name))))


if __name__ == "__main__":
    cases = {case.__name__: case for case in (prose, code, layouts, serial, one_document)}
    bench = Bench(__doc__, cases)
    describe("tokenizers", "gigatoken", "datatrove", "datasets", "transformers")
    for name in bench.cases:
        cases[name](bench)
