"""Folders of source code, and a text record's `path`."""

import gzip
import shutil
import subprocess

import pytest
from support import texts_of

from tokenmill import TokenmillError

TREE = {
    ".gitignore": "\ufeff# built\r\n*.log\r\n!keep.log\r\n/top.py\r\nbuild/\r\ndocs/**/*.tmp\r\n",
    "pkg/.gitignore": "secret*\n!again.log\n",
    "a.py": "a", "Makefile": "b", "data.json": "{c", "top.py": "d", "x.log": "e", "keep.log": "f",
    "pkg/top.py": "g", "pkg/secret.py": "h", "pkg/again.log": "i", "pkg/y.log": "j",
    "pkg/build/keep.log": "k", "pkg/sub/build": "l", "docs/a/b/c.tmp": "m", "secret.py": "n",
    "pkg/mine.py": "o", "README.md": "p",
}  # fmt: skip


@pytest.fixture
def tree(tmp_path):
    for name, text in TREE.items():
        (tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "repo" / name).write_bytes(text.encode())
    return tmp_path / "repo"


@pytest.mark.parametrize("folder", [".", "pkg"])
def test_the_files_are_those_that_git_lists(tree, folder, build, caplog):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    subprocess.run(["git", "init", "-q", tree], check=True)
    (tree / ".git" / "info").mkdir(exist_ok=True)
    (tree / ".git" / "info" / "exclude").write_text("mine.py\n")
    listing = ["git", "-c", "core.excludesFile=", "ls-files", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=tree / folder, text=True).split()
    corpus = build(tree / folder, source_files=True, keep=["path"])
    assert set(corpus.column("path")) == {name for name in names if ".gitignore" not in name}
    assert not caplog.text


def test_binary_files_are_counted(tree, build, caplog):
    (tree / "logo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0" * 100_000)
    (tree / "old.txt.gz").write_bytes(gzip.compress(b"text"))
    (tree / "link.py").symlink_to(tree / "top.py")
    corpus = build(tree, source_files=True, max_record_bytes=1000)
    assert sum(part["left_out"].get("binary", 0) for part in corpus.manifest["parts"]) == 2
    assert "d" not in texts_of(corpus) and not caplog.text


def test_the_output_may_lie_in_the_tree(tree, build):
    first = texts_of(build(tree, "repo/out", source_files=True))
    assert texts_of(build(tree, "repo/out", source_files=True)) == first


def test_a_path_follows_the_folder_that_is_named(tree, build):
    options = {"source_files": True, "template": "{path}\n{text}"}
    assert "pkg/sub/build\nl" in texts_of(build(tree, **options))
    assert texts_of(build(tree / "pkg" / "sub", **options)) == ["build\nl"]


def test_any_text_record_has_a_path(tmp_path, build):
    (tmp_path / "a.txt").write_text("".join(f"line {n}\n" for n in range(50)))
    for split_on in ("line", "paragraph"):
        corpus = build(tmp_path / "a.txt", split_on=split_on, keep=["path"], part_bytes=100)
        assert set(corpus.column("path")) == {"a.txt"} and corpus[0].text.startswith("line 0")


def test_a_folder_of_code_names_the_option(tmp_path, build):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.py").write_text("a")
    with pytest.raises(TokenmillError, match="--source-files"):
        build(tmp_path / "in")


def test_the_files_are_read_again_for_an_export(tree, build, tmp_path, caplog):
    corpus = build(tree, source_files=True, template="{path}\n{text}")
    assert texts_of(build(corpus, "again")) == texts_of(corpus) and not caplog.text


def test_a_glob_chooses_among_the_files_that_are_not_ignored(tree, build, monkeypatch):
    def paths(path):
        corpus = build(path, source_files=True, keep="path", overwrite=True)
        return list(corpus.column("path"))

    expected = [path for path in paths(tree) if path.endswith(".py")]
    assert paths(f"{tree}/**/*.py") == expected and len(expected) < len(list(tree.rglob("*.py")))
    monkeypatch.chdir(tree)
    assert paths("**/*.py") == expected
