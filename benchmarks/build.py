"""Building plain text with GPT-2, beside datatrove and datasets.map, and in each layout."""

from harness import Bench, Command, describe, header, peer, row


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
    whole, small = bench.compare(bench.build(source, gpt2), bench.build(tenth, gpt2))
    header("code.jsonl", "time, largest process", "of the tenth's memory")
    row("all of it", whole, f"{whole.peak_mb / small.peak_mb:.2f}x")
    row("a tenth of it", small, "")


def layouts(bench: Bench) -> None:
    source, gpt2 = bench.data / "prose.jsonl", bench.tokenizer("gpt2")
    inputs = {
        "one JSONL file": source,
        "one Parquet row group": bench.derived("prose.parquet", "parquet", source),
        "one gzip file": bench.derived("prose.jsonl.gz", "gzipped", source),
        "one zstd file": bench.derived("prose.jsonl.zst", "zstd", source),
        "one CSV file": bench.derived("prose.csv", "as_csv", source),
        "one JSON array": bench.derived("prose-array.json", "array", source),
    }
    header("prose as", "two workers", "of the first's time")
    timings = bench.compare(*(bench.build(path, gpt2) for path in inputs.values()))
    for name, timing in zip(inputs, timings, strict=True):
        row(name, timing, f"{timing.seconds / timings[0].seconds:.2f}x")


def small_files(bench: Bench) -> None:
    source, gpt2 = bench.data / "prose.jsonl", bench.tokenizer("gpt2")
    small = bench.derived("prose-small", "small_files", source, 50_000)
    commands = {
        "building one file": bench.build(small.with_suffix(".jsonl"), gpt2),
        "building 50,000 files": bench.build(small, gpt2),
        "only listing and reading those files": peer("read_files", small),
    }
    timings = bench.compare(*commands.values())
    header("50,000 records", "time, largest process", "of the first's time")
    for name, timing in zip(commands, timings, strict=True):
        row(name, timing, f"{timing.seconds / timings[0].seconds:.2f}x")


def serial(bench: Bench) -> None:
    """Measure what more cores cannot share: the driver's work, and each worker's loading."""
    code = bench.data / "code.jsonl"
    sample = bench.derived("code-8mb.jsonl", "head", code, 8_000_000)
    header(
        "CPU seconds", "the driver", "the workers", "the driver's share", "a worker's fixed cost"
    )
    for name in ("gpt2", "qwen3"):
        tokenizer = bench.tokenizer(name)
        driver, workers = cpu_times(bench, bench.build(code, tokenizer))
        _, on_sample = cpu_times(bench, bench.build(sample, tokenizer, "--workers", 2))
        # Two workers share the sample. What their rate on the code does not explain is fixed.
        share = sample.stat().st_size / code.stat().st_size
        fixed = (on_sample - share * workers) / (1 - share) / 2
        cells = f"{driver:.2f}", f"{workers:.2f}", f"{driver / (driver + workers):.1%}"
        row(f"the code, {name}", *cells, f"{fixed:.2f}")


def cpu_times(bench: Bench, build: Command) -> tuple[float, float]:
    """Return the least CPU seconds that the driver and the workers took in several runs."""
    runs = [bench.once(peer("cpu_times", *build[2:])).output for _ in range(bench.repeats)]
    driver, workers = zip(*(map(float, output.split()[-2:]) for output in runs), strict=True)
    return min(driver), min(workers)


def one_document(bench: Bench) -> None:
    source = bench.derived("one_text-100.txt", "one_text", bench.data / "prose.jsonl", 100_000_000)
    header("100 MB as one document", "time, largest process")
    for name in ("gpt2", "smollm2", "llama3", "qwen3", "mistral", "bert", "t5"):
        row(name, bench.once(bench.build(source, bench.tokenizer(name))))


if __name__ == "__main__":
    functions = (prose, code, layouts, small_files, serial, one_document)
    cases = {case.__name__: case for case in functions}
    bench = Bench(__doc__, cases)
    describe("tokenizers", "gigatoken", "datatrove", "datasets", "transformers")
    for name in bench.cases:
        cases[name](bench)
