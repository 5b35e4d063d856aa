"""train_with.py KIND JSONL OUT SIZE: the bare trainer that each kind is measured against."""

import json
import sys

kind, source, out, size = *sys.argv[1:4], int(sys.argv[4])
with open(source, encoding="utf-8", newline="\n") as lines:
    texts = (json.loads(line)["text"] for line in lines)
    if kind in ("bpe", "o200k", "wordpiece"):
        import tokenizers
        from tokenizers import pre_tokenizers

        if kind == "wordpiece":
            tokenizer = tokenizers.BertWordPieceTokenizer()
        else:
            tokenizer = tokenizers.ByteLevelBPETokenizer()
        if kind == "o200k":
            from tokenmill.tokenizer.patterns import O200K

            split = pre_tokenizers.Split(tokenizers.Regex(O200K), "isolated")
            to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
        tokenizer.train_from_iterator(texts, vocab_size=size, min_frequency=0, show_progress=False)
        tokenizer.save(f"{out}/tokenizer.json")
    else:
        import sentencepiece

        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(line for text in texts for line in text.split("\n") if line),
            model_prefix=f"{out}/tokenizer",
            model_type="bpe" if kind == "sentencepiece" else "unigram",
            vocab_size=size,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            byte_fallback=True,
            split_digits=True,
            allow_whitespace_only_pieces=True,
            character_coverage=0.99995,
            num_threads=2,
            minloglevel=2,
        )
