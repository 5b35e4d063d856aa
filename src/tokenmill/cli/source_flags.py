"""The flags that are a source's fields, for every command that reads inputs."""

import argparse
import json
from typing import Any

from tokenmill.cli.parsing import Switch, byte_amount, escaped


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="files, folders, globs, URLs, hf:owner/name, or a recipe",
    )
    add_reading(parser)


def add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading files").add_argument
    add(
        "--input-format",
        metavar="FORMAT",
        type=str.lower,
        help="jsonl, json, parquet, arrow, csv, tsv or text (default: by extension)",
    )
    add("--encoding", metavar="NAME", help="default: utf-8")
    add(
        "--split-on",
        choices=("line", "paragraph"),
        help="make each a record (default: a text file is one)",
    )
    add("--separator", metavar="STRING", type=escaped, help="split text files at this string")
    add(
        "--delimiter",
        metavar="CHAR",
        type=escaped,
        help="between CSV cells (default: as in the header)",
    )
    add("--quotes", action=Switch, help='whether " quotes a CSV cell (default: yes)')
    add(
        "--on-error",
        choices=("fail", "skip"),
        help="stop at a bad record, or count it (default: fail)",
    )
    add("--max-record-bytes", metavar="N", type=byte_amount, help="default: 256MiB")
    add(
        "--part-bytes",
        metavar="N",
        type=byte_amount,
        help="size of a unit of work (default: grows with the file)",
    )

    add = parser.add_argument_group("Hugging Face datasets").add_argument
    add("--config", metavar="NAME", help="the `name` of load_dataset")
    add("--split", metavar="SPLIT", help="such as 'train[:10%%]' (default: train)")
    add("--data-dir", metavar="DIR", help="a folder within the dataset")
    add(
        "--data-files", metavar="GLOB", action="append", help="files within the dataset; repeatable"
    )
    add("--revision", metavar="REV", help="a branch, tag or commit")
    add("--num-proc", metavar="N", type=int, help="processes for a dataset that must be converted")

    add = parser.add_argument_group("from a record to text").add_argument
    add("--field", metavar="PATH", help="such as meta.body (default: text)")
    add("--template", metavar="STRING", type=escaped, help=r"such as '{title}\n\n{body}'")
    add(
        "--placeholder",
        metavar="STRING",
        type=escaped,
        help="stands for an empty record (default: leave it out)",
    )


def add_chunking(parser: argparse.ArgumentParser, limit: bool = False) -> None:
    add = parser.add_argument_group("chunking").add_argument
    if limit:
        add(
            "--chunk-tokens",
            metavar="N",
            type=int,
            help="cut text at sentences, so that each document fits a row of N",
        )
    add(
        "--min-tokens",
        metavar="N",
        type=int,
        help="a shorter tail is balanced with the chunk before (default: 50)",
    )
    add(
        "--close-early",
        action="store_true",
        help="end at the first sentence end from --min-tokens on",
    )
    add("--overlap", metavar="N", type=int, help="repeat whole sentences, up to N tokens")
    add("--language", metavar="CODE", help="for the sentence splitter (default: en)")


def add_chats(parser: argparse.ArgumentParser, *, rendered: bool) -> None:
    """`rendered` adds the flags that matter only when a chat template is applied."""
    add = parser.add_argument_group("chats").add_argument
    add(
        "--dialect",
        metavar="NAME",
        type=str.lower,
        help="text, openai, sharegpt, alpaca or prompt-completion (default: by shape)",
    )
    add(
        "--role",
        dest="roles",
        metavar="THEIRS=OURS",
        action=_Pairs,
        help="such as customer=user; repeatable",
    )
    add(
        "--user",
        metavar="STRING",
        type=escaped,
        help="make a chat from fields, such as '{question}'",
    )
    add("--assistant", metavar="STRING", type=escaped, help="such as '{answer}'")
    add("--system", metavar="STRING", type=escaped, help="for the chats that have no system prompt")
    if not rendered:
        return
    add(
        "--chat-template",
        metavar="FILE",
        help="a Jinja file, or `chatml` (default: the tokenizer's)",
    )
    add(
        "--var",
        dest="variables",
        metavar="NAME=VALUE",
        action=_Pairs,
        help="for the template, such as enable_thinking=false; repeatable",
    )
    add(
        "--add-token",
        metavar="TOKEN",
        action="append",
        nargs="?",
        const=True,
        help="add a special token; alone, the markers that the template needs",
    )
    add("--train-on", choices=("assistant", "last", "all"), help="default: assistant")
    add("--per-turn", action="store_true", help="one document for each assistant turn")
    add(
        "--date",
        metavar="YYYY-MM-DD",
        help="for a template that prints it (default: the first run's)",
    )


class _Pairs(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, text: Any, flag: str | None = None) -> None:
        name, equals, value = text.partition("=")
        if not equals:
            parser.error(f"{flag} takes {self.metavar}, not {text!r}")
        if self.dest == "variables":
            try:
                value = json.loads(
                    {"True": "true", "False": "false", "None": "null"}.get(value, value)
                )
            except ValueError:
                value = escaped(value)
        setattr(namespace, self.dest, getattr(namespace, self.dest, {}) | {name: value})
