"""Encode `Text`s into `Tokens`. This is the only encoder, and the only code that adds BOS and EOS.

The encoder first finds which control tokens in a text are real (`controls.py`). It offers the text
to a fast engine, if the tokenizer has one, and gives whatever that engine declines to the reference
library. A very long text is encoded in windows (`windows.py`).
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tokenmill.base.errors import TokenmillError
from tokenmill.base.tokens import Encoded, Ints, Mask, Text, Tokens, clip_spans, offsets_of
from tokenmill.tokenizer.controls import ControlScanner, ScannedText
from tokenmill.tokenizer.engines import bpe, crosscheck, words
from tokenmill.tokenizer.engines.protocol import FastEngine, Unsupported
from tokenmill.tokenizer.reference_engine import ReferenceEngine
from tokenmill.tokenizer.spec import END_OF_TEXT, TokenizerSpec
from tokenmill.tokenizer.windows import encode_in_windows

LONG = 1 << 19  # characters; a longer text is encoded in windows
REFERENCE_FOR_SMALL_INPUT = "unneeded"
"""An `engine` value that picks the reference because the job is too small for a fast engine."""
_NO_TEXT = Text("", ())
_SLOW_TO_LOAD = 2 << 20  # bytes of a tokenizer's file
_SHORT = 1024  # mean characters in a text; above this, the overhead per text does not matter


@dataclass(frozen=True)
class Framing:
    """The ids that go before and after each document."""

    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = ()


class Ruler(NamedTuple):
    """The positions of a text's tokens, which the chunker uses to choose where to cut."""

    ends: Sequence[int]
    """Where in the string each token ends. An end inside a character is rounded up."""
    measure: Callable[[int, int], int]
    """Given a start and an end, return how many tokens that slice has when encoded on its own."""


def choose_framing(
    tokenizer: TokenizerSpec,
    bos: bool | None = None,
    eos: bool = True,
    bos_token: str | None = None,
    eos_token: str | None = None,
) -> Framing:
    """Return the ids to put before and after each document.

    By default they are the ids that the tokenizer adds itself, with an EOS if it appends nothing.
    `bos` and `eos` turn either side on or off. If `bos_token` or `eos_token` is given, the caller
    has already set it on the tokenizer, and that token replaces the tokenizer's own ids on that
    side.
    """
    prefix = tokenizer.reference.prefix
    suffix = tokenizer.reference.suffix
    if bos_token or (bos and not prefix):
        if (id_ := tokenizer.named_token_id("bos")) is None:
            raise TokenmillError(
                f"Tokenizer {tokenizer.name} names no BOS. Name one with --bos-token."
            )
        prefix = [id_]
    if eos_token or (eos and not suffix):
        if (id_ := tokenizer.named_token_id("eos")) is None:
            known = ", ".join(list(tokenizer.controls)[:8]) or "none"
            raise TokenmillError(
                f"Tokenizer {tokenizer.name} names no EOS token. Name one with --eos-token (its "
                f"special tokens: {known}), or pass --no-eos."
            )
        suffix = [id_]
    return Framing(() if bos is False else tuple(prefix), tuple(suffix) if eos else ())


def _framed(arrays: list[Ints], framing: Framing, dtype: str, is_short: bool) -> Tokens:
    """Lay documents end to end, with the framing around each."""
    lengths = np.fromiter(map(len, arrays), np.int64, len(arrays))
    offsets = offsets_of(lengths + len(framing.prefix) + len(framing.suffix))
    if not is_short:  # one copy of each token, at the price of more calls for each document
        prefix, suffix = np.array(framing.prefix, dtype), np.array(framing.suffix, dtype)
        pieces = [piece for ids in arrays for piece in (prefix, ids, suffix)]
        return Tokens(np.concatenate(pieces, dtype=dtype, casting="unsafe"), offsets)
    framed = np.empty(offsets[-1], dtype)
    is_text = np.ones(len(framed), bool)
    places = [offsets[:-1] + index for index in range(len(framing.prefix))]
    places += [offsets[1:] + index for index in range(-len(framing.suffix), 0)]
    for positions, id_ in zip(places, framing.prefix + framing.suffix, strict=True):
        framed[positions] = id_
        is_text[positions] = False
    framed[is_text] = np.concatenate(arrays)
    return Tokens(framed, offsets)


def _is_usual_chat(text: Text) -> bool:
    """Tell whether a text is a rendered chat that is not long, and spells no control token."""
    is_chat = text.has_bos_eos and text.trained is not None
    return is_chat and text.literal_spans in ([], ()) and len(text.string) <= LONG


def is_fast_engine_worth_loading(tokenizer: TokenizerSpec, input_bytes: int) -> bool:
    """Return whether a fast engine would save more time on this input than it takes to load."""
    size = len(tokenizer.data)
    return size < _SLOW_TO_LOAD or input_bytes > size // 16


def id_type(vocab_size: int) -> str:
    """Return the name of the smaller NumPy type, of the two in use, that holds every id."""
    return "uint16" if vocab_size <= 1 << 16 else "uint32"


class Encoder:
    """An encoder that uses a fast engine where that is exact, and the reference elsewhere.

    `name` is the engine in use, and `why` is a phrase for reports that gives the reason.
    """

    def __init__(
        self, tokenizer: TokenizerSpec, engine: str = "auto", markers: Iterable[str] = ()
    ) -> None:
        """Choose an engine: a fast one if possible, unless `engine` is "reference" or
        `REFERENCE_FOR_SMALL_INPUT`.

        `markers` are added tokens to treat as control tokens although they are not flagged special.
        """
        reference = tokenizer.reference
        ids = tokenizer.controls | {marker: reference.added[marker].id for marker in markers}
        self.tokenizer = tokenizer
        self.controls = ControlScanner(ids)
        self.reference = ReferenceEngine(reference, ids, tokenizer.named_token_id("unk"))
        self.fast: FastEngine | None = None
        self.name = reference.library
        self.why = "--engine reference was asked for"
        ends = [
            tokenizer.named_spellings.get("eos_token"),
            *map(tokenizer.spelling, reference.suffix),
        ]
        self.end_markers = tuple(end for end in [*ends, *END_OF_TEXT] if end and end in ids)
        if engine == REFERENCE_FOR_SMALL_INPUT:
            self.why = "the input is too small to be worth loading a fast engine"
        elif engine != "reference":
            self._choose_fast_engine(ids)

    def _choose_fast_engine(self, controls: Mapping[str, int]) -> None:
        """Use a fast engine if it supports the tokenizer and equals the reference on probes."""
        by_words = self.tokenizer.reference.kind in ("WordPiece", "Unigram")
        try:
            candidate = (words.WordEngine if by_words else bpe.load)(self.tokenizer, controls)
            crosscheck.compare(candidate, self.reference, self._probes())
        except Unsupported as reason:
            self.why = str(reason)
        except crosscheck.EngineMismatch as mismatch:
            self.why = f"{candidate.name} differed from it on {mismatch.text}"
        else:
            self.why = f"it equalled {self.name} at the start and on a sample of each part"
            self.fast = candidate
            self.name = candidate.name

    def _probes(self) -> list[ScannedText]:
        """Return awkward texts to compare engines on, with added tokens both escaped and real."""
        added = list(self.tokenizer.reference.added)
        with_added = [f"{token}a {token} b\n{token}\n" for token in added[:3] + added[-3:]]
        escaped = [Text(string) for string in [*crosscheck.PROBES, *with_added]]
        parsed = [Text(string, literal_spans=()) for string in with_added]
        return [self.controls.scan(text) for text in escaped + parsed]

    def encode(self, texts: Sequence[Text]) -> list[Encoded]:
        """Return each text's tokens, with no BOS or EOS added."""
        return self._encode(list(map(self.controls.scan, texts)), None)

    def ruler(self, text: Text) -> Ruler:
        """Return where the text's tokens end, and a function that counts the tokens of a slice."""
        scanned = self.controls.scan(text)
        ends, count = self.fast.ruler(scanned) if self.fast else (None, None)
        if ends is None:
            ((_, spans),) = self.reference.locate([scanned], spans=True)
            assert spans is not None
            ends = np.maximum.accumulate(spans[:, 1])
        # The quick count would miss a forged control token. It would also miss a real one, which
        # a slice can leave by dropping the user's data that a spelling overlaps.
        if count is None or scanned.escaped or (self.fast and self.fast.may_forge_controls):
            return Ruler(ends.data, lambda a, b: len(self.encode([text.slice(a, b)])[0].ids))
        return Ruler(ends.data, lambda a, b: count(text.string[a:b]))

    def check(self, sample: crosscheck.CheckSample, texts: Sequence[Text]) -> None:
        """Raise `EngineMismatch` if the fast engine is wrong on the slices that `sample` picks."""
        if self.fast and (slices := sample.take(texts)):
            crosscheck.compare(self.fast, self.reference, list(map(self.controls.scan, slices)))

    def documents(self, texts: Sequence[Text], framing: Framing, notes: Counter[str]) -> Tokens:
        """Encode each text as one document, with the framing around it.

        Anything to report to the user, such as an escaped control token, is counted in `notes`.
        """
        prefix = np.array(framing.prefix, np.uint32)
        suffix = np.array(framing.suffix, np.uint32)
        no_ids = prefix[:0]
        scanned = list(map(self.controls.scan, texts))
        masked = any(text.trained is not None for text in texts)
        # A normalizer can turn other text, such as full-width signs, into a control token.
        may_forge = self.fast is None or self.fast.may_forge_controls
        arrays: list[Ints] = []
        masks: list[Mask] = []
        lengths = []
        for text, scan, (ids, mask) in zip(
            texts, scanned, self._encode(scanned, notes), strict=True
        ):
            before, after = (no_ids, no_ids) if text.has_bos_eos else (prefix, suffix)
            if not text.has_bos_eos and scan.controls:  # the text may already have its BOS or EOS
                before = no_ids if np.array_equal(ids[: len(prefix)], prefix) else prefix
                after = no_ids if np.array_equal(ids[len(ids) - len(suffix) :], suffix) else suffix
            if text.is_prompt:
                after = no_ids
            if scan.escaped or may_forge:
                unescapable = self.reference.count_forged(ids, scan.controls)
                notes["control_tokens_unescapable"] += unescapable
                notes["control_tokens_escaped"] += max(0, scan.escaped - unescapable)
            arrays += before, ids, after
            lengths.append(len(before) + len(ids) + len(after))
            if mask is not None:
                masks += (
                    [mask]
                    if text.has_bos_eos
                    else [np.zeros(len(before), bool), mask, np.ones(len(after), bool)]
                )
            elif masked:
                masks.append(np.ones(lengths[-1], bool))
        flat = np.concatenate(
            arrays or [no_ids], dtype=id_type(self.tokenizer.vocab_size), casting="unsafe"
        )
        return Tokens(flat, offsets_of(lengths), np.concatenate(masks) if masked else None)

    def chat_documents(
        self, texts: Sequence[Text], framing: Framing, notes: Counter[str]
    ) -> Tokens:
        """Do the work of `documents`, with less overhead if the texts are rendered chats."""
        # An empty text takes the place of any that needs more care, and so is declined.
        usual = [text if _is_usual_chat(text) else _NO_TEXT for text in texts]
        is_worthwhile = sum(text is not _NO_TEXT for text in usual) > len(texts) // 2
        tokens = self.fast.encode_chats(usual) if self.fast and is_worthwhile else None
        if tokens is None:
            return self.documents(texts, framing, notes)
        assert tokens.mask is not None
        ids = tokens.ids.astype(id_type(self.tokenizer.vocab_size), copy=False)
        lengths = np.diff(tokens.offsets)
        # The sample checks `encode`, so one text of each batch is compared with that.
        first: Any = ids[: lengths[0]], tokens.mask[: lengths[0]]
        expected: Any = self.encode(texts[:1])[0] if lengths[0] else first
        if not all(map(np.array_equal, first, expected)):
            raise crosscheck.EngineMismatch(texts[0].string[:40])
        declined = np.flatnonzero(lengths == 0)
        if not len(declined):
            return Tokens(ids, tokens.offsets, tokens.mask)
        rest = self.documents([texts[index] for index in declined.tolist()], framing, notes)
        lengths[declined] = np.diff(rest.offsets)
        places = np.repeat(tokens.offsets[declined], lengths[declined])
        mask = np.insert(tokens.mask, places, True if rest.mask is None else rest.mask)
        return Tokens(np.insert(ids, places, rest.ids), offsets_of(lengths), mask)

    def plain_documents(
        self,
        strings: list[str],
        utf8: list[bytes],
        framing: Framing,
        notes: Counter[str],
        sample: crosscheck.CheckSample,
    ) -> Tokens:
        """Do the work of `check` and `documents`, with less overhead for each string.

        No string may contain a control token's spelling. `utf8` has the same strings as bytes.
        """
        sizes = list(map(len, strings))
        if self.fast is None or max(sizes) > LONG:
            texts = list(map(Text, strings))
            self.check(sample, texts)
            return self.documents(texts, framing, notes)
        arrays: list[Any] = list(self.fast.encode_plain(strings, utf8))
        left = [index for index, ids in enumerate(arrays) if ids is None]
        if self.fast.may_forge_controls and len(left) < len(arrays):
            accepted = np.concatenate([ids for ids in arrays if ids is not None])
            left = list(range(len(arrays))) if self.reference.count_forged(accepted) else left
        if left:
            rest = self.documents([Text(strings[index]) for index in left], Framing(), notes)
            for index, (start, end) in zip(left, pairwise(rest.offsets.tolist()), strict=True):
                arrays[index] = rest.ids[start:end]

        is_short = sum(sizes) < _SHORT * len(sizes)
        if is_short:
            checked = sample.take_whole(sizes)
            expected = self.reference.encode([ScannedText(strings[index]) for index in checked])
            for index, (expected_ids, _) in zip(checked, expected, strict=True):
                if not np.array_equal(arrays[index], expected_ids):
                    raise crosscheck.EngineMismatch(strings[index][:40])
        else:
            self.check(sample, list(map(Text, strings)))
        return _framed(arrays, framing, id_type(self.tokenizer.vocab_size), is_short)

    def without_end_marker(self, text: Text, framing: Framing, notes: Counter[str]) -> Text:
        """Remove an end marker, such as `<|endoftext|>`, from the very end of a text.

        The marker is meant as the document's EOS, which the framing adds, so it must not be encoded
        as text too. If the framing adds no EOS, the marker stays and becomes a real control token.
        """
        tail = text.string[-64:]
        if (
            text.has_bos_eos
            or text.is_prompt
            or not (stripped := tail.rstrip()).endswith(self.end_markers)
        ):
            return text
        marker = max((end for end in self.end_markers if stripped.endswith(end)), key=len)
        end = len(text.string) - len(tail) + len(stripped)
        start = end - len(marker)
        data_spans = [(0, end)] if text.literal_spans is None else text.literal_spans
        typed_in_data = bool(clip_spans(data_spans, start, end))
        if not typed_in_data and self.controls.ids[marker] not in framing.suffix:
            return text  # the template chose this marker, and the framing will not add it again
        notes["end_markers"] += typed_in_data
        end = start if framing.suffix else end
        trained = None if text.trained is None else clip_spans(text.trained, 0, end)
        return replace(
            text,
            string=text.string[:end],
            trained=trained,
            literal_spans=clip_spans(data_spans, 0, start),
        )

    def _encode(self, texts: Sequence[ScannedText], notes: Counter[str] | None) -> list[Encoded]:
        """Encode the texts. Long ones go in windows, if this tokenizer allows a text to be cut."""
        if all(len(text.string) <= LONG for text in texts):
            return self._encode_whole(texts, notes)
        cut_before = self.tokenizer.reference.cut_before
        if cut_before is None:
            return self._encode_whole(texts, notes)
        short = iter(
            self._encode_whole([text for text in texts if len(text.string) <= LONG], notes)
        )
        encode = partial(self._encode_whole, notes=None)
        return [
            next(short)
            if len(text.string) <= LONG
            else encode_in_windows(text, encode, only_before=cut_before)
            for text in texts
        ]

    def _encode_whole(
        self, texts: Sequence[ScannedText], notes: Counter[str] | None
    ) -> list[Encoded]:
        """Encode each text in one piece, using the reference for any the fast engine declines."""
        if self.fast is None:
            return self.reference.encode(texts)
        results = crosscheck.encode_unforged(self.fast, self.reference, texts)
        encoded = [result for result in results if result is not None]
        if len(encoded) == len(texts):
            return encoded
        declined = [text for text, result in zip(texts, results, strict=True) if result is None]
        if notes is not None:
            notes["encoded_by_reference"] += len(declined)
        redone = iter(self.reference.encode(declined))
        return [next(redone) if result is None else result for result in results]
