"""Every `sh`, `python` and `toml` block of the manual is run, in reading order, on the sample."""

import ast
import inspect
import io
import os
import re
import runpy
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from textwrap import dedent

import pytest
from support import ROOT

import tokenmill

LOOK_UP = [
    "inputs", "recipes", "datasets", "chats", "tokenizers", "chunking", "curation", "edits",
    "packing", "trainers", "runs", "exports", "report", "format", "clusters",
]  # fmt: skip
READINGS = {name: [f"docs/{name}.md"] for name in ("pretraining", "fine-tuning", "new-language")}
READINGS["look-up"] = ["README.md", *(f"docs/{name}.md" for name in LOOK_UP)]
PAGES = [page for pages in READINGS.values() for page in pages]
BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.S | re.M)


def assert_shown(shown, output):
    """Assert that the lines of `shown` are in `output`, in order, but for times and losses.

    A line of `...` stands for any lines, and ` ...` at the end of a line for the rest of that line.
    """

    def lines(text):
        text = re.sub(r" in [\d.]+ s .*|loss [\d.]+", "", text)
        return [line.rstrip() for line in text.splitlines()]

    def matches(line, printed):
        return printed.startswith(line[:-3]) if line.endswith(" ...") else printed == line

    remaining = iter(lines(output))
    for line in lines(shown):
        found = line.strip() == "..." or any(matches(line, printed) for printed in remaining)
        assert found, f"{line!r} is not in:\n{output}"


def shell(code):
    done = subprocess.run(["sh", "-ec", code], capture_output=True, text=True)
    assert done.returncode == 0, f"{code}\n{done.stderr}"
    return done.stdout


def python(code, page):
    with redirect_stdout(io.StringIO()) as output:
        exec(compile(code, page, "exec"), {})
    return output.getvalue()


@pytest.fixture
def clone(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


@pytest.mark.slow
@pytest.mark.parametrize("reading", READINGS)
def test_the_examples_run_and_print_what_is_shown(reading, real, clone, monkeypatch):
    for module in ("torch", "transformers", "datasets", "numba", "pycld2", "trl"):
        pytest.importorskip(module)
    real("gpt2"), real("smollm2")
    monkeypatch.setattr(sys, "argv", ["", "sample"])
    runpy.run_path("examples/make_data.py")
    monkeypatch.chdir("sample")
    for page in READINGS[reading]:
        for language, code, shown in BLOCK.findall((ROOT / page).read_text("utf-8")):
            if language == "toml":
                Path(code.split()[1]).write_text(code)
            elif language == "python":
                assert_shown(shown, python(code, page))
            else:
                assert_shown(shown, shell(code))


@pytest.mark.parametrize("page", PAGES)
def test_a_python_block_that_prints_is_followed_by_its_output(page):
    for language, code, shown in BLOCK.findall((ROOT / page).read_text("utf-8")):
        if language == "python" and re.search(r"\bprint\(", code):
            assert shown.replace("...", "").strip(), f"No text block shows the output of:\n{code}"


def test_the_demo_prints_what_the_readme_shows(clone):
    commands = re.search(r"^demo:.*\n((?:\t.*\n)+)", (ROOT / "Makefile").read_text(), re.M)[1]
    output = "".join(
        line.replace("$(BIN)", ".venv/bin") + "\n" + shell(line.replace("$(BIN)/", ""))
        for line in map(str.strip, commands.splitlines())
    )
    assert_shown(
        re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1], output
    )


def test_no_page_with_an_example_is_left_out_and_every_link_leads_somewhere():
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        text = path.read_text("utf-8")
        assert not BLOCK.search(text) or str(path.relative_to(ROOT)) in PAGES
        for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", text):
            target = path.parent / link if link else path
            assert target.exists(), f"{path.name}: {link}"
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
            assert not anchor or anchor in anchors, f"{path.name}: {link}#{anchor}"


def has_example(name, docstring):
    """Return whether an indented block of the docstring is Python code that uses `name`."""
    for block in re.findall(r"(?<=\n\n)    .*(?:\n+    .*)*", docstring or ""):
        try:
            nodes = list(ast.walk(ast.parse(dedent(block))))
        except SyntaxError:
            continue
        used = {node.id for node in nodes if isinstance(node, ast.Name)}
        used |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        if name in used:
            return True
    return False


@pytest.mark.parametrize(
    ("docstring", "expected"),
    [
        ("Mix rows.\n\n    rows = tokenmill.mix(parts)", True),
        (
            "Mix rows.\n\n    Some prose first.\n\nThen:\n\n    if parts:\n\n        mix(parts)",
            True,
        ),
        (None, False),
        ("Call mix(parts) to mix rows.", False),
        ("Mix rows.\n\n    An indented paragraph on how to mix them.", False),
        ("Mix rows.\n\n    rows = tokenmill.schedule(parts)", False),
        ("Mix rows.\n\n    remix('mix')  # mix", False),
    ],
)
def test_only_code_that_uses_the_name_counts_as_an_example(docstring, expected):
    assert has_example("mix", docstring) == expected


def test_every_public_name_has_an_example():
    pytest.importorskip("torch")
    public = [(tokenmill, name) for name in dir(tokenmill) if name != "hf"]
    public += [(tokenmill.hf, name) for name in tokenmill.hf.__all__]
    docstrings = {name: inspect.getdoc(getattr(module, name)) for module, name in public}
    assert not [name for name, docstring in docstrings.items() if not has_example(name, docstring)]
