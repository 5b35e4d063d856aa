"""Parse the text that follows a flag into a setting's value.

The `add_*` functions, `read_weights` and `only_once` are used as a setting's `gather`. Each takes
the value so far and the new text, and returns the new value.
"""

import json
import re
from argparse import ArgumentTypeError
from typing import Any


def escaped(text: str) -> str:
    r"""Replace `\n`, `\t`, `\r`, `\f`, `\0` and `\\` with the characters that they stand for.

    A shell passes these escapes on unchanged.
    """
    meanings = {"n": "\n", "t": "\t", "r": "\r", "f": "\f", "0": "\0", "\\": "\\"}
    return re.sub(r"\\([ntrf0\\])", lambda match: meanings[match[1]], text)


def amount(text: str) -> int:
    """Parse a count such as 2048, 50M, 1.5B, 2e9, 256MB or 64Mi. A lone B means billions."""
    match = re.fullmatch(r"([\d_.]+(?:e\d+)?)\s*(?:([kmgt])(i?)b?|(b))?", text.strip().lower())
    try:
        if match is None:
            raise ValueError
        power = 3 if match[4] else " kmgt".index(match[2] or " ")
        return round(float(match[1]) * (1024 if match[3] else 1000) ** power)  # type: ignore[no-any-return]
    except (ValueError, OverflowError):
        raise ArgumentTypeError(f"{text!r} is not a number such as 2048 or 50M") from None


def byte_amount(text: str) -> int:
    """Parse a size in bytes as `amount` does, except that a lone B means bytes, not billions."""
    return amount(re.sub(r"(?i)(?<=[\d ])b$", "", text))


def add_role(roles: dict[str, str] | None, text: str) -> dict[str, str]:
    """Add a `THEIRS=OURS` pair to the mapping of role names."""
    theirs, equals, ours = text.partition("=")
    if not equals:
        raise ValueError(f"takes THEIRS=OURS, not {text!r}")
    return (roles or {}) | {theirs: ours}


def add_variable(variables: dict[str, Any] | None, text: str) -> dict[str, Any]:
    """Add a `NAME=VALUE` pair to the chat template's variables.

    The value is read as JSON, or as Python's True, False or None, or failing those as a string.
    """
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
    """Parse `0.7 0.3` into a list of weights, or `web=0.7,code=0.3` into a dict of them."""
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
    """Add a pair such as `NAME=file.py:function` to the columns to make."""
    name, equals, function = text.partition("=")
    if not equals:
        raise ValueError(f"takes NAME=SCORER, such as edu=scores.parquet#edu, not {text!r}")
    return (columns or {}) | {name: function}


def add_names(names: list[str] | None, words: list[str]) -> list[str]:
    """Append the names in `words`, each of which may hold several separated by commas."""
    return [*(names or ()), *(name for word in words for name in word.split(",") if name)]


def only_once(earlier: str | None, text: str) -> str:
    """Return `text`, or raise ValueError if the flag has already been given."""
    if earlier is not None:
        raise ValueError("can be given only once")
    return text
