"""The reference libraries, whose ids every other path must equal."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tokenizers

from tokenmill.errors import TokenmillError
from tokenmill.tokenizer.controls import Marked
from tokenmill.tokens import Encoded, Ints, Mask, Span

# Unicode's White_Space, which `lstrip` and `rstrip` tokens swallow. Python's also has U+001C-1F.
_WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_FLAGS = ("special", "lstrip", "rstrip", "single_word", "normalized")


@dataclass(frozen=True)
class Added:
    """A token that is matched in the text before the model sees it."""

    id: int
    content: str
    special: bool = True
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = False

    def for_tokenizers(self) -> tokenizers.AddedToken:
        return tokenizers.AddedToken(self.content, **{flag: getattr(self, flag) for flag in _FLAGS})


def declared(entry: Mapping[str, Any]) -> Added:
    """An entry of a config's `added_tokens_decoder`, before it has an id."""
    return Added(-1, entry["content"], **{flag: entry[flag] for flag in _FLAGS if flag in entry})


class Located(NamedTuple):
    """Ids, and when asked for, the span of each as an array of shape (tokens, 2)."""

    ids: Ints
    spans: Ints | None


def overlapping(token_spans: Ints, spans: Sequence[Span]) -> Mask:
    """Which tokens overlap any of the spans. A token of no width goes with the next character."""
    starts = token_spans[:, 0]
    ends = np.maximum(token_spans[:, 1], starts + 1)
    bounds = np.array([*spans, (np.iinfo(np.int64).max,) * 2], np.int64)
    return np.asarray(bounds[np.searchsorted(bounds[:, 1], starts, "right"), 0] < ends)


class JsonReference:
    """A `tokenizer.json`, run by `tokenizers`."""

    library = "tokenizers"
    cuttable = True

    def __init__(self, data: bytes, extra: Sequence[Added]) -> None:
        try:
            self.backend: Any = tokenizers.Tokenizer.from_buffer(data)
        except Exception as error:  # the library raises nothing narrower
            raise TokenmillError(f"not a tokenizer.json that tokenizers reads: {error}") from None
        backend = self.backend
        self.saved_truncation: dict[str, Any] | None = backend.truncation
        self.saved_padding: dict[str, Any] | None = backend.padding
        backend.no_truncation()
        backend.no_padding()
        if getattr(backend.model, "dropout", None):
            backend.model.dropout = None
        have = {token.content for token in backend.get_added_tokens_decoder().values()}
        backend.add_tokens([t.for_tokenizers() for t in extra if t.content not in have])
        self.added = {
            token.content: Added(id_, token.content, *(getattr(token, flag) for flag in _FLAGS))
            for id_, token in sorted(backend.get_added_tokens_decoder().items())
        }
        self.prefix, self.suffix = self._framing()
        backend.post_processor = None  # it would trim whitespace from the tokens' spans
        self._literal: dict[frozenset[str], tuple[Any, Ints]] = {}
        self._anchor = f"<{secrets.token_hex(16)}>"

    def _framing(self) -> tuple[list[int], list[int]]:
        """What the post-processor puts around a text, found by giving it a text of one token."""
        probe = tokenizers.Tokenizer(tokenizers.models.WordLevel({"x": 0}, "x"))
        probe.post_processor = self.backend.post_processor
        encoding = probe.encode("x")
        middle = encoding.special_tokens_mask.index(0)
        return encoding.ids[:middle], encoding.ids[middle + 1 :]

    @cached_property
    def vocab_size(self) -> int:
        """One more than the largest id, which is more than the count if ids have gaps."""
        count = self.backend.get_vocab_size(with_added_tokens=False)
        ids = [token.id for token in self.added.values()] + self.prefix + self.suffix
        if None in map(self.backend.model.id_to_token, range(count)):
            ids += self.backend.get_vocab().values()
        return int(max([count - 1, *ids])) + 1

    def named_by_model(self) -> dict[str, int]:
        unk = getattr(self.backend.model, "unk_token", None)
        id_ = None if unk is None else self.token_to_id(unk)
        return {} if id_ is None else {"unk_token": id_}

    def token_to_id(self, token: str) -> int | None:
        id_: int | None = self.backend.token_to_id(token)
        return id_

    def id_to_token(self, id_: int) -> str | None:
        token: str | None = self.backend.id_to_token(id_)
        return token

    def decode(self, ids: list[int]) -> str:
        return str(self.backend.decode(ids, skip_special_tokens=False))

    def literal(
        self, strings: Sequence[str], controls: frozenset[str], *, spans: bool, first: bool = True
    ) -> list[Located]:
        """Encode with no control token recognised. Unless `first`, as after a control token."""
        if controls not in self._literal:
            self._literal[controls] = self._without(controls)
        backend, true_ids = self._literal[controls]
        if first:
            return [Located(true_ids[ids], at) for ids, at in _run(backend, strings, spans)]
        # Some pre-tokenizers add a space only at the very start, so put a token before the text.
        anchored = _run(backend, [self._anchor + string for string in strings], spans)
        return [
            Located(true_ids[ids[1:]], None if at is None else at[1:] - len(self._anchor))
            for ids, at in anchored
        ]

    def _without(self, controls: frozenset[str]) -> tuple[Any, Ints]:
        """A tokenizer that shares the model but lacks the controls, and a map back to our ids."""
        backend = tokenizers.Tokenizer(self.backend.model)
        backend.normalizer = self.backend.normalizer
        backend.pre_tokenizer = self.backend.pre_tokenizer
        kept = [token for token in self.added.values() if token.content not in controls]
        backend.add_tokens([t.for_tokenizers() for t in [*kept, Added(-1, self._anchor)]])
        true_ids = np.arange(self.vocab_size + len(kept) + 1, dtype=np.uint32)
        for token in kept:
            true_ids[backend.token_to_id(token.content)] = token.id
        return backend, true_ids

    def parsed(self, strings: Sequence[str], *, spans: bool) -> list[Located] | None:
        """Encode with every control token recognised, if the library can."""
        return _run(self.backend, strings, spans)


def _run(backend: Any, strings: Sequence[str], spans: bool) -> list[Located]:
    encode = backend.encode_batch if spans else backend.encode_batch_fast
    try:
        encodings = encode(strings, add_special_tokens=False)
    except Exception as error:  # such as a vocabulary that lacks its own unknown token
        raise TokenmillError(f"The tokenizer cannot encode this text: {error}") from None
    return [
        Located(
            np.array(encoding.ids, np.uint32),
            np.array(encoding.offsets, np.int64).reshape(-1, 2) if spans else None,
        )
        for encoding in encodings
    ]


class SentencePieceReference:
    """A `.model`, run by `sentencepiece`, which never reads a control token from text."""

    library = "sentencepiece"
    saved_truncation = saved_padding = None

    def __init__(self, data: bytes, extra: Sequence[Added]) -> None:
        import sentencepiece
        from sentencepiece import sentencepiece_model_pb2 as schema

        try:
            self.backend: Any = sentencepiece.SentencePieceProcessor(model_proto=data)
            self.proto: Any = schema.ModelProto.FromString(data)  # type: ignore[attr-defined]
        except (RuntimeError, ValueError, OSError):
            raise TokenmillError(
                "not a SentencePiece model. If it holds tiktoken ranks, as Llama 3's "
                "tokenizer.model does, name the tokenizer.json beside it"
            ) from None
        backend = self.backend
        # Unigram sums scores over the whole text, so a cut could change a close call.
        self.cuttable = self.proto.trainer_spec.model_type == self.proto.trainer_spec.BPE
        self._pieces: int = backend.get_piece_size()
        self.added = {
            piece.piece: Added(id_, piece.piece)
            for id_, piece in enumerate(self.proto.pieces)
            if piece.type in (piece.CONTROL, piece.UNKNOWN)
        }
        self.vocab_size = self._pieces
        for token in extra:
            id_ = self.token_to_id(token.content)
            if id_ is None or token.special:
                self.added[token.content] = Added(
                    self.vocab_size if id_ is None else id_, token.content
                )
                self.vocab_size += id_ is None
        self.prefix = [backend.bos_id()] if backend.bos_id() >= 0 else []
        self.suffix: list[int] = []

    def named_by_model(self) -> dict[str, int]:
        ids = {name: getattr(self.backend, f"{name}_id")() for name in ("bos", "eos", "pad", "unk")}
        return {f"{name}_token": id_ for name, id_ in ids.items() if id_ >= 0}

    def token_to_id(self, token: str) -> int | None:
        if token in self.added:
            return self.added[token].id
        id_: int = self.backend.piece_to_id(token)
        return id_ if self.backend.id_to_piece(id_) == token else None

    @cached_property
    def _spellings(self) -> dict[int, str]:
        return {token.id: token.content for token in self.added.values()}

    def id_to_token(self, id_: int) -> str | None:
        if 0 <= id_ < self._pieces:
            return str(self.backend.id_to_piece(id_))
        return self._spellings.get(id_)

    def decode(self, ids: list[int]) -> str:
        pieces, start = [], 0
        for end in (i for i, id_ in enumerate(ids) if id_ in self._spellings):
            pieces += [self.backend.decode(ids[start:end]) or "", self._spellings[ids[end]]]
            start = end + 1
        return "".join([*pieces, self.backend.decode(ids[start:]) or ""])

    def literal(
        self, strings: Sequence[str], controls: frozenset[str], *, spans: bool, first: bool = True
    ) -> list[Located]:
        """Every run of text gets the model's dummy prefix, wherever it stands."""
        if not spans:
            return [Located(np.array(self.backend.encode(s), np.uint32), None) for s in strings]
        return [
            Located(np.array(m["ids"], np.uint32), np.array(m["offsets"], np.int64).reshape(-1, 2))
            for m in map(self.backend.encode_as_offset_mapping, strings)
        ]

    def parsed(self, strings: Sequence[str], *, spans: bool) -> list[Located] | None:
        return None


Reference = JsonReference | SentencePieceReference


class ReferenceEngine:
    """Encodes Marked texts with the reference library alone."""

    def __init__(self, reference: Reference, controls: Mapping[str, int]) -> None:
        self._reference = reference
        self._controls = frozenset(controls)
        self._is_control = np.zeros(reference.vocab_size, bool)
        self._is_control[list(controls.values())] = True
        added = [reference.added[c] for c in controls if c in reference.added]
        self._greedy = {token.id: token for token in added if token.lstrip or token.rstrip}
        # A normalizer could turn the user's text into a control token's spelling.
        self._forgeable = any(token.normalized for token in added)

    def encode(self, texts: Sequence[Marked]) -> list[Encoded]:
        spans = any(text.trained is not None for text in texts)
        return [
            Encoded(
                ids, None if text.trained is None or at is None else overlapping(at, text.trained)
            )
            for text, (ids, at) in zip(texts, self.locate(texts, spans=spans), strict=True)
        ]

    def locate(self, texts: Sequence[Marked], *, spans: bool) -> list[Located]:
        reference = self._reference
        plain = [i for i, text in enumerate(texts) if not text.controls]
        strings = [texts[i].string for i in plain]
        done = dict(
            zip(plain, reference.literal(strings, self._controls, spans=spans), strict=True)
        )
        whole = [i for i, text in enumerate(texts) if text.controls and not text.escaped]
        parsed = reference.parsed([texts[i].string for i in whole], spans=spans)
        for i, located in zip(whole, parsed or (), strict=False):
            if not self._forgeable or self._is_control[located.ids].sum() <= len(texts[i].controls):
                done[i] = self._narrowed(located, texts[i])
        return [done[i] if i in done else self._between(t, spans) for i, t in enumerate(texts)]

    def _narrowed(self, located: Located, text: Marked) -> Located:
        """Take swallowed whitespace out of a token's span, lest it be trained for that."""
        if self._greedy and located.spans is not None:
            for start, end, id_ in text.controls:
                if id_ in self._greedy:
                    around = (located.spans[:, 0] <= start) & (located.spans[:, 1] >= end)
                    located.spans[around & (located.ids == id_)] = start, end
        return located

    def _between(self, text: Marked, spans: bool) -> Located:
        """Encode the runs between the real control tokens one by one."""
        pieces = list(self._pieces(text, spans))
        return Located(
            np.concatenate([piece.ids for piece in pieces]),
            np.concatenate([at for _, at in pieces if at is not None]) if spans else None,
        )

    def _pieces(self, text: Marked, spans: bool) -> Iterator[Located]:
        position, before = 0, None
        for start, end, id_ in [*text.controls, (len(text.string), 0, -1)]:
            run, token = text.string[position:start], self._greedy.get(id_)
            if before and before.rstrip:
                run = run.lstrip(_WHITESPACE)
                position = start - len(run)
            if token and token.lstrip:
                run = run.rstrip(_WHITESPACE)
            if run:
                ((ids, at),) = self._reference.literal(
                    [run], self._controls, spans=spans, first=position == 0
                )
                yield Located(ids, None if at is None else at + position)
            if id_ >= 0:
                yield Located(np.array([id_], np.uint32), np.array([[start, end]]))
            position, before = end, token
