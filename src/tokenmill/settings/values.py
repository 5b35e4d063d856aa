"""From what is typed after a flag to a setting's value."""

import json
import re
from argparse import ArgumentTypeError
from typing import Any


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
        raise ArgumentTypeError(f"{text!r} is not a number such as 2048 or 50M") from None


def byte_amount(text: str) -> int:
    """As `amount`, but a lone B is bytes, not billions."""
    return amount(re.sub(r"(?i)(?<=[\d ])b$", "", text))


def add_role(roles: dict[str, str] | None, text: str) -> dict[str, str]:
    theirs, equals, ours = text.partition("=")
    if not equals:
        raise ValueError(f"takes THEIRS=OURS, not {text!r}")
    return (roles or {}) | {theirs: ours}


def add_variable(variables: dict[str, Any] | None, text: str) -> dict[str, Any]:
    """The value is JSON, or Python's True, False or None, or else a string."""
    name, equals, spelled = text.partition("=")
    if not equals:
        raise ValueError(f"takes NAME=VALUE, not {text!r}")
    in_json = {"True": "true", "False": "false", "None": "null"}.get(spelled, spelled)
    try:
        value = json.loads(in_json)
    except ValueError:
        value = escaped(spelled)
    return (variables or {}) | {name: value}


def read_weights(_: object, words: list[str]) -> list[float] | dict[str, float]:
    pairs = [item.rpartition("=") for word in words for item in word.split(",")]
    try:
        numbers = [float(number) for _, _, number in pairs]
    except ValueError:
        raise ValueError(f"takes numbers, or SOURCE=NUMBER, not {' '.join(words)!r}") from None
    names = [name for name, _, _ in pairs]
    if any(names) and not all(names):
        raise ValueError("must name every source or none")
    return dict(zip(names, numbers, strict=True)) if any(names) else numbers


def add_column(columns: dict[str, str] | None, text: str) -> dict[str, str]:
    name, equals, function = text.partition("=")
    if not equals:
        raise ValueError(f"takes NAME=file.py:function, not {text!r}")
    return (columns or {}) | {name: function}


def add_names(names: list[str] | None, words: list[str]) -> list[str]:
    return [*(names or ()), *(name for word in words for name in word.split(",") if name)]


def only_once(earlier: str | None, text: str) -> str:
    if earlier is not None:
        raise ValueError("can be given only once")
    return text
