"""A recipe: a build's arguments, written down in TOML."""

import os
import tomllib
from collections.abc import Mapping
from typing import Any

from tokenmill import fs
from tokenmill.errors import TokenmillError
from tokenmill.sources.source import KEYS, Inputs, check_keys, flag

Options = dict[str, Any]
_FOR_EXPORT = {"unique", "validation", "shuffle", "seed", "where", "tokens", "seq_len", "packing"}


def recipe_in(inputs: Inputs) -> str | None:
    """The recipe's path, if that is what the inputs are."""
    items = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    paths = [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]
    recipes = [path for path in paths if path.lower().endswith(".toml")]
    if recipes and len(items) > 1:
        raise TokenmillError(
            f"The recipe {recipes[0]} must be the only input. List the others in it."
        )
    return fs.location(recipes[0]) if recipes else None


def read_recipe(path: str, build_keys: tuple[str, ...]) -> tuple[list[Options], Options]:
    """The sources and the top-level options, with paths taken as relative to the recipe."""
    try:
        options = _spelled(tomllib.loads(fs.read(path).decode("utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise TokenmillError(f"{fs.redact_url(path)} is not valid TOML: {error}.") from None
    for key in _FOR_EXPORT & options.keys():
        raise TokenmillError(
            f"{key!r} in {fs.redact_url(path)} is not a setting of the build. Pass {flag(key)} to "
            "`tokenmill export`."
        )
    check_keys(options, ("sources", *build_keys, *KEYS[2:]), fs.redact_url(path))
    sources = options.pop("sources", None)
    if (
        not sources
        or not isinstance(sources, list)
        or not all(isinstance(s, dict) for s in sources)
    ):
        raise TokenmillError(f"{fs.redact_url(path)} needs at least one [[sources]] table.")
    folder = os.path.dirname(path)
    sources = [_spelled(source) for source in sources]
    for number, source in enumerate(sources, 1):
        check_keys(source, KEYS, f"source {source.get('name', number)!r} of {fs.redact_url(path)}")
        paths = source.get("path")
        if isinstance(paths, str):
            source["path"] = _beside(folder, paths)
        elif isinstance(paths, list):
            source["path"] = [_beside(folder, p) if isinstance(p, str) else p for p in paths]
    options.setdefault("config", "")  # so that a dataset's `name` is only a name
    if isinstance(options.get("output"), str):
        options["output"] = _beside(folder, options["output"])
    for key in ("tokenizer", "chat_template"):  # a path if there is one, and otherwise a name
        if isinstance(options.get(key), str) and os.path.exists(
            near := _beside(folder, options[key])
        ):
            options[key] = near
    return sources, options


def _spelled(table: Mapping[str, Any]) -> Options:
    """Keys are the flags' names, so `on-error` and `on_error` are one key."""
    return {key.replace("-", "_"): value for key, value in table.items()}


def _beside(folder: str, path: str) -> str:
    if not path.strip():
        raise TokenmillError("A path in the recipe is empty.")
    if fs.is_url(path):
        return path
    if path.startswith("hf:"):
        local = _beside(folder, path.removeprefix("hf:"))
        return f"hf:{local}" if os.path.exists(local) else path
    return os.path.join(folder, os.path.expanduser(path))
