"""The fast engine for WordPiece and Unigram, which is tokie, and what it must not be given.

These tokenizers encode each word by itself. So a text can be cut between words, and only the words
that tokie may get wrong go to the reference. If `§` is a risky character:

    one two th§ree four five    ->  tokie "one two",  the reference " th§ree",  tokie " four five"

Which characters are risky depends on the vocabulary, and on the age of each library's Unicode
tables. So when a character is first seen, both libraries encode it in several surroundings.

A text with a mask or an added token is declined, as tokie's offsets are not the reference's.
"""

import re
import tempfile
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from tokenmill.tokenizer.controls import ScannedText, any_of
from tokenmill.tokenizer.engines.characters import RiskyCharacters
from tokenmill.tokenizer.engines.protocol import Unsupported
from tokenmill.tokenizer.engines.tokie_config import config_for
from tokenmill.tokenizer.spec import TokenizerSpec
from tokenmill.tokens import Encoded, Ints

NAME = "tokie"
_NOTHING = np.zeros(0, np.uint32)
_GAP = re.compile(r"(?<=[^\W_]) (?=[^\W_])")
_UP_TO_LAST_GAP = re.compile(f".*(?={_GAP.pattern})", re.S)
# tokie treats ASCII text apart. Normalizing rewrites `ª`, and with it any mark that joins it.
_SURROUNDINGS = ("{0}a qx{0} {0}qx {0}{0} a{0}a", "ª{0} {0}ª a\n{0}a")
# From this many bytes, tokie shares a WordPiece text among threads, and may cut it anywhere.
_TOO_MANY_BYTES = 1 << 16
_LONGEST_RUN = 8_000  # characters, after which the next cut is taken
_WORDPIECE_GAP = re.compile(r"[ \t\n,.;:/、。，]")  # BERT always starts a word at one
_CACHED_CHARACTERS = 1 << 27  # its cache of words only grows


def _tokie_of(json: bytes) -> Any:
    import tokie

    with tempfile.NamedTemporaryFile(prefix="tokenmill-") as file:
        file.write(json)
        file.flush()
        try:
            return tokie.Tokenizer.from_json(file.name)
        except tokie.TokieError as error:
            raise Unsupported(f"{NAME} refuses it ({str(error)[:80]})") from None


class Tokie:
    """The loaded engine, which knows nothing of added tokens."""

    def __init__(self, tokenizer: TokenizerSpec) -> None:
        self._config = config_for(tokenizer)
        self._engine = _tokie_of(self._config.json)
        self._config.json = b""
        self._reference = tokenizer.reference
        self._added = frozenset(self._reference.added)
        self._cached = 0
        self._risky = RiskyCharacters(self._risky_among)

    def _by_reference(self, runs: list[str]) -> list[Ints]:
        return [ids for ids, _ in self._reference.literal(runs, self._added, spans=False)]

    def _by_tokie(self, run: str) -> Ints | None:
        """None where it may be wrong."""
        config = self._config
        ids: Ints = self._engine.encode_batch_flat([run], False)[0]
        if config.unknown is None:
            return ids
        is_blank = len(ids) == 1 and ids[0] == config.space
        if is_blank or config.unknown in ids:
            return None
        if ids.max(initial=0) < config.size:
            return ids
        is_unknown = ids >= config.size
        ids[is_unknown] = config.unknown
        return np.delete(ids, np.flatnonzero(is_unknown[1:] & is_unknown[:-1]))  # a run is one

    def _risky_among(self, characters: str) -> str:
        probes = [each.format(character) for character in characters for each in _SURROUNDINGS]
        risky = set(filter(_may_be_reordered, characters))
        for index, expected in enumerate(self._by_reference(probes)):
            ours = self._by_tokie(probes[index])
            if ours is None or not np.array_equal(ours, expected):
                risky.add(characters[index // len(_SURROUNDINGS)])
        return "".join(risky)

    def encode(self, string: str) -> Ints:
        self._cached += len(string)
        if self._cached > _CACHED_CHARACTERS:
            self._forget_words()
        arrays: list[Ints] = []
        for run, is_safe in self._runs(string):
            ids = self._by_tokie(run) if is_safe else None
            arrays.append(self._by_reference([run])[0] if ids is None else ids)
        return arrays[0] if len(arrays) == 1 else np.concatenate([*arrays, _NOTHING])

    def _runs(self, string: str) -> Iterator[tuple[str, bool]]:
        """The string in pieces, each with whether tokie may have it."""
        risky = self._risky.found_in(string.encode(), string.isascii())
        marks = re.finditer(f"[{re.escape(risky)}]", string) if risky else ()
        places = [mark.start() for mark in marks]
        if self._config.keeps_last_space and not string[-1:].isalnum():
            places.append(len(string) - 1)
        position = 0
        for place in places:
            if place >= position:
                before = _UP_TO_LAST_GAP.match(string, position, place)
                start = before.end() if before else position
                yield from self._short_runs(string[position:start])
                position = _next_gap(string, place + 1)
                yield string[start:position], False
        yield from self._short_runs(string[position:])

    def _short_runs(self, string: str) -> Iterator[tuple[str, bool]]:
        is_wordpiece = self._config.unknown is None
        start = 0
        while start < len(string):
            gap = (_WORDPIECE_GAP if is_wordpiece else _GAP).search(string, start + _LONGEST_RUN)
            run = string[start : gap.start() if gap else None]
            may_be_large = is_wordpiece and 4 * len(run) >= _TOO_MANY_BYTES
            yield run, not may_be_large or len(run.encode()) < _TOO_MANY_BYTES
            start += len(run)

    def _forget_words(self) -> None:
        """Its one cache is for the tokenizer that it last used."""
        model = {"type": "Unigram", "unk_id": 0, "vocab": [["a", 0.0]]}
        _tokie_of(orjson.dumps({"model": model})).encode("a")
        self._cached = 0


def _may_be_reordered(character: str) -> bool:
    """A mark that normalizing sorts, and that is not then stripped."""
    return unicodedata.combining(character) > 0 and unicodedata.category(character) != "Mn"


def _next_gap(string: str, position: int) -> int:
    gap = _GAP.search(string, position)
    return gap.start() if gap else len(string)


class WordEngine:
    name = NAME
    rewrites_signs = True

    def __init__(self, tokenizer: TokenizerSpec, controls: Mapping[str, int]) -> None:
        others = [t for t in tokenizer.reference.added.values() if t.content not in controls]
        if any(token.normalized for token in others):
            raise Unsupported("it has added tokens that are matched after normalizing")
        self._tokie = _loaded(tokenizer)
        self._holds_added = any_of(token.content for token in others).search

    def encode(self, texts: Sequence[ScannedText]) -> list[Encoded | None]:
        return [
            None
            if text.trained is not None or text.controls or self._holds_added(text.string)
            else Encoded(self._tokie.encode(text.string))
            for text in texts
        ]

    def encode_plain(self, strings: list[str]) -> list[Ints] | None:
        if self._holds_added("\n".join(strings)):
            return None
        return list(map(self._tokie.encode, strings))

    def ruler(self, text: ScannedText) -> tuple[Ints | None, Callable[[str], int] | None]:
        return None, None


@lru_cache(maxsize=2)
def _loaded(tokenizer: TokenizerSpec) -> Tokie:
    return Tokie(tokenizer)
