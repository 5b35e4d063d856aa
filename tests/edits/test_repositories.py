"""`group_by`: one document for each repository, in the format of the tokenizer's family."""

import random
import re

import pytest
from support import EOT, prose, texts_of

import tokenmill
from tokenmill import TokenmillError
from tokenmill.building import grouping, spool
from tokenmill.edits.infilling import is_infilled, three_parts

QWEN = ["<|repo_name|>", "<|file_sep|>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
STARCODER = ["<repo_name>", "<file_sep>", "<fim_prefix>", "<fim_suffix>", "<fim_middle>"]
GEMMA = ["<|file_separator|>", *QWEN[2:]]
DEEPSEEK = ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"]
WHOLE = next(code for n in range(99) if not is_infilled(code := f"import b{n}", 0.5))
CUT = next(code for n in range(99) if is_infilled(code := f"print({n} + 1)", 0.5))
REPOSITORY = [
    {"repo": "mill", "path": "b.js", "text": CUT},
    {"repo": "mill", "path": "a.py", "text": WHOLE},
]


def psm(text, sentinels):
    prefix, middle, suffix = three_parts(text)
    return "{}{prefix}{}{suffix}{}{middle}".format(
        *sentinels, prefix=prefix, suffix=suffix, middle=middle
    )


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (
            QWEN,
            f"<|repo_name|>mill\n<|file_sep|>a.py\n{WHOLE}\n<|file_sep|>b.js\n{psm(CUT, QWEN[2:])}",
        ),
        (GEMMA, f"a.py\n{WHOLE}<|file_separator|>b.js\n{psm(CUT, QWEN[2:])}"),
        (DEEPSEEK, f"# a.py\n{WHOLE}\n" + psm(f"// b.js\n{CUT}", DEEPSEEK)),
    ],
)
def test_the_formats(corpus_of, tokens, expected):
    corpus = corpus_of(REPOSITORY, group_by="repo", fim=0.5, add_token=tokens)
    assert corpus[0].ids.tolist() == corpus.tokenizer.encode(expected + EOT, control_tokens="parse")
    assert len(corpus) == 1


def test_starcoder2_shuffles_files_and_omits_half_of_the_names(corpus_of):
    records = [record | {"repo": f"r{n}"} for n in range(200) for record in REPOSITORY]
    corpus = corpus_of(records, group_by="repo", fim=0.5, add_token=STARCODER, keep="repo")
    kinds = []
    for document in corpus:
        named = [f"a.py\n{WHOLE}", psm(f"b.js\n{CUT}", STARCODER[2:])]
        title = f"<repo_name>{document.columns['repo']}"
        forms = [
            "<file_sep>".join([start, *files[::step]])
            for start, files in ((title, named), ("", [WHOLE, psm(CUT, STARCODER[2:])]))
            for step in (1, -1)
        ]
        kinds.append(forms.index(document.text))
    assert [kinds.count(kind) for kind in range(4)] == pytest.approx([50] * 4, abs=20)


def scattered(count, seed=0):
    rng = random.Random(seed)
    return [
        {"repo": f"r{int(rng.paretovariate(0.7)) % 25}", "path": f"{n:03}.py", "text": text[:200]}
        for n, text in enumerate(prose(count, seed))
    ]


def files_by_repository(corpus):
    """Parse Qwen's format. Return each repository's documents, as lists of (path, code)."""
    found = {}
    for text in texts_of(corpus):
        title, *files = text.split("<|file_sep|>")
        pairs = [file.removesuffix("\n").split("\n", 1) for file in files]
        whole = [
            (
                path,
                re.sub(
                    r"(?s)<\|fim_prefix\|>(.*)<\|fim_suffix\|>(.*)<\|fim_middle\|>(.*)",
                    r"\1\3\2",
                    code,
                ),
            )
            for path, code in pairs
        ]
        found.setdefault(title.removeprefix("<|repo_name|>").strip(), []).append(whole)
    return found


def expected_files(records):
    names = {record["repo"] for record in records}
    return {
        name: sorted((r["path"], r["text"]) for r in records if r["repo"] == name) for name in names
    }


@pytest.mark.parametrize("seed", range(3))
def test_the_records_of_a_group_may_lie_anywhere(corpus_of, monkeypatch, found, seed):
    monkeypatch.setattr(spool, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(grouping, "_RANGE_BYTES", 9000)
    records = scattered(200, seed)
    random.Random(seed).shuffle(records)
    corpus = corpus_of(records, group_by="repo", fim=0.5, add_token=QWEN, part_bytes=7000)
    assert files_by_repository(corpus) == {k: [v] for k, v in expected_files(records).items()}
    for document in corpus:
        assert f"<|repo_name|>{records[document.origin.line - 1]['repo']}\n" in document.text
    assert found(corpus)["records"] == found(corpus)["notes"]["grouped"] == 200


@pytest.mark.parametrize("options", [{}, {"chunk_tokens": 400}, {"fim": 0.5, "fim_tokens": 400}])
def test_a_huge_group_is_divided_at_files_and_stays_together_in_a_split(
    corpus_of, monkeypatch, options
):
    if not options:
        monkeypatch.setattr(grouping, "BUNDLE_BYTES", 2000)
    records = scattered(200)
    corpus = corpus_of(records, group_by="repo", add_token=QWEN, **options)
    found = files_by_repository(corpus)
    assert max(map(len, found.values())) > 5
    joined = {
        name: sorted(file for each in documents for file in each)
        for name, documents in found.items()
    }
    assert joined == expected_files(records)
    limited = [
        len(each.ids) for each in corpus if "fim" not in options or "<|fim_middle|>" in each.text
    ]
    assert not options or 350 < max(limited) <= 400
    train, validation = corpus.split(validation=0.5)
    assert files_by_repository(train).keys().isdisjoint(files_by_repository(validation))


def test_a_name_a_path_and_code_stay_text(corpus_of):
    record = {"repo": "<|file_sep|>", "path": "<|repo_name|>", "text": f"a <|file_sep|> {EOT} b"}
    corpus = corpus_of([record], group_by="repo", add_token=QWEN)
    real = corpus.tokenizer.encode("".join([*QWEN[:2], EOT]), control_tokens="parse")
    assert [id_ for id_ in corpus[0].ids.tolist() if id_ in real] == real


def test_folders_of_files(build, tmp_path):
    for name in ("one/a.py", "two/src/b.py", "one/c.py"):
        (tmp_path / "repos" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "repos" / name).write_text("x = 1")
    options = {"source_files": True, "add_token": QWEN}
    with pytest.raises(TokenmillError, match='set group_by = "folder"'):
        build(tmp_path / "repos", group_by="repo", **options)
    assert files_by_repository(build(tmp_path / "repos", group_by="folder", **options)) == {
        "one": [[("a.py", "x = 1"), ("c.py", "x = 1")]],
        "two": [[("src/b.py", "x = 1")]],
    }


def test_records_without_paths_keep_their_order(build):
    records = [{"thread": 7, "text": text} for text in ("z", "a", "m")]
    with pytest.raises(TokenmillError, match="no field 'path'.*path_field"):
        build(records, group_by="thread", add_token=QWEN)
    corpus = build(records, group_by="thread", path_field=False, add_token=QWEN)
    assert texts_of(corpus) == ["<|repo_name|>7\n<|file_sep|>z\n<|file_sep|>a\n<|file_sep|>m"]


def test_a_field_that_differs_in_a_group_is_filtered_first(corpus_of, build):
    records = [record | {"stars": n} for n, record in enumerate(REPOSITORY * 2)]
    with pytest.raises(TokenmillError, match="differ in the kept field 'stars'"):
        corpus_of(records, "refused", group_by="repo", keep="stars", add_token=QWEN)
    files = corpus_of(records, keep=["repo", "path", "stars"])
    corpus = build(files, "grouped", where="stars>=2", group_by="repo", add_token=QWEN)
    assert files_by_repository(corpus) == {"mill": [[("a.py", WHOLE), ("b.js", CUT)]]}
    assert corpus[0].columns.keys() == {"repo", "came_from"}


@pytest.mark.parametrize("name", [None, "", ["a"]])
def test_a_record_without_a_group_is_a_bad_record(corpus_of, name):
    with pytest.raises(TokenmillError, match="line 3: field 'repo' is .*must be a name"):
        corpus_of([*REPOSITORY, REPOSITORY[0] | {"repo": name}], group_by="repo", add_token=QWEN)


def test_a_tokenizer_without_a_format_is_refused(corpus_of):
    with pytest.raises(TokenmillError, match="--add-token '<repo_name>' --add-token '<file_sep>'"):
        corpus_of(REPOSITORY, group_by="repo")


def test_a_tokenizer_is_trained_on_the_files_alone(corpus_of, tmp_path):
    corpus = corpus_of(scattered(200), group_by="repo", fim=1, add_token=QWEN)
    tokenmill.train_tokenizer(corpus, tmp_path / "new", kind="bpe", size=420)
    assert "fim" not in (tmp_path / "new" / "tokenizer.json").read_text()


def test_files_can_be_deduplicated_in_one_corpus_and_grouped_by_folder_in_the_next(build, tmp_path):
    for name, text in {"a/x.py": "one", "a/y.py": "two", "b/y.py": "two", "b/z.py": "six"}.items():
        (tmp_path / "repos" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "repos" / name).write_text(text)
    grouping = {"group_by": "folder", "add_token": QWEN}
    files = build(tmp_path / "repos", "files", source_files=True, unique=True)
    with pytest.raises(TokenmillError, match=r'keep = \["path"\]'):
        build(files, **grouping)
    files = build(tmp_path / "repos", "files", source_files=True, unique=True, keep="path")
    assert [document.text for document in build(files, **grouping)] == [
        "<|repo_name|>a\n<|file_sep|>x.py\none\n<|file_sep|>y.py\ntwo",
        "<|repo_name|>b\n<|file_sep|>z.py\nsix",
    ]


def test_one_error_names_the_sentinels_of_both_steps(corpus_of):
    with pytest.raises(TokenmillError) as error:
        corpus_of(REPOSITORY, group_by="repo", fim=0.5)
    assert sorted(re.findall(r"--add-token '(.*?)'", str(error.value))) == sorted(STARCODER)
