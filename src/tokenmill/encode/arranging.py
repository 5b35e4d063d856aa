"""Arrange files of code into documents, for `fim` and `group_by`.

A middle teaches nothing without its prefix and suffix, so a document that has one must fit in a
row. With rows of 100 tokens, and files of these lengths of which those with a * are infilled:

    a 60   b 70   c* 30   d 40   e* 150

    [a b]      this is longer than a row, but has no middle, so packing may cut it
    [c* d]     c* did not fit beside a and b
    [e* 90] [e* 60]      e is divided at a line, and each piece has a middle of its own

Without `group_by`, each file is a document by itself. The sentinels are put in as ids, and the text
between them is encoded as data, so a sentinel that the code spells stays text.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby, pairwise
from math import inf
from typing import NamedTuple

import numpy as np
import xxhash

from tokenmill.base.errors import TokenmillError
from tokenmill.base.tokens import Encoded, Ints, Text
from tokenmill.edits.families import SENTINELS, find_formats, path_line
from tokenmill.edits.infilling import Piece, Run, infilled, is_infilled
from tokenmill.edits.pii import Redactor
from tokenmill.encode.encoders import Encoders
from tokenmill.encode.pending import PendingDocument
from tokenmill.settings.source import Source
from tokenmill.tokenizer.encoder import Framing, id_type
from tokenmill.tokenizer.engines.crosscheck import CheckSample

INFILL_TOKENS = 16
"""The room that infilling needs: its sentinels, and the tokens that cutting words may add."""
_CHARACTERS_AT_ONCE = 1 << 20
_LEAST_ROOM = 8
_GUARD = "\U0010fffd"  # a private character, which merges with nothing


class _File(NamedTuple):
    """One file, or a piece of one, as it is printed."""

    header: str
    code: str
    has_middle: bool
    ending: str = ""


class _EncodedFile(NamedTuple):
    file: _File
    ids: Ints


class _Repository(NamedTuple):
    first: PendingDocument
    """It gives every document of the repository its origin and kept fields."""
    title: list[Piece]
    files: list[_File]


class Arranger:
    """Turns the plain documents of one source into documents that have ids and sentinels."""

    def __init__(self, source: Source, encoders: Encoders, framing: Framing) -> None:
        """Raises TokenmillError if the tokenizer lacks the sentinels."""
        tokenizer = encoders.tokenizer
        reference = tokenizer.reference
        ids = {token: reference.token_to_id(token) for token in SENTINELS}
        self._ids = {token: id_ for token, id_ in ids.items() if id_ is not None}
        self._infilling, self.layout = find_formats(
            self._ids, tokenizer.name, infills=bool(source.fim), groups=bool(source.group_by)
        )
        self._source = source
        self._encoders = encoders
        self._framing = framing
        self._dtype = id_type(tokenizer.vocab_size)
        end = self._ids.get(self._infilling.end or "") if self._infilling else None
        self._end = [end] if end is not None else list(framing.suffix[-1:])
        self._limits = {
            False: source.chunk_tokens or inf,
            True: min(source.chunk_tokens or inf, source.fim_tokens or inf),
        }
        """The most tokens in a document, by whether it has a middle."""

    @property
    def infill_ids(self) -> list[int]:
        """The ids of PRE, SUF and MID, and then of all that can end a middle, if there is `fim`."""
        if self._infilling is None:
            return []
        separator = self.layout and self.layout.separator
        ends = [*self._end, *([self._ids[separator]] if separator else [])]
        return [*(self._ids[sentinel] for sentinel in self._infilling[:3]), *ends]

    @cached_property
    def _guard_ids(self) -> int:
        """How many ids the guard has, or 0 if the tokenizer puts no space before a text.

        SentencePiece does, which would add a space to a suffix or a middle. So they are encoded
        after a guard character, whose ids are then dropped.
        """
        encode = self._encoders.tokenizer.encode
        guard = len(encode(_GUARD))
        return 0 if encode(f"{_GUARD}a")[guard:] == encode("a") else guard

    def arrange(
        self, documents: Iterable[PendingDocument], notes: Counter[str], sample: CheckSample
    ) -> Iterator[PendingDocument]:
        """Yield the finished documents. The files of a group must follow each other."""
        waiting: list[_Repository] = []
        characters = 0
        groups = groupby(documents, lambda each: each.member.group if each.member else object())
        for _, group in groups:
            waiting.append(self._repository(list(group)))
            characters += sum(len(file.code) + 64 for file in waiting[-1].files)
            if characters >= _CHARACTERS_AT_ONCE:
                yield from self._finished(waiting, notes, sample)
                waiting, characters = [], 0
        yield from self._finished(waiting, notes, sample)

    def _repository(self, documents: list[PendingDocument]) -> _Repository:
        first, layout = documents[0], self.layout
        title: list[Piece] = []
        has_names = False
        ending = ""
        if layout and first.member:
            # A repository's hash keeps its documents on one side of a split.
            name = first.member.name
            name_hash = xxhash.xxh3_64_intdigest(name.encode())
            first = replace(first, record_hash=name_hash, prompts=(name_hash, name_hash))
            has_names = not (layout.is_shuffled and name_hash >> 32 & 1)
            ending = "\n" if layout.line_breaks else ""
            if layout.name and has_names:
                title = [layout.name, Run(self._redacted(name) + ending)]
        files = []
        for document in documents:
            path = document.member.path if document.member and has_names else None
            header = path_line(layout, self._redacted(path)) if layout and path else ""
            code = document.text.string
            has_middle = is_infilled(code, self._source.fim)
            is_ended = has_middle or document is documents[-1]
            files.append(_File(header, code, has_middle, "" if is_ended else ending))
        return _Repository(first, title, files)

    def _redacted(self, name: str) -> str:
        return Redactor()(name) if "pii" in self._source.edits else name

    def _pieces(self, file: _File) -> list[Piece]:
        if not (file.has_middle and self._infilling):
            return [Run(file.header + file.code + file.ending)]
        orders = self._source.fim_order
        if self.layout and self.layout.infills_path:
            return infilled(file.header + file.code, self._infilling, orders)
        return [Run(file.header), *infilled(file.code, self._infilling, orders)]

    def _encode(
        self, every: list[list[Piece]], notes: Counter[str], sample: CheckSample | None = None
    ) -> list[Ints]:
        """Return the ids of each list of pieces."""
        encoder = self._encoders.of()
        guard = _GUARD if self._guard_ids else ""
        runs = [p for pieces in every for p in pieces if isinstance(p, Run) and p.string]
        texts = [Text(guard + run.string if run.continues else run.string) for run in runs]
        if sample:
            encoder.check(sample, texts)
        tokens = encoder.documents(texts, Framing(), notes)
        spans = pairwise(tokens.offsets.tolist())

        def ids_of(piece: Piece) -> Ints:
            if isinstance(piece, str):
                return np.array([self._ids[piece]], self._dtype)
            start, end = next(spans) if piece.string else (0, 0)
            return tokens.ids[start + self._guard_ids * piece.continues : end]

        return [np.concatenate([tokens.ids[:0], *map(ids_of, pieces)]) for pieces in every]

    def _finished(
        self, repositories: list[_Repository], notes: Counter[str], sample: CheckSample
    ) -> Iterator[PendingDocument]:
        every = [p for r in repositories for p in (r.title, *map(self._pieces, r.files))]
        encoded = iter(self._encode(every, notes, sample))
        for first, _, files in repositories:
            title = next(encoded)
            # BOS, title, separator, end of the middle and EOS
            frame = len(self._framing.prefix) + len(title) + 2 + len(self._framing.suffix)
            whole = [_EncodedFile(file, next(encoded)) for file in files]
            pieces = (piece for each in whole for piece in self._fitted(each, frame))
            for together in self._in_documents(pieces, frame):
                ids = self._joined(title, together)
                yield replace(first, text=Text(""), encoded=Encoded(ids))
            notes["infilled"] += sum(file.has_middle for file in files)
            notes["grouped"] += len(files) if self.layout else 0

    def _fitted(self, encoded: _EncodedFile, frame: int) -> Iterator[_EncodedFile]:
        """Yield a file whole if it fits in a document, and otherwise in pieces that do."""
        file = encoded.file
        room = self._limits[file.has_middle] - frame
        if len(encoded.ids) <= room:
            yield encoded
            return
        (header,) = self._encode([[Run(file.header)]], Counter())
        size = int(room) - len(header) - INFILL_TOKENS
        if size < _LEAST_ROOM or len(file.code) == 1:
            raise TokenmillError(
                f"A document of {room + frame} tokens has no room for code beside its sentinels, "
                f"its repository's name and the path {file.header.strip()[:200]!r}. Raise "
                "fim_tokens, chunk_tokens or the recipe's seq_len."
            )
        ends = self._encoders.of().ruler(Text(file.code)).ends
        codes = list(_divided(file.code, ends, min(size, len(ends) - 1)))
        pieces = [file._replace(code=code, ending="") for code in codes]
        ids = self._encode(list(map(self._pieces, pieces)), Counter())
        for piece in map(_EncodedFile, pieces, ids):
            yield from self._fitted(piece, frame)

    def _in_documents(
        self, files: Iterable[_EncodedFile], frame: int
    ) -> Iterator[list[_EncodedFile]]:
        together: list[_EncodedFile] = []
        size, has_middle = frame, False
        for each in files:
            size += len(each.ids) + bool(together)
            has_middle |= each.file.has_middle
            if together and (size > self._limits[has_middle] or not self.layout):
                yield together
                together = []
                size, has_middle = frame + len(each.ids), each.file.has_middle
            together.append(each)
        yield together

    def _joined(self, title: Ints, files: list[_EncodedFile]) -> Ints:
        """Return the ids of a document, from its BOS to its EOS."""
        layout, framing = self.layout, self._framing
        separator = [self._ids[layout.separator]] if layout and layout.separator else []
        pieces: list[Ints | Iterable[int]] = [framing.prefix, title]
        follows_middle = False
        for index, (file, ids) in enumerate(files):
            if index or (layout and layout.name):
                pieces.append(separator or (self._end if follows_middle else []))
            pieces.append(ids)
            follows_middle = file.has_middle
        if follows_middle and self._end != list(framing.suffix[-1:]):
            pieces.append(self._end)
        pieces.append(framing.suffix)
        return np.concatenate([np.asarray(piece, self._dtype) for piece in pieces])


def _divided(code: str, token_ends: Sequence[int], size: int) -> Iterator[str]:
    """Cut code into pieces of up to `size` tokens, at the end of a line if one is near."""
    start = 0
    while (last := bisect_right(token_ends, start) + max(size, 1)) < len(token_ends):
        end = min(max(token_ends[last - 1], start + 1), len(code) - 1)
        if end <= start:
            break
        end = code.rfind("\n", (start + end) // 2, end) + 1 or end
        yield code[start:end]
        start = end
    yield code[start:]
