"""Encode with the reference library, when only some of a text's control tokens are real.

A library recognises either all control tokens or none. A text that needs a mixture is cut at its
real control tokens, and each run of text between them is encoded with none recognised.

Some models can still make a control token from ordinary text, because it is also a piece of their
vocabulary. T5 reads the `</s>` of an HTML page as its EOS, even in full-width signs. Such a token
is "forged". A run that has one is encoded again by a copy of the model without those pieces.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from tokenmill.base.tokens import Encoded, Ints, Mask, Span
from tokenmill.tokenizer.controls import Control, ScannedText
from tokenmill.tokenizer.reference import IdsAndSpans, Reference

# Unicode's White_Space, which `lstrip` and `rstrip` tokens swallow. Python's also has U+001C-1F.
_WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


def _overlap_mask(token_spans: Ints, spans: Sequence[Span]) -> Mask:
    """Return a mask of the tokens that overlap any of `spans`.

    A token of no width counts as covering the next character.
    """
    starts = token_spans[:, 0]
    ends = np.maximum(token_spans[:, 1], starts + 1)
    bounds = np.array([*spans, (np.iinfo(np.int64).max,) * 2], np.int64)
    next_span = np.searchsorted(bounds[:, 1], starts, "right")  # the first to end after the start
    return np.asarray(bounds[next_span, 0] < ends)


class ReferenceEngine:
    """An engine that encodes any text exactly, using the tokenizer's own library."""

    def __init__(
        self, reference: Reference, controls: Mapping[str, int], unknown: int | None
    ) -> None:
        """`unknown` is the id of the unknown token, which ordinary text may give."""
        self._reference = reference
        self._controls = frozenset(controls)
        self._is_control = np.zeros(reference.vocab_size, bool)
        self._is_control[list(controls.values())] = True
        if unknown is not None:
            self._is_control[unknown] = False
        control_ids = np.flatnonzero(self._is_control).tolist() or [0]
        self._lowest_control, self._highest_control = control_ids[0], control_ids[-1]
        added = [reference.added[c] for c in controls if c in reference.added]
        self._strips_whitespace = {
            token.id: token for token in added if token.lstrip or token.rstrip
        }

    def count_forged(self, ids: Ints, real: Sequence[Control] = ()) -> int:
        """Return how many control tokens `ids` has besides the `real` ones of its text."""
        ids = ids[(self._lowest_control <= ids) & (ids <= self._highest_control)]  # which is quick
        expected = sum(self._is_control[id_] for _, _, id_ in real)
        return max(0, int(np.count_nonzero(self._is_control[ids]) - expected))

    @cached_property
    def _without_control_pieces(self) -> Reference:
        """The reference without its control tokens, except those that have no other spelling."""
        reference = self._reference
        ids = np.flatnonzero(self._is_control).tolist()
        return reference.without_pieces([i for i in ids if len(reference.id_to_token(i) or "") > 1])

    def _encode_literal(
        self, strings: Sequence[str], spans: bool, first: bool = True
    ) -> list[IdsAndSpans]:
        """Encode the strings as ordinary text, with no forged control token."""
        options = {"spans": spans, "first": first}
        encoded = self._reference.encode_literal(strings, self._controls, **options)
        for index, (ids, _) in enumerate(encoded):
            if self._is_control[ids].any():
                (encoded[index],) = self._without_control_pieces.encode_literal(
                    [strings[index]], self._controls, **options
                )
        return encoded

    def encode(self, texts: Sequence[ScannedText]) -> list[Encoded]:
        """Return each text's ids, with a mask if it has trained spans."""
        spans = any(text.trained is not None for text in texts)
        return [
            Encoded(
                ids,
                None
                if text.trained is None or token_spans is None
                else _overlap_mask(token_spans, text.trained),
            )
            for text, (ids, token_spans) in zip(texts, self.locate(texts, spans=spans), strict=True)
        ]

    def locate(self, texts: Sequence[ScannedText], *, spans: bool) -> list[IdsAndSpans]:
        """Return each text's ids and, if `spans` is true, each token's character span."""
        reference = self._reference
        plain = [i for i, text in enumerate(texts) if not text.controls]
        strings = [texts[i].string for i in plain]
        done = dict(zip(plain, self._encode_literal(strings, spans), strict=True))
        all_real = [i for i, text in enumerate(texts) if text.controls and not text.escaped]
        parsed = reference.encode_parsed([texts[i].string for i in all_real], spans=spans)
        for i, located in zip(all_real, parsed or (), strict=False):
            if not self.count_forged(located.ids, texts[i].controls):
                done[i] = self._narrow_spans(located, texts[i])
        return [
            done[i] if i in done else self._encode_by_runs(text, spans)
            for i, text in enumerate(texts)
        ]

    def _narrow_spans(self, located: IdsAndSpans, text: ScannedText) -> IdsAndSpans:
        """Remove swallowed whitespace from the spans of `lstrip` and `rstrip` control tokens.

        Otherwise such a token would be trained merely because the whitespace beside it is.
        """
        if self._strips_whitespace and located.spans is not None:
            for start, end, id_ in text.controls:
                if id_ in self._strips_whitespace:
                    around = (located.spans[:, 0] <= start) & (located.spans[:, 1] >= end)
                    located.spans[around & (located.ids == id_)] = start, end
        return located

    def _encode_by_runs(self, text: ScannedText, spans: bool) -> IdsAndSpans:
        """Encode the runs between the real control tokens one by one."""
        pieces = list(self._pieces(text, spans))
        return IdsAndSpans(
            np.concatenate([piece.ids for piece in pieces]),
            np.concatenate([token_spans for _, token_spans in pieces if token_spans is not None])
            if spans
            else None,
        )

    def _pieces(self, text: ScannedText, spans: bool) -> Iterator[IdsAndSpans]:
        """Yield the encoded runs of text and the control tokens between them, in order."""
        position = 0
        previous = None
        for start, end, id_ in [*text.controls, (len(text.string), 0, -1)]:
            run = text.string[position:start]
            token = self._strips_whitespace.get(id_)
            if previous and previous.rstrip:
                run = run.lstrip(_WHITESPACE)
                position = start - len(run)
            if token and token.lstrip:
                run = run.rstrip(_WHITESPACE)
            if run:
                ((ids, token_spans),) = self._encode_literal([run], spans, first=position == 0)
                yield IdsAndSpans(ids, None if token_spans is None else token_spans + position)
            if id_ >= 0:
                yield IdsAndSpans(np.array([id_], np.uint32), np.array([[start, end]]))
            position = end
            previous = token
