"""The flags that choose and mix documents, for `inspect` and `export`."""

import argparse
from typing import Any

from tokenmill.cli.parsing import amount


def add_selection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("choosing documents").add_argument
    add("--source", metavar="NAME", action="append", help="only this source; repeatable")
    add("--min-tokens", metavar="N", type=int, help="only documents this long or longer")
    add("--max-tokens", metavar="N", type=int, help="only documents this long or shorter")
    add(
        "--where",
        metavar="CONDITION",
        action="append",
        help="on a kept field, such as 'score>=0.5'; repeatable",
    )
    add(
        "--indices",
        metavar="FILE",
        help="only these documents: a .npy file, or whole numbers as text",
    )
    add("--unique", action="store_true", help="drop exact duplicates")
    add(
        "--validation",
        metavar="SHARE",
        type=float,
        help="split off this share of the records, such as 0.01",
    )
    add("--shuffle", action="store_true", help="across the whole corpus")
    add("--seed", metavar="N", type=int, help="default: 0")
    add = parser.add_argument_group("mixing").add_argument
    add(
        "--weights",
        metavar="W",
        nargs="+",
        action=_Weights,
        help="shares of tokens: one for each DIR, or for each source of one, or SOURCE=W",
    )
    add("--no-weights", dest="weights", action="store_false", help="set the recipe's weights aside")
    add(
        "--tokens",
        metavar="N",
        type=amount,
        help="the budget, such as 10B (default: as many as there are)",
    )


class _Weights(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        pairs = [item.rpartition("=") for value in values for item in value.split(",")]
        try:
            numbers = [float(number) for _, _, number in pairs]
        except ValueError:
            parser.error(f"{flag} takes numbers, or SOURCE=NUMBER, not {' '.join(values)!r}")
        names = [name for name, _, _ in pairs]
        if any(names) and not all(names):
            parser.error(f"{flag} must name every source or none")
        namespace.weights = dict(zip(names, numbers, strict=True)) if any(names) else numbers
