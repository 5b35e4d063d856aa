"""Ids equal the reference library's, whichever engine ran."""

import json
import random
from collections import Counter

import numpy as np
import pytest
import sentencepiece
from support import EOT, ids_of, odd_strings, prose, public_data, write_jsonl
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

import tokenmill
from tokenmill.tokenizer.controls import any_of
from tokenmill.tokenizer.convert import bpe_model
from tokenmill.tokenizer.encoder import Encoder, Framing
from tokenmill.tokenizer.engines import gigatoken
from tokenmill.tokenizer.load import read_tokenizer
from tokenmill.tokenizer.windows import encode_in_windows
from tokenmill.tokens import Text

ENGINES = {
    "gpt2": "gigatoken", "smollm2": "gigatoken", "llama3": "gigatoken", "qwen3": "gigatoken",
    "mistral": "gigatoken", "roberta": "gigatoken", "bert": "tokenizers", "t5": "tokenizers",
}  # fmt: skip
EOS = {"gpt2": [50256], "smollm2": [2], "llama3": [128009], "qwen3": [151645]}


def reference_for(name, path):
    """Whole documents, made with the reference library and nothing of ours."""
    if name == "mistral":
        processor = sentencepiece.SentencePieceProcessor(model_file=str(path))
        return lambda texts: processor.encode(texts, add_bos=True, add_eos=True)
    tokenizer = Tokenizer.from_file(str(path / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    return lambda texts: [e.ids + EOS.get(name, []) for e in tokenizer.encode_batch_fast(texts)]


@pytest.mark.parametrize("name", ENGINES)
def test_real_tokenizers_on_real_text_and_random_unicode(name, real, corpus_of):
    lines = public_data("text/c4_demo.jsonl").read_text("utf-8").strip().split("\n")
    texts = [json.loads(line)["text"] for line in lines[:150]]
    texts += [path.read_text("utf-8") for path in sorted(public_data("text").glob("udhr_*"))]
    texts += [public_data("text/pride_and_prejudice.txt").read_text("utf-8-sig")]  # in windows
    extra = [f"{EOT}.", "<s>", "[SEP].", "<|im_start|>", "<think>", "<|eot_id|>.", "<mask>", "²"]
    texts += [text for text in odd_strings(6000, extra=extra) if text.strip()]
    corpus = corpus_of(texts, tokenizer=real(name), workers=1)
    assert corpus.manifest["engine"]["name"] == ENGINES[name]
    for text, ours, theirs in zip(
        texts, ids_of(corpus), reference_for(name, real(name))(texts), strict=True
    ):
        assert ours == theirs, ascii(text[:80])


@pytest.mark.parametrize("name", ["gpt2", "smollm2", "qwen3", "mistral"])
def test_every_code_point_that_the_fast_engine_takes(name, real):
    encoder = Encoder(read_tokenizer(real(name)))
    # The ideographs and syllables are one class each, so a few stand for the rest.
    blocks = [
        (0, 0x3500),
        (0x9F00, 0xAD00),
        (0xD700, 0xD800),
        (0xF800, 0x20100),
        (0xE0000, 0xE0200),
    ]
    codes = [code for start, end in blocks for code in range(start, end)]
    codes += range(0x20100, 0x34000, 13)
    texts = [encoder.controls.scan(Text(f"a{c}'s {c}1{c}\n")) for c in map(chr, codes)]
    taken = [(t, e) for t, e in zip(texts, encoder.fast.encode(texts), strict=True) if e]
    assert len(taken) > 40_000
    expected = encoder.reference.encode([text for text, _ in taken])
    wrong = [
        t.string
        for (t, e), r in zip(taken, expected, strict=True)
        if e.ids.tolist() != r.ids.tolist()
    ]
    assert not wrong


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


ADDED = ["<turn>", "<greedy>", "<think>", "<late>", "<LATE>", "<TURN>"]


@pytest.mark.parametrize("parse", [False, True])
def test_each_kind_of_pipeline_equals_the_reference(variant, parse):
    encoder = Encoder(read_tokenizer(variant))
    assert encoder.name == "gigatoken", encoder.why
    strings = odd_strings(1500, extra=ADDED)
    variant.encode_special_tokens = not parse
    expected = [e.ids for e in variant.encode_batch(strings, add_special_tokens=False)]
    ours = encoder.encode([Text(string, literal_spans=() if parse else None) for string in strings])
    assert [e.ids.tolist() for e in ours] == expected


def test_masks_from_the_fast_engine_equal_the_references(variant):
    tokenizer, rng = tokenmill.load_tokenizer(variant), random.Random(1)
    texts = []
    for string in odd_strings(800, extra=ADDED) + prose(100):
        cuts = sorted(rng.sample(range(len(string) + 1), min(4, (len(string) + 1) // 2 * 2)))
        spans = list(zip(cuts[::2], cuts[1::2], strict=True))
        texts.append(Text(string, trained=spans, literal_spans=spans[:1]))
    ours, theirs = (
        Encoder(read_tokenizer(tokenizer), engine).encode(texts) for engine in ("auto", "reference")
    )
    for text, a, b in zip(texts, ours, theirs, strict=True):
        assert (a.ids.tolist(), a.mask.tolist()) == (b.ids.tolist(), b.mask.tolist()), ascii(text)


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_text_between_real_control_tokens_is_encoded_as_it_would_be_in_place(variant, engine):
    """With `<turn>` escaped in the data, ids are those of a tokenizer that lacks `<turn>`."""
    encoder = Encoder(read_tokenizer(variant), engine)
    description = json.loads(variant.to_str())
    for token in description["added_tokens"]:
        token["content"] = token["content"].replace("<turn>", "<absent>")
    without = Tokenizer.from_str(json.dumps(description))
    for string in odd_strings(300, extra=["<turn>", "<think>"]):
        text = Text(f"<absent> {string}<greedy> {string}<absent>{string}")
        ours = text.string.replace("<absent>", "<turn>")
        starts = [7, 16 + len(string), 22 + 2 * len(string)]
        (got,) = encoder.encode([Text(ours, literal_spans=[(s, s + len(string)) for s in starts])])
        assert got.ids.tolist() == without.encode(text.string, add_special_tokens=False).ids


def test_a_sentencepiece_model_equals_sentencepiece(spm, corpus_of):
    texts = [text for text in odd_strings(2000, extra=["<s>", "</s>.", "    "]) if text.strip()]
    corpus = corpus_of(texts, tokenizer=spm)
    assert corpus.manifest["engine"]["name"] == "gigatoken"
    assert ids_of(corpus) == reference_for("mistral", spm)(texts)


def test_a_normalizer_cannot_turn_data_into_a_control_token(live):
    live.normalizer = normalizers.Lowercase()
    live.add_special_tokens([AddedToken("<turn>", normalized=True)])
    for engine in ("auto", "reference"):
        encoder = Encoder(read_tokenizer(live), engine)
        (got,) = encoder.encode([Text("<turn>a<TURN>b", literal_spans=[(6, 14)])])
        assert got.ids.tolist().count(live.token_to_id("<turn>")) == 1


@pytest.mark.parametrize("form", ["NFC", "NFKC", "NFD", "Lowercase"])
def test_added_tokens_are_matched_after_normalizing(form, live):
    live.normalizer = getattr(normalizers, form)()
    live.add_tokens(["cafe", "<a"])
    texts = ["cafe\u0301", "a cafe", "CAFE cafe\u0301 café", "<a\u0308", "ｃafe"]
    encoder = Encoder(read_tokenizer(live))
    assert encoder.fast
    assert [ids.tolist() for ids, _ in encoder.encode(list(map(Text, texts)))] == [
        live.encode(text).ids for text in texts
    ]


def test_a_control_token_that_normalizing_makes_is_counted(real, corpus_of, found, caplog):
    corpus = corpus_of(["a ＜/s＞ b", "a </s> b", "clean"], tokenizer=real("t5"))
    assert [ids.count(1) for ids in ids_of(corpus)] == [2, 2, 1]
    assert found(corpus)["notes"] == {"control_tokens_unescapable": 2}
    assert "became control tokens" in caplog.text


def long_texts():
    rng = random.Random(0)
    return {
        "prose": "\n\n".join(prose(150)),
        "odd": "".join(odd_strings(1500)),
        "no spaces": "".join(rng.choices("ACGT語、", k=20_000)),
        "one letter": "b " + "a" * 20_001,
        "dots": "Start " + "." * 20_001 + " end",
        "lines": "\n".join("".join(rng.choices("日本語、。", k=90)) for _ in range(200)),
        "digits": "x" + "".join(rng.choices("0123456789", k=20_000)),
        "spaces": "x" + " " * 20_000 + "\n" + " " * 5000 + "y",
    }


def check_windows(tokenizer):
    encoder = Encoder(read_tokenizer(tokenizer), "reference")
    ends = encoder.tokenizer.reference.cut_before
    for name, string in long_texts().items():
        text, sizes = encoder.controls.scan(Text(string, trained=[(5, 3000), (9000, 9100)])), []

        def encode(texts, sizes=sizes):
            sizes.extend(len(text.string) for text in texts)
            return encoder.reference.encode(texts)

        ours, (whole,) = (
            encode_in_windows(text, encode, 1536, ends),
            encoder.reference.encode([text]),
        )
        assert ours.ids.tolist() == whole.ids.tolist(), name
        if name == "prose":
            assert max(sizes) < 4000
            assert ours.mask.tolist() == whole.mask.tolist()


def test_windows_give_the_ids_of_the_whole(variant):
    check_windows(tokenmill.load_tokenizer(variant))


@pytest.mark.parametrize("name", ["gpt2", "llama3", "mistral", "bert", "t5"])
def test_windows_give_the_ids_of_the_whole_with_real_tokenizers(name, real):
    check_windows(tokenmill.load_tokenizer(real(name)))


@pytest.mark.parametrize("name", ["t5", "xlm-roberta"])
def test_unigram_is_never_cut_inside_a_word(name, real, corpus_of):
    text = "Start " + "." * 600_001 + " end"
    expected = Tokenizer.from_file(str(real(name) / "tokenizer.json")).encode(text).ids
    assert ids_of(corpus_of([text], tokenizer=real(name))) == [expected]


@pytest.mark.parametrize(("score", "ends"), [(-1.5, " "), (-1.3, None)])
def test_unigram_with_no_words_is_cut_only_if_its_sums_are_exact(score, ends):
    tokenizer = Tokenizer(models.Unigram([("<unk>", 0), ("a", score), (" a", -1), (" ", -1)], 0))
    assert read_tokenizer(tokenizer).reference.cut_before == ends


def test_the_pattern_takes_the_leftmost_longest_spelling():
    rng = random.Random(0)
    for _ in range(300):
        words = {"".join(rng.choices("ab|.", k=rng.randint(1, 4))) for _ in range(6)}
        text = "".join(rng.choices("ab|.", k=12))
        at = next((i for i in range(12) if any(text.startswith(w, i) for w in words)), None)
        match = any_of(words).search(text)
        longest = None if at is None else max((w for w in words if text.startswith(w, at)), key=len)
        assert (match and (match.start(), match[0])) == (longest and (at, longest))


def break_the_engine(monkeypatch, on):
    encode = gigatoken.Gigatoken.encode

    def wrong(self, runs, parallel):
        results = encode(self, runs, parallel)
        return [ids[::-1] if on in run else ids for run, ids in zip(runs, results, strict=True)]

    monkeypatch.setattr(gigatoken.Gigatoken, "encode", wrong)


def test_an_engine_that_is_wrong_at_the_start_is_not_used(monkeypatch, corpus_of, live):
    break_the_engine(monkeypatch, b"e")
    corpus = corpus_of(["see here"])
    assert corpus.manifest["engine"]["name"] == "tokenizers"
    assert "differed" in corpus.manifest["engine"]["why"]
    assert corpus[0].ids[:-1].tolist() == live.encode("see here").ids


def test_a_mismatch_in_a_later_part_redoes_every_part(monkeypatch, build, live, tmp_path, caplog):
    break_the_engine(monkeypatch, b"zebra")
    missed = [*prose(60), "a zebra that the sample misses"]
    write_jsonl(tmp_path / "in" / "a.jsonl", missed)
    write_jsonl(tmp_path / "in" / "b.jsonl", ["a zebra that it meets"])
    corpus = build(tmp_path / "in")
    assert [ids[:-1] for ids in ids_of(corpus)] == [
        live.encode(t).ids for t in [*missed, "a zebra that it meets"]
    ]
    assert "redone" in corpus.manifest["engine"]["why"] and "redone" in caplog.text


def test_a_dry_run_that_meets_a_mismatch_gives_the_references_estimate(
    monkeypatch, cli, bpe, tmp_path
):
    break_the_engine(monkeypatch, b"zebra")
    write_jsonl(tmp_path / "a.jsonl", ["a zebra that it meets"])
    done = cli("build", "a.jsonl", "--tokenizer", bpe, "--dry-run")
    assert "Engine     tokenizers" in done.out and "a zebra that it meets" in done.out


def test_engine_reference_redoes_what_the_fast_engine_made(corpus_of, build, tmp_path):
    first = ids_of(corpus_of(prose(5)))
    corpus = build(tmp_path / "records.jsonl", engine="reference")
    assert [part["engine"] for part in corpus.manifest["parts"]] == ["tokenizers"]
    assert ids_of(corpus) == first


def test_an_unknown_pipeline_goes_to_the_reference_with_a_reason(live, corpus_of):
    live.pre_tokenizer = split_then_bytes(r"\w{1,2}|\W")
    corpus = corpus_of(["see here"], tokenizer=live)
    assert corpus.manifest["engine"]["name"] == "tokenizers"
    assert "refuses" in corpus.manifest["engine"]["why"]
    assert corpus[0].ids[:-1].tolist() == live.encode("see here").ids


def test_threads_give_the_same_ids(live):
    encoder, texts = Encoder(read_tokenizer(live)), [Text(t) for t in prose(300)]
    alone = encoder.documents(texts, Framing(), Counter())
    encoder.parallel = True
    threaded = encoder.documents(texts, Framing(), Counter())
    assert np.array_equal(alone.ids, threaded.ids) and np.array_equal(
        alone.offsets, threaded.offsets
    )


def adding(live, single):
    live.post_processor = processors.TemplateProcessing(
        single, special_tokens=[(EOT, 0), ("<bos>", 1)]
    )
    return live


@pytest.mark.parametrize("single", ["<bos> $A", f"<bos> $A {EOT}"])
@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("x", {}),
        (f"x{EOT}", {}),
        (f"x{EOT}\n", {}),
        ("x", {"template": "<bos>{text}" + EOT}),
        (f"<bos>x{EOT}", {"control_tokens": "parse"}),
    ],
)
def test_bos_and_eos_come_once_each(live, corpus_of, single, text, options):
    corpus = corpus_of([text], tokenizer=adding(live, single), **options)
    assert ids_of(corpus) == [[1, live.token_to_id("x"), 0]]


def test_flags_override_bos_and_eos(live, corpus_of):
    x = live.token_to_id("x")
    assert ids_of(corpus_of(["x"], bos=True)) == [[1, x, 0]]
    assert ids_of(corpus_of(["x"], eos_token="<bos>")) == [[x, 1]]
    assert ids_of(corpus_of(["x", f"x{EOT}"], eos=False)) == [[x], [x, 0]]
    adding(live, f"<bos> $A {EOT}")
    assert ids_of(corpus_of(["x"], tokenizer=live, bos=False, eos=False)) == [[x]]
    assert ids_of(corpus_of(["x"], tokenizer=live, eos_token="<bos>")) == [[1, x, 1]]


def test_an_unknown_eos_fails_before_anything_is_written(bpe_json, corpus_of, tmp_path):
    nameless = Tokenizer.from_str(bpe_json.replace(EOT, "<other>"))
    with pytest.raises(tokenmill.TokenmillError, match="--eos-token"):
        corpus_of(["x"], tokenizer=nameless)
    with pytest.raises(tokenmill.TokenmillError, match="Did you mean"):
        corpus_of(["x"], eos_token="<|endoftxt|>")
    assert not (tmp_path / "out").exists()


def test_a_control_token_in_data_is_text_and_in_the_template_is_real(corpus_of, found):
    corpus = corpus_of([f"see {EOT} here"], template="<bos>{text}")
    ids = corpus[0].ids.tolist()
    assert (ids[0], ids.count(0)) == (1, 1)
    assert corpus.tokenizer.decode(ids[1:-1]) == f"see {EOT} here"
    assert found(corpus)["notes"] == {"control_tokens_escaped": 1}
    assert corpus_of([f"see {EOT} here"], control_tokens="parse")[0].ids.tolist().count(0) == 2


def test_fields_cannot_spell_a_control_token_between_them(corpus_of):
    corpus = corpus_of([{"a": "<|endof", "b": "text|> x"}], template="{a}{b}")
    assert corpus[0].ids.tolist().count(0) == 1


def test_t5_cannot_escape_its_eos_and_warns(real, corpus_of, caplog):
    corpus = corpus_of(["x", "a </s> b"], tokenizer=real("t5"))
    assert [ids.count(1) for ids in ids_of(corpus)] == [1, 2]
    assert "cannot avoid" in caplog.text
