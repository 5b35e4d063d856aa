"""What the commands' parsers share."""

import argparse
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any, NoReturn

Options = dict[str, Any]
Switch = argparse.BooleanOptionalAction


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a similar flag is added.
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings
        )

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A command reports a flag that it lacks, since the root's help would not list its own."""
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            close = get_close_matches(unknown[0].partition("=")[0], self._option_string_actions, 1)
            hint = f" (did you mean {close[0]}?)" if close else ""
            self.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def command(
    commands: Any, name: str, run: Callable[[Options], None], usage: str, summary: str, example: str
) -> argparse.ArgumentParser:
    """A flag that is not given is absent from the options, so the library's default holds."""
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=summary,
        usage=f"%(prog)s {usage} [options]",
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog="example:\n" + "\n".join(f"  {line}" for line in example.splitlines()),
        argument_default=argparse.SUPPRESS,
    )
    parser.set_defaults(run=run)
    levels = ("debug", "info", "warning", "error")
    parser.add_argument(
        "--log-level", type=str.lower, choices=levels, default="info", help="default: info"
    )
    return parser


def add_progress(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rich",
        action=Switch,
        help="a progress bar, or plain lines (default: a bar on a terminal)",
    )


def add_encoding(parser: argparse.ArgumentParser) -> None:
    """For the commands that run a tokenizer over all of their inputs."""
    add = parser.add_argument
    add("--tokenizer", metavar="NAME", help="a hub id, a folder, a tokenizer.json or a .model")
    add("--workers", metavar="N", type=int, help="default: every core")
    add("--engine", choices=("auto", "reference"), help="reference turns the fast engine off")
    add_progress(parser)


def progress_style(options: Options) -> bool | str:
    style: bool | str = {None: True, True: "bar", False: "lines"}[options.pop("rich", None)]  # type: ignore[assignment]
    return style if logging.getLogger("tokenmill").isEnabledFor(logging.INFO) else False


def escaped(text: str) -> str:
    r"""A shell passes `\n` as it is; take `\n`, `\t`, `\r`, `\f`, `\0` and `\\` as meant."""
    meanings = {"n": "\n", "t": "\t", "r": "\r", "f": "\f", "0": "\0", "\\": "\\"}
    return re.sub(r"\\([ntrf0\\])", lambda match: meanings[match[1]], text)


def amount(text: str) -> int:
    """A count such as 2048, 50M, 1.5B, 2e9 or 256MB."""
    match = re.fullmatch(r"([\d_.]+(?:e\d+)?)\s*(?:([kmgt])(i?)b?|(b))?", text.strip().lower())
    try:
        if match is None:
            raise ValueError
        power = 3 if match[4] else " kmgt".index(match[2] or " ")
        return round(float(match[1]) * (1024 if match[3] else 1000) ** power)  # type: ignore[no-any-return]
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 2048 or 50M") from None


def byte_amount(text: str) -> int:
    """As `amount`, but a lone B is bytes, not billions."""
    return amount(re.sub(r"(?i)(?<=[\d ])b$", "", text))


def in_colour() -> bool:
    forced = os.environ.get("FORCE_COLOR")
    return not os.environ.get("NO_COLOR") and bool(forced or sys.stdout.isatty())


def say(lines: Iterable[str]) -> None:
    for line in lines:
        print(line)
