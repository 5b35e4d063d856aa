"""How markdown and code are cut, beside chonkie and semchunk. Nothing is timed.

The markdown is the installed packages' READMEs, and the code is Python's standard library.
"""

import statistics
import sysconfig
from collections.abc import Callable, Iterator
from importlib.metadata import distributions
from itertools import accumulate
from pathlib import Path

import semchunk
from chonkie import RecursiveChunker
from harness import Bench, describe, header, row
from markdown_it import MarkdownIt
from tokenizers import Tokenizer

import tokenmill

Span = tuple[int, int]


def readmes() -> list[str]:
    found = {each.name: each.metadata for each in distributions()}.values()
    marked = (about for about in found if "markdown" in about.get("Description-Content-Type", ""))
    return list(filter(None, (about.get("Description") for about in marked)))


def units(text: str, markup: str) -> Iterator[Span]:
    """Fences and tables, or lines."""
    starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    lines = [(line, line + 1) for line in range(len(starts) - 1)]
    if markup == "markdown":
        tokens = MarkdownIt("commonmark").enable("table").parse(text)
        lines = [token.map for token in tokens if token.type in ("fence", "table_open")]
    for first, stop in lines:
        yield starts[first], starts[first] + len(text[starts[first] : starts[stop]].rstrip())


def chunkers(path: Path, limit: int, markup: str) -> dict[str, Callable[[str], list[Span]]]:
    ours = tokenmill.load_tokenizer(path)
    theirs = Tokenizer.from_file(str(path / "tokenizer.json"))
    recursive = RecursiveChunker(theirs, chunk_size=limit)
    semantic = semchunk.chunkerify(theirs, limit)
    return {
        "tokenmill": lambda text: [
            (each.start, each.end) for each in tokenmill.chunk(text, ours, limit, markup=markup)
        ],
        "chonkie": lambda text: [(c.start_index, c.end_index) for c in recursive.chunk(text)],
        "semchunk": lambda text: semantic(text, offsets=True)[1],
    }


def measure(path: Path, texts: list[str], limit: int, markup: str) -> None:
    encode = tokenmill.load_tokenizer(path).encode
    fitting = [
        [(a, b) for a, b in units(text, markup) if a < b and len(encode(text[a:b])) <= limit]
        for text in texts
    ]
    for name, spans_of in chunkers(path, limit, markup).items():
        sizes = []
        cut = 0
        for text, own in zip(texts, fitting, strict=True):
            spans = spans_of(text)
            sizes += [len(encode(text[start:end])) for start, end in spans]
            # Of code, a lost indent counts. Between two chunks of markdown, only text does.
            places = [place for span in spans for place in span]
            for start, end in own:
                inside = (place for place in places if start < place < end)
                cut += any(markup == "code" or text[start:place].strip() for place in inside)
        over = sum(size > limit for size in sizes)
        fill = statistics.mean(sizes) / limit
        total = sum(map(len, fitting))
        row(f"{markup}, {limit}", name, f"{cut:,} of {total:,}", f"{fill:.2f}", over)


if __name__ == "__main__":
    gpt2 = Bench(__doc__, {}).tokenizer("gpt2")
    describe("markdown-it-py", "chonkie", "semchunk")
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    header("text, limit", "chunker", "cut, of those that fit", "mean fill", "over the limit")
    for limit in (256, 512):
        measure(gpt2, readmes(), limit, "markdown")
    measure(gpt2, [path.read_text("utf-8") for path in library], 512, "code")
