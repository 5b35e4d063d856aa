"""Read the code blocks of the manual's pages, run them, and compare what they print."""

import io
import logging
import os
import re
import runpy
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from support import ROOT

PAGES = sorted(
    str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
)
NEEDS_A_CLUSTER = "docs/tasks/ray-and-s3.md"
RUNNABLE = ("sh", "python", "toml")
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```(?:\n\n```text\n(.*?)^```)?", re.S | re.M)
_VARIES = re.compile(r" in [\d.]+ s .*|(?<=loss )[\d.]+")


@dataclass
class Block:
    language: str
    code: str
    shown: str
    """The `text` block that follows it, which shows its output."""


def blocks(page, *languages):
    found = (Block(*groups) for groups in _BLOCK.findall((ROOT / page).read_text("utf-8")))
    return [block for block in found if block.language in languages or not languages]


def assert_shown(shown, output):
    """Assert that the lines of `shown` are in `output`, in order, but for times and losses.

    A line of `...` stands for any lines, and ` ...` at the end of a line for the rest of that line.
    If anything was printed, something must be shown, and every warning and error must be.
    """

    def lines(text):
        return [line.rstrip() for line in _VARIES.sub("", text).splitlines()]

    def matches(line, printed):
        return printed.startswith(line[:-3]) if line.endswith(" ...") else printed == line

    expected = [line for line in lines(shown) if line.strip() not in ("", "...")]
    assert expected or not output.strip(), f"No text block shows this output:\n{output}"
    remaining = iter(lines(output))
    for line in expected:
        assert any(matches(line, printed) for printed in remaining), f"{line!r} not in:\n{output}"
    for printed in lines(output):
        if printed.startswith(("warning:", "error:")):
            assert any(matches(line, printed) for line in expected), f"Not shown: {printed}"


def shell(code, *, fails=False):
    """Run commands, and return their warnings and errors, followed by their standard output."""
    done = subprocess.run(["sh", "-ec", code], capture_output=True, text=True)
    assert bool(done.returncode) == fails, f"{code}\n{done.stderr}"
    return "".join(re.findall(r"^(?:warning|error):.*\n", done.stderr, re.M)) + done.stdout


def python(code):
    """Run a block in this process, and return what it printed, with tokenmill's warnings."""
    output = io.StringIO()
    handler = logging.StreamHandler(output)
    handler.setLevel(logging.WARNING)
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logging.getLogger("tokenmill").addHandler(handler)
    try:
        with redirect_stdout(output):
            exec(compile(code, "<manual>", "exec"), {"__name__": "manual"})
    finally:
        logging.getLogger("tokenmill").removeHandler(handler)
    return output.getvalue()


def run(block):
    """Run a block and return its output. A recipe is saved under the name in its first line."""
    if block.language == "toml":
        Path(block.code.split()[1]).write_text(block.code)
        return ""
    if block.language == "python":
        return python(block.code)
    return shell(block.code, fails=bool(re.search(r"^error:", block.shown, re.M)))


def enter_clone(folder, monkeypatch):
    """Make `folder` look like a clone in which tokenmill is installed, and work in it."""
    (folder / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def enter_sample(folder, monkeypatch):
    """Write the sample data into a clone at `folder`, and work among it."""
    enter_clone(folder, monkeypatch)
    monkeypatch.setattr(sys, "argv", ["", "sample"])
    runpy.run_path("examples/make_data.py")
    monkeypatch.chdir("sample")


def run_page(page):
    for block in blocks(page, *RUNNABLE):
        assert_shown(block.shown, run(block))
