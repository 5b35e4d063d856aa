"""`tokenmill step`."""

import json
from typing import Any

from tokenmill.cli.parsing import Options, command, say
from tokenmill.report.terminal import escape_controls

_SHOWN = 100  # characters of each piece


def add_to(commands: Any) -> None:
    parser = command(
        commands,
        "step",
        run,
        "ROWS STEP --batch-size N",
        "show the documents of one step of training",
        "tokenmill step recipe.toml 1200 --batch-size 512\n"
        "tokenmill step train.rows 1200 --batch-size 512 --seed 7",
    )
    parser.add_argument("path", metavar="ROWS", help="saved rows, a recipe, or a corpus")
    parser.add_argument("step", metavar="STEP", type=int, help="counted from 0")


def run(options: Options) -> None:
    from tokenmill.report.steps import documents_of_step

    as_json = options.pop("json", False)
    found = documents_of_step(**options)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    lines = [f"Step {found['step']:,} of {found['loader']}"]
    for row in found["rows"]:
        lines.append(f"Row {row['row']:,}" + (f", in stage {row['stage']}" if row["stage"] else ""))
        for piece in row["documents"]:
            end = piece["start"] + piece["length"]
            text = " ".join(piece["text"].split())
            place = piece["came_from"] or f"{piece['file']}:{piece['line']}"
            lines += [
                f"  {piece['hash']}  {piece['source']}: {place}, tokens "
                f"{piece['start']:,} to {end:,}",
                f"    {text[:_SHOWN]}{'...' if text[_SHOWN:] else ''}",
            ]
    say(map(escape_controls, lines))
