"""Assembling BERT WordPiece and byte-level BPE tokenizers from bare vocabularies."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tokenmill.errors import TokenmillError
from tokenmill.tokenizer.spec import NAMED_TOKENS

BERT_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_BPE_TOKENS = ("<|endoftext|>", "<s>", "</s>", "<pad>", "<unk>", "<mask>")


def wordpiece(
    vocab: Mapping[str, int],
    *,
    lowercase: bool,
    strip_accents: bool | None = None,
    chinese: bool = True,
) -> Tokenizer:
    """BERT's pipeline. With an empty vocabulary it is ready to train."""
    tokenizer = Tokenizer(models.WordPiece(dict(vocab), unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(
        clean_text=True,
        handle_chinese_chars=chinese,
        strip_accents=strip_accents,
        lowercase=lowercase,
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens([token for token in BERT_TOKENS if token in vocab])
    if "[CLS]" in vocab and "[SEP]" in vocab:
        tokenizer.post_processor = processors.BertProcessing(
            ("[SEP]", vocab["[SEP]"]), ("[CLS]", vocab["[CLS]"])
        )
    return tokenizer


def byte_level_bpe(
    vocab: Mapping[str, int],
    merges: Sequence[tuple[str, str]],
    *,
    lowercase: bool = False,
    add_prefix_space: bool = False,
) -> Tokenizer:
    """GPT-2's pipeline. With an empty vocabulary it is ready to train."""
    tokenizer = Tokenizer(models.BPE(dict(vocab), list(merges)))
    if lowercase:
        tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space)
    tokenizer.post_processor = processors.ByteLevel(
        add_prefix_space=add_prefix_space, trim_offsets=True
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def from_vocab_files(name: str, folder: Path, config: Mapping[str, Any]) -> bytes:
    """The `tokenizer.json` for a folder that has only `vocab.txt`, or `vocab.json` and merges."""
    try:
        if (folder / "vocab.json").is_file() and (folder / "merges.txt").is_file():
            return str(_read_bpe(folder, config).to_str()).encode()
        if (folder / "vocab.txt").is_file():
            return str(_read_wordpiece(folder, config).to_str()).encode()
    except Exception as error:  # tokenizers raises nothing narrower
        raise TokenmillError(
            f"Tokenizer {name} has a vocabulary that cannot be used: {error}"
        ) from None
    raise TokenmillError(
        f"Tokenizer {name} holds no tokenizer.json, SentencePiece .model, vocab.txt, "
        "or vocab.json with merges.txt."
    )


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8-sig").removesuffix("\n").split("\n")


def read_vocab_txt(path: Path) -> dict[str, int]:
    return {token: id_ for id_, token in enumerate(_lines(path))}


def read_vocab_json(path: Path) -> dict[str, int]:
    return dict(json.loads(path.read_text("utf-8-sig")))


def read_merges(path: Path) -> list[tuple[str, str]]:
    lines = [line for line in _lines(path) if line and not line.startswith("#version")]
    return [(left, right) for left, right in (line.split(" ") for line in lines)]


def _read_wordpiece(folder: Path, config: Mapping[str, Any]) -> Tokenizer:
    vocab = read_vocab_txt(folder / "vocab.txt")
    if "[UNK]" not in vocab:
        raise ValueError("vocab.txt has no [UNK]")
    # An uncased vocabulary cannot hold a capital, so the vocabulary says what a config does not.
    cased = any("A" <= token.removeprefix("##")[:1] <= "Z" for token in vocab)
    return wordpiece(
        vocab,
        lowercase=config.get("do_lower_case", not cased),
        strip_accents=config.get("strip_accents"),
        chinese=config.get("tokenize_chinese_chars", True),
    )


def _read_bpe(folder: Path, config: Mapping[str, Any]) -> Tokenizer:
    vocab = read_vocab_json(folder / "vocab.json")
    if "Ġ" not in vocab or "a</w>" in vocab:
        raise ValueError("it is not GPT-2's kind of byte-level BPE, so it needs its tokenizer.json")
    merges = read_merges(folder / "merges.txt")
    prefix_space = config.get("add_prefix_space", False)
    tokenizer = byte_level_bpe(vocab, merges, add_prefix_space=prefix_space)
    special = [*_BPE_TOKENS, *(config.get(key) for key in NAMED_TOKENS)]
    merged = {left + right for left, right in merges}  # "<s>" can be an ordinary piece
    tokenizer.add_special_tokens([t for t in special if t in vocab and t not in merged])
    if (vocab.get("<s>"), vocab.get("<pad>"), vocab.get("</s>")) == (0, 1, 2):  # RoBERTa, BART
        tokenizer.post_processor = processors.RobertaProcessing(
            ("</s>", 2), ("<s>", 0), add_prefix_space=prefix_space
        )
    return tokenizer
