"""Building prose with each family of tokenizer, beside datatrove."""

from harness import Bench, describe, header, peer, row

EOS = {
    "smollm2": "<|im_end|>",
    "llama3": "<|eot_id|>",
    "qwen3": "<|im_end|>",
    "mistral": "</s>",
    "bert": "[SEP]",
    "t5": "</s>",
    "xlmr": "</s>",
}

if __name__ == "__main__":
    bench = Bench(__doc__, EOS)
    source = bench.data / "prose.jsonl"
    halves = bench.derived("prose-halves", "halves", source)
    describe("tokenizers", "gigatoken", "tokie", "sentencepiece", "datatrove")
    header("tokenizer", "datatrove", "tokenmill", "faster by")
    for name in bench.cases:
        tokenizer = bench.tokenizer(name)
        as_json = tokenizer / "tokenizer.json"
        if name == "mistral":  # datatrove reads only a tokenizer.json
            as_json = bench.derived("mistral.json", "converted", tokenizer / "tokenizer.model")
        ours, theirs = bench.compare(
            bench.build(source, tokenizer),
            peer("with_datatrove", halves, bench.out, as_json, EOS[name]),
        )
        row(name, theirs, ours, f"{theirs.seconds / ours.seconds:.1f}x")
