import json
import pickle
import shutil

import pytest
import sentencepiece
from mock_hub import environment, mock_hub
from support import EOT, ids_of, odd_strings, run_script
from tokenizers import Tokenizer, models, pre_tokenizers

import tokenmill
from tokenmill import TokenmillError, load_tokenizer


def test_a_hub_id_gets_its_eos_from_the_models_config(real):
    real("gpt2")
    tokenizer = load_tokenizer("openai-community/gpt2")
    assert (tokenizer.eos_id, tokenizer.vocab_size, tokenizer.pad_id) == (50256, 50257, None)
    assert tokenizer.encode("Hello world") == [15496, 995]


def test_a_folder_a_file_and_a_live_object_agree(bpe, live):
    for name in (bpe, str(bpe / "tokenizer.json"), live):
        tokenizer = pickle.loads(pickle.dumps(load_tokenizer(name)))
        assert tokenizer.encode("see here") == live.encode("see here").ids
        assert tokenizer.eos_id == 0
        assert tokenizer.decode(tokenizer.encode(f"a {EOT}")) == f"a {EOT}"
        assert 0 not in tokenizer.encode(EOT) and tokenizer.encode(EOT, control_tokens="parse") == [
            0
        ]


def test_a_transformers_object_and_the_corpus_copy_agree(bpe, corpus_of, tmp_path):
    transformers = pytest.importorskip("transformers")
    theirs = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(bpe / "tokenizer.json"), eos_token="<bos>"
    )
    assert ids_of(corpus_of(["see here"], tokenizer=theirs)) == [
        [*theirs("see here")["input_ids"], 1]
    ]
    copy = transformers.AutoTokenizer.from_pretrained(tmp_path / "out" / "tokenizer")
    assert (copy("see here"), copy.eos_token_id) == (theirs("see here"), 1)


def test_sentencepiece_is_the_reference_only_without_a_tokenizer_json(spm, bpe, tmp_path):
    processor = sentencepiece.SentencePieceProcessor(model_file=str(spm))
    shutil.copy(spm, tmp_path / "tokenizer.model")
    for name in (spm, tmp_path, processor):
        tokenizer = load_tokenizer(name)
        assert tokenizer.encode("a   b") == processor.encode("a   b")
        assert (tokenizer.unk_id, tokenizer.bos_id, tokenizer.eos_id) == (0, 1, 2)
    assert tokenizer.decode([1, *processor.encode("a b"), 2]) == "<s>a b</s>"
    shutil.copy(bpe / "tokenizer.json", tmp_path)
    assert load_tokenizer(tmp_path).encode("a b") == load_tokenizer(bpe).encode("a b")


@pytest.mark.parametrize("name", ["bert", "gpt2", "roberta"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_bare_vocabularies_equal_the_full_tokenizer(name, newline, real, tmp_path, corpus_of):
    bare = tmp_path / "bare"
    bare.mkdir()
    for path in [*real(name).glob("vocab.*"), *real(name).glob("merges.txt")]:
        (bare / path.name).write_bytes(path.read_bytes().replace(b"\n", newline))
    texts = odd_strings(200)
    options = {"engine": "reference"}
    assert ids_of(corpus_of(texts, tokenizer=bare, **options)) == ids_of(
        corpus_of(texts, tokenizer=real(name), **options)
    )


def test_saved_truncation_and_padding_are_ignored_and_the_callers_object_is_untouched(
    live, corpus_of, tmp_path
):
    live.enable_truncation(8)
    live.enable_padding(length=8)
    live.save(str(tmp_path / "saved.json"))
    before = live.to_str()
    for tokenizer in (live, tmp_path / "saved.json"):
        for engine in ("auto", "reference"):
            corpus = corpus_of(["#" * 3, "#" * 30], tokenizer=tokenizer, eos=False, engine=engine)
            assert corpus.lengths.tolist() == [3, 30]
    assert live.to_str() == before


@pytest.mark.parametrize(("added", "dtype"), [([], "uint16"), (["<extra>"], "uint32")])
def test_ids_are_as_wide_as_the_vocabulary_needs(added, dtype, corpus_of):
    live = Tokenizer(models.WordLevel({f"w{i}": i for i in range(65_536)}, "w0"))
    live.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    live.add_tokens(added)
    corpus = corpus_of(["w65535 <extra>"], tokenizer=live, eos_token="w1")
    assert corpus.manifest["dtype"] == corpus[0].ids.dtype.name == dtype
    assert ids_of(corpus) == [[65_535, 65_536 if added else 0, 1]]


def test_gaps_in_the_ids_count_toward_the_width():
    assert (
        load_tokenizer(Tokenizer(models.WordLevel({"a": 0, "b": 70_000}, "a"))).vocab_size == 70_001
    )


def test_tokens_that_only_the_config_declares_are_added(bpe, tmp_path):
    shutil.copytree(bpe, tmp_path / "t")
    size = load_tokenizer(bpe).vocab_size
    config = {
        "eos_token": {"content": "<new>"},
        "added_tokens_decoder": {size: {"content": "<new>", "special": True}},
    }
    (tmp_path / "t" / "tokenizer_config.json").write_text(json.dumps(config))
    assert load_tokenizer(tmp_path / "t").eos_id == size


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.json", "{}", "not a tokenizer.json"),
        ("tokenizer.model", "IQ== 0\n", "tiktoken"),
        ("vocab.json", "{}", "merges.txt"),
        ("tokenizer_config.json", "{", "not a JSON object"),
    ],
)
def test_broken_files_are_named(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(TokenmillError, match=message):
        load_tokenizer(tmp_path)


def test_a_missing_path_or_a_strange_object_is_an_error(tmp_path):
    with pytest.raises(TokenmillError, match="does not exist"):
        load_tokenizer(tmp_path / "none")
    with pytest.raises(tokenmill.TokenmillError, match="Cannot use int"):
        load_tokenizer(3)


def test_a_token_that_the_tokenizer_denies_is_not_taken_from_the_model(bpe_json, tmp_path):
    (tmp_path / "tokenizer.json").write_text(bpe_json.replace("<bos>", "<other>"), "utf-8")
    (tmp_path / "config.json").write_text('{"bos_token_id": 0, "eos_token_id": [1, 0]}')
    (tmp_path / "tokenizer_config.json").write_text('{"bos_token": null}')
    assert (load_tokenizer(tmp_path).bos_id, load_tokenizer(tmp_path).eos_id) == (None, 1)


FROM_THE_HUB = """
import tokenmill
for name in ("a/b", "a/b@v2", "a/b/sub", "a/b@refs/pr/1/sub", "hf://a/b@v2", "a/b@v9", "a/b/no"):
    try:
        print(tokenmill.load_tokenizer(name).eos_id)
    except tokenmill.TokenmillError as error:
        print(error)
print(tokenmill.load_tokenizer("a/b", revision="refs/pr/1", subfolder="sub").eos_id)
"""


def test_a_hub_id_with_a_revision_or_a_subfolder(bpe, spm, tmp_path):
    for name, eos in [("main", EOT), ("v2", "<bos>"), ("main/sub", "a"), ("pr/sub", "b")]:
        shutil.copytree(bpe, tmp_path / name)
        (tmp_path / name / "tokenizer_config.json").write_text(json.dumps({"eos_token": eos}))
    revisions = {"main": tmp_path / "main", "v2": tmp_path / "v2", "refs/pr/1": tmp_path / "pr"}
    with mock_hub({"a/b": revisions}) as hub:
        done = run_script(tmp_path / "a.py", FROM_THE_HUB, env=environment(hub, tmp_path / "home"))
    *found, no_revision, no_folder, by_keywords = done.stdout.splitlines()
    a, b = map(str, load_tokenizer(bpe).encode("a") + load_tokenizer(bpe).encode("b"))
    assert [*found, by_keywords] == ["0", "1", a, b, "1", b], done.stderr
    assert "the hub did not give it" in no_revision and "a/b/no holds no" in no_folder
