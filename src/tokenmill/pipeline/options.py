"""The options of a build that are not a source's, and resolving them with a recipe."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, get_type_hints

from tokenmill.errors import TokenmillError, check_at_least, check_choice
from tokenmill.pipeline.recipe import read_recipe, recipe_in
from tokenmill.sources.source import KEYS, Inputs, Source, as_sources, check_keys, check_type
from tokenmill.store.shard import SHARD_TOKENS
from tokenmill.tokenizer.encoder import ENGINES
from tokenmill.tokenizer.load import read_tokenizer
from tokenmill.tokenizer.tokenizer import Tokenizer


@dataclass(frozen=True)
class Options:
    output: str | os.PathLike[str] | None = None
    tokenizer: object = None
    bos: bool | None = None
    eos: bool = True
    bos_token: str | None = None
    eos_token: str | None = None
    engine: str = "auto"
    shard_tokens: int = SHARD_TOKENS
    workers: int | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        for key, hint in get_type_hints(Options).items():
            if key != "tokenizer":
                check_type(key, getattr(self, key), hint)
        check_choice("--engine", self.engine, ENGINES)
        check_at_least("--shard-tokens", self.shard_tokens, 1)

    def read_tokenizer(self) -> Tokenizer:
        """The tokenizer, with the changes that the options make to it."""
        if self.tokenizer is None:
            raise TokenmillError("Name a tokenizer with --tokenizer: a hub id, a folder or a file.")
        tokenizer = read_tokenizer(self.tokenizer)
        named = {key: token for key in ("bos_token", "eos_token") if (token := getattr(self, key))}
        for key, token in named.items():
            tokenizer.id_of("--" + key.replace("_", "-"), token)
        return tokenizer.changed(**named) if named else tokenizer


BUILD_KEYS = tuple(field.name for field in fields(Options))


def resolve(inputs: Inputs, given: Mapping[str, Any]) -> tuple[list[Source], Options]:
    """Arguments win over a recipe's top level, and a source's own keys over both."""
    given = {key: value for key, value in given.items() if value is not None}
    check_keys(given, (*BUILD_KEYS, *KEYS[1:]), "the options")
    if path := recipe_in(inputs):
        inputs, written = read_recipe(path, BUILD_KEYS)
        given = written | given
    shared = {key: value for key, value in given.items() if key not in BUILD_KEYS}
    return as_sources(inputs, shared), Options(**{k: given[k] for k in BUILD_KEYS if k in given})
