"""Edits: FineWeb's recipe beside datatrove, the cost of the edits, and `cut_repeats` as it grows.

datatrove needs the environment that curation.py describes. WEB_PAGES may name a JSON Lines file of
web pages, plain or .xz, on which FineWeb's recipe is timed too.
"""

import json
import os
from pathlib import Path

from harness import Bench, Command, describe, header, peer, row

PEER_BYTES = 8_000_000
FINEWEB = {"edits": ["c4-lines", "pii"], "rules": ["gopher", "c4", "fineweb"]}


def recipe(bench: Bench, source: Path, **settings: object) -> Command:
    """Write a recipe of one source, and return the command that builds it."""
    table = {"path": str(source), **settings}
    path = bench.data / f"{source.name}-{'-'.join(settings) or 'plain'}-{len(str(settings))}.toml"
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in table.items())
    path.write_text("[[sources]]\n" + "".join(lines))
    return bench.build(path, bench.tokenizer("gpt2"))


def megabytes(path: Path) -> float:
    return path.stat().st_size / 1e6


def fineweb(bench: Bench) -> None:
    sources = {"the prose": bench.data / "prose.jsonl"}
    if pages := os.environ.get("WEB_PAGES"):
        sources["web pages"] = bench.derived("pages.jsonl", "varied", pages, 170_000_000)
    bench.once(
        recipe(bench, bench.derived("1.jsonl", "head", sources["the prose"], 10**6), **FINEWEB)
    )
    header("FineWeb's filters and edits, to tokens", "tokenmill", "datatrove", "times faster")
    for name, source in sources.items():
        sample = bench.derived(f"sample-{source.name}", "sample", source, PEER_BYTES)
        halves = bench.derived(f"halves-{sample.stem}", "halves", sample)
        tokenizer = bench.tokenizer("gpt2") / "tokenizer.json"
        (ours,) = bench.compare(recipe(bench, source, **FINEWEB))
        command = peer("fineweb_with_datatrove", halves, bench.out, tokenizer)
        theirs = bench.once(command, python=os.environ["DATATROVE_PYTHON"])
        rate, their_rate = megabytes(source) / ours.seconds, megabytes(sample) / theirs.seconds
        row(name, f"{ours}: {rate:.1f} MB/s", f"{their_rate:.3f} MB/s", f"{rate / their_rate:.0f}")


def cost(bench: Bench) -> None:
    source = bench.data / "prose.jsonl"
    choices = [[], ["c4-lines", "pii"], ["dclm-lines", "pii"], ["c4-lines", "dclm-lines", "pii"]]
    timings = bench.compare(*(recipe(bench, source, edits=edits) for edits in choices))
    header("edits of the prose", "time, memory", "over the plain build's time")
    for edits, timing in zip(choices, timings, strict=True):
        row(", ".join(edits) or "none", timing, f"{timing.seconds / timings[0].seconds:.2f}")


def repeats(bench: Bench) -> None:
    code = bench.data / "code.jsonl"
    tenth = bench.derived("code-tenth.jsonl", "head", code, code.stat().st_size // 10)
    cases = [("the prose", bench.data / "prose.jsonl", size) for size in (500, 100)]
    cases += [("a tenth of the code", tenth, 500), ("the code", code, 500)]
    header("input", "cut_repeats", "whole build", "MB/s a core", "plain build")
    for name, source, size in cases:
        cut, plain = bench.compare(recipe(bench, source, cut_repeats=size), recipe(bench, source))
        row(name, size, cut, f"{megabytes(source) / cut.seconds / 2:.1f}", plain)


CASES = {"fineweb": fineweb, "cost": cost, "repeats": repeats}

if __name__ == "__main__":
    bench = Bench(__doc__, dict(CASES))
    describe("numba")
    for case in bench.cases:
        CASES[case](bench)
