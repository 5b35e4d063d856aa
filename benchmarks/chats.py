"""Building conversations with their masks, beside datasets.map with apply_chat_template."""

from harness import Bench, describe, header, peer, row

if __name__ == "__main__":
    bench = Bench(__doc__, dict.fromkeys(("smollm2", "llama3", "qwen3", "tools")))
    prose = bench.data / "prose.jsonl"
    describe("tokenizers", "gigatoken", "datasets", "transformers")
    header("chats", "tokenmill", "datasets.map", "faster by")
    for name in bench.cases:
        if name == "tools":
            source = bench.derived("tool-chats.jsonl", "tool_chats", prose, 30_000)
        else:
            source = bench.derived("chats.jsonl", "chats", prose, 60_000)
        tokenizer = bench.tokenizer("qwen3" if name == "tools" else name)
        ours, theirs = bench.compare(
            bench.build(source, tokenizer), peer("chats_with_datasets", source, tokenizer)
        )
        size = source.stat().st_size / 1e6
        row(f"{name}, {size:.0f} MB", ours, theirs, f"{theirs.seconds / ours.seconds:.1f}x")
