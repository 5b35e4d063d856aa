"""A column that is joined from files of scores by id."""

import gzip
import logging

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import prose, toml, write_jsonl

import tokenmill
from tokenmill import Corpus, TokenmillError
from tokenmill.annotating import batches
from tokenmill.annotating.scores.joined_column import JoinedColumn

RECORDS = [{"id": number, "text": text} for number, text in enumerate(prose(30))]
SCORES = [number / 10 for number in range(30)]
ROWS = [{"id": number, "edu": score} for number, score in enumerate(SCORES)][::-1]


@pytest.fixture
def joined(corpus_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def joined(rows=None, spelling="s.jsonl#edu", records=RECORDS, workers=None, **options):
        if rows is not None:
            write_jsonl(tmp_path / "s.jsonl", rows)
        corpus = corpus_of(records, **{"keep": ["id"], "part_bytes": 2000} | options)
        tokenmill.annotate(corpus, columns={"edu": spelling}, workers=workers)
        return corpus.column("edu").tolist()

    return joined


@pytest.mark.parametrize("workers", [1, 2])
def test_each_document_gets_the_score_of_its_id(workers, joined, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(batches, "_BATCH_DOCUMENTS", 4)
    with caplog.at_level(logging.INFO, "tokenmill"):
        assert joined(ROWS, workers=workers) == SCORES
    assert "score" not in caplog.text
    assert not (tmp_path / "out" / "columns" / ".joined").exists()


@pytest.mark.parametrize("place", ["scores", "scores/*"])
def test_files_of_any_format_spell_ids_and_scores_their_own_way(place, joined, tmp_path):
    folder = tmp_path / "scores"
    write_jsonl(folder / "a.jsonl", [row | {"id": str(row["id"])} for row in ROWS[:10]])
    lines = "".join(f"{row['edu']},{row['id']}\n" for row in ROWS[10:20])
    (folder / "b.csv.gz").write_bytes(gzip.compress(f"edu,id\n{lines}".encode()))
    schema = pa.schema({"id": pa.float64(), "edu": pa.float32()})
    pq.write_table(pa.Table.from_pylist(ROWS[19:], schema), folder / "c.parquet")
    assert joined(spelling=f"{place}#edu") == SCORES


def test_another_field_can_be_the_id(joined):
    records = [{"text": r["text"], "meta": {"url": f"u{r['id']}"}} for r in RECORDS]
    rows = [{"meta": {"url": f"u{row['id']}"}, "edu": row["edu"]} for row in ROWS]
    assert joined(rows, "s.jsonl#edu@meta.url", records, keep=["meta.url"]) == SCORES


def test_every_chunk_has_its_records_score(joined, tmp_path):
    scores = joined(ROWS, chunk_tokens=20)
    ids = Corpus(tmp_path / "out").column("id").tolist()
    assert len(ids) > 60 and scores == [SCORES[id_] for id_ in ids]


def test_rows_for_records_that_the_corpus_lacks_are_counted(joined, caplog):
    extra = [{"id": 30, "edu": None}, {"id": 31, "edu": 1}, {"id": 31, "edu": 2}]
    with caplog.at_level(logging.INFO, "tokenmill"):
        assert joined([*ROWS, *extra], records=[*RECORDS, {"id": 30, "text": ""}]) == SCORES
    assert "where 2 ids match no document" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS[5:], r"5 documents have no row in s.jsonl: '25' \(.*records.jsonl, line 26\), '26'"),
        ([r | {"id": f"{r['id']:03}"} for r in ROWS], "30 documents .* first id there is '029'"),
        ([*ROWS, {"id": "7", "edu": 9}], "1 document has several different scores .* '7'"),
        ([*ROWS[1:], {"id": 29, "edu": None}], "empty, null or NaN in s.jsonl: '29'"),
        ([*ROWS, {"id": 3, "edu": float("nan")}], "empty, null or NaN in s.jsonl: '3'"),
        ([{"id": 0, "edu": "0,5"}], "s.jsonl, line 1: the score '0,5' is not a number"),
        ([{"id": 2.0**60, "edu": 1}], "s.jsonl, line 1: .* is no id"),
        ([{"id": 0, "edu_": 1}], "no field 'edu'. Did you mean 'edu_'"),
        ([{"edu": 1}], "no field 'id'.*FILE#COLUMN@FIELD"),
    ],
)
def test_a_score_that_is_missing_or_in_doubt_is_an_error(rows, message, joined, tmp_path):
    with pytest.raises(TokenmillError, match=message):
        joined(rows)
    assert not (tmp_path / "out" / "columns" / "edu.json").exists()


def test_a_table_without_the_column_lists_those_that_it_has(joined, tmp_path):
    pq.write_table(pa.table({"id": [1], "quality": [0.5]}), tmp_path / "s.parquet")
    with pytest.raises(TokenmillError, match="no field 'edu'. Known: 'id', 'quality'"):
        joined(spelling="s.parquet#edu")
    with pytest.raises(TokenmillError, match="SCORES.parquet#COLUMN or .*, not 's.parquet'"):
        joined(spelling="s.parquet")


@pytest.mark.parametrize(
    ("last", "keep", "message"),
    [
        ({"id": 30}, [], "does not keep. Build with --keep id"),
        ({}, ["id"], r"no text or whole number in its field 'id' \(.*line 31\)"),
        ({"id": "3"}, ["id"], r"the same id, .* '3' \(.*line 4\), '3' \(.*line 31\)"),
    ],
)
def test_each_record_needs_an_id_of_its_own(last, keep, message, joined):
    with pytest.raises(TokenmillError, match=message):
        joined(ROWS, records=[*RECORDS, {"text": "Another."} | last], keep=keep)


@pytest.fixture
def recipe_with(bpe, tmp_path):
    folder = tmp_path / "run"
    write_jsonl(folder / "web.jsonl", RECORDS)
    write_jsonl(folder / "code.jsonl", [{"id": 0, "text": "x = 1"}])
    write_jsonl(folder / "s.jsonl", ROWS)

    def recipe_with(*others):
        web = {"path": "web.jsonl", "keep": ["id"], "where": ["edu>=2"]}
        table = {"tokenizer": str(bpe), "output": "out", "sources": [web, *others]}
        annotate = {"columns": {"edu": "s.jsonl#edu"}}
        (folder / "r.toml").write_text(toml(table | {"annotate": annotate}))
        return folder / "r.toml"

    return recipe_with


def test_two_sources_may_share_an_id_only_for_the_same_record(recipe_with, cli):
    again = {"name": "again", "path": "web.jsonl", "keep": ["id"], "template": "Text: {text}"}
    recipe = recipe_with(again)
    cli("build", recipe)
    assert Corpus(recipe, filters=False).column("edu").tolist() == SCORES * 2
    clash = cli("build", recipe_with(again, {"path": "code.jsonl", "keep": ["id"]}), fails=True)
    assert "two different records have the same id" in clash.err and "source 'code'" in clash.err


def test_the_advice_for_a_source_without_scores_works(recipe_with, bpe, cli):
    recipe = recipe_with({"path": "code.jsonl"})
    assert "build the scored sources alone" in cli("build", recipe, fails=True).err
    cli("build", recipe_with(), "-o", "scored")
    sources = [tokenmill.Source("scored"), tokenmill.Source("run/code.jsonl")]
    assert len(tokenmill.build(sources, "mix", bpe)) == 10 + 1


def test_a_changed_file_is_noticed_and_an_unchanged_one_is_not_joined(
    recipe_with, cli, monkeypatch
):
    recipe = recipe_with()
    cli("build", recipe)
    assert len(Corpus(recipe)) == 10
    write_jsonl(recipe.parent / "s.jsonl", [row | {"edu": row["edu"] + 1} for row in ROWS])
    assert "The column 'edu' was not made from" in cli("inspect", recipe, fails=True).err
    cli("build", recipe)
    monkeypatch.setattr(JoinedColumn, "join", None)
    assert "0 of 1 shard read" in cli("annotate", recipe).out
    (recipe.parent / "s.jsonl").unlink()
    assert len(Corpus(recipe)) == 20


def test_the_shares_of_a_job_array_and_a_lost_file_are_resumed(corpus_of, cli, tmp_path):
    corpus = corpus_of(RECORDS, keep=["id"], part_bytes=2000)
    write_jsonl(tmp_path / "s.jsonl", ROWS)
    annotate = ["annotate", "out", "--column", "edu=s.jsonl#edu"]
    for share in ("0/2", "1/2"):
        cli(*annotate, "--part-of", share)
    assert "(0 of" in cli(*annotate).out
    next((tmp_path / "out" / "columns" / "edu").iterdir()).unlink()
    assert "(1 of" in cli(*annotate).out
    assert corpus.column("edu").tolist() == SCORES
