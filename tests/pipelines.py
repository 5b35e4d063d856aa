"""Every kind of tokenizer pipeline, made from the tiny ones."""

import json

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers

from tokenmill.tokenizer.convert import bpe_model
from tokenmill.tokenizer.load import read_tokenizer


def sentencepiece_json(spm, **steps):
    proto = read_tokenizer(spm).reference.proto
    tokenizer = Tokenizer.from_str(json.dumps({"model": bpe_model(proto)}))
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    for name, step in steps.items():
        setattr(tokenizer, name, step)
    return tokenizer


def split_then_bytes(pattern):
    bytes_ = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), bytes_])


PREPEND = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
GPT4 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DIGITS = [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
BYTE_LEVEL = {
    "plain": {},
    "lowercase": {"normalizer": normalizers.Lowercase()},
    "nfc": {"normalizer": normalizers.NFC()},
    "nfkc": {"normalizer": normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])},
    "prefix space": {"pre_tokenizer": pre_tokenizers.ByteLevel(add_prefix_space=True)},
    "digits": {"pre_tokenizer": pre_tokenizers.Sequence(DIGITS)},
    "gpt4": {"pre_tokenizer": split_then_bytes(GPT4)},
}
FALLBACK = {
    "prepend": {"normalizer": normalizers.Sequence(PREPEND)},
    "replace": {"normalizer": PREPEND[1]},
    "first": {"pre_tokenizer": pre_tokenizers.Metaspace(prepend_scheme="first", split=False)},
    "always": {"pre_tokenizer": pre_tokenizers.Metaspace(prepend_scheme="always", split=True)},
}


@pytest.fixture(params=[*BYTE_LEVEL, *FALLBACK, "as most chat models"])
def variant(request, live, spm):
    """Each kind of pipeline that the fast engine runs, with each kind of added token."""
    if request.param == "as most chat models":
        live.normalizer = normalizers.NFC()
        live.add_special_tokens(["<turn>", "<greedy>"])
        live.add_tokens([AddedToken("<think>", normalized=False)])
        return live
    if request.param in FALLBACK:
        live = sentencepiece_json(spm, **FALLBACK[request.param])
    else:
        for name, step in BYTE_LEVEL[request.param].items():
            setattr(live, name, step)
        live.add_tokens([AddedToken("<late>", normalized=True), AddedToken("   ", normalized=True)])
    live.add_special_tokens(["<turn>", AddedToken("<greedy>", lstrip=True, rstrip=True)])
    live.add_tokens([AddedToken("<think>", normalized=False)])
    live.add_tokens([AddedToken("mill", single_word=True, normalized=False)])
    return live
