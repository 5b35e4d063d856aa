"""The fast engine for WordPiece and Unigram: tokie, with the reference for words it may get wrong.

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
from itertools import pairwise
from typing import Any

import numpy as np
import orjson
from tokenizers import normalizers

from tokenmill.base.tokens import Encoded, Ints, Text, offsets_of
from tokenmill.tokenizer.controls import ScannedText, spellings_pattern
from tokenmill.tokenizer.engines.characters import RiskyCharacters
from tokenmill.tokenizer.engines.protocol import Unsupported
from tokenmill.tokenizer.engines.tokie_config import config_for
from tokenmill.tokenizer.spec import TokenizerSpec

NAME = "tokie"
_NO_IDS = np.zeros(0, np.uint32)
_GAP = re.compile(r"(?<=[^\W_]) (?=[^\W_])")
_UP_TO_LAST_GAP = re.compile(f".*(?={_GAP.pattern})", re.S)
# The texts in which a new character is tried. tokie has a separate path for ASCII text, so only the
# second holds other characters. Normalizing rewrites its `ª`, and with it any mark that joins it.
_SURROUNDINGS = ("{0}a qx{0} {0}qx {0}{0} a{0}a", "ª{0} {0}ª a\n{0}a")
# From this many bytes, tokie shares a WordPiece text among threads, and may cut it anywhere.
_TOO_MANY_BYTES = 1 << 16
_LONGEST_RUN = 8_000  # characters; a longer run is cut at the next gap between words
_WORDPIECE_GAP = re.compile(r"[ \t\n,.;:/、。，]")  # BERT always splits before these
_CACHED_CHARACTERS = 1 << 27  # tokie's word cache only grows, so it is emptied after this many


def _load_tokie(json: bytes) -> Any:
    """Load a `tokenizer.json` into tokie through a temporary file, or raise `Unsupported`."""
    import tokie

    with tempfile.NamedTemporaryFile(prefix="tokenmill-") as file:
        file.write(json)
        file.flush()
        try:
            return tokie.Tokenizer.from_json(file.name)
        except tokie.TokieError as error:
            raise Unsupported(f"{NAME} refuses it ({str(error)[:80]})") from None


class Tokie:
    """A loaded tokie tokenizer, which encodes plain text and knows nothing of added tokens."""

    def __init__(self, tokenizer: TokenizerSpec) -> None:
        self._config = config_for(tokenizer)
        self._engine = _load_tokie(self._config.json)
        self._config.json = b""
        self._reference = tokenizer.reference
        self._added = frozenset(self._reference.added)
        self._characters_cached = 0
        self._risky = RiskyCharacters(self._risky_among)

    def _by_reference(self, runs: list[str]) -> list[Ints]:
        return [ids for ids, _ in self._reference.encode_literal(runs, self._added, spans=False)]

    def _by_tokie(self, runs: list[str]) -> list[Ints | None]:
        """Return tokie's ids for each run, or None for a run that it may have got wrong.

        Only Unigram runs are doubted: those with an unknown token, or with nothing but a space
        token.
        """
        config = self._config
        # Make one call for each run, because tokie would share a list among threads.
        arrays = [self._engine.encode_batch_flat([run], False)[0] for run in runs]
        if config.unknown is None or not runs:
            return arrays
        ids = np.concatenate(arrays)
        offsets = offsets_of(list(map(len, arrays)))
        unknowns_before = np.flatnonzero(ids == config.unknown).searchsorted(offsets)
        has_unknown = np.diff(unknowns_before).astype(bool).tolist()
        return [
            None if is_doubtful or (len(run_ids) == 1 and run_ids[0] == config.space) else run_ids
            for run_ids, is_doubtful in zip(
                _without_stand_ins(ids, offsets, config.size, config.unknown),
                has_unknown,
                strict=True,
            )
        ]

    def _risky_among(self, characters: str) -> str:
        """Return the characters on which tokie may differ from the reference, by trying both."""
        probes = [
            template.format(character) for character in characters for template in _SURROUNDINGS
        ]
        risky = set(filter(_may_be_reordered, characters))
        if self._config.keeps_marks:
            ours = self._reference.backend.normalizer.normalize_str
            berts = normalizers.BertNormalizer().normalize_str
            risky.update(c for c in characters if ours(c) != berts(c))
        both = zip(self._by_tokie(probes), self._by_reference(probes), strict=True)
        for index, (actual, expected) in enumerate(both):
            if actual is None or not np.array_equal(actual, expected):
                risky.add(characters[index // len(_SURROUNDINGS)])
        return "".join(risky)

    def encode(self, strings: Sequence[str], utf8: Sequence[bytes]) -> list[Ints]:
        """Return each string's ids, using the reference for the runs that tokie may get wrong."""
        self._characters_cached += sum(map(len, strings))
        if self._characters_cached > _CACHED_CHARACTERS:
            self._clear_word_cache()
        all_runs = list(map(list, map(self._runs, strings, utf8)))
        safe = iter(self._by_tokie([run for runs in all_runs for run, is_safe in runs if is_safe]))
        encoded = []
        for runs in all_runs:
            arrays: list[Ints] = []
            for run, is_safe in runs:
                ids = next(safe) if is_safe else None
                arrays.append(self._by_reference([run])[0] if ids is None else ids)
            encoded.append(arrays[0] if len(arrays) == 1 else np.concatenate([*arrays, _NO_IDS]))
        return encoded

    def _runs(self, string: str, utf8: bytes) -> Iterator[tuple[str, bool]]:
        """Cut the string between words, and yield each run with whether it is safe for tokie."""
        risky = self._risky.found_in(utf8, string.isascii())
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
        """Cut a string with no risky character into runs, and yield them as `_runs` does.

        A WordPiece run is unsafe if it is still so large that tokie would share it among threads.
        """
        is_wordpiece = self._config.unknown is None
        start = 0
        while start < len(string):
            gap = (_WORDPIECE_GAP if is_wordpiece else _GAP).search(string, start + _LONGEST_RUN)
            run = string[start : gap.start() if gap else None]
            may_be_large = is_wordpiece and 4 * len(run) >= _TOO_MANY_BYTES
            yield run, not may_be_large or len(run.encode()) < _TOO_MANY_BYTES
            start += len(run)

    def _clear_word_cache(self) -> None:
        """Empty tokie's word cache by using another tokenizer, as it caches for only the last."""
        model = {"type": "Unigram", "unk_id": 0, "vocab": [["a", 0.0]]}
        _load_tokie(orjson.dumps({"model": model})).encode("a")
        self._characters_cached = 0


def _without_stand_ins(ids: Ints, offsets: Ints, size: int, unknown: int) -> list[Ints]:
    """Split `ids` into runs at `offsets`, replacing stand-in ids with the unknown token.

    The stand-ins are the ids from `size` up (see `tokie_config.py`). Several in a row become one
    unknown token: with a size of 100 and 2 as the unknown token, 7 104 109 8 becomes 7 2 8.
    """
    places = np.flatnonzero(ids >= size)
    ids[places] = unknown
    repeats = places[1:][np.diff(places) == 1]
    repeats = repeats[~np.isin(repeats, offsets)]  # the first token of a run is never a repeat
    ids = np.delete(ids, repeats)
    offsets = offsets - repeats.searchsorted(offsets)
    return [ids[start:end] for start, end in pairwise(offsets.tolist())]


def _may_be_reordered(character: str) -> bool:
    """Return whether this is a combining mark that normalizing sorts and does not strip."""
    return unicodedata.combining(character) > 0 and unicodedata.category(character) != "Mn"


def _next_gap(string: str, position: int) -> int:
    """Return where the next space between two words is, or the string's length if none is."""
    gap = _GAP.search(string, position)
    return gap.start() if gap else len(string)


class WordEngine:
    """A `FastEngine` for WordPiece and Unigram."""

    name = NAME
    may_forge_controls = True

    def __init__(self, tokenizer: TokenizerSpec, controls: Mapping[str, int]) -> None:
        non_controls = [t for t in tokenizer.reference.added.values() if t.content not in controls]
        if any(token.normalized for token in non_controls):
            raise Unsupported("it has added tokens that are matched after normalizing")
        self._tokie = _cached_tokie(tokenizer)
        self._has_added = bool(non_controls)
        self._holds_added = spellings_pattern(token.content for token in non_controls).search

    def encode(self, texts: Sequence[ScannedText]) -> list[Encoded | None]:
        accepted = {
            index: text.string
            for index, text in enumerate(texts)
            if text.trained is None and not text.controls and not self._holds_added(text.string)
        }
        results: list[Encoded | None] = [None] * len(texts)
        strings = list(accepted.values())
        arrays = self._tokie.encode(strings, list(map(str.encode, strings)))
        for index, ids in zip(accepted, arrays, strict=True):
            results[index] = Encoded(ids)
        return results

    def encode_plain(self, strings: list[str], utf8: list[bytes]) -> Sequence[Ints | None]:
        if self._has_added and self._holds_added("\n".join(strings)):
            return [None] * len(strings)
        return self._tokie.encode(strings, utf8)

    def encode_chats(self, texts: Sequence[Text]) -> None:
        """Decline the texts, as this engine has no quicker way than `encode`."""

    def ruler(self, text: ScannedText) -> tuple[Ints | None, Callable[[str], int] | None]:
        return None, None


@lru_cache(maxsize=2)
def _cached_tokie(tokenizer: TokenizerSpec) -> Tokie:
    """Load tokie once for all encoders that differ only in their control tokens."""
    return Tokie(tokenizer)
