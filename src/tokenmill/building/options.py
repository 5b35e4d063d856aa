"""The options of a build that are not a source's, and resolving them with a recipe."""

import datetime
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, get_type_hints

from tokenmill.building.recipe import read_recipe, recipe_in
from tokenmill.building.renderer import NO_DATE
from tokenmill.errors import TokenmillError, check_at_least, check_choice
from tokenmill.sources.source import KEYS, Inputs, Source, as_sources, check_keys, check_type
from tokenmill.store.shard import SHARD_TOKENS
from tokenmill.tokenizer.encoder import ENGINES
from tokenmill.tokenizer.load import read_tokenizer
from tokenmill.tokenizer.spec import TokenizerSpec

log = logging.getLogger("tokenmill")


@dataclass(frozen=True)
class Options:
    output: str | os.PathLike[str] | None = None
    tokenizer: object = None
    bos: bool | None = None
    eos: bool = True
    bos_token: str | None = None
    eos_token: str | None = None
    chat_template: str | os.PathLike[str] | None = None
    add_token: bool | str | Sequence[str | bool] = False
    """Special tokens to add. True stands for the markers that the chat template needs."""
    date: str | None = None
    engine: str = "auto"
    shard_tokens: int = SHARD_TOKENS
    workers: int | None = None
    ray: str | None = None
    part_of: str | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        for key, hint in get_type_hints(Options).items():
            if key not in ("tokenizer", "add_token"):
                check_type(key, getattr(self, key), hint)
        try:
            datetime.date.fromisoformat(self.date or NO_DATE)
        except ValueError:
            raise TokenmillError(f"--date must be like 2025-01-31, not {self.date!r}.") from None
        if self.share and self.overwrite:
            raise TokenmillError("With --part-of, --overwrite would remove the other shares' work.")
        if self.workers is not None:
            check_at_least("--workers", self.workers, 1)
        check_choice("--engine", self.engine, ENGINES)
        check_at_least("--shard-tokens", self.shard_tokens, 1)

    @property
    def share(self) -> tuple[int, int] | None:
        """Of `--part-of I/N`. N stands for 0, so that job arrays may count from 0 or from 1."""
        if self.part_of is None:
            return None
        match = re.fullmatch(r"(\d+)/([1-9]\d*)", self.part_of)
        if not match or int(match[1]) > int(match[2]):
            raise TokenmillError(f"--part-of takes I/N, such as 3/16, not {self.part_of!r}.")
        return int(match[1]) % int(match[2]), int(match[2])

    def read_tokenizer(self) -> TokenizerSpec:
        """The tokenizer, with the changes that the options make to it."""
        if self.tokenizer is None:
            raise TokenmillError("Name a tokenizer with --tokenizer: a hub id, a folder or a file.")
        tokenizer = read_tokenizer(self.tokenizer)
        if self.chat_template is not None:
            from tokenmill.chat.templates import read_template

            tokenizer = tokenizer.changed(chat_template=read_template(self.chat_template))
        if self.add_token:
            tokenizer = self._with_added(tokenizer)
        named = {key: token for key in ("bos_token", "eos_token") if (token := getattr(self, key))}
        for key, token in named.items():
            tokenizer.id_of("--" + key.replace("_", "-"), token)
        return tokenizer.changed(**named) if named else tokenizer

    def _with_added(self, tokenizer: TokenizerSpec) -> TokenizerSpec:
        from tokenmill.chat.templates import missing_markers

        asked = self.add_token if isinstance(self.add_token, list | tuple) else [self.add_token]
        if not all(token is True or (isinstance(token, str) and token) for token in asked):
            raise TokenmillError(
                f"add_token must be true or a list of tokens, not {self.add_token!r}."
            )
        for token in asked:
            if (
                isinstance(token, str)
                and len(token) > 2
                and (os.path.exists(token) or re.search(r"\*\.|://", token))
            ):
                raise TokenmillError(
                    f"--add-token took the input {token} for a token. Put it after the inputs."
                )
        grown = tokenizer.with_tokens([token for token in asked if isinstance(token, str)])
        if True in asked:
            grown = grown.with_tokens(missing_markers(grown, NO_DATE))
        if grown.vocab_size > tokenizer.vocab_size:
            log.warning(
                "Added %s to the corpus's tokenizer. The model's embeddings must grow from %d to "
                "%d before training: model.resize_token_embeddings(%d).",
                ", ".join(map(grown.spelling, range(tokenizer.vocab_size, grown.vocab_size))),
                *(tokenizer.vocab_size, grown.vocab_size, grown.vocab_size),
            )
        return grown

    def date_for(self, tokenizer: TokenizerSpec, pinned: str | None) -> str | None:
        """Today's date for a template that prints it, unless an earlier run `pinned` one."""
        if "strftime_now" not in str(tokenizer.settings.get("chat_template")):
            return None
        return self.date or pinned or datetime.date.today().isoformat()


BUILD_KEYS = tuple(field.name for field in fields(Options))


def resolve(
    inputs: Inputs, given: Mapping[str, Any], also: Iterable[str] = ()
) -> tuple[list[Source], Options]:
    """Arguments win over a recipe's top level, and a source's own keys over both.

    `also` are the caller's own options, to suggest for a misspelt one.
    """
    given = {key: value for key, value in given.items() if value is not None}
    check_keys(given, (*BUILD_KEYS, *KEYS[1:], *also), "the options")
    if path := recipe_in(inputs):
        inputs, written = read_recipe(path, BUILD_KEYS)
        given = written | given
    shared = {key: value for key, value in given.items() if key not in BUILD_KEYS}
    return as_sources(inputs, shared), Options(**{k: given[k] for k in BUILD_KEYS if k in given})
