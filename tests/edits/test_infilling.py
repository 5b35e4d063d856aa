"""Fill-in-the-middle: the parts make up the file, and packing keeps them together."""

import json
import random
import re
import zlib
from collections import Counter

import pytest
from support import EOT, odd_strings, prose, texts_of, toml, write_jsonl
from tokenizers import AddedToken, Tokenizer

import tokenmill
from tokenmill import TokenmillError
from tokenmill.edits.infilling import three_parts
from tokenmill.encode.arranging import INFILL_TOKENS

STARCODER = ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"]
FAMILIES = {
    "starcoder2": STARCODER,
    "qwen": ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
    "deepseek": ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],
}
CODE_LLAMA = ["▁<PRE>", "▁<SUF>", "▁<MID>", "▁<EOT>"]


def code(count, seed=0, most_lines=12):
    rng = random.Random(seed)
    lines = [f"{'    ' * rng.randint(0, 2)}{text[:40]}\n" for text in prose(200, seed)]
    return [
        f"# {n}\n" + "".join(rng.choices(lines, k=rng.randint(1, most_lines))) for n in range(count)
    ]


def runs_of(corpus, document, sentinels):
    """Split a document at its real sentinels. Return their order, and the ids after each."""
    ids = {
        corpus.tokenizer.encode(token, control_tokens="parse")[-1]: "PSME"[i]
        for i, token in enumerate(sentinels)
    }
    order, runs = "", [[]]
    for id_ in document.ids.tolist()[:-1]:
        if id_ in ids:
            order += ids[id_]
            runs.append([])
        else:
            runs[-1].append(id_)
    return order, runs[1:] if order else runs


def file_in(corpus, document, sentinels=STARCODER, order="psm"):
    found, runs = runs_of(corpus, document, sentinels)
    texts = list(map(corpus.tokenizer.decode, runs))
    if not found:
        return texts[0]
    assert found == {"psm": "PSM", "spm1": "SPM", "spm2": "PSM"}[order]
    if order == "spm2":
        assert texts[0] == ""
        return texts[2] + texts[1]
    prefix, suffix = texts[:2] if order == "psm" else texts[1::-1]
    return prefix + texts[2] + suffix


@pytest.mark.parametrize("order", ["psm", "spm1", "spm2"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_three_parts_always_make_up_the_file(corpus_of, family, order):
    sentinels = FAMILIES[family]
    odd = [text for text in odd_strings(150, extra=sentinels) if text.strip()]
    files = [text + "." for text in (*code(30), *odd, "", *sentinels)]
    corpus = corpus_of(files, fim=1, fim_order=order, add_token=sentinels)
    assert [file_in(corpus, document, sentinels, order) for document in corpus] == files


def test_each_part_is_tokenized_by_itself(corpus_of):
    files = code(40)
    corpus = corpus_of(files, fim=1, add_token=STARCODER)
    for document, file in zip(corpus, files, strict=True):
        prefix, middle, suffix = map(corpus.tokenizer.encode, three_parts(file))
        assert runs_of(corpus, document, STARCODER) == ("PSM", [prefix, suffix, middle])
        assert document.mask is None and document.ids[-1] == corpus.tokenizer.eos_id


def test_the_cuts_are_uniform_and_include_both_ends():
    cuts = Counter(tuple(map(len, three_parts(f"{n:04}"))) for n in range(10_000))
    assert len(cuts) == 15
    for (_, middle, _), count in cuts.items():
        assert count == pytest.approx(800 if middle else 400, rel=0.2)


def test_the_rate_and_the_orders_depend_on_the_file_alone(corpus_of, found):
    files = code(600, most_lines=2)
    options = {"fim": 0.5, "fim_order": ["psm", "spm1"], "add_token": STARCODER}
    corpus = corpus_of(files, **options)
    orders = Counter(runs_of(corpus, document, STARCODER)[0] for document in corpus)
    assert orders == pytest.approx({"": 300, "PSM": 150, "SPM": 150}, rel=0.2)
    assert found(corpus)["notes"]["infilled"] == 600 - orders[""]
    assert texts_of(corpus_of(files[::-1], "other", **options)) == texts_of(corpus)[::-1]


def test_a_sentinel_that_is_not_special_stays_text_in_every_file(corpus_of, bpe_json, tmp_path):
    sentinels = FAMILIES["qwen"]  # which Qwen does not flag as special
    tokenizer = Tokenizer.from_str(bpe_json)
    tokenizer.add_tokens([AddedToken(each, special=False, normalized=False) for each in sentinels])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    files = [f"x{n} = '{sentinels[n % 3]}' * 100" for n in range(60)]
    corpus = corpus_of(files, tokenizer=tmp_path / "tokenizer.json", eos_token=EOT, fim=0.5)
    assert {runs_of(corpus, document, sentinels)[0] for document in corpus} == {"", "PSM"}
    assert [file_in(corpus, document, sentinels) for document in corpus] == files

    web = tokenmill.Source(write_jsonl(tmp_path / "web.jsonl", files))
    sources = [tokenmill.Source(tmp_path / "records.jsonl", fim=0.5), web]
    both = tokenmill.build(sources, tmp_path / "both", tmp_path / "tokenizer.json", eos_token=EOT)
    assert {runs_of(both, document, sentinels)[0] for document in both.select(source="web")} == {""}


@pytest.mark.parametrize("order", ["psm", "spm2"])
def test_sentencepiece_adds_no_space_to_a_suffix_or_a_middle(corpus_of, spm, order):
    files = code(40)
    corpus = corpus_of(files, tokenizer=spm, fim=1, fim_order=order, add_token=CODE_LLAMA)
    encode = corpus.tokenizer.encode
    for document, file in zip(corpus, files, strict=True):
        prefix, middle, suffix = three_parts(file)
        bare = [encode("☺" + text)[len(encode("☺")) :] for text in (suffix, middle)]
        expected = (
            [encode(prefix), *bare] if order == "psm" else [[], bare[0], encode(prefix + middle)]
        )
        assert runs_of(corpus, document, CODE_LLAMA) == ("PSME", [*expected, []])


def test_a_tokenizer_without_sentinels_is_refused_with_advice_that_works(corpus_of):
    with pytest.raises(TokenmillError, match="needs sentinel tokens") as error:
        corpus_of(code(3), fim=0.5)
    added = re.findall(r"--add-token '(.*?)'", str(error.value))
    assert len(corpus_of(code(3), fim=0.5, add_token=added)) == 3


def recipe_at(tmp_path, bpe, files, **more):
    write_jsonl(tmp_path / "code.jsonl", files)
    source = {"path": "code.jsonl", "fim": 0.5} | more.pop("source", {})
    table = {"tokenizer": str(bpe), "output": "out", "add_token": STARCODER, **more}
    (tmp_path / "run.toml").write_text(toml(table | {"sources": [source]}))
    return tmp_path / "run.toml"


def check_rows_keep_middles(rows, corpus):
    prefix, suffix, middle = (
        corpus.tokenizer.encode(t, control_tokens="parse")[0] for t in STARCODER
    )
    middles = 0
    for row in rows:
        ids = row["input_ids"].tolist()
        for start, end in zip(row["offsets"][:-1], row["offsets"][1:], strict=True):
            marks = [id_ for id_ in ids[start:end] if id_ in (prefix, suffix, middle)]
            assert marks in ([], [prefix, suffix, middle])
            assert not marks or ids[end - 1] == corpus.tokenizer.eos_id
            middles += bool(marks)
    return middles


def test_a_long_file_is_divided_so_that_no_row_parts_a_middle(tmp_path, bpe):
    files = [*code(60, most_lines=30), "z" * 3000 + "é", "😀" * 500, "y" * 999]
    corpus = tokenmill.build(recipe_at(tmp_path, bpe, files, seq_len=96))
    by_line = {}
    for document in corpus:
        by_line.setdefault(document.origin.line, []).append(file_in(corpus, document))
    assert ["".join(pieces) for pieces in by_line.values()] == files
    assert len(corpus) > 2 * len(files) and corpus.lengths.max() > 96  # a whole file may be long
    infilled = sum("<fim_middle>" in document.text for document in corpus)
    assert check_rows_keep_middles(corpus.pack(), corpus) == infilled > 100


def test_a_run_in_stages_keeps_middles_whole(tmp_path, bpe):
    stages = [{"name": "a", "tokens": 6000}, {"name": "b", "tokens": 6000, "seq_len": 256}]
    path = recipe_at(tmp_path, bpe, code(90, most_lines=20), seq_len=128, stages=stages)
    corpus = tokenmill.build(path)
    assert check_rows_keep_middles(tokenmill.schedule(path), corpus) > 30


def test_packing_that_would_part_a_middle_is_refused(corpus_of):
    files = code(60, most_lines=30)
    corpus = corpus_of(files, fim=0.5, add_token=STARCODER)
    with pytest.raises(TokenmillError, match="Concatenation cuts"):
        corpus.pack(4096, method="concat")
    with pytest.raises(TokenmillError, match=r"Build with fim_tokens = 100\b") as error:
        corpus.pack(100)
    longest = int(re.search(r"length to (\d+)", str(error.value))[1])
    assert check_rows_keep_middles(corpus.pack(longest), corpus) > 20
    check_rows_keep_middles(corpus.pack(100, overflow="truncate"), corpus)
    fitted = corpus_of(files, fim=0.5, fim_tokens=100, add_token=STARCODER)
    assert fitted.pack(100).account.tokens_packed == fitted.lengths.sum()


def test_chunks_are_infilled_within_their_limit(corpus_of):
    text = [" ".join(prose(30))]
    corpus = corpus_of(text, fim=1, chunk_tokens=90, add_token=STARCODER)
    assert len(corpus) > 10 and corpus.lengths.max() <= 90
    chunks = texts_of(corpus_of(text, "plain", chunk_tokens=90 - INFILL_TOKENS))
    assert [file_in(corpus, document) for document in corpus] == chunks


def test_an_export_has_the_sentinels_and_a_new_corpus_is_refused(
    corpus_of, build, tmp_path, caplog
):
    corpus = corpus_of(code(20), fim=1, add_token=STARCODER)
    caplog.clear()
    tokenmill.export(corpus, tmp_path / "lines", format="jsonl")
    lines = (tmp_path / "lines" / "train-00000.jsonl").read_text().splitlines()
    assert [json.loads(line)["text"] for line in lines] == texts_of(corpus)
    assert not caplog.records
    with pytest.raises(TokenmillError, match="do not carry over"):
        build(corpus, "again")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fim": 50}, "a share from 0 to 1"),
        ({"fim": 1, "fim_order": "spm"}, "psm, spm1, spm2"),
        ({"fim_order": "spm1"}, "it is for `fim`"),
        ({"fim": 1, "fim_tokens": 12}, "no room for code"),
        ({"fim": 1, "control_tokens": "parse"}, "exclude --control-tokens parse"),
        ({"fim": 1, "template": "<fim_prefix>{text}"}, "is for plain text"),
    ],
)
def test_a_setting_that_cannot_be_right_is_refused(corpus_of, options, message):
    with pytest.raises(TokenmillError, match=message):
        corpus_of(code(3), add_token=STARCODER, **options)


def digests_of(texts):
    return [zlib.crc32(text.replace("\n", "").replace(EOT, "").encode()) for text in texts]


@pytest.mark.parametrize("order", ["psm", "spm1", "spm2"])
@pytest.mark.parametrize("more", [{}, {"eos": False}, {"group_by": "repo", "path_field": False}])
def test_annotators_see_each_file_in_its_own_order(corpus_of, order, more):
    records = [{"text": text, "repo": n // 3} for n, text in enumerate(code(30))]
    options = {"add_token": [*STARCODER, "<|repo_name|>", "<|file_sep|>"], **more}
    digests = []
    for name, fim in {"whole": {}, "infilled": {"fim": 0.7, "fim_order": order}}.items():
        corpus = corpus_of(records, name, **options, **fim)
        tokenmill.annotate(corpus, columns={"digest": digests_of}, workers=1)
        digests.append(corpus.column("digest").tolist())
    assert digests[0] == digests[1]
