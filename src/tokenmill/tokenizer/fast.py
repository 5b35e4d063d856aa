"""The fast engine, gigatoken, and the rules for which texts it may be given."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import tokenizers

from tokenmill.tokenizer.controls import Marked, any_of
from tokenmill.tokenizer.convert import SPACE
from tokenmill.tokenizer.reference import Added
from tokenmill.tokenizer.restate import Unsupported, restate
from tokenmill.tokenizer.tokenizer import Tokenizer
from tokenmill.tokens import Encoded, Ints, Span

NAME = "gigatoken"
_ASCII = bytes(range(128))
_UNSEEN, _SAFE, _RISKY = 0, 1, 2
# The engine caches every distinct word. Starting afresh after this much text bounds its memory.
_BYTES_PER_LOAD = 2 << 30

Piece = bytes | Ints  # text for the engine, or an added token's id


class _Declined(Exception):
    """This text is the reference's to encode."""


class Core:
    """The loaded engine, which knows nothing of added tokens, and what it must not be given."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        restated = restate(tokenizer)
        self._json = restated.for_engine()
        self._load()
        self.byte_level, self.space = restated.byte_level, restated.space
        self.normalizers, self.frozen = restated.normalizers, restated.frozen
        self._size = tokenizer.vocab_size
        self._tokenizer = tokenizer
        self._normalizer = tokenizers.normalizers.Sequence(
            [getattr(tokenizers.normalizers, name)() for name in self.normalizers]
        )
        self._absent = restated.absent_bytes
        self._absent_ascii = [bytes([byte]) for byte in self._absent if byte < 128]
        self._verdicts = np.full(0x110000, _UNSEEN, np.uint8)
        # The engine's Unicode tables are newer than the reference's, so they disagree on what the
        # reference holds to be unassigned, and on U+0295, which stopped being lowercase.
        risky = r"\p{Cn}\x{295}" + (r"\p{N}" if restated.digits else "")
        self._keep_risky = tokenizers.normalizers.Replace(tokenizers.Regex(f"[^{risky}]"), "")

    def _load(self) -> None:
        import gigatoken

        try:
            self._engine: Any = gigatoken.Tokenizer.from_json(self._json).backend
        except (ValueError, RuntimeError) as error:
            raise Unsupported(f"{NAME} refuses it ({str(error)[:80]})") from None
        self._encoded = 0

    def normalize(self, string: str) -> str:
        if string.isascii():
            return string.lower() if "Lowercase" in self.normalizers else string
        if self.normalizers == ["NFC"] and unicodedata.is_normalized("NFC", string):
            return string
        return str(self._normalizer.normalize_str(string))

    def is_safe(self, utf8: bytes, is_ascii: bool) -> bool:
        """Whether the engine is known to treat every character as the reference does."""
        for byte in self._absent_ascii:
            if byte in utf8:
                return False
        if is_ascii or not self.byte_level:
            return True
        codes = np.frombuffer(utf8.translate(None, _ASCII).decode().encode("utf-32-le"), np.uint32)
        verdicts = self._verdicts[codes]
        if not verdicts.all():
            self._judge(np.unique(codes[verdicts == _UNSEEN]))
            verdicts = self._verdicts[codes]
        return bool(verdicts.max(initial=_SAFE) == _SAFE)

    def _judge(self, codes: Ints) -> None:
        characters = "".join(map(chr, codes.tolist()))
        risky = self._keep_risky.normalize_str(characters)
        if self._absent:
            risky += "".join(c for c in characters if any(b in self._absent for b in c.encode()))
        self._verdicts[codes] = _SAFE
        self._verdicts[[ord(character) for character in risky]] = _RISKY

    def encode(self, runs: list[bytes], parallel: bool) -> list[Ints]:
        if self._encoded > _BYTES_PER_LOAD:
            self._load()
        self._encoded += sum(map(len, runs))
        if not parallel or len(runs) < 2:
            return list(map(self._engine.encode, runs))
        layout = self._engine.encode_batch(runs, parallel=True).layout
        ids, offsets = np.asarray(layout.content.data), np.asarray(layout.offsets).tolist()
        return [ids[start:end] for start, end in pairwise(offsets)]

    @cached_property
    def widths(self) -> Ints:
        """How many bytes of text each id stands for."""
        widths = np.zeros(self._size, np.int64)
        if self.byte_level:
            vocab = {
                id_: len(piece) for id_, piece in self._engine.vocab.items() if id_ < self._size
            }
            widths[list(vocab)] = list(vocab.values())
        else:
            pieces = map(self._tokenizer.spelling, range(self._size))
            byte = re.compile(r"<0x[0-9A-F]{2}>")
            widths[:] = [len(byte.sub("b", p).replace(SPACE, " ").encode()) for p in pieces]
        for token in self._tokenizer.reference.added.values():
            widths[token.id] = len(token.content.encode())
        return widths


class FastEngine:
    """Encodes the Marked texts that it is sure of, and returns None for the others."""

    def __init__(self, core: Core, added: Mapping[str, Added], controls: Mapping[str, int]) -> None:
        self._core = core
        rewrites = bool(core.normalizers) or core.space == "always"
        awkward = [
            token
            for token in added.values()
            if token.lstrip
            or token.rstrip
            or token.single_word
            or (
                token.normalized
                and (core.space == "always" or core.normalize(token.content) != token.content)
            )
        ]
        self._awkward = {token.id for token in awkward}
        ids = {token.content: token.id for token in added.values()} | dict(controls)
        self._ids = ids
        self._arrays = {id_: np.array([id_], np.uint32) for id_ in ids.values()}
        others = [token for token in added.values() if token.content not in controls]
        holds_control = any_of(controls).search
        if any(holds_control(token.content) for token in others):
            raise Unsupported("an added token holds a control token's spelling")
        # `tokenizers` finds the tokens that match raw text, and then those that match normalized.
        raw = [token.content for token in others if not token.normalized]
        late = [token.content for token in others if token.normalized]
        if late and core.space == "always":
            raise Unsupported("its added tokens are matched with a space put before them")
        self._passes = [any_of(spellings) for spellings in (raw, late) if spellings]
        self._late = any_of(map(core.normalize, late)) if late and rewrites else None
        self._frozen = any_of(core.frozen) if core.frozen else None
        self._spaces = " " if core.byte_level else " " + SPACE

    def encode(self, texts: Sequence[Marked], parallel: bool = False) -> list[Encoded | None]:
        layouts = [self._lay_out(text) for text in texts]
        runs = [p for layout in layouts if layout for p in layout[0] if isinstance(p, bytes)]
        encoded = iter(self._core.encode(runs, parallel))
        results: list[Encoded | None] = []
        for text, layout in zip(texts, layouts, strict=True):
            if layout is None:
                results.append(None)
                continue
            pieces, spaces = layout
            arrays = [next(encoded) if isinstance(p, bytes) else p for p in pieces]
            ids = (
                arrays[0]
                if len(arrays) == 1
                else np.concatenate(arrays or [np.empty(0, np.uint32)])
            )
            results.append(
                Encoded(ids) if text.trained is None else self._masked(ids, text, spaces)
            )
        return results

    def _lay_out(self, text: Marked) -> tuple[list[Piece], list[int]] | None:
        """The text as runs and added tokens, and the positions at which a space was put in."""
        pieces: list[Piece] = []
        spaces: list[int] = []
        position = 0
        try:
            if self._frozen and self._frozen.search(text.string):
                raise _Declined
            passes = [p for p in self._passes if p.search(text.string)] if self._passes else []
            for start, end, id_ in text.controls:
                if id_ in self._awkward:
                    raise _Declined
                if position < start:
                    self._add(text, position, start, passes, pieces, spaces)
                pieces.append(self._arrays[id_])
                position = end
            if position < len(text.string):
                self._add(text, position, len(text.string), passes, pieces, spaces)
        except _Declined:
            return None
        return pieces, spaces

    def _add(
        self,
        text: Marked,
        start: int,
        end: int,
        passes: Sequence[re.Pattern[str]],
        pieces: list[Piece],
        spaces: list[int],
    ) -> None:
        """Lay out `text.string[start:end]`, which holds no real control token."""
        core = self._core
        if passes:
            for match in passes[0].finditer(text.string, start, end):
                id_ = self._ids[match[0]]
                if id_ in self._awkward:
                    raise _Declined
                if start < match.start():
                    self._add(text, start, match.start(), passes[1:], pieces, spaces)
                pieces.append(self._arrays[id_])
                start = match.end()
            if start < end:
                self._add(text, start, end, passes[1:], pieces, spaces)
            return
        run = text.string[start:end]
        if core.normalizers:
            original, run = run, core.normalize(run)
            if text.trained is not None and run != original and not original.isascii():
                raise _Declined  # positions may have moved, and only the reference tracks them
            if self._late and self._late.search(run):
                raise _Declined
        if core.space != "never" and (
            core.space == "always"
            or (run[0] not in self._spaces and (start == 0 or core.space == "if missing"))
        ):
            run = " " + run
            spaces.append(start)
        utf8 = run.encode()
        if not core.is_safe(utf8, run.isascii()):
            raise _Declined
        pieces.append(utf8)

    def token_ends(self, ids: Ints) -> Ints:
        """Where each token ends, in bytes of the text as the engine saw it."""
        return self._core.widths[ids].cumsum()

    def _masked(self, ids: Ints, text: Marked, spaces: list[int]) -> Encoded | None:
        ends = self.token_ends(ids)
        *bounds, size = _in_bytes(text.string, text.trained or (), spaces)
        if size != (ends[-1] if len(ends) else 0):  # as when the text itself holds U+2581
            return None
        mask = np.zeros(len(ids), bool)
        tokens = ends.searchsorted(bounds, "right").tolist()
        for first, last in zip(tokens[::2], tokens[1::2], strict=True):
            mask[first : last + 1] = True
        return Encoded(ids, mask)


def _in_bytes(string: str, spans: Sequence[Span], spaces: list[int]) -> list[int]:
    """Each span's first and last byte, then the string's size, counting the spaces put in."""
    positions = [position for span in spans for position in span] + [len(string)]
    sizes = positions
    if not string.isascii():
        sizes, size, previous = [], 0, 0
        for position in positions:
            size += len(string[previous:position].encode())
            sizes.append(size)
            previous = position
    if spaces:
        sizes = [s + bisect_left(spaces, p) for s, p in zip(sizes, positions, strict=True)]
    return [size - (i & 1) for i, size in enumerate(sizes)]
