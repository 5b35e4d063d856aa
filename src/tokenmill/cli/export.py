"""`tokenmill export`."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from tokenmill.cli.parsing import Options, amount, command, say
from tokenmill.cli.selection_flags import add_selection
from tokenmill.report import terminal


def add_to(commands: Any) -> None:
    parser = command(
        commands,
        "export",
        run,
        "DIR... -o OUT --format FORMAT",
        "write a corpus as a trainer reads it",
        "tokenmill export corpus -o out --format parquet --seq-len 2048\n"
        "tokenmill export web code -o out --format megatron --weights 0.7 0.3 --unique",
    )
    add = parser.add_argument
    add("corpora", nargs="+", metavar="DIR")
    add("-o", "--output", metavar="OUT", required=True, help="a folder")
    add(
        "--format",
        metavar="FORMAT",
        type=str.lower,
        required=True,
        help="parquet, datasets, megatron, nanogpt, llmc, datatrove or olmo",
    )
    add("--drop-mask", action="store_true", help="train every token of the chats")
    add(
        "--shard-tokens",
        metavar="N",
        type=amount,
        help="in a file of parquet, datasets or llmc (default: 100M)",
    )
    add(
        "--overwrite",
        action="store_true",
        help="replace an earlier export; no other file is removed",
    )
    add = parser.add_argument_group("packing, for parquet and datasets").add_argument
    add(
        "--seq-len",
        metavar="N",
        type=int,
        help="pack rows of up to N tokens (default: a document a row)",
    )
    add(
        "--packing",
        choices=("concat", "best-fit", "pad"),
        help="default: best-fit if there is any chat, else concat",
    )
    add("--ctx-len", metavar="N", type=int, help="cut documents into segments of at most N first")
    add(
        "--overflow",
        choices=("split", "truncate", "drop"),
        help="for a longer document (default: split text, drop chats)",
    )
    add(
        "--tail",
        choices=("pad", "drop"),
        help="keep or drop concat's last, short row (default: pad, which keeps it)",
    )
    add("--offsets", action="store_true", help="add each row's offsets (cu_seqlens)")
    add_selection(parser)


def run(options: Options) -> None:
    from tokenmill.exports.export import export

    done = export(**options)
    unit = "row" if done.packing else "document"
    say([terminal.escape_controls(f"Wrote {options['output']} ({options['format']})")])
    for name, (count, tokens) in done.splits.items():
        say(
            terminal.labelled(
                name.title(),
                [f"{terminal.plural(count, unit)}, {terminal.plural(tokens, 'token')}"],
            )
        )
    lost = [f"{count:,} documents: {reason}" for reason, count in done.left_out.items()]
    tokens_lost = sum((Counter(each.tokens_left_out) for each in done.packing), Counter[str]())
    lost += [f"{count:,} tokens: {why.replace('_', ' ')}" for why, count in tokens_lost.items()]
    mixture = {name: asdict(share) for name, share in done.mixture.items()}
    say(terminal.labelled("Left out", lost + terminal.unused_by(mixture) or ["nothing"]))
    say(terminal.mixture(mixture))
    say(["", "Load it with:", *(f"  {terminal.escape_controls(line)}" for line in done.load)])
