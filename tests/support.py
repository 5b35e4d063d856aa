"""Small things that many tests need."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("TOKENMILL_TEST_DATA", ROOT.parent / "shared" / "data"))
EOT = "<|endoftext|>"
WORDS = [
    "the",
    "of",
    "and",
    "to",
    "in",
    "is",
    "was",
    "it",
    "for",
    "on",
    "with",
    "as",
    "by",
    "at",
    "from",
    "that",
    "this",
    "mill",
    "grain",
    "river",
    "stone",
    "wheel",
    "flour",
    "baker",
    "village",
    "morning",
    "water",
    "turned",
    "slowly",
    "bread",
    "field",
    "harvest",
    "two",
    "see",
    "here",
    "answer",
    "naïve",
    "café",
    "Straße",
    "語",
    "日本",
    "привет",
    "1",
    "42",
    "1999",
    "don't",
    "it's",
]


def public_data(name):
    """A file of public test data, which is too large, and not ours, to keep in the repository."""
    if not (DATA / name).exists():
        pytest.skip(f"the public test data has no {name}; set TOKENMILL_TEST_DATA")
    return DATA / name


def some_templates(names, *, quick):
    """Return parameters for `quick` and every third other, or all with TOKENMILL_TEST_ALL_CHATS."""
    step = 1 if os.environ.get("TOKENMILL_TEST_ALL_CHATS") else 3
    return slow_except(sorted({*quick, *sorted(names)[::step]}), quick=quick)


def slow_except(values, *, quick):
    """Return `values` as a test's parameters, marking as slow all that are not in `quick`."""
    assert all(value in values for value in quick)
    return [
        pytest.param(
            *(value if isinstance(value, tuple) else [value]),
            marks=() if value in quick else pytest.mark.slow,
        )
        for value in values
    ]


def sentences(count, seed=0):
    rng = random.Random(seed)
    return [
        " ".join(rng.choices(WORDS, k=rng.randint(3, 14))).capitalize() + rng.choice("..?!")
        for _ in range(count)
    ]


def prose(count, seed=0):
    rng = random.Random(seed)
    return [" ".join(sentences(rng.randint(1, 8), rng.random())) for _ in range(count)]


def odd_strings(count, seed=0, extra=()):
    """Short strings of whatever trips tokenizers up, `extra` among them."""
    rng = random.Random(seed)
    pieces = [*WORDS, *" " * 12, "  ", "\n", "\n\n", "\r\n", "\t", "'s", "'LL", "...", "▁", *extra]
    ranges = [(0, 0x80), (0x80, 0x900), (0x900, 0x3100), (0x3100, 0xD800), (0xE000, 0x20000)]
    ranges += [(0x300, 0x370), (0x2000, 0x2070), (0x1F300, 0x1FB00), (0x20000, 0x110000)]

    def piece():
        if rng.random() < 0.7:
            return rng.choice(pieces)
        return chr(rng.randrange(*rng.choice(ranges)))

    return ["".join(piece() for _ in range(rng.randint(1, 12))) for _ in range(count)]


def write_jsonl(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    records = ({"text": r} if isinstance(r, str) else r for r in records)
    path.write_text("".join(json.dumps(r, ensure_ascii=False) + "\n" for r in records), "utf-8")
    return path


def texts_of(corpus):
    """Each document decoded, without its EOS."""
    return [corpus.tokenizer.decode(document.ids[:-1]) for document in corpus]


def ids_of(corpus):
    return [document.ids.tolist() for document in corpus]


def files_in(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def shard_times(folder):
    return {path.name: path.stat().st_mtime_ns for path in (folder / "shards").iterdir()}


def command(*arguments):
    return [sys.executable, "-m", "tokenmill", *map(str, arguments)]


def run_script(path, source, *arguments, **options):
    path.write_text(source)
    return subprocess.run(
        [sys.executable, path, *map(str, arguments)], capture_output=True, text=True, **options
    )


def toml(table):
    """Spell a recipe as TOML, with every table inline."""

    def spelled(value):
        if isinstance(value, dict):
            return (
                "{" + ", ".join(f"{json.dumps(k)} = {spelled(v)}" for k, v in value.items()) + "}"
            )
        if isinstance(value, list | tuple):
            return "[" + ", ".join(map(spelled, value)) + "]"
        return json.dumps(value)

    return "".join(f"{key} = {spelled(value)}\n" for key, value in table.items())
