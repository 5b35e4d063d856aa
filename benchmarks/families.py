"""Building prose with each family of tokenizer, from JSONL, Parquet and gzip, beside datatrove."""

from harness import Bench, describe, header, peer, row

EOS = {
    "smollm2": "<|im_end|>",
    "llama3": "<|eot_id|>",
    "qwen3": "<|im_end|>",
    "mistral": "</s>",
    "lowercased": "<|endoftext|>",
    "bert": "[SEP]",
    "t5": "</s>",
}

if __name__ == "__main__":
    bench = Bench(__doc__, EOS)
    source = bench.data / "prose.jsonl"
    halves = bench.derived("prose-halves", "halves", source)
    others = (
        bench.derived("prose.parquet", "parquet", source),
        bench.derived("prose.jsonl.gz", "gzipped", source),
        bench.derived("prose-first.jsonl", "head", source, 1),  # what starting and loading cost
    )
    describe("tokenizers", "gigatoken", "sentencepiece", "datatrove")
    header(
        "tokenizer", "datatrove", "tokenmill", "faster by", "Parquet", "one gzip file", "one record"
    )
    for name in bench.cases:
        tokenizer = bench.tokenizer(name)
        as_json = tokenizer / "tokenizer.json"
        if name == "mistral":  # datatrove reads only a tokenizer.json
            as_json = bench.derived("mistral.json", "converted", tokenizer / "tokenizer.model")
        ours, theirs = bench.compare(
            bench.build(source, tokenizer),
            peer("with_datatrove", halves, bench.out, as_json, EOS[name]),
        )
        formats = [bench.once(bench.build(other, tokenizer)) for other in others]
        row(name, theirs, ours, f"{theirs.seconds / ours.seconds:.1f}x", *formats)
