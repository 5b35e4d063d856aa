"""Building conversations with their masks, beside datasets.map with apply_chat_template."""

from harness import Bench, describe, header, peer, row

if __name__ == "__main__":
    bench = Bench(__doc__, dict.fromkeys(("smollm2", "llama3", "qwen3")))
    source = bench.derived("chats.jsonl", "chats", bench.data / "prose.jsonl", 60_000)
    describe("tokenizers", "gigatoken", "datasets", "transformers")
    header(
        f"60,000 chats, {source.stat().st_size / 1e6:.0f} MB",
        "tokenmill",
        "datasets.map",
        "faster by",
    )
    for name in bench.cases:
        tokenizer = bench.tokenizer(name)
        ours, theirs = bench.compare(
            bench.build(source, tokenizer), peer("chats_with_datasets", source, tokenizer)
        )
        row(name, ours, theirs, f"{theirs.seconds / ours.seconds:.1f}x")
