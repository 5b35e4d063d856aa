"""The `tokenmill build` command, which runs or estimates a build and prints a summary."""

import logging
from functools import partial
from typing import Any

from tokenmill import fs
from tokenmill.base.errors import MissingColumn, plural
from tokenmill.cli.annotate import annotation_lines
from tokenmill.cli.parsing import Options, add_inputs, command, in_colour, progress_style, say
from tokenmill.inputs import accounts
from tokenmill.report import terminal

_MAX_FILTERED_DOCUMENTS = 20_000_000  # filtering more would need gigabytes in the driver


def add_to(commands: Any) -> None:
    parser = command(
        commands,
        "build",
        run,
        "INPUT... -o DIR --tokenizer NAME",
        "tokenize text or chats into a corpus, ready to train on; running it again resumes",
        "tokenmill build data/*.jsonl.zst -o corpus --tokenizer openai-community/gpt2\n"
        "tokenmill build recipe.toml",
    )
    add_inputs(parser)


def run(options: Options) -> None:
    from tokenmill.building.build import User, run_build
    from tokenmill.report.samples import first_chat
    from tokenmill.report.statistics import build_findings
    from tokenmill.store.manifest import read_manifest

    style = progress_style(options)
    if options.pop("dry_run", False):
        dry_run(options)
        return
    user = User(style, partial(first_chat, colour=in_colour()))
    result = run_build(options.pop("inputs"), options, user)
    work = f"{plural(result.parts_built, 'part')} on {plural(result.workers, 'worker')}"
    work += f", {result.bytes_built / 1e6 / result.seconds:,.1f} MB/s"
    if not result.parts_built:
        work = "every part was already built"
    elif reused := result.parts - result.parts_built:
        work += f"; {reused:,} already built"
    name = terminal.escape_controls(fs.redact_url(result.output))
    if not result.committed:
        say([f"Built share {options['part_of']} of {name} in {result.seconds:,.1f} s ({work})"])
        say(["When every share is done, run the command without --part-of to commit the corpus."])
        return
    say([f"Built {name} in {result.seconds:,.1f} s ({work})"])
    manifest = read_manifest(result.output)
    say(terminal.summary(build_findings(manifest)))
    if result.annotated:
        say(annotation_lines(result.annotated))
    say(_selection_lines(result.output))
    if result.preview:
        say(["", *result.preview])


def _selection_lines(folder: str) -> list[str]:
    """Return the lines that say how much of the corpus the recipe's filters keep.

    Applying the filters now also reveals a mistaken one before training starts.
    """
    from tokenmill.documents.view import View
    from tokenmill.report.statistics import validation_counts
    from tokenmill.select.assigning import validation_of
    from tokenmill.select.filtering import apply_filters
    from tokenmill.settings.selection import Filters

    view = View.at(folder)
    if not (view.recipe.has_filters or view.recipe.has_assignments):
        return []
    if len(view) > _MAX_FILTERED_DOCUMENTS:
        return terminal.labelled("Filters", ["saved; `tokenmill inspect` shows what they drop"])
    try:
        filtered = apply_filters([view], Filters())
    except MissingColumn as error:  # `annotate` may be the next command of the user's script
        logging.getLogger("tokenmill").warning("The corpus is not ready to train on. %s", error)
        return []
    filtered.log_warnings()
    lines = [f"{plural(len(filtered.view), 'document')}, {plural(filtered.view.tokens, 'token')}"]
    if filtered.left_out:
        lines.append(f"without {filtered.chief_reasons}")
    lines = terminal.labelled("Selected", lines)
    if len(validation := validation_of(filtered.view)):
        lines += terminal.validation_lines(validation_counts(validation))
    return lines


def dry_run(options: Options) -> None:
    """Print an estimate of the build's size and time, and its first document."""
    from tokenmill.building.estimate import estimate
    from tokenmill.report.samples import document_lines

    result = estimate(options.pop("inputs"), options)
    totals = result.totals
    size = terminal.format_bytes
    time = f"{result.seconds:,.0f} s" if result.seconds < 600 else f"{result.seconds / 3600:,.1f} h"
    say([f"Dry run, estimated from {size(result.sampled_bytes)}. Nothing was written."])
    say(terminal.labelled("In", [f"{size(result.input_bytes)} in {plural(result.parts, 'part')}"]))
    output = f"about {totals.documents:,.0f} documents, {totals.tokens:,.0f} tokens"
    say(terminal.labelled("Out", [output]))
    say(terminal.labelled("Disk", [f"about {size(totals.disk_bytes)}"]))
    say(terminal.labelled("Time", [f"about {time} on {plural(result.workers, 'worker')}"]))
    say(terminal.labelled("Engine", [result.engine]))
    counts = [plural(result.sample.records, "record")]
    if result.sample.left_out:
        counts.append(f"left out: {accounts.reasons(result.sample.left_out)}")
    say(terminal.labelled("Sample", counts))
    if result.first:
        say(["", *document_lines(result.first, result.tokenizer, in_colour(), 400)])
