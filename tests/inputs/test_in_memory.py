"""Datasets, frames, tables and records give the documents that their JSON Lines file gives."""

import datetime
import decimal
import json
import logging
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chatting import TOOL, calls_with, chat, said
from support import ids_of, prose, texts_of, write_jsonl

import tokenmill
from tokenmill import Source, TokenmillError
from tokenmill.annotating import annotate

datasets = pytest.importorskip("datasets")
pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")

ROWS = [{"text": text, "n": n} for n, text in enumerate(prose(12))]
RECORDS = [
    {"messages": [said("user", "Rain?"), calls_with({"city": "Oslo"})], "tools": [TOOL], "n": 1},
    {"messages": [said("user", "Sum?"), calls_with({"terms": [1, 2]})], "n": 2},
    chat("Hello", "Hi"),
    {"text": "Plain text.", "n": 4},
    {"text": None, "n": 5},
]


def table_of(records):
    return pa.Table.from_struct_array(pa.array(records))


KINDS = {
    "list": list,
    "generator": lambda records: (record for record in records),
    "arrow": table_of,
    "arrow reader": lambda records: table_of(records).to_reader(2),
    "dataset": lambda records: datasets.Dataset(table_of(records)),
    "dataset as numpy": lambda records: datasets.Dataset(table_of(records)).with_format("numpy"),
    "iterable dataset": lambda records: datasets.Dataset(table_of(records)).to_iterable_dataset(),
    "mapped iterable dataset": lambda records: KINDS["iterable dataset"](records).map(dict),
    "pandas": pd.DataFrame,
    "pandas from arrow": lambda records: table_of(records).to_pandas(),
    "pandas on arrow": lambda records: table_of(records).to_pandas(types_mapper=pd.ArrowDtype),
    "records of pandas": lambda records: table_of(records).to_pandas().to_dict("records"),
    "polars": lambda records: pl.from_arrow(table_of(records)),
    "lazy polars": lambda records: pl.from_arrow(table_of(records)).lazy(),
}


def facts(corpus):
    return [(d.hash, d.origin.line, d.columns.get("n")) for d in corpus]


def test_each_kind_gives_the_documents_of_its_jsonl_file(build, chatty):
    options = {"tokenizer": chatty, "keep": "n", "workers": 1}
    expected = build(RECORDS, "file", records=True, **options)
    corpus = build([Source(make(RECORDS), name=name) for name, make in KINDS.items()], **options)
    assert len(expected) == 4
    for name in KINDS:
        assert facts(corpus.select(source=name)) == facts(expected), name


def test_records_keep_the_nulls_and_mixed_types_that_a_table_could_not(build, chatty):
    arguments = [{"city": None}, {"city": 2**70}, {"city": "Oslo"}, {}]
    records = [{"messages": [said("user", "Rain?"), calls_with(each)]} for each in arguments]
    features = datasets.Features({"messages": datasets.List(datasets.Json())})
    as_json = datasets.Dataset.from_list([records[0], *records[2:]], features=features)
    empty_struct = table_of(records[3:])
    expected = ids_of(build(records, "file", chatty, records=True))
    corpus = build([records, pd.DataFrame(records), as_json, empty_struct], tokenizer=chatty)
    assert ids_of(corpus) == [*expected, *expected, expected[0], *expected[2:], expected[3]]


def test_a_dataset_is_read_as_it_iterates(build):
    dataset = datasets.Dataset.from_list(ROWS)
    derived = [
        dataset.shuffle(seed=1),
        dataset.select([5, 1, 1]),
        dataset.filter(lambda row: row["n"] % 3 == 0),
        dataset.map(lambda row: {"text": row["text"].upper()}),
        dataset.with_transform(lambda batch: {"text": [text[:9] for text in batch["text"]]}),
        dataset.add_column("prompt", ["P"] * 12).with_format(None, columns=["text"]),
        dataset.to_iterable_dataset().skip(3).take(2),
    ]
    assert texts_of(build(derived)) == [row["text"] for each in derived for row in each]
    assert derived[4].format["type"] == "custom"


def test_values_that_json_lacks_are_the_same_from_every_kind(build):
    record = {
        "text": "Café".encode(),
        "when": datetime.datetime(2024, 5, 1, 9, 30),
        "price": decimal.Decimal("1.50"),
        "tags": [1, 2],
        "score": float("nan"),
    }
    as_numpy = record | {"when": np.datetime64("2024-05-01T09:30", "ns"), "tags": np.arange(1, 3)}
    inputs = [KINDS[kind]([record]) for kind in ("list", "arrow", "dataset", "pandas", "polars")]
    names = ["when", "price", "tags", "score"]
    corpus = build([*inputs, [as_numpy]], template="{text} {when}{score}", keep=names)
    assert texts_of(corpus) == ["Café 2024-05-01T09:30:00"] * 6
    kept = {"when": "2024-05-01T09:30:00", "price": "1.50", "tags": [1, 2], "score": None}
    assert [document.columns for document in corpus] == [kept] * 6


def test_a_frame_gives_its_categories_its_missing_values_and_a_named_index(build):
    frame = pd.DataFrame(
        {
            "text": pd.Categorical(["one", None, "two"]),
            "when": pd.to_datetime([None, None, "2024-05-01"]),
            "count": pd.array([None, 1, 2], "Int64"),
        },
        index=pd.Index([7, 8, 9], name="id"),
    )
    in_polars = pl.DataFrame({"text": ["three"]}, schema={"text": pl.Categorical})
    corpus = build([frame, in_polars], keep=["id", "when", "count"])
    assert texts_of(corpus) == ["one", "two", "three"]
    assert [document.columns for document in corpus[:2]] == [
        {"id": 7, "when": None, "count": None},
        {"id": 9, "when": "2024-05-01T00:00:00", "count": 2},
    ]
    with pytest.raises(TokenmillError, match="two columns named 'text'"):
        build(pd.concat([frame, frame], axis=1), "twice")


def test_polars_may_have_types_that_arrow_lacks(build):
    columns = [pl.Series([2**70], dtype=pl.Int128), pl.Series([{"a": 1}], dtype=pl.Object)]
    corpus = build([pl.DataFrame({"text": ["A."], "n": each}) for each in columns], keep="n")
    assert [document.columns["n"] for document in corpus] == [2**70, {"a": 1}]


def test_a_dict_of_columns_is_refused_with_advice_that_works(build):
    columns = {"text": ["One.", "Two."]}
    with pytest.raises(TokenmillError, match=r"pyarrow.table\(columns\)"):
        build(columns)
    assert texts_of(build(pa.table(columns))) == columns["text"]


@pytest.mark.replaces
def test_only_the_training_split_of_a_dataset_dict_is_read(build, tmp_path):
    dataset = datasets.Dataset.from_list(ROWS)
    splits = datasets.DatasetDict(test=dataset.select([0]), train=dataset.select([1]))
    texts = [row["text"] for row in ROWS]
    assert texts_of(build(splits)) == texts_of(build(dict(splits))) == texts[1:2]
    assert texts_of(build(Source(splits, split="train+test"))) == [texts[1], texts[0]]
    file = write_jsonl(tmp_path / "more.jsonl", ["More."])
    assert texts_of(build([splits, file], split="test")) == [texts[0], "More."]
    with pytest.raises(TokenmillError, match="no split 'train'. Known: 'test'. Choose one with"):
        build(datasets.DatasetDict(test=dataset))
    with pytest.raises(TokenmillError, match="`split` has no effect"):
        build(dataset, split="test")


def test_objects_stand_beside_paths_and_settings(build, tmp_path, caplog):
    file = write_jsonl(tmp_path / "file.data", ["From a file."])
    code = [{"path": "a.py", "code": "pass"}]
    inputs = [{"path": file}, ROWS[:1], {"path": iter(code), "name": "code", "field": "code"}]
    with caplog.at_level(logging.WARNING):
        corpus = build(inputs, input_format="jsonl")
    assert texts_of(corpus) == ["From a file.", ROWS[0]["text"], "pass"] and not caplog.text
    assert [document.origin.source for document in corpus] == ["file", "memory", "code"]
    assert texts_of(build(code, "code", field="code")) == ["pass"]
    assert len(build(tmp_path.glob("*.data"), "globbed", input_format="jsonl")) == 1
    with pytest.raises(TokenmillError, match="Did you mean 'weight'"):
        build([{"path": file, "wieght": 1}])


def test_strings_are_paths_and_the_error_says_how_to_pass_texts(build, tmp_path):
    texts = ["The first text.", "And a second\nof two lines"]
    for given in (texts, texts[1], iter(texts), pd.Series(texts), Source(texts)):
        with pytest.raises(TokenmillError, match=r'\(\{"text": text\} for text in texts\)'):
            build(given)
    assert texts_of(build({"text": text} for text in texts)) == texts
    write_jsonl(tmp_path / "my data" / "a.jsonl", texts)
    assert texts_of(build([str(tmp_path / "my data")], "named")) == texts


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("more.jsonl", "row 2: a record is a dict, not str"),
        (
            {"text": object()},
            "row 2 cannot be written as JSON: in its field 'text', .* type object",
        ),
        ({"text": 3}, "memory:memory, row 2: field 'text' is a number"),
        ({"text": b"\xff"}, "memory:memory, row 2: "),
    ],
)
def test_a_bad_record_is_named_by_its_row(build, second, message):
    with pytest.raises(TokenmillError, match=message):
        build([{"text": "Good."}, second])


def test_a_large_object_is_divided_into_parts(build, tmp_path):
    records = [{"text": f"Text {n}.", "unused": f"{n:02000}"} for n in range(3000)]
    corpus = build(iter(records), workers=1)
    (copy,) = (tmp_path / "out" / "inputs").iterdir()
    assert len(corpus.manifest["parts"]) > 1 and pq.ParquetFile(copy).num_row_groups > 1
    assert texts_of(corpus) == [record["text"] for record in records]
    assert corpus[-1].origin.line == 3000


def test_a_tokenizer_is_trained_on_an_object_as_on_its_file(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    for name, given in (("a", write_jsonl(tmp_path / "a.jsonl", ROWS)), ("b", pd.DataFrame(ROWS))):
        tokenmill.train_tokenizer(given, tmp_path / f"{name}.json", "bpe", 300)
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()
    assert not list((tmp_path / "scratch").glob("tokenmill-*/inputs"))


def test_a_benchmark_in_memory_is_its_held_out_splits(build, monkeypatch):
    items = datasets.Dataset.from_list([{"question": row["text"]} for row in ROWS])
    splits = datasets.DatasetDict(train=items.select([0]), test=items.select([1]))
    plans = []
    monkeypatch.setattr(annotate, "make_columns", lambda view, plan, progress: plans.append(plan))
    against = [splits, Source([{"question": ROWS[3]["text"]}], name="quiz")]
    tokenmill.annotate(build(ROWS), against=against, against_field="question")
    found = [(item.benchmark, item.text) for each in plans[0].benchmarks for item in each.items]
    assert found == [("memory", ROWS[1]["text"]), ("quiz", ROWS[3]["text"])]


def test_a_recipes_top_level_keys_are_keywords_of_build(bpe, tmp_path):
    keys = {"seq_len": 32, "seed": 3, "temperature": 2, "split_by": "record", "validation": 0.2}
    texts = {"a": prose(90), "b": prose(20, 1)}
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    for name in texts:
        write_jsonl(tmp_path / f"{name}.jsonl", texts[name])
        lines += ["[[sources]]", f'path = "{name}.jsonl"']
    (tmp_path / "r.toml").write_text("\n".join(lines))
    sources = [tokenmill.Source([{"text": text} for text in texts[name]], name) for name in texts]
    from_file = tokenmill.build(tmp_path / "r.toml", tmp_path / "file", bpe)
    from_memory = tokenmill.build(sources, tmp_path / "memory", bpe, **keys)
    ours, expected = ([r["input_ids"].tolist() for r in c.pack()] for c in (from_memory, from_file))
    assert ours == expected and len(ours[0]) == 32
    with pytest.raises(TokenmillError, match="Set `seq_len` in"):
        tokenmill.build(tmp_path / "r.toml", tmp_path / "file", bpe, seq_len=8)
