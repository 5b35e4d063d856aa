"""The manual: every block is run or checked, and every link leads somewhere."""

import ast
import inspect
import re
import sys
from textwrap import dedent
from types import ModuleType

import pytest
from manual import (
    NEEDS_A_CLUSTER,
    PAGES,
    RUNNABLE,
    assert_shown,
    blocks,
    enter_clone,
    enter_sample,
    run_page,
    shell,
)
from support import ROOT, texts_of

import tokenmill
from tokenmill.settings import formats

# The other blocks: the install line is run by test_install.py, and the rest by the tests below.
CHECKED_ELSEWHERE = {
    "console": ["README.md"],
    "py": ["docs/api.md", "docs/architecture.md"],
    "mermaid": ["docs/concepts.md", "docs/architecture.md"],  # diagrams
}
WITH_EXAMPLES = [page for page in PAGES if blocks(page, *RUNNABLE) and page != NEEDS_A_CLUSTER]


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_the_examples_run_and_print_what_is_shown(page, real, tmp_path, monkeypatch):
    for module in ("torch", "transformers", "datasets", "numba", "pycld2", "trl", "trafilatura"):
        pytest.importorskip(module)
    real("gpt2"), real("smollm2")
    enter_sample(tmp_path, monkeypatch)
    run_page(page)


@pytest.mark.parametrize(
    ("shown", "output"),
    [("", "1"), ("...", "1"), ("2", "1"), ("2\n1", "1\n2"), ("1", "warning: No.\n1"), ("1", "")],
)
def test_output_that_differs_or_is_not_shown_fails(shown, output):
    with pytest.raises(AssertionError):
        assert_shown(shown, output)


@pytest.mark.parametrize("page", PAGES)
def test_no_block_escapes_the_tests(page):
    for block in blocks(page):
        assert block.language in RUNNABLE or page in CHECKED_ELSEWHERE.get(block.language, [])
        assert not block.shown or block.language in ("sh", "python")


@pytest.mark.parametrize("page", [page for page in PAGES if page.startswith("docs/tasks/")])
def test_a_task_starts_with_an_example_and_is_listed_by_its_title(page):
    text = (ROOT / page).read_text("utf-8")
    assert len(text[: text.index("```")].split()) < 70
    title = text.splitlines()[0].removeprefix("# ")
    assert f"[{title}]({page.removeprefix('docs/')})" in (ROOT / "docs/README.md").read_text()


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    path = ROOT / page
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", path.read_text("utf-8")):
        target = path.parent / link if link else path
        assert target.exists(), link
        titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
        assert not anchor or anchor in anchors, f"{link}#{anchor}"


def test_the_demo_builds_and_inspects_the_sample(tmp_path, monkeypatch):
    enter_clone(tmp_path, monkeypatch)
    commands = re.search(r"^demo:.*\n((?:\t.*\n)+)", (ROOT / "Makefile").read_text(), re.M)[1]
    assert_shown("  Out        500 documents, ...", shell(commands.replace("$(BIN)/", "")))
    assert (tmp_path / "sample" / "demo.html").exists()


def assert_same_parameters(documented, real):
    """`**settings` stands for keywords that the page of settings lists."""
    parameters, actual = (
        [(each.name, each.kind, each.default) for each in inspect.signature(f).parameters.values()]
        for f in (documented, real)
    )
    if parameters and parameters[-1][0] == "settings":
        parameters.pop()
        listed = (ROOT / "docs" / "settings.md").read_text("utf-8") + "`progress`"
        for name, kind, _ in actual[len(parameters) :]:
            assert kind == inspect.Parameter.KEYWORD_ONLY and f"`{name}`" in listed
        del actual[len(parameters) :]
    assert parameters == actual


def test_the_python_interface_shows_every_public_name_with_its_real_signature():
    pytest.importorskip("torch")
    stubs = {}
    code = "".join(block.code for block in blocks("docs/api.md", "py"))
    exec(f"from __future__ import annotations\n{code}", stubs)
    public = {name: getattr(tokenmill, name) for name in dir(tokenmill) if name != "hf"}
    public |= {name: getattr(tokenmill.hf, name) for name in tokenmill.hf.__all__}
    del public["TokenmillError"], stubs["__builtins__"], stubs["annotations"]
    assert stubs.keys() == public.keys()
    for name, stub in stubs.items():
        real = public[name]
        if name != "Tokenizer":  # which only load_tokenizer makes
            assert_same_parameters(stub, real)
        if name in ("Corpus", "Loader", "Tokenizer"):
            methods = {key for key in vars(stub) if key[0] != "_"}
            assert methods | set(stub.__annotations__) == {k for k in vars(real) if k[0] != "_"}
            for method in methods:
                assert_same_parameters(getattr(stub, method), getattr(real, method))


def test_the_input_format_of_the_architecture_page_works(build, tmp_path, monkeypatch):
    module = ModuleType("tokenmill.inputs.barred")
    exec(blocks("docs/architecture.md", "py")[0].code, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(formats.INPUT_FORMATS, "tsv", formats.InputFormat(("tsv",), "barred"))
    (tmp_path / "a.tsv").write_text("7|One.\nno bar\n9|Two.\n")
    corpus = build(tmp_path / "a.tsv", keep=["id"], on_error="skip", workers=1)
    assert texts_of(corpus) == ["One.", "Two."] and list(corpus.column("id")) == ["7", "9"]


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
