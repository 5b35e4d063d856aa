"""`tokenmill chunk`."""

from typing import Any

from tokenmill.cli import source_flags
from tokenmill.cli.parsing import Options, add_progress, command, progress_style, say
from tokenmill.report import terminal


def add_to(commands: Any) -> None:
    parser = command(
        commands,
        "chunk",
        run,
        "INPUT... -o FILE --tokenizer NAME",
        "cut text into chunks that end at sentence ends",
        "tokenmill chunk books/ -o chunks.json --tokenizer openai-community/gpt2 --max-tokens 512",
    )
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", required=True, help="a .json, .jsonl or .parquet file")
    add("--tokenizer", metavar="NAME", help="a hub id, a folder, a tokenizer.json or a .model")
    add(
        "--max-tokens",
        "--block-size",
        metavar="N",
        type=int,
        help="not counting BOS or EOS (default: 1024)",
    )
    add("--details", action="store_true", help="add each chunk's source, span and token count")
    add("--workers", metavar="N", type=int, help="default: every core")
    add("--engine", choices=("auto", "reference"), help="reference turns the fast engine off")
    add_progress(parser)
    source_flags.add_chunking(parser)
    source_flags.add_inputs(parser)


def run(options: Options) -> None:
    from tokenmill.pipeline.chunk_files import chunk_files

    own = {key: options.pop(key) for key in ("max_tokens", "details") if key in options}
    style, inputs, output = progress_style(options), options.pop("inputs"), options.pop("output")
    account = chunk_files(inputs, output, options, progress=style, **own)
    out = (
        f"{terminal.plural(account.documents, 'chunk')}, {terminal.plural(account.tokens, 'token')}"
    )
    say(
        [
            f"Wrote {terminal.inert(output)}",
            *terminal.labelled(
                "In",
                [
                    (
                        f"{terminal.plural(account.records, 'record')}, "
                        f"{terminal.size_of(account.bytes)}"
                    )
                ],
            ),
            *terminal.labelled(
                "Out", [f"{out}; {account.tokens / account.documents:,.1f} a chunk"]
            ),
            *terminal.left_out(account.left_out),
        ]
    )
