"""Jupyter notebooks, as the text of their cells."""

import json

import pytest
from support import texts_of, write_jsonl

import tokenmill
from tokenmill import TokenmillError
from tokenmill.inputs import files, listing

PICTURE = "iVBORw0KGgo+" * 6
OUTPUT = {"output_type": "display_data", "data": {"image/png": PICTURE, "x": float("nan")}}
NOTEBOOK = json.dumps(
    {
        "cells": [
            {"cell_type": "markdown", "source": ["# Tides\n", "Höhe.\n"], "attachments": OUTPUT},
            {"cell_type": "code", "source": []},
            {"cell_type": "code", "source": "\n  plot(heights)", "outputs": [OUTPUT]},
            {"cell_type": "markdown", "source": f"![a](data:image/png;base64,{PICTURE}==) Low."},
            {"cell_type": "raw", "source": f'<img src="data:image/png;base64,{PICTURE}\nAB==">'},
            {"cell_type": "code", "source": f'show("data:image/png;base64,{PICTURE}")'},
            {"cell_type": "code", "source": 'url = "data:image/png;base64," + data'},
        ],
        "nbformat": 4,
    },
    indent=1,
)
TEXT = (
    '# Tides\nHöhe.\n\n  plot(heights)\n\n![a]() Low.\n\n<img src="">\n\nshow("")\n\n'
    'url = "data:image/png;base64," + data'
)


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo" / "tides.ipynb").write_text(NOTEBOOK)
    (tmp_path / "repo" / "a.py").write_text("print(1)")
    return tmp_path / "repo"


def test_a_source_tree_has_the_cells_and_an_export_finds_them(repo, build, tmp_path, caplog):
    corpus = build(repo, source_files=True, template="{path}\n{text}", keep=["path"])
    assert texts_of(corpus) == ["a.py\nprint(1)", f"tides.ipynb\n{TEXT}"]
    tokenmill.export(corpus, tmp_path / "export", format="jsonl")
    lines = [line for path in (tmp_path / "export").glob("*.jsonl") for line in path.open()]
    assert sorted(json.loads(line)["text"] for line in lines) == texts_of(corpus)
    assert not caplog.text


def test_a_named_notebook_is_read_as_a_text_file_is(read):
    assert texts_of(read("a.ipynb", NOTEBOOK.encode("utf-16"))) == [TEXT]
    split = read("a.ipynb", NOTEBOOK, split_on="paragraph", overwrite=True)
    assert texts_of(split) == TEXT.split("\n\n")
    assert texts_of(read("a.ipynb", NOTEBOOK, input_format="text", overwrite=True)) == [NOTEBOOK]


def test_empty_notebooks_are_counted_as_empty(repo, build):
    (repo / "new.ipynb").touch()
    (repo / "blank.ipynb").write_text('{"cells": [{"source": " "}]}')
    corpus = build(repo, source_files=True)
    assert texts_of(corpus) == ["print(1)", TEXT]
    assert sum(part["left_out"].get("empty", 0) for part in corpus.manifest["parts"]) == 2


def test_version_3(read):
    cells = [{"cell_type": "heading", "source": ["Tides"]}, {"cell_type": "code", "input": "1"}]
    assert texts_of(read("a.ipynb", json.dumps({"worksheets": [{"cells": cells}]}))) == [
        "Tides\n\n1"
    ]


@pytest.mark.replaces
def test_in_a_folder_a_notebook_is_data_only_among_notebooks(repo, build):
    (repo / "README.md").write_text("About.")
    with pytest.raises(TokenmillError, match="--source-files.*glob"):
        build(repo)
    assert texts_of(build(f"{repo}/**/*.ipynb")) == [TEXT]
    (repo / "a.py").unlink()
    assert texts_of(build(repo)) == [TEXT]
    write_jsonl(repo / "data.jsonl", [{"text": "Data."}])
    assert texts_of(build(repo)) == ["Data."]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (NOTEBOOK[:200], "not valid JSON"),
        (NOTEBOOK.replace("\n", "\n<<<<<<< HEAD\n", 1), "line 2: .*merge conflict"),
        ('{"text": "a"}', "not a notebook"),
        ('{"cells": [{"source": [1]}]}', "is not text"),
        ('{"cells": [{"text": "a"}]}', "is missing"),
        ('{"cells": [{"source": "\\ud800"}]}', "not valid text"),
        (NOTEBOOK + " " * 2000, "Clear the notebook's outputs"),
    ],
    ids=range(7),
)
def test_a_broken_notebook_is_a_bad_record(content, message, repo, build):
    (repo / "bad.ipynb").write_text(content)
    options = {"source_files": True, "max_record_bytes": 2000}
    with pytest.raises(TokenmillError, match=message):
        build(repo, **options)
    assert texts_of(build(repo, on_error="skip", **options)) == ["print(1)", TEXT]


def test_a_part_that_holds_a_notebooks_json_is_built_again(repo, build, monkeypatch, tmp_path):
    def as_earlier_releases_did(source, entry, relative):
        return files.describe_file(entry, relative, "text", unpacks=False)

    with monkeypatch.context() as patch:
        patch.setattr(listing, "file_for_source", as_earlier_releases_did)
        before = build(repo, source_files=True)
        assert texts_of(before) == ["print(1)", NOTEBOOK]
    assert texts_of(build(tmp_path / "out", "copy")) == ["print(1)", NOTEBOOK]
    after = build(repo, source_files=True)
    assert texts_of(after) == ["print(1)", TEXT]
    assert after.manifest["parts"][0]["key"] == before.manifest["parts"][0]["key"]
