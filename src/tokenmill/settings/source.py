"""A source: some inputs, and the settings that say how they become documents."""

import codecs
import dataclasses
import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from tokenmill import fs
from tokenmill.base.errors import TokenmillError, check_choice
from tokenmill.settings.amounts import AmountSettings, check_amounts
from tokenmill.settings.chat_settings import DROPPABLE
from tokenmill.settings.checks import check_type, check_types, check_values
from tokenmill.settings.conditions import with_absolute_lists
from tokenmill.settings.edit_settings import check_build_edits, has_line_edit, loaded_edits
from tokenmill.settings.filters import SourceFilters, check_filters, check_no_function
from tokenmill.settings.functions import load_function
from tokenmill.settings.in_memory import InMemory, wrap_data
from tokenmill.settings.setting import Changes, flag, non_default_settings, setting, settings_in
from tokenmill.settings.source_groups import SourceSettings

CAME_FROM = "came_from"
"""The kept field that has the first file and line of a document that came from a corpus."""
DATASET_ONLY = ("config", "data_dir", "data_files", "revision", "split")
EXCLUSIVE = (
    ("split_on", "separator"),
    ("field", "template"),
    ("template", "user"),
    ("field", "user"),
)


@dataclass(frozen=True)
class Source(SourceSettings):
    """Inputs that share their settings. Each keyword is also a flag and a recipe key.

    What a source is given wins over what `build` is given for all of them.

        books = tokenmill.Source("books/*.txt", name="books", chunk_tokens=2048)
        tokenmill.build([books, "web.jsonl"], "corpus", "openai-community/gpt2")
    """

    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Any = ()
    """Files, folders, globs or URLs; `hf:owner/name` for a Hugging Face dataset; or data in memory.

    That is a `datasets.Dataset`, a frame, an Arrow table, or a list or generator of records. A
    subset has `from_` in its place.
    """
    name: str | None = setting(
        None,
        "the source's name in the corpus; for a dataset with no `config`, also its config",
        Changes.NOTHING,
        flags=(),
    )

    _given: tuple[str, ...] = dataclasses.field(default=(), kw_only=True, repr=False, compare=False)
    """The names of the keywords that the caller passed. See `__new__`."""

    def __new__(cls, *_: Any, **keywords: Any) -> Self:
        """Note which keywords were passed, which a dataclass does not remember.

        In `build([Source("a", overlap=0)], overlap=8)` the source's 0 must win, although 0 is also
        the default. `__init__` runs next and sets every field, so the names wait in `_keywords`
        until `__post_init__` moves them to `_given`.
        """
        source = super().__new__(cls)
        # dataclasses.replace passes every field, and the original's `_given` among them.
        is_copy = keywords.keys() >= set(KEYS)
        if not is_copy:
            given = tuple(key for key in KEYS if keywords.get(key) is not None)
            object.__setattr__(source, "_keywords", given)
        return source

    def __post_init__(self) -> None:
        object.__setattr__(self, "_given", vars(self).pop("_keywords", self._given))
        object.__setattr__(self, "path", wrap_data(self.path))
        check_type("path", self.path, (str, os.PathLike, Sequence))
        check_no_function(self.where)
        check_types(Source, vars(self))
        check_values(self, spelling=str)
        check_filters(self)
        check_amounts(self)
        check_build_edits(self)
        object.__setattr__(self, "edits", loaded_edits(self.edits))
        self._check_combinations()
        self._check_edit_combinations()
        self._check_ranges()
        self._normalize()

    def _check_combinations(self) -> None:
        """Refuse settings that contradict each other."""
        has_path = not isinstance(self.path, tuple) or bool(self.path)
        if has_path == (self.from_ is not None):
            raise TokenmillError("A source needs either a `path`, or `from` and another's name.")
        for one, other in EXCLUSIVE:
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise TokenmillError(f"Give {flag(one)} or {flag(other)}, not both.")
        if self.source_files and self.input_format:
            raise TokenmillError("--source-files reads text. Leave out --input-format.")
        is_prompt = self.prompts_only and self.assistant is None
        if (self.user is None) != (self.assistant is None) and not is_prompt:
            raise TokenmillError("--user and --assistant go together, except with --prompts-only.")
        if self.per_turn and self.train_on == "all":
            raise TokenmillError(
                "--per-turn trains one turn a document, so it excludes --train-on all."
            )
        if self.chat_tokens and self.train_on == "all":
            raise TokenmillError(
                "Windows repeat their prompts, so --chat-tokens excludes --train-on all."
            )
        if self.prompts_only and (self.per_turn or self.train_on != "assistant"):
            raise TokenmillError(
                "--prompts-only trains nothing, so it excludes --per-turn and --train-on."
            )

    def _check_edit_combinations(self) -> None:
        if (self.fim or self.group_by) and self.control_tokens == "parse":
            raise TokenmillError(
                "`fim` and `group_by` keep a control token that the code spells as text, so they "
                "exclude --control-tokens parse."
            )
        if self.group_by and has_line_edit(self.edits):
            raise TokenmillError(
                "The line edits are for web pages, and would ruin code, so they exclude `group_by`."
                " Give the source edits = []."
            )
        if self.group_by and (self.overlap or self.close_early or self.min_tokens is not None):
            raise TokenmillError(
                "`group_by` divides at files and lines, so it excludes --overlap, --close-early "
                "and --min-tokens."
            )

    def _check_ranges(self) -> None:
        """Refuse values that a setting's declaration is too simple to rule out."""
        for role in (self.roles or {}).values():
            check_choice("A role", role, ("system", "user", "assistant", "tool", "function_call"))
        if self.separator == "":
            raise TokenmillError("--separator cannot be empty.")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise TokenmillError(f"--delimiter must be one character, not {self.delimiter!r}.")

    def _normalize(self) -> None:
        """Give each setting one spelling, so that equal sources have equal keys."""
        try:
            "".encode(self.encoding)
            object.__setattr__(
                self, "encoding", codecs.lookup(self.encoding).name.removesuffix("-sig")
            )
        except LookupError:
            raise TokenmillError(f"--encoding {self.encoding!r} is not a text encoding.") from None
        for key in ("keep", "train_keys", "ignore_keys", "allow_drop"):
            names = getattr(self, key)
            object.__setattr__(self, key, (names,) if isinstance(names, str) else tuple(names))
        object.__setattr__(self, "where", tuple(map(with_absolute_lists, self.where)))
        for part in self.allow_drop:
            check_choice("--allow-drop", part, DROPPABLE)
        if isinstance(self.transform, str):
            object.__setattr__(self, "transform", load_function(self.transform, "--transform"))


KEYS = tuple(field.name for field in fields(Source) if field.name != "_given")
# `help()` would otherwise show the parameters of `__new__`.
Source.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [each for each in inspect.signature(Source.__init__).parameters.values() if each.name in KEYS]
)


def given_to(source: Source) -> dict[str, Any]:
    """Return the settings that the caller passed, or that differ from their defaults."""
    passed = {key: getattr(source, key) for key in vars(source)["_given"]}
    return passed | non_default_settings(source)


def was_given(source: Source, key: str) -> bool:
    """Tell whether the caller passed this setting, even at its default value."""
    return key in vars(source)["_given"]


def recorded_settings(source: Source) -> dict[str, Any]:
    """Return the settings that say how the source was built, in the manifest's form."""
    in_recipe = {"name", "filters", *settings_in(SourceFilters), *settings_in(AmountSettings)}
    settings = non_default_settings(source).items()
    return {key: _as_json(value) for key, value in settings if key not in in_recipe and value != ""}


def _as_json(value: Any) -> Any:
    """Return a setting's value as JSON data. A function becomes its name; a URL loses secrets."""
    if isinstance(value, Mapping):
        return {_as_json(str(key)): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, float | None) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    if callable(value):
        return f"<{getattr(value, '__name__', 'function')}>"
    return fs.printable(fs.redact_url(str(value)))


def paths_of(source: Source) -> list[str]:
    given = [source.path] if isinstance(source.path, str | os.PathLike) else source.path
    return [os.fspath(path) for path in given]


def is_dataset(source: Source) -> bool:
    """Tell whether the source is a Hugging Face dataset, whose files `datasets` lists."""
    if isinstance(source.path, InMemory):
        return False
    given = {key for key in DATASET_ONLY if getattr(source, key)}
    if source.split == "all":  # which is for plain files too
        given.remove("split")
    return bool(given) or any(map(names_dataset, paths_of(source)))


def names_dataset(path: str) -> bool:
    return path.startswith("hf:") and not path.startswith("hf://")
