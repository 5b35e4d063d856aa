"""What the commands' parsers share."""

import argparse
import logging
import os
import sys
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from textwrap import indent
from typing import Any, NoReturn

from tokenmill.cli.flags import add_flags
from tokenmill.settings.commands import COMMANDS, MOST_USED

Options = dict[str, Any]


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a similar flag is added.
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings
        )
        self.flags = ["--help"]
        """To suggest for a misspelt one."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A command reports a flag that it lacks, since the root's help would not list its own."""
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            close = get_close_matches(unknown[0].partition("=")[0], self.flags, 1)
            hint = f" (did you mean {close[0]}?)" if close else ""
            self.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def command(
    commands: Any, name: str, run: Callable[[Options], None], usage: str, summary: str, example: str
) -> argparse.ArgumentParser:
    """A flag that is not given is absent from the options, so the library's default holds."""
    parser: Parser = commands.add_parser(
        name.split()[-1],
        help=summary,
        usage=f"%(prog)s {usage} [options]",
        description=f"{summary[0].upper()}{summary[1:]}.\n\nexample:\n{indent(example, '  ')}",
        argument_default=argparse.SUPPRESS,
        add_help=False,
    )
    parser.set_defaults(run=run)
    parser.flags += ["--log-level", *add_flags(parser, COMMANDS[name], MOST_USED.get(name, ()))]
    last = parser.add_argument_group("Messages")
    levels = ("debug", "info", "warning", "error")
    last.add_argument(
        "--log-level", type=str.lower, choices=levels, default="info", help="default: info"
    )
    last.add_argument("-h", "--help", action="help", help="show this")
    return parser


def add_inputs(parser: argparse.ArgumentParser) -> None:
    kinds = "files, folders, globs, URLs, hf:owner/name, corpora, or a recipe"
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=kinds)


def progress_style(options: Options) -> bool | str:
    wants_bar = options.pop("rich", None)
    if not logging.getLogger("tokenmill").isEnabledFor(logging.INFO):
        return False
    if wants_bar is None:
        return True
    return "bar" if wants_bar else "lines"


def in_colour() -> bool:
    forced = os.environ.get("FORCE_COLOR")
    return not os.environ.get("NO_COLOR") and bool(forced or sys.stdout.isatty())


def say(lines: Iterable[str]) -> None:
    for line in lines:
        print(line)
