"""The commands that examine a corpus.

`tokenmill inspect` reports what it holds, and `tokenmill verify` checks its files for damage.
"""

import json
from typing import Any

from tokenmill import fs
from tokenmill.base.errors import TokenmillError, plural
from tokenmill.cli.parsing import Options, command, in_colour, say
from tokenmill.report import terminal


def add_to(commands: Any) -> None:
    parser = command(
        commands,
        "inspect",
        inspect,
        "DIR...",
        "show what a corpus holds",
        "tokenmill inspect corpus --seq-len 2048\ntokenmill inspect corpus --show 3",
    )
    parser.add_argument("corpora", nargs="+", metavar="DIR", help="a corpus, or its recipe")
    parser = command(
        commands,
        "verify",
        verify,
        "DIR",
        "check every file of a corpus against its checksum",
        "tokenmill verify corpus",
    )
    parser.add_argument("corpus", metavar="DIR", help="a corpus, its recipe, or saved rows")


def inspect(options: Options) -> None:
    """Print the report on a corpus, or its first documents with --show.

    --show replaces the report, unless --html or --seq-len asks for the report too.
    """
    from tokenmill.report import inspection
    from tokenmill.report.curation_lines import curation_lines, edit_lines
    from tokenmill.report.samples import document_lines

    show = options.pop("show", None)
    as_json = options.pop("json", False)
    if show is not None and as_json:
        raise TokenmillError("--show prints for people and --json for scripts. Give one of them.")
    if "ctx_len" in options and not options.keys() & {"html", "seq_len"}:
        raise TokenmillError("--ctx-len is for packing, and needs --seq-len.")
    if show is None or options.keys() & {"html", "seq_len"}:
        findings = inspection.inspect(**options)
        if as_json:
            print(json.dumps(findings, indent=2))
            return
        say(
            [
                terminal.escape_controls(fs.redact_url(", ".join(options["corpora"]))),
                *terminal.findings(findings),
                *edit_lines(findings["edits"]),
                *curation_lines(findings["curation"]),
            ]
        )
        if "html" in options:
            say(["", terminal.escape_controls(f"Wrote {options['html']}")])
    if show:
        selection_options = {
            k: v for k, v in options.items() if k not in ("html", "seq_len", "ctx_len")
        }
        _, chosen, view, _ = inspection.selected(**selection_options)
        if not options.keys() & {"html", "seq_len"}:
            say(terminal.labelled("Warnings", chosen.filtered.warnings))
        for index in range(min(show, len(view))):
            say(document_lines(view[index], view.tokenizer, in_colour()))


def verify(options: Options) -> None:
    """Check a corpus or saved rows against their checksums, and mention incomplete columns."""
    from tokenmill.annotating.stored_benchmarks import StoredBenchmarks
    from tokenmill.dedup.groups import damaged_pairs
    from tokenmill.settings.recipe_file import names_recipe, resolve
    from tokenmill.store.array_file import ArrayFile, is_array_file
    from tokenmill.store.columns import files_key
    from tokenmill.store.reader import MEND, CorpusReader

    if is_array_file(path := fs.location(options["corpus"])):
        ArrayFile(path).verify()
        print(f"{terminal.escape_controls(fs.redact_url(path))} is sound: it matches its checksum.")
        return
    if names_recipe(path):
        path = fs.location(resolve(path, {})[1].output or path)
    stored = CorpusReader(path, check=False)
    if problems := [
        *stored.problems(),
        *damaged_pairs(stored),
        *StoredBenchmarks(stored).problems(),
    ]:
        raise TokenmillError(
            "\n  ".join([f"The corpus in {stored.name} is damaged:", *problems]) + f"\n{MEND}"
        )
    name = terminal.escape_controls(stored.name)
    shards = plural(len(stored.shards), "shard")
    print(f"{name} is sound: {shards} and the tokenizer match their checksums.")
    for group_name, group in stored.columns.groups().items():
        finished = stored.columns.finished(group_name, files_key(group))
        if any(shard["checksum"] not in finished for shard in stored.shards):
            advice = (
                f"Newer shards lack the column {group_name!r}. Run {stored.columns.command(group)}."
            )
            print(terminal.escape_controls(advice))
