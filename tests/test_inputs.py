"""Every format, as people really save it, gives the same documents as a clean file."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import prose, texts_of, write_jsonl

from tokenmill import Source, TokenmillError
from tokenmill.sources import json_files, text_files
from tokenmill.sources.streams import zstd

TEXTS = ["first, with a comma", 'a "quote"; and\na new line', "naïve 語\ttab"]
COMPRESS = {
    "": bytes,
    ".gz": gzip.compress,
    ".ZST": zstd.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
}


def as_csv(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def encoded(kind, texts, **options):
    records = [{"id": i, "text": text} for i, text in enumerate(texts)]
    rows = [["id", "text"], *(record.values() for record in records)]
    if kind in ("csv", "tsv"):
        return as_csv(rows, delimiter="," if kind == "csv" else "\t").encode()
    if kind in ("json", "jsonl"):
        return (
            json.dumps(records, indent=1) if kind == "json" else "\n".join(map(json.dumps, records))
        ).encode()
    table, out = pa.Table.from_pylist(records), io.BytesIO()
    if kind == "parquet":
        pq.write_table(table, out, **options)
    else:
        with (pa.ipc.new_stream if kind == "arrow" else pa.ipc.new_file)(
            out, table.schema
        ) as writer:
            writer.write_table(table, options.get("row_group_size"))
    return out.getvalue()


@pytest.fixture
def read(build, tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return build(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("compression", COMPRESS)
@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "tsv", "parquet", "arrow", "feather"])
def test_each_format_and_compression(kind, compression, read):
    assert (
        texts_of(read(f"a.{kind}{compression}", COMPRESS[compression](encoded(kind, TEXTS))))
        == TEXTS
    )


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "A.JSON"])
@pytest.mark.parametrize(
    "content",
    [
        '{"text":"a","m":null}\n{"text":"b","m":{"k":1}}\n',
        '{"text":"a","m":NaN}\n{"text":"b","m":"\\ud800","n":1e999}',
        '\ufeff{"text":"a"}\r\n\r\n  \r\n\ufeff{"text":"b"}\r\n\r\n',
        b'{"text":"a","m":"\xff"}\n{"Text":"b"}',
        '\ufeff[{"text":"a"},\r\n{"text":"b"}]\r\n',
        '{\n "text": "a"\n}\n{\n "text": "b"\n}',
        '{"text": "a",\n "m": 1}\n{"text": "b",\n "m": 2}',
        '["a", "b"]',
    ],
)
def test_json_as_it_is_really_saved(name, content, read):
    assert texts_of(read(name, content)) == ["a", "b"]


def test_json_arrays_stream_whatever_the_size_of_the_window(monkeypatch):
    values = [{"text": 'é\\"' * 9, "n": [1.5e10, None, True]}, 123456, "x", {}]
    for size in range(1, 40):
        monkeypatch.setattr(json_files, "_SNIFF", size)
        items = list(json_files.read_json_values(io.StringIO(json.dumps(values, indent=0)), 999))
        assert items == list(zip([2, 10, 11, 12], values, strict=True))


BIG = "word " * 60_000


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        (f'\ufeffId;Text\r\n1;"a;b"\r\n;\r\n\r\n2;{BIG}\r\n', ["a;b", BIG]),
        ('text\none, two; three\n"a ""b""\r\nc"\n', ["one, two; three", 'a "b"\nc']),
        ("Survey export, 2024\n\nid,text\n1,a\n", ["a"]),
        ("Survey;;\n;;\nid; TEXT ;\n1;a;\n", ["a"]),
        ('id, text\n1, "a, b"\n2, c\n', ["a, b", "c"]),
        ("sep=|\nid|text\n1|a, b\n", ["a, b"]),
        ("id\ttext\r1\ta\r2\tb\r", ["a", "b"]),
    ],
)
def test_csv_as_spreadsheets_save_it(content, texts, read):
    assert texts_of(read("a.csv", content)) == texts


def test_a_title_above_the_header_is_found_for_a_function_too(read):
    assert texts_of(read("a.csv", "Title\n\nq;a\n1;2\n", template=lambda r: r["q"] + r["a"])) == [
        "12"
    ]


def test_ambiguous_csv_names_the_cause(read):
    with pytest.raises(TokenmillError, match=r"a.csv, line 3: the row has 3 cells"):
        read("a.csv", "id,text\n1,a\n2,b,c\n")
    with pytest.raises(TokenmillError, match="two columns named 'text'"):
        read("a.csv", "text,text\na,b\n")
    with pytest.raises(TokenmillError, match=r"line 2: .*--no-quotes"):
        read("a.tsv", 'id\ttext\n1\t"a\n2\tb\n')
    assert texts_of(read("a.tsv", 'id\ttext\n1\t"a\n2\tb\n', quotes=False)) == ['"a', "b"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_text_files_split_as_asked(newline, read):
    content = "\ufeffa\nb\n\n \nc\n--\nd\n--\n".replace("\n", newline)

    def documents(**options):
        corpus = read("a.txt", content, **options)
        return list(zip([d.origin.line for d in corpus], texts_of(corpus), strict=True))

    assert documents() == [(1, "a\nb\n\n \nc\n--\nd\n--\n")]
    assert documents(split_on="line") == [
        (1, "a"),
        (2, "b"),
        (5, "c"),
        (6, "--"),
        (7, "d"),
        (8, "--"),
    ]
    assert documents(split_on="paragraph") == [(1, "a\nb"), (5, "c\n--\nd\n--")]
    assert documents(separator="\n--\n") == [(1, "a\nb\n\n \nc"), (7, "d")]


def test_separators_are_found_across_blocks(monkeypatch):
    rng = random.Random(0)
    for _ in range(300):
        monkeypatch.setattr(text_files, "_BLOCK", rng.randint(1, 6))
        text = "".join(rng.choices("ab\n", k=30)) + "c"
        items = text_files.read_separated(io.StringIO(text), "aba", 99)
        assert [piece for _, piece in items] == text.split("aba")


@pytest.mark.parametrize("mark", ["\u2029", "\u2028", "\x85", "\x0c"])
def test_only_a_newline_ends_a_line(mark, read):
    text = f"left{mark}right"
    assert texts_of(read("a.txt", text, split_on="line")) == [text]
    assert texts_of(read("a.jsonl", json.dumps({"text": text}, ensure_ascii=False))) == [text]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "content"),
    [("a.txt", "café"), ("a.csv", "text\ncafé"), ("a.jsonl", '{"text":"café"}\n')],
)
def test_other_encodings_need_the_option(encoding, name, content, read):
    with pytest.raises(TokenmillError, match="--encoding"):
        read(name, content.encode(encoding))
    assert texts_of(read(name, content.encode(encoding), encoding=encoding)) == ["café"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"text":"\\ud800"}', "invalid_text"),
        (b'{"text":"\xff"}', "invalid_text"),
        (b'{"text":', "invalid_json"),
        (b"[" * 100_000, "invalid_json"),
        (b'{"txt":"b"}', "missing_field"),
        (b'{"text":7}', "wrong_type"),
        (b"7", "wrong_type"),
        (b'{"text":"' + b"b" * 300_000 + b'"}', "too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named_or_skipped_and_counted(line, reason, read, found):
    content = b'{"text":"a"}\n' + line + b'\n{"text":"c"}\n'
    with pytest.raises(TokenmillError, match=r"a\.jsonl, line 2: .*--on-error skip"):
        read("a.jsonl", content, max_record_bytes=200_000)
    corpus = read("a.jsonl", content, on_error="skip", max_record_bytes=200_000)
    assert (texts_of(corpus), [d.origin.line for d in corpus]) == (["a", "c"], [1, 3])
    assert (found(corpus)["records"], found(corpus)["left_out"]) == (3, {reason: 1})


@pytest.mark.parametrize("compression", list(COMPRESS)[1:])
def test_a_truncated_file_is_named_or_skipped_and_counted(compression, build, tmp_path, found):
    texts = prose(9000 if compression == ".bz2" else 2000)  # bzip2 gives up a whole block
    path = tmp_path / f"a.jsonl{compression}"
    path.write_bytes(COMPRESS[compression](encoded("jsonl", texts))[:-500])
    with pytest.raises(TokenmillError, match=r"a\.jsonl\.\w+, line \d+: .* ends early"):
        build(path)
    corpus = build(path, on_error="skip")
    assert 0 < len(corpus) < len(texts) and texts_of(corpus) == texts[: len(corpus)]
    assert found(corpus)["left_out"] == {"damaged_file": 1}


@pytest.mark.parametrize("kind", ["json", "parquet", "feather"])
def test_other_damaged_files_are_named(kind, read):
    with pytest.raises(TokenmillError, match=rf"a\.{kind}, (line|row) \d+"):
        read(f"a.{kind}", encoded(kind, TEXTS)[:-9])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.txt", {}),
        ("a.txt", {"split_on": "paragraph"}),
        ("a.txt", {"separator": "#"}),
        ("a.json", {}),
        ("a.csv", {}),
        ("a.parquet", {}),
    ],
)
def test_a_record_past_the_limit_is_refused_in_every_format(name, options, read):
    content = b"x\n" * 9000 if name == "a.txt" else encoded(name[2:], ["a", "x\n" * 9000])
    with pytest.raises(TokenmillError, match="--max-record-bytes"):
        read(name, content, max_record_bytes=1000, **options)
    with pytest.raises(TokenmillError, match="--max-record-bytes"):
        read(name + ".gz", gzip.compress(content), max_record_bytes=1000, **options)


@pytest.mark.parametrize("part_bytes", [37, 500, 4000])
@pytest.mark.parametrize("kind", ["jsonl", "txt", "parquet", "arrow", "feather"])
def test_parts_of_any_size_give_each_record_once_with_its_line(kind, part_bytes, read):
    texts = prose(50)
    content = "\r\n".join(texts) if kind == "txt" else encoded(kind, texts, row_group_size=20)
    corpus = read(f"a.{kind}", content, part_bytes=part_bytes, split_on="line")
    assert len(corpus.manifest["parts"]) > 1
    assert texts_of(corpus) == texts
    assert [document.origin.line for document in corpus] == list(range(1, 51))


def test_an_error_in_a_later_part_gives_the_files_line(read, caplog):
    content = encoded("jsonl", prose(90)) + b"\n{oops\n"
    with pytest.raises(TokenmillError, match="line 91:"):
        read("a.jsonl", content, part_bytes=1000)
    read("a.jsonl", content, part_bytes=1000, on_error="skip")
    assert "a.jsonl:91:" in caplog.text


def test_folders_and_globs_are_read_in_natural_order(build, tmp_path, caplog):
    for name in ("p10", "p2", "sub/p1", ".hidden/p", "we[i]rd"):
        write_jsonl(tmp_path / "in" / f"{name}.jsonl", [name])
    for name in ("README.md", "photo.png"):
        (tmp_path / "in" / name).write_text("not data")
    for _ in range(2):  # the corpus inside the input is never read as input
        assert texts_of(build(tmp_path / "in", "in/out")) == ["p2", "p10", "sub/p1", "we[i]rd"]
    assert "README.md, photo.png" in caplog.text
    assert texts_of(build(f"{tmp_path}/in/**/p1*.jsonl")) == ["p10", "sub/p1"]
    assert texts_of(build([tmp_path / "in/we[i]rd.jsonl", tmp_path / "in/p2.jsonl"])) == [
        "we[i]rd",
        "p2",
    ]
    for path, message in [
        ("no/*.jsonl", "matches no file"),
        ("no", "does not exist"),
        ("in/photo.png", "--input-format"),
    ]:
        with pytest.raises(TokenmillError, match=message):
            build(tmp_path / path)
    assert texts_of(build(tmp_path / "in/photo.png", input_format="text")) == ["not data"]


RECORD = {
    "title": "T",
    "meta": {"body": "B", "tags": ["x", None]},
    "a.b": "dotted",
    "n": 2.5,
    "none": None,
}


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"field": "meta.body"}, "B"),
        ({"field": "meta.tags.0"}, "x"),
        ({"field": "a.b"}, "dotted"),
        ({"template": "{title}\n\n{meta.body} {{{n:.2f}}} {meta[tags][0]}"}, "T\n\nB {2.50} x"),
        ({"template": "{title}:{none}:{none.below}:{meta.tags}"}, 'T:::["x", null]'),
        ({"template": lambda record: record["title"].lower()}, "t"),
        ({"field": "meta", "transform": lambda meta: meta["body"] * 2}, "BB"),
    ],
)
def test_a_record_becomes_text(options, text, corpus_of):
    assert texts_of(corpus_of([RECORD], **options)) == [text]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": "text"}, r"Did you mean '\{text\}'"),
        ({"template": "{titel}"}, "Did you mean 'title'"),
        ({"template": "{title.__class__}"}, "no field"),
        ({"template": "{title"}, "brace twice"),
        ({}, "no field 'text'.*--field"),
        ({"template": lambda record: record["x"]}, "line 1: <lambda> raised KeyError"),
        ({"field": "title", "template": "{title}"}, "not both"),
        ({"feild": "title"}, "Did you mean 'field'"),
        ({"field": "none"}, "Every one of the 1 records was left out: 1 empty"),
    ],
)
def test_mistakes_in_choosing_the_text(options, message, corpus_of):
    with pytest.raises(TokenmillError, match=message):
        corpus_of([RECORD], **options)


@pytest.mark.parametrize("options", [{}, {"template": "{text}"}])
def test_empty_records_are_counted_or_get_a_placeholder(options, corpus_of, found):
    records = ["a", "", " \n", {"text": None}]
    assert found(corpus_of(records, **options))["left_out"] == {"empty": 3}
    assert texts_of(corpus_of(records, placeholder="?", **options)) == ["a", "?", "?", "?"]


def test_a_recipe_gives_each_source_its_settings(tmp_path, bpe, cli):
    write_jsonl(tmp_path / "r" / "web" / "1.jsonl", [{"title": "T", "body": "B"}])
    (tmp_path / "r" / "book.txt").write_text("x\ny\n")
    recipe = f"""\ufefftokenizer = "{bpe}"\r\noutput = "corpus"
[[sources]]
name = "web"
path = "web/*.jsonl"
template = "{{title}}\\n{{body}}"
weight = 0.7
[[sources]]
name = "book"
path = ["book.txt"]
split-on = "line"
"""
    (tmp_path / "r" / "mix.toml").write_text(recipe)
    cli("build", "r/mix.toml")
    import tokenmill

    corpus = tokenmill.Corpus("r/corpus")
    assert texts_of(corpus) == ["T\nB", "x", "y"]
    assert corpus[2].origin == ("book", "r/book.txt", 2)
    (tmp_path / "r" / "mix.toml").write_text(recipe.replace("0.7", "0.2").replace('"web"', '"www"'))
    assert "every part was already built" in cli("build", "r/mix.toml").out
    assert tokenmill.Corpus("r/corpus")[0].origin.source == "www"
    for old, new, message in [
        ("template", "templte", "Did you mean 'template'"),
        ("output", "outptu", "Did you mean 'output'"),
        ("0.7", '"much"', "weight must be"),
        ('"book"', '"web"', "Two sources"),
        ("0.7", "", "not valid TOML"),
    ]:
        (tmp_path / "r" / "mix.toml").write_text(recipe.replace(old, new))
        assert message in cli("build", "r/mix.toml", fails=True).err


def test_sources_as_objects_dicts_and_paths(build, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": "t", "other": "o", "score": 0.5}])
    corpus = build(
        [path, Source(path, "two", field="other"), {"path": path, "template": "<{text}>"}],
        keep=["score", "absent"],
    )
    assert texts_of(corpus) == ["t", "o", "<t>"]
    assert [document.origin.source for document in corpus] == ["a", "two", "a-2"]
    assert corpus[1].columns == {"score": 0.5}


@pytest.mark.parametrize("compression", list(COMPRESS)[1:])
def test_a_damaged_later_stream_is_not_taken_for_the_end(compression, read):
    first, second = (COMPRESS[compression](b'{"text": "%s"}\n' % word) for word in (b"a", b"b"))
    assert texts_of(read(f"a.jsonl{compression}", first + second)) == ["a", "b"]
    with pytest.raises(TokenmillError, match="line 2: .* damaged"):
        read(f"a.jsonl{compression}", first + b"?" + second[1:])


def test_a_large_integer_stays_exact(corpus_of):
    assert texts_of(corpus_of([{"n": 25**25, "text": "t"}], template="{n}")) == [str(25**25)]


def test_a_large_integer_stays_exact_in_a_chat_that_also_has_text(corpus_of):
    call = {"function": {"name": "f", "arguments": {"n": 10**21 + 1}}}
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "tool_calls": [call]}]
    records = [{"text": "t", "Messages": messages}]
    records += [{"text": "t", "instruction": "a", "output": -(2**63) - 1}]
    call, answer = texts_of(corpus_of(records, chat_template="chatml", add_token=True))
    assert str(10**21 + 1) in call and str(-(2**63) - 1) in answer


def test_a_wrong_encoding_or_line_end_is_named(read):
    with pytest.raises(TokenmillError, match="utf-16-le"):
        read("a.txt", "ab", encoding="utf-16")
    with pytest.raises(TokenmillError, match="lone CR"):
        read("a.jsonl", '{"text": "a"}\r{"text": "b"}\r')


def test_data_beside_a_corpus_is_still_data(build, tmp_path):
    write_jsonl(tmp_path / "in" / "web" / "a.jsonl", [{"text": "a", "messages": []}])
    for output in ("in/web", "in/web", "other"):
        assert texts_of(build(tmp_path / "in", output)) == ["a"]


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
@pytest.mark.parametrize(
    ("saved", "given"),
    [("utf-16", "cp1252"), ("utf-8-sig", "latin-1"), ("utf-32", "utf-16"), ("utf-16", "utf-16-le")],
)
def test_a_bom_that_contradicts_the_encoding_is_named(name, saved, given, read):
    with pytest.raises(TokenmillError, match=f"Pass --encoding {saved.removesuffix('-sig')}\\."):
        read(name, "text\nab".encode(saved), encoding=given, on_error="skip")


def test_a_readme_is_data_only_among_its_own_kind(build, tmp_path, caplog):
    for folder, other in (("books", "a.txt"), ("pages", "a.md")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "README.md").write_text("about")
        (tmp_path / folder / other).write_text("a")
    assert texts_of(build(tmp_path / "pages")) == ["about", "a"] and not caplog.text
    assert texts_of(build(tmp_path / "books")) == ["a"] and "README.md" in caplog.text


GOOD = [json.dumps({"text": f"line {i}"}) for i in range(100)]


@pytest.mark.parametrize(
    "broken",
    ['{"text":"Dear Sam,\nhello"}', '{"text": "a",', "{\n?", "[INFO] started", '[{"text": "a"},'],
)
def test_a_broken_first_record_loses_only_its_own_lines(broken, read, found):
    content = "\n".join([broken, GOOD[0], "{bad", *GOOD[1:]])
    corpus = read("a.jsonl", content, on_error="skip", part_bytes=500)
    assert texts_of(corpus) == [f"line {i}" for i in range(100)]
    assert found(corpus)["left_out"] == {"invalid_json": broken.count("\n") + 2}


@pytest.mark.parametrize("layout", ["array", "one a line", "objects"])
@pytest.mark.parametrize("window", [7, 1 << 16])
def test_a_broken_object_among_others_loses_only_itself(layout, window, read, found, monkeypatch):
    records = [{"text": text, "m": [{"text": "inner"}]} for text in ("a", "BAD", "c", "BAD", "e")]
    content = {
        "array": json.dumps(records, indent=2),
        "one a line": "[\n" + ",\n".join(map(json.dumps, records)) + "\n]",
        "objects": "\n".join(json.dumps(record, indent=2) for record in records),
    }[layout].replace('"BAD"', '"open')
    monkeypatch.setattr(json_files, "_SNIFF", window)
    corpus = read("a.json", content, on_error="skip")
    assert (texts_of(corpus), found(corpus)["left_out"]) == (["a", "c", "e"], {"invalid_json": 2})


@pytest.mark.parametrize("compression", ["", ".gz"])
@pytest.mark.parametrize("length", [65_528, 65_529, 65_530, 70_000, 200_000])
def test_lines_of_lists_may_start_with_a_long_one(length, compression, read):
    content = f'["a", "{"b" * length}"]\n["c", "d"]\n'.encode()
    corpus = read(f"a.jsonl{compression}", COMPRESS[compression](content), field="0")
    assert texts_of(corpus) == ["a", "c"]
    one_array = json.dumps([{"text": "a", "m": "b" * length}, {"text": "c"}]) + "\n\n"
    assert texts_of(read("a.json", one_array)) == ["a", "c"]


@pytest.mark.parametrize("compression", [".xz", ".bz2", ".gz"])
def test_zeros_may_pad_a_stream(compression, read):
    first, second = (COMPRESS[compression](line.encode() + b"\n") for line in GOOD[:2])
    content = first + bytes(8) + second + bytes(100_000)
    assert texts_of(read(f"a.jsonl{compression}", content)) == ["line 0", "line 1"]


@pytest.mark.parametrize("compression", list(COMPRESS)[1:])
@pytest.mark.parametrize("kind", ["jsonl", "txt", "csv"])
def test_a_compressed_file_of_no_bytes_is_damaged(kind, compression, read):
    with pytest.raises(TokenmillError, match=rf"a\.{kind}\.\w+, line 1: .* ends early"):
        read(f"a.{kind}{compression}", b"")
