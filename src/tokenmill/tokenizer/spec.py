"""Define `TokenizerSpec`, the form in which the rest of tokenmill works with a tokenizer.

A spec is the bytes of one tokenizer file plus the settings from its config. Those two decide every
id, so a spec can be hashed, sent to a worker or saved with a corpus without parsing the vocabulary.
"""

import itertools
import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import xxhash

from tokenmill.base.errors import TokenmillError, did_you_mean
from tokenmill.base.tokens import Ints, Text
from tokenmill.tokenizer.controls import ControlScanner

if TYPE_CHECKING:  # these import `tokenizers`, which an export of tokens does not need
    from tokenmill.tokenizer.reference import Reference
    from tokenmill.tokenizer.reference_engine import ReferenceEngine

JSON_FILE = "tokenizer.json"
MODEL_FILE = "tokenizer.model"
CONFIG_FILE = "tokenizer_config.json"
TEMPLATE_FILE = "chat_template.jinja"
MORE_CONTROLS = "tokenmill_control_tokens"
"""The setting that lists added tokens which are control tokens, although not flagged special."""
NAMED_TOKENS = tuple(f"{name}_token" for name in ("bos", "eos", "pad", "unk", "cls", "sep", "mask"))
END_OF_TEXT = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<EOS>", "[EOS]", "<|eos|>")
# The usual spellings of each named token. One is used only if no file names the token and the
# tokenizer has exactly one of the spellings. End-of-turn tokens are listed so that a chat model's
# bare tokenizer.json has two candidates for EOS, and neither is guessed.
_CONVENTIONAL_SPELLINGS = {
    "bos_token": ("<s>", "<bos>", "<BOS>", "[BOS]", "<|begin_of_text|>", "<|startoftext|>"),
    "eos_token": (*END_OF_TEXT, "<|im_end|>", "<|eot_id|>"),
    "pad_token": ("<pad>", "[PAD]", "<PAD>", "<|pad|>"),
    "unk_token": ("<unk>", "[UNK]"),
}


def looks_like_control(spelling: str) -> bool:
    """Return whether a token is written in brackets, as `<eos>` and `[SEP]` are."""
    return bool(re.fullmatch(r"<.+>|\[.+\]", spelling))


class TokenizerSpec:
    """A tokenizer's file and settings, and what they say about its special tokens.

    The file is parsed when it is first needed. Pickling sends the file's bytes, not the parsed
    objects.
    """

    def __init__(
        self,
        name: str,
        file: str,
        data: bytes,
        settings: Mapping[str, Any],
        other_settings: Mapping[str, Any] | None = None,
    ) -> None:
        """Hold `data`, the content of `file`, which is either `JSON_FILE` or `MODEL_FILE`.

        `settings` has the keys of `tokenizer_config.json`. A named token, such as `eos_token`, may
        be given as a spelling or as an id.
        """
        self.name = name
        self.file = file
        self.data = data
        self.settings = dict(settings)
        self.other_settings = dict(other_settings or {})
        """Config entries that change no id. The fingerprint omits them, but copies keep them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenizerSpec, (self.name, self.file, self.data, self.settings, self.other_settings)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TokenizerSpec) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the file's bytes and the settings. Moving the folder does not change it."""
        digest = xxhash.xxh3_128(self.data)
        digest.update(json.dumps(self.settings, sort_keys=True).encode())
        return digest.hexdigest()

    @cached_property
    def reference(self) -> "Reference":
        """The tokenizer as loaded by its own library, `tokenizers` or `sentencepiece`."""
        from tokenmill.tokenizer.reference import (
            JsonReference,
            SentencePieceReference,
            added_token_from_config,
        )

        entries = self.settings.get("added_tokens_decoder", {})
        extra = [added_token_from_config(entries[id_]) for id_ in sorted(entries, key=int)]
        try:
            if self.file == JSON_FILE:
                return JsonReference(self.data, extra)
            return SentencePieceReference(self.data, extra, self.settings)
        except TokenmillError as error:
            raise TokenmillError(f"Tokenizer {self.name}: {error}.") from None

    def checked(self) -> "TokenizerSpec":
        """Parse the file now and return self. Raise if it is broken or lacks a named token."""
        reference = self.reference
        for name in NAMED_TOKENS:
            token = self.settings.get(name)
            if token and isinstance(token, str) and reference.token_to_id(token) is None:
                raise TokenmillError(
                    f"Tokenizer {self.name} names {token!r} as its {name}, but has no such token. "
                    f"Correct its config, or add the token with --add-token {shlex.quote(token)}."
                )
        return self

    @cached_property
    def named(self) -> dict[str, int]:
        """The ids of the named tokens that this tokenizer has, such as `{"eos_token": 2}`.

        The config's choice comes first, then the model's, then the tokens that the tokenizer puts
        around a text, and last a guess from conventional spellings.
        """
        reference = self.reference
        ids = reference.named_by_model()
        for name in NAMED_TOKENS:
            value = self.settings.get(name)
            id_ = reference.token_to_id(value) if isinstance(value, str) else value
            if id_ is not None and 0 <= id_ < reference.vocab_size:
                ids[name] = id_
        if reference.prefix:
            ids.setdefault("bos_token", reference.prefix[0])
        if reference.suffix:
            ids.setdefault("eos_token", reference.suffix[-1])
        for name, spellings in _CONVENTIONAL_SPELLINGS.items():
            present = [reference.added[s] for s in spellings if s in reference.added]
            if len(present) == 1 and name not in self.settings:
                ids.setdefault(name, present[0].id)
        return ids

    @cached_property
    def named_spellings(self) -> dict[str, str]:
        """The spellings of the named tokens, such as `{"eos_token": "</s>"}`."""
        return {name: self.spelling(id_) for name, id_ in self.named.items()}

    @cached_property
    def controls(self) -> dict[str, int]:
        """The id of each control (special) token, keyed by its spelling."""
        more = self.settings.get(MORE_CONTROLS, ())
        added = self.reference.added.values()
        special = {t.content: t.id for t in added if t.special or t.content in more}
        named = {self.spelling(id_): id_ for id_ in self.named.values()}
        # An ordinary token can serve as EOS, such as a newline, and must stay ordinary in text.
        return special | {s: id_ for s, id_ in named.items() if looks_like_control(s)}

    @property
    def vocab_size(self) -> int:
        """One more than the largest id, added tokens included."""
        return self.reference.vocab_size

    def named_token_id(self, name: str) -> int | None:
        """Return the id of the "bos", "eos", "pad" or "unk" token, or None if there is none."""
        return self.named.get(f"{name}_token")

    def spelling(self, id_: int) -> str:
        """Return a token as the vocabulary writes it, or "" if no token has this id."""
        return self.reference.id_to_token(id_) or ""

    def id_of(self, option: str, token: str) -> int:
        """Return a token's id. If there is none, raise an error that names the flag `option`."""
        id_ = self.reference.token_to_id(token)
        if id_ is None:
            hint = did_you_mean(token, self.controls)
            raise TokenmillError(f"{option} {token!r} is not a token of {self.name}. {hint}")
        return id_

    @cached_property
    def _scanner_and_engine(self) -> tuple[ControlScanner, "ReferenceEngine"]:
        from tokenmill.tokenizer.reference_engine import ReferenceEngine

        engine = ReferenceEngine(self.reference, self.controls, self.named_token_id("unk"))
        return ControlScanner(self.controls), engine

    def encode(self, text: str, *, parse: bool = False) -> list[int]:
        """Return a text's ids from the reference library, with no BOS or EOS added.

        A control token's spelling becomes that token if `parse` is true, and is ordinary text
        otherwise.
        """
        controls, engine = self._scanner_and_engine
        scanned = controls.scan(Text(text, literal_spans=() if parse else None))
        ids: list[int] = engine.encode([scanned])[0].ids.tolist()
        return ids

    def decode(self, ids: Iterable[int] | Ints) -> str:
        return self.reference.decode([int(id_) for id_ in ids])

    def _encoding_rules(self) -> list[Any]:
        """Return what decides a text's ids, in a form that ignores how the file is laid out."""
        vocabulary: list[Any] = list(map(self.spelling, range(self.vocab_size)))
        if self.file == MODEL_FILE:
            return [vocabulary, self.data]
        description = json.loads(self.reference.backend.to_str())
        splitting = re.sub(r"'trim_offsets': \w+", "", str(description["pre_tokenizer"]))
        return [
            vocabulary,
            description["normalizer"],
            splitting,
            description["model"].get("merges"),
        ]

    def equals_or_extends(self, other: "TokenizerSpec") -> bool:
        """Return whether this tokenizer equals `other`, or extends it with trained tokens."""
        size = other.vocab_size
        if self.vocab_size <= size:
            return self.vocab_size == size and self._encoding_rules() == other._encoding_rules()
        is_trained = self.spelling(size) not in self.reference.added
        return is_trained and all(self.spelling(i) == other.spelling(i) for i in range(size))

    def changed(self, **settings: Any) -> "TokenizerSpec":
        """Return a copy with some settings replaced, such as `eos_token` or `chat_template`."""
        settings = self.settings | settings
        return TokenizerSpec(self.name, self.file, self.data, settings, self.other_settings)

    def with_tokens(self, tokens: Sequence[str]) -> "TokenizerSpec":
        """Return a tokenizer that also has these special tokens, or self if none is new."""
        from tokenmill.tokenizer.reference import AddedTokenInfo, SentencePieceReference

        new = [token for token in dict.fromkeys(tokens) if token not in self.reference.added]
        if not new:
            return self
        reference = self.reference
        if isinstance(reference, SentencePieceReference):
            entries = dict(self.settings.get("added_tokens_decoder", {}))
            next_ids = itertools.count(self.vocab_size)
            for token in new:
                id_ = reference.token_to_id(token)
                entry = {"content": token, "special": True}
                entries[str(next(next_ids) if id_ is None else id_)] = entry
            return self.changed(added_tokens_decoder=entries)
        backend = type(reference.backend).from_buffer(self.data)
        known = reference.added.values()
        backend.add_tokens(
            [t.for_tokenizers() for t in [*known, *(AddedTokenInfo(-1, t) for t in new)]]
        )
        data = backend.to_str().encode()
        return TokenizerSpec(self.name, self.file, data, self.settings, self.other_settings)

    def side_files(self) -> dict[str, bytes]:
        """Return the files to save beside `file`, so that the folder loads as this tokenizer."""
        config = {**self.other_settings, **self.settings, **self.named_spellings}
        config = {key: value for key, value in config.items() if not _is_unresolved(key, value)}
        if self.file == JSON_FILE:
            config["tokenizer_class"] = "PreTrainedTokenizerFast"  # takes tokenizer.json as it is
        files = {}
        if isinstance(config.get("chat_template"), str):
            files[TEMPLATE_FILE] = config.pop("chat_template").encode()
        files[CONFIG_FILE] = json.dumps(config, indent=2, sort_keys=True).encode() + b"\n"
        return files


def _is_unresolved(key: str, value: object) -> bool:
    """Return whether a config entry gives a named token as an id, not as a spelling."""
    return key in NAMED_TOKENS and isinstance(value, int)
