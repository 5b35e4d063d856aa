"""The `tokenmill annotate` command, which adds columns of facts about documents to a corpus."""

from itertools import groupby
from typing import TYPE_CHECKING, Any

from tokenmill import fs
from tokenmill.base.errors import plural
from tokenmill.cli.parsing import Options, command, progress_style, say
from tokenmill.report import terminal

if TYPE_CHECKING:
    from tokenmill.annotating.annotate import Annotated


def add_to(commands: Any) -> None:
    parser = command(
        commands,
        "annotate",
        run,
        "DIR",
        "store facts about each document as columns, to select on",
        "tokenmill annotate corpus --near-duplicates --quality --language\n"
        "tokenmill annotate corpus --against gsm8k.jsonl --against-field question\n"
        "tokenmill annotate corpus --column edu=transformers:HuggingFaceFW/fineweb-edu-classifier\n"
        "tokenmill annotate corpus --column edu=scorer.py:score",
    )
    parser.add_argument("corpus", metavar="DIR", help="a corpus, or its recipe")


def run(options: Options) -> None:
    from tokenmill.annotating.annotate import run_annotation

    style = progress_style(options)
    corpus = options.pop("corpus")
    done = run_annotation(corpus, options, style)
    name = terminal.escape_controls(fs.redact_url(corpus))
    read = f"{done.shards_read:,} of {plural(done.shards, 'shard')} read"
    if "part_of" in options:
        say([f"Annotated share {options['part_of']} of {name} ({read})"])
        say(["When every share is done, run the command without --part-of to commit the columns."])
        return
    say([f"Annotated {name} ({read})", *annotation_lines(done)])


def annotation_lines(done: "Annotated") -> list[str]:
    lines = terminal.labelled("Columns", _summarize_columns(done.columns))
    if done.benchmarks is not None:
        lines += terminal.labelled("Against", [", ".join(done.benchmarks) or "no benchmark"])
    if done.hits is not None:
        hits = [f"{plural(n, 'document')} with an item of {name}" for name, n in done.hits.items()]
        lines += terminal.labelled("Found", hits or ["no benchmark's item"])
    return lines


def _summarize_columns(columns: list[str]) -> list[str]:
    """Return one line for each group of columns (such as `quality.*`), naming at most three."""
    groups = [list(names) for _, names in groupby(columns, lambda name: name.partition(".")[0])]
    return [
        ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
        for names in groups
    ]
