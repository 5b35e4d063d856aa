"""Load a `tokenizer.json` into `tokenizers`, sharing one parse with the fast engine.

Nearly all of a large BPE's file is its vocabulary and merges. The library takes twice as long to
read those from JSON as from Python objects. The fast engine gets them as the file's own bytes, so
they are neither parsed again nor written out.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
import orjson
import tokenizers

from tokenmill.base.gc_pause import gc_paused

_LARGE = 1 << 20  # bytes
_BPE_SETTINGS = (
    "dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix", "fuse_unk",
    "byte_fallback", "ignore_merges",
)  # fmt: skip
TOKEN_FLAGS = ("special", "lstrip", "rstrip", "single_word", "normalized")


_Members = dict[str, msgspec.Raw]
"""A JSON object whose values are not parsed yet."""


@dataclass(frozen=True)
class JsonOutline:
    """A `tokenizer.json` that is quick to parse again, as its largest values are kept apart."""

    json: bytes
    tables: _Members = field(default_factory=dict)
    """The model's `vocab` and `merges`, unless they are still in `json`."""
    largest_id: int | None = None
    """The largest id in the model's vocabulary, without added tokens, or None if not known."""

    def parse(self) -> dict[str, Any]:
        """Parse the file into a dictionary.

        What was kept apart stays unparsed, as a `msgspec.Raw` that `msgspec.json.encode` takes.
        """
        with gc_paused():
            description: dict[str, Any] = orjson.loads(self.json)
        description["model"] |= self.tables
        return description


def backend_of(data: bytes) -> tuple[Any, JsonOutline]:
    """Return a `tokenizers.Tokenizer` for the file's bytes, and the file's outline.

    If the file is invalid, the library's own exception is raised.
    """
    if len(data) >= _LARGE and b'"merges"' in data:
        # If the quick way fails, the library reads the file below and says what is wrong with it.
        with gc_paused(), suppress(Exception):
            return _load_large(data)
    return tokenizers.Tokenizer.from_buffer(data), JsonOutline(data)


def _load_large(data: bytes) -> tuple[Any, JsonOutline]:
    """Load a large BPE with an empty model, and then build the model from Python objects."""
    members = msgspec.json.decode(data, type=_Members)
    of_model = msgspec.json.decode(members.pop("model"), type=_Members)
    tables = {name: of_model.pop(name) for name in ("vocab", "merges")}
    model = {name: msgspec.json.decode(value) for name, value in of_model.items()}
    if model.setdefault("type", "BPE") != "BPE":  # old files, such as GPT-2's, name no type
        return tokenizers.Tokenizer.from_buffer(data), JsonOutline(data)
    vocab = msgspec.json.decode(tables["vocab"])
    merges: list[Any] = msgspec.json.decode(tables["merges"], type=list[tuple[str, str] | str])
    if merges and isinstance(merges[0], str):
        merges = [tuple(merge.split(" ")) for merge in merges if not merge.startswith("#version")]
    description: dict[str, Any] = members | {"model": model | {"vocab": {}, "merges": []}}
    outline = JsonOutline(msgspec.json.encode(description), tables, max(vocab.values()))

    empty = msgspec.json.encode(description | {"added_tokens": []})
    backend = tokenizers.Tokenizer.from_buffer(empty)
    settings = {name: model[name] for name in _BPE_SETTINGS if model.get(name) is not None}
    backend.model = tokenizers.models.BPE(vocab, merges, **settings)
    # The added tokens are numbered afresh in their order, as when the library loads a file.
    backend.add_tokens(
        [
            tokenizers.AddedToken(entry["content"], **{flag: entry[flag] for flag in TOKEN_FLAGS})
            for entry in msgspec.json.decode(members.get("added_tokens", b"[]"))
        ]
    )
    return backend, outline
