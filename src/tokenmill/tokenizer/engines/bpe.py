"""The fast engine for BPE: gigatoken, plus added tokens, normalizing, leading spaces and masks.

gigatoken is many times as fast as the reference, but is exact only in its core: splitting plain
text into words, and merging them. So this module does everything else. A text is cut at its added
tokens into runs, each run is normalized here, and a whole batch's runs are encoded in one call:

    <|im_start|>user\\nHi<|im_end|>   ->  runs "", "user\\nHi", ""  with tokens 1 and 2 between
                                     ->  [1] + [4093, 198, 26843] + [2]

gigatoken gives no offsets, so a mask comes from each token's width in bytes. The running sum of the
widths says in which tokens a span's first and last bytes fall.

A text that needs anything else, such as a token that swallows spaces or a character that the two
libraries class differently, is declined, and the reference encodes it. `crosscheck.py` compares
the two at the start and on a sample of every part.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, compress, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from tokenmill.base.tokens import Encoded, Ints, Mask, Span, Text, Tokens, offsets_of
from tokenmill.tokenizer.controls import ScannedText, SpellingSearch, spellings_pattern
from tokenmill.tokenizer.convert import SPACE
from tokenmill.tokenizer.engines.gigatoken import NAME, Gigatoken
from tokenmill.tokenizer.engines.protocol import Unsupported
from tokenmill.tokenizer.reference import AddedTokenInfo
from tokenmill.tokenizer.spec import TokenizerSpec

_CHECKED_TOGETHER = 1024  # texts of fewer bytes than this, on average, are first checked as one


class _Declined(Exception):
    """Raised when a text must be left to the reference."""


class _Runs(NamedTuple):
    """A text cut into runs for gigatoken. `tokens[i]` goes between runs `i` and `i + 1`."""

    runs: list[bytes]
    tokens: list[Ints]
    spaces: list[int]
    """The positions in the string at which a leading space was inserted."""

    def joined(self, encoded: list[Ints]) -> Ints:
        """Return the text's ids, by interleaving the encoded runs with the added tokens."""
        if not self.tokens:
            return encoded[0]
        arrays = encoded + self.tokens
        arrays[::2] = encoded
        arrays[1::2] = self.tokens
        return np.concatenate(arrays)


class BpeEngine:
    """A `FastEngine` for BPE, which declines any text that it might get wrong."""

    name = NAME

    def __init__(
        self, gigatoken: Gigatoken, added: Mapping[str, AddedTokenInfo], controls: Mapping[str, int]
    ) -> None:
        self._gigatoken = gigatoken
        self.may_forge_controls = bool(set(gigatoken.normalizers) - {"NFC", "NFD"})
        changes_text = bool(gigatoken.normalizers) or gigatoken.space == "always"
        # These added tokens match in ways that are not reproduced here, so their texts go to the
        # reference.
        unsupported = [
            token
            for token in added.values()
            if token.lstrip
            or token.rstrip
            or token.single_word
            or (
                token.normalized
                and (
                    gigatoken.space == "always"
                    or gigatoken.normalize(token.content) != token.content
                )
            )
        ]
        ids = {token.content: token.id for token in added.values()} | dict(controls)
        unsupported_ids = {token.id for token in unsupported}
        self._ids = ids
        self._token_arrays = {
            id_: np.array([id_], np.uint32) for id_ in set(ids.values()) - unsupported_ids
        }
        non_controls = [token for token in added.values() if token.content not in controls]
        holds_control = spellings_pattern(controls).search
        if any(holds_control(token.content) for token in non_controls):
            raise Unsupported("an added token holds a control token's spelling")
        # `tokenizers` makes two passes: first for the added tokens that match the raw text, and
        # then for those that match the normalized text.
        raw = [token.content for token in non_controls if not token.normalized]
        normalized = [token.content for token in non_controls if token.normalized]
        if normalized and gigatoken.space == "always":
            raise Unsupported("its added tokens are matched with a space put before them")
        self._passes = [
            spellings_pattern(spellings) for spellings in (raw, normalized) if spellings
        ]
        self._normalized_tokens = (
            spellings_pattern(map(gigatoken.normalize, normalized))
            if normalized and changes_text
            else None
        )
        # If all added tokens match in the same way and no space is inserted, one split finds them
        # all. It matches a whole frame, which is added tokens with at most a short word between
        # them, such as `<|eot_id|><|start_header_id|>user<|end_header_id|>`. Frames repeat in
        # chats, so their ids are cached.
        is_simple = not normalized and not unsupported_ids and gigatoken.space == "never"
        token = spellings_pattern(ids).pattern
        filler = "" if any(re.match(r"[a-z\n]", spelling) for spelling in ids) else r"[a-z\n]{0,10}"
        self._split_at_frames = (
            re.compile(f"({token}(?:{filler}{token})*)".encode()).split if is_simple else None
        )
        self._split_frame = re.compile(f"({token})").split
        self._frame_ids = lru_cache(1024)(self._encode_frame)
        self._user_defined = (
            spellings_pattern(gigatoken.user_defined) if gigatoken.user_defined else None
        )
        self._other_tokens = SpellingSearch(
            [*raw, *normalized, *map(gigatoken.normalize, normalized), *gigatoken.user_defined]
        )
        self._spaces = " " if gigatoken.byte_level else " " + SPACE

    def encode(self, texts: Sequence[ScannedText]) -> list[Encoded | None]:
        layouts = list(map(self._split_into_runs, texts))
        runs = [run for layout in layouts if layout for run in layout.runs]
        encoded = self._gigatoken.encode(runs)
        next_run = 0
        results: list[Encoded | None] = []
        masked = []
        for text, layout in zip(texts, layouts, strict=True):
            if layout is None:
                results.append(None)
                continue
            ids = layout.joined(encoded[next_run : next_run + len(layout.runs)])
            next_run += len(layout.runs)
            if text.trained is not None:
                masked.append(
                    (len(results), ids, _byte_bounds(text.string, text.trained, layout.spaces))
                )
            results.append(Encoded(ids))
        if masked:
            indices, id_arrays, bounds = zip(*masked, strict=True)
            for index, result in zip(indices, self._with_masks(id_arrays, bounds), strict=True):
                results[index] = result
        return results

    def encode_chats(self, texts: Sequence[Text]) -> Tokens | None:
        """Do the work of `encode` with a few steps for the batch, and not many for each text."""
        gigatoken = self._gigatoken
        if not self._split_at_frames or self._user_defined or self.may_forge_controls:
            return None
        keeps = gigatoken.normalizing_keeps
        strings = [text.string if keeps(text.string) else "" for text in texts]
        encoded = list(map(str.encode, strings))
        if not gigatoken.is_safe(b"".join(encoded), all(map(str.isascii, strings))):
            encoded = [utf8 if gigatoken.is_safe(utf8, utf8.isascii()) else b"" for utf8 in encoded]
        pieces: list[bytes] = []  # runs and frames in turn
        first_pieces = [0]
        bounds = []
        for text, utf8 in zip(texts, encoded, strict=True):
            pieces += self._split_at_frames(utf8)
            pieces.append(b"")
            first_pieces.append(len(pieces))
            bounds.append(_byte_bounds(text.string, text.trained or (), ()) if utf8 else [0])
        arrays: list[Any] = pieces
        arrays[::2] = gigatoken.encode(pieces[::2])
        arrays[1::2] = map(self._frame_ids, pieces[1::2])
        ids = np.concatenate(arrays)
        offsets = offsets_of(np.fromiter(map(len, arrays), np.int64, len(arrays)))[first_pieces]
        mask, is_known = self._mask(ids, offsets, bounds)
        return Tokens(ids, offsets, mask) if is_known.all() else None

    def encode_plain(self, strings: list[str], utf8: list[bytes]) -> Sequence[Ints | None]:
        """Encode the strings that need no cutting and no normalizing, as is nearly every one."""
        gigatoken = self._gigatoken
        joined = b"\n".join(utf8)
        has_tokens = self._other_tokens.found_in(joined)
        is_short = len(joined) < _CHECKED_TOGETHER * len(utf8)
        is_plain = [True] * len(utf8)
        if not (is_short and self._is_plain("\n".join(strings), joined, has_tokens)):
            is_plain = list(map(self._is_plain, strings, utf8, repeat(has_tokens)))
        if gigatoken.space != "never":
            pairs = zip(strings, utf8, strict=True)
            utf8 = [b" " + run if self._needs_space(string, True) else run for string, run in pairs]
        if all(is_plain):
            return gigatoken.encode(utf8)
        arrays = iter(gigatoken.encode(list(compress(utf8, is_plain))))
        return [next(arrays) if each else None for each in is_plain]

    def _is_plain(self, string: str, utf8: bytes, may_have_tokens: bool) -> bool:
        return (
            not (may_have_tokens and self._other_tokens.found_in(utf8))
            and self._gigatoken.normalizing_keeps(string)
            and self._gigatoken.is_safe(utf8, string.isascii())
        )

    def _split_into_runs(self, text: ScannedText) -> _Runs | None:
        """Cut a text at its added tokens into runs, or return None to decline it."""
        gigatoken = self._gigatoken
        string = text.string
        if self._user_defined and self._user_defined.search(string):
            return None
        # Normalizing can undo the match of an added token: `cafe` + U+0301 becomes `café`.
        if (
            self._normalized_tokens
            and self._normalized_tokens.search(string)
            and gigatoken.normalize(string) != string
        ):
            return None
        if (
            text.found
            and self._split_at_frames
            and not text.escaped
            and gigatoken.normalizing_keeps(string)
        ):
            utf8 = string.encode()
            if not gigatoken.is_safe(utf8, string.isascii()):
                return None
            pieces = self._split_at_frames(utf8)
            return _Runs(pieces[::2], list(map(self._frame_ids, pieces[1::2])), [])
        layout = _Runs([], [], [])
        position = 0
        passes = [p for p in self._passes if p.search(string)] if self._passes else []
        try:
            for start, end, id_ in text.controls:
                self._append_runs(text, position, start, passes, layout)
                layout.tokens.append(self._token_array(id_))
                position = end
            self._append_runs(text, position, len(string), passes, layout)
        except _Declined:
            return None
        return layout

    def _encode_frame(self, frame: bytes) -> Ints:
        """Return the ids of a frame: added tokens and the short words between them."""
        pieces = self._split_frame(frame.decode())
        arrays = self._gigatoken.encode([piece.encode() for piece in pieces])
        arrays[1::2] = [self._token_arrays[self._ids[token]] for token in pieces[1::2]]
        return np.concatenate(arrays)

    def _token_array(self, id_: int) -> Ints:
        """Return an added token's id as an array. Raise `_Declined` for an unsupported token."""
        if (
            id_ not in self._token_arrays
        ):  # the token swallows whitespace, or matches in some other way
            raise _Declined
        return self._token_arrays[id_]

    def _append_runs(
        self,
        text: ScannedText,
        start: int,
        end: int,
        passes: Sequence[re.Pattern[str]],
        layout: _Runs,
    ) -> None:
        """Append `text.string[start:end]`, which holds no real control token, to `layout`.

        The slice is cut at the added tokens that each of `passes` finds in turn. Each run that is
        left is normalized, and given a leading space if it needs one.
        """
        gigatoken = self._gigatoken
        if passes:
            for match in passes[0].finditer(text.string, start, end):
                self._append_runs(text, start, match.start(), passes[1:], layout)
                layout.tokens.append(self._token_array(self._ids[match[0]]))
                start = match.end()
            self._append_runs(text, start, end, passes[1:], layout)
            return
        run = text.string[start:end]
        if gigatoken.normalizers:
            original = run
            run = gigatoken.normalize(run)
            if text.trained is not None and run != original and not original.isascii():
                raise _Declined  # positions may have moved, and only the reference tracks them
            if self._normalized_tokens and self._normalized_tokens.search(run):
                raise _Declined
        if self._needs_space(run, start == 0):
            run = " " + run
            layout.spaces.append(start)
        utf8 = run.encode()
        if not gigatoken.is_safe(utf8, run.isascii()):
            raise _Declined
        layout.runs.append(utf8)

    def _needs_space(self, run: str, first: bool) -> bool:
        """Return whether a run needs a leading space. `first` is whether it starts the text."""
        space = self._gigatoken.space
        if not run or space == "never":
            return False
        if space in ("always", "if first"):
            return first or space == "always"
        return run[0] not in self._spaces and (first or space == "if missing")

    def ruler(self, text: ScannedText) -> tuple[Ints | None, Callable[[str], int] | None]:
        """Return where each token ends, and a function that counts a slice's tokens quickly.

        The ends are None if normalizing or inserted spaces have moved the positions. The function
        is None unless the text is a single run that normalizing leaves alone, as then every slice
        of it is too.
        """
        gigatoken = self._gigatoken
        layout = self._split_into_runs(text)
        if layout is None:
            return None, None
        ids = layout.joined(gigatoken.encode(layout.runs))
        ends = gigatoken.character_widths.take(ids, mode="clip").cumsum(dtype=np.int32)
        count = (
            self._count
            if len(layout.runs) == 1 and gigatoken.normalizing_keeps(text.string)
            else None
        )
        # The tokens should cover the string's characters, and at most one inserted space more.
        surplus = (int(ends[-1]) if len(ends) else 0) - len(text.string)
        if not 0 <= surplus <= (gigatoken.space != "never"):
            return None, count
        return ends - surplus if surplus else ends, count

    def _count(self, run: str) -> int:
        spaced = " " + run if self._needs_space(run, True) else run
        return self._gigatoken.count(spaced.encode())

    def _with_masks(
        self, arrays: Sequence[Ints], bounds: Sequence[list[int]]
    ) -> Iterator[Encoded | None]:
        """Yield each text's ids with their mask, or None if the mask cannot be worked out."""
        offsets = offsets_of(list(map(len, arrays)))
        mask, is_known = self._mask(np.concatenate(arrays), offsets, bounds)
        for ids, (first, last), known in zip(
            arrays, pairwise(offsets.tolist()), is_known.tolist(), strict=True
        ):
            yield Encoded(ids, mask[first:last]) if known else None

    def _mask(self, ids: Ints, offsets: Ints, bounds: Sequence[list[int]]) -> tuple[Mask, Mask]:
        """Return the mask of a batch's ids, and for each text whether its part of that is right.

        `bounds` has each text's result from `_byte_bounds`. The whole batch is searched at once.
        For example, tokens of 3, 4 and 2 bytes start at 0, 3 and 7, so the span from byte 4 to byte
        7 masks only the second token.
        """
        # Where each token starts, in bytes from the start of the batch.
        starts = offsets_of(self._gigatoken.widths.take(ids))
        counts = np.fromiter(map(len, bounds), np.int64, len(bounds))
        text_starts = np.repeat(starts[offsets[:-1]], counts)
        wanted = np.fromiter(chain.from_iterable(bounds), np.int64) + text_starts
        tokens = starts.searchsorted(wanted)
        on_edge = starts.take(tokens, mode="clip") == wanted
        # The widths must add up to the text's size. They do not if it holds U+2581, say.
        sizes_at = counts.cumsum() - 1
        is_known = (tokens[sizes_at] == offsets[1:]) & on_edge[sizes_at]
        is_of_span = np.repeat(is_known, counts)
        is_of_span[sizes_at] = False
        firsts = (tokens - ~on_edge)[is_of_span][::2]
        mask = np.zeros(len(ids), bool)
        for first, stop in zip(firsts.tolist(), tokens[is_of_span][1::2].tolist(), strict=True):
            mask[first:stop] = True
        return mask, is_known


@lru_cache(maxsize=2)
def _cached_gigatoken(tokenizer: TokenizerSpec) -> Gigatoken:
    """Load gigatoken once for all encoders that differ only in their control tokens."""
    return Gigatoken(tokenizer)


def load(tokenizer: TokenizerSpec, controls: Mapping[str, int]) -> BpeEngine:
    """Return the fast engine for a BPE tokenizer, or raise `Unsupported`."""
    return BpeEngine(_cached_gigatoken(tokenizer), tokenizer.reference.added, controls)


def _byte_bounds(string: str, spans: Sequence[Span], spaces: Sequence[int]) -> list[int]:
    """Return each span's start and end, and then the string's length, all in bytes.

    The inserted `spaces` are counted. For "né e", the span (1, 3) gives `[1, 4, 5]`.
    """
    positions = [*chain(*spans), len(string)]
    sizes = positions
    if not string.isascii():
        sizes = []
        size = 0
        previous = 0
        for position in positions:
            size += len(string[previous:position].encode())
            sizes.append(size)
            previous = position
    if spaces:
        sizes = [s + bisect_left(spaces, p) for s, p in zip(sizes, positions, strict=True)]
    return sizes
