"""A source: some inputs, and the settings that say how they become documents."""

import codecs
import os
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

from tokenmill import fs
from tokenmill.errors import TokenmillError, check_at_least, check_choice, did_you_mean

FORMATS = ("jsonl", "json", "parquet", "arrow", "csv", "tsv", "text")
CHOICES = {
    "input_format": FORMATS,
    "split_on": ("line", "paragraph"),
    "on_error": ("fail", "skip"),
    "control_tokens": ("escape", "parse"),
    "dialect": ("text", "openai", "sharegpt", "alpaca", "prompt-completion"),
    "train_on": ("assistant", "last", "all"),
}
_POSITIVE = ("max_record_bytes", "part_bytes", "num_proc")
_DATASET_ONLY = ("config", "data_dir", "data_files", "revision", "split")
_EXCLUSIVE = (
    ("split_on", "separator"),
    ("field", "template"),
    ("template", "user"),
    ("field", "user"),
)


@dataclass(frozen=True)
class Source:
    """Inputs that share their settings. Each field is also a flag and a recipe key."""

    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
    """Files, folders, globs or URLs; or `hf:owner/name` for a Hugging Face dataset."""
    name: str | None = None
    """What the corpus calls this source. For a dataset with no `config`, also its config."""
    _: KW_ONLY
    weight: float | None = None

    input_format: str | None = None
    encoding: str = "utf-8"
    split_on: str | None = None
    separator: str | None = None
    delimiter: str | None = None
    quotes: bool = True
    on_error: str = "fail"
    max_record_bytes: int = 256 << 20
    part_bytes: int | None = None

    config: str | None = None
    data_dir: str | None = None
    data_files: str | Sequence[str] | Mapping[str, Any] | None = None
    revision: str | None = None
    split: str | None = None
    keep_in_memory: bool = False
    num_proc: int | None = None

    field: str | None = None
    template: str | Callable[[Any], Any] | None = None
    transform: Callable[[Any], Any] | None = None
    placeholder: str | None = None
    control_tokens: str = "escape"
    keep: Sequence[str] = ()

    dialect: str | None = None
    roles: Mapping[str, str] | None = None
    system: str | None = None
    user: str | None = None
    assistant: str | None = None
    train_on: str = "assistant"
    per_turn: bool = False
    variables: Mapping[str, Any] | None = None

    chunk_tokens: int | None = None
    min_tokens: int | None = None
    overlap: int = 0
    close_early: bool = False
    language: str = "en"

    def __post_init__(self) -> None:
        for key, hint in _hints().items():
            check_type(key, getattr(self, key), hint)
        for key, choices in CHOICES.items():
            if getattr(self, key) is not None:
                check_choice(key, getattr(self, key), choices)
        for key in _POSITIVE:
            if getattr(self, key) is not None:
                check_at_least(key, getattr(self, key), 1)
        for one, other in _EXCLUSIVE:
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise TokenmillError(f"Give {flag(one)} or {flag(other)}, not both.")
        if (self.user is None) != (self.assistant is None):
            raise TokenmillError("--user and --assistant go together.")
        if self.per_turn and self.train_on == "all":
            raise TokenmillError(
                "--per-turn trains one turn a document, so it excludes --train-on all."
            )
        for role in (self.roles or {}).values():
            check_choice("A role", role, ("system", "user", "assistant", "tool", "function_call"))
        if self.separator == "":
            raise TokenmillError("--separator cannot be empty.")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise TokenmillError(f"--delimiter must be one character, not {self.delimiter!r}.")
        if self.weight is not None and not 0 <= self.weight < float("inf"):
            raise TokenmillError(f"weight must be 0 or more, not {self.weight}.")
        try:
            "".encode(self.encoding)
            object.__setattr__(
                self, "encoding", codecs.lookup(self.encoding).name.removesuffix("-sig")
            )
        except LookupError:
            raise TokenmillError(f"--encoding {self.encoding!r} is not a text encoding.") from None
        object.__setattr__(
            self, "keep", (self.keep,) if isinstance(self.keep, str) else tuple(self.keep)
        )


KEYS = tuple(field.name for field in fields(Source))
Input = str | os.PathLike[str] | Source | Mapping[str, Any]
Inputs = Input | Iterable[Input]


def paths_of(source: Source) -> list[str]:
    given = [source.path] if isinstance(source.path, str | os.PathLike) else source.path
    return [os.fspath(path) for path in given]


def is_dataset(source: Source) -> bool:
    """Whether `datasets` says which files it has."""
    return any(map(_names_dataset, paths_of(source))) or any(
        getattr(source, key) for key in _DATASET_ONLY
    )


def settings_of(source: Source) -> dict[str, Any]:
    """The settings that differ from their defaults."""
    values = ((field, getattr(source, field.name)) for field in fields(source)[1:])
    return {field.name: value for field, value in values if value != field.default}


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _names_dataset(path: str) -> bool:
    return path.startswith("hf:") and not path.startswith("hf://")


@cache
def _hints() -> dict[str, Any]:
    return {key: hint for key, hint in get_type_hints(Source).items() if key in KEYS}


def check_type(key: str, value: object, hint: Any) -> None:
    options = (
        get_args(hint)
        if isinstance(hint, types.UnionType) or type(None) in get_args(hint)
        else [hint]
    )
    kinds = tuple(get_origin(option) or option for option in options)
    fits = isinstance(value, (*kinds, int) if float in kinds else kinds)
    fits = fits and (bool in kinds or not isinstance(value, bool))
    if fits and isinstance(value, list | tuple):
        fits = all(isinstance(item, str | os.PathLike) for item in value)
    if not fits:
        words = {str: "a string", int: "a whole number", float: "a number", bool: "true or false"}
        words |= {Sequence: "a list of strings", Mapping: "a table", Callable: "a function"}  # type: ignore[dict-item]
        wanted = " or ".join(words[kind] for kind in kinds if kind in words)
        raise TokenmillError(f"{key} must be {wanted}, not {value!r}.")


def check_keys(keys: Iterable[str], known: Sequence[str], where: str) -> None:
    for key in keys:
        if key not in known:
            raise TokenmillError(f"Unknown key {key!r} in {where}. {did_you_mean(key, known)}")


def as_sources(inputs: Inputs, shared: Mapping[str, Any]) -> list[Source]:
    """Sources with distinct names. Bare paths in a row make one; `shared` fills in the unset."""
    check_keys(shared, KEYS[1:], "the options")
    items = [inputs] if isinstance(inputs, str | os.PathLike | Source | Mapping) else list(inputs)
    if not items:
        raise TokenmillError("No input was given.")
    specs: list[dict[str, Any]] = []
    run: list[str] | None = None
    for item in items:
        if isinstance(item, str | os.PathLike) and not _names_dataset(os.fspath(item)):
            if run is None:
                run = []
                specs.append({"path": run})
            run.append(os.fspath(item))
            continue
        run = None
        if isinstance(item, Source):
            specs.append({"path": item.path, **settings_of(item)})
        elif isinstance(item, Mapping):
            specs.append({key.replace("-", "_"): value for key, value in item.items()})
        elif isinstance(item, str):
            specs.append({"path": item})
        else:
            raise TokenmillError(
                f"An input is a path, a Source or a dict, not {type(item).__name__}."
            )
    has_dataset = any(isinstance(s.get("path"), str) and _names_dataset(s["path"]) for s in specs)
    return _named([_source(spec, shared, has_dataset) for spec in specs])


def _source(spec: dict[str, Any], shared: Mapping[str, Any], has_dataset: bool) -> Source:
    where = f"source {spec['name']!r}" if "name" in spec else "a source"
    check_keys(spec, KEYS, where)
    if "path" not in spec:
        raise TokenmillError(f"There is no path in {where}.")
    overruled = {key for pair in _EXCLUSIVE if set(pair) & set(spec) for key in pair}
    if has_dataset and not (isinstance(spec["path"], str) and _names_dataset(spec["path"])):
        # `--split` is for the dataset, not the files beside it.
        overruled |= {key for key in _DATASET_ONLY if shared.get(key)}
    try:
        source = Source(**{key: shared[key] for key in shared if key not in overruled} | spec)
    except TokenmillError as error:
        raise TokenmillError(f"In {where}: {error}") if "name" in spec else error from None
    if is_dataset(source) and source.config is None:
        return replace(source, config=source.name or "")
    return source


def _named(sources: list[Source]) -> list[Source]:
    given = [source.name for source in sources if source.name]
    for name in {name for name in given if given.count(name) > 1}:
        raise TokenmillError(f"Two sources are named {name!r}. Give each its own name.")
    taken = set(given)
    for i, source in enumerate(sources):
        if not source.name:
            name = stem = fs.printable(_default_name(paths_of(source)))
            for copy in range(2, len(sources) + 2):
                name = f"{stem}-{copy}" if name in taken else name
            taken.add(name)
            sources[i] = replace(source, name=name)
    return sources


def _default_name(paths: list[str]) -> str:
    """A lone file's stem, or else the name of the folder that holds them."""
    names = [fs.redact_url(path).removeprefix("hf:").split("/") for path in paths]
    words = os.path.commonprefix(names)
    plain = [word.partition(".")[0] for word in words if not set(word) & set("*[?")]
    return next((word for word in reversed(plain) if word), "data")
