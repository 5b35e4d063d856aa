"""A corpus: a sequence of tokenized documents. A selection of one is a corpus too."""

import logging
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.collector import collector_paused
from tokenmill.corpus.documents import Document, Documents
from tokenmill.corpus.rows import PackedRows
from tokenmill.errors import TokenmillError, nearest
from tokenmill.packing.order import derived, permutation, scrambled
from tokenmill.packing.plan import Plan, position
from tokenmill.packing.planner import longest_segment, make_plan
from tokenmill.store.manifest import Manifest
from tokenmill.store.stored import Stored
from tokenmill.tokens import Ints, Mask, Tokens, offsets_of

if TYPE_CHECKING:
    from tokenmill.tokenizer.tokenizer import Tokenizer

log = logging.getLogger("tokenmill")
_BLOCK_TOKENS = 1 << 21


class Corpus:
    """Opens the corpus in a folder or at a URL. Tokens are read only when they are asked for."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        with collector_paused():
            self.documents = Documents([Stored(storage.location(path))])
        self._numbers: Ints | None = None
        self._recipe: tuple[Any, tuple[Any, ...]] = Corpus._of, (self.documents, None)

    @staticmethod
    def _of(documents: Documents, numbers: Ints | None, *recipe: Any) -> "Corpus":
        """`recipe` is a function and its arguments that make it again, for a small pickle."""
        view = object.__new__(Corpus)
        view.documents, view._numbers = documents, numbers
        view._recipe = (recipe[0], recipe[1:]) if recipe else (Corpus._of, (documents, numbers))
        return view

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe

    def _view(self, chosen: Ints | Mask, *recipe: Any) -> "Corpus":
        return Corpus._of(self.documents, self.numbers(np.arange(len(self))[chosen]), *recipe)

    def __repr__(self) -> str:
        names = ", ".join(store.name for store in self.documents.stores)
        return f"<Corpus of {len(self):,} documents from {names}>"

    def __len__(self) -> int:
        return len(self.documents) if self._numbers is None else len(self._numbers)

    def __getitem__(self, index: int) -> Document:
        return self.documents.get(
            int(self.numbers(np.array(position(index, len(self), "document"))))
        )

    def __iter__(self) -> Iterator[Document]:
        return map(self.__getitem__, range(len(self)))

    def numbers(self, indices: Ints) -> Ints:
        """Where these documents are in the corpus as it is stored."""
        return indices if self._numbers is None else self._numbers[indices]

    def own(self, values: NDArray[Any]) -> NDArray[Any]:
        """Of values for every stored document, those of this selection."""
        return values if self._numbers is None else values[self._numbers]

    @property
    def is_whole(self) -> bool:
        """Whether it is the corpus as stored, and not a view."""
        return self._numbers is None

    @property
    def manifest(self) -> Manifest:
        return self.documents.stores[0].manifest

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        """The corpus's own copy."""
        return self.documents.stores[0].tokenizer()

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """Each document's number of tokens."""
        return self.own(self.documents.lengths)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the documents or their order, and not with where they are kept."""
        digest = xxhash.xxh3_128("".join(s.fingerprint for s in self.documents.stores).encode())
        digest.update(b"" if self._numbers is None else self._numbers.astype("<i8").data)
        return digest.hexdigest()

    def column(self, name: str) -> NDArray[Any]:
        """A field kept with `--keep`, for each document. A missing number is NaN."""
        return self.own(self.documents.column(name))

    def select(
        self,
        indices: Any = None,
        source: str | Sequence[str] | None = None,
        min_tokens: int | None = None,
        max_tokens: int | None = None,
        unique: bool = False,
    ) -> "Corpus":
        """`indices` are positions, a slice, or a bool for each document.

        `unique` keeps the first of the documents that have the same ids and mask.
        """
        chosen = self.matching(indices, source, min_tokens, max_tokens, unique)
        if indices is not None:  # the caller may change theirs later
            return self._view(chosen)
        source = source if source is None or isinstance(source, str) else list(source)
        return self._view(chosen, Corpus.select, self, None, source, min_tokens, max_tokens, unique)

    def matching(
        self,
        indices: Any = None,
        source: str | Sequence[str] | None = None,
        min_tokens: int | None = None,
        max_tokens: int | None = None,
        unique: bool = False,
    ) -> Ints:
        """The positions that `select` would keep."""
        chosen = np.arange(len(self)) if indices is None else _positions(indices, len(self))
        if source is not None:
            names, known = (
                [source] if isinstance(source, str) else source,
                self.documents.source_names,
            )
            for name in set(names) - set(known):
                raise TokenmillError(f"The corpus has no source {name!r}. {nearest(name, known)}")
            wanted = np.isin(known, list(names))
            chosen = chosen[wanted[self.documents.sources[self.numbers(chosen)]]]
        if min_tokens is not None:
            chosen = chosen[self.lengths[chosen] >= min_tokens]
        if max_tokens is not None:
            chosen = chosen[self.lengths[chosen] <= max_tokens]
        if unique:
            chosen = chosen[_firsts(self.documents.field("hash")[self.numbers(chosen)])]
        return chosen

    def shuffle(self, seed: int = 0) -> "Corpus":
        return self._view(permutation(len(self), seed), Corpus.shuffle, self, seed)

    def split(self, validation: float = 0.01, seed: int = 0) -> tuple["Corpus", "Corpus"]:
        """Training and validation data, with about that share of the records in validation.

        The side depends only on what a record says. So adding data moves nothing, and a record's
        duplicates, chunks and turns are all on one side.
        """
        return self._side(validation, seed, False), self._side(validation, seed, True)

    def held_out(self, share: float, seed: int) -> Mask:
        """Which documents `split` would put in validation."""
        if not 0 <= share <= 1:
            raise TokenmillError(f"validation is a share from 0 to 1, such as 0.01, not {share}.")
        draws = scrambled(self.own(self.documents.field("record_hash")), derived(seed))
        return draws >> np.uint64(11) < share * 2**53

    def _side(self, share: float, seed: int, side: bool) -> "Corpus":
        return self._view(self.held_out(share, seed) == side, Corpus._side, self, share, seed, side)

    def pack(
        self,
        seq_len: int,
        method: str | None = None,
        ctx_len: int | None = None,
        *,
        overflow: str = "split",
        tail: str = "pad",
        seed: int = 0,
    ) -> PackedRows:
        """Rows of exactly `seq_len` tokens. `rows.account` says where every token went.

        `method` is "concat", "best-fit" or "pad"; by default best fit if there is any chat.
        `overflow` is for documents longer than a row or than `ctx_len`: "split", "truncate" or
        "drop". A chat is never split, but dropped. `tail` may be "drop", for concatenation.
        """
        has_chats = bool(self.own(self.documents.is_chat).any())
        method = method or ("best-fit" if has_chats else "concat")
        rows = PackedRows(self, (seq_len, method, ctx_len, overflow, tail, seed))
        account, limit = rows.account, longest_segment(seq_len, ctx_len)
        dropped = sum(account.documents_left_out.values())
        if dropped and not account.rows:
            raise TokenmillError(
                f"Nothing is left to pack: {dropped:,} document(s) do not fit {limit:,} tokens. "
                "Raise the length."
            )
        if dropped:
            what = "documents" if overflow == "drop" else "chats"
            way = ", or truncate them with overflow" if overflow == "split" else ""
            log.warning(
                "Dropped %s %s longer than %s tokens. Raise the length%s.",
                f"{dropped:,}",
                what,
                f"{limit:,}",
                way,
            )
        if has_chats and method == "concat":
            log.warning("Concatenation cuts chats at the ends of rows. Best fit keeps them whole.")
        return rows

    def plan(
        self, seq_len: int, method: str, ctx_len: int | None, overflow: str, tail: str, seed: int
    ) -> Plan:
        """The plan behind `pack`."""
        limit = longest_segment(seq_len, ctx_len)
        long_chats = self.own(self.documents.is_chat) & (self.lengths > limit)
        dropped = {"chat_too_long": long_chats}
        if overflow == "truncate":
            for index in np.flatnonzero(long_chats).tolist():
                mask = self[index].mask
                long_chats[index] = mask is not None and not mask[1:limit].any()
            dropped = {"truncated_to_nothing_trained": long_chats}
        return make_plan(self.lengths, seq_len, method, ctx_len, overflow, tail, seed, dropped)

    def blocks(self, dtype: Any) -> Iterator[Tokens]:
        """Every document in order, a few million tokens at a time."""
        offsets = offsets_of(self.lengths)
        bounds = np.unique(offsets.searchsorted(np.arange(0, offsets[-1], _BLOCK_TOKENS)))
        for first, last in pairwise(np.union1d(bounds, [len(self)]).tolist()):
            lengths = self.lengths[first:last]
            ids, mask = self.documents.gather(
                self.numbers(np.arange(first, last)), 0 * lengths, lengths, dtype
            )
            yield Tokens(ids, offsets_of(lengths), mask)


def joined(corpora: Sequence[Corpus]) -> Corpus:
    """One after another. Corpora with different tokenizers are refused."""
    stores = {store.folder: store for corpus in corpora for store in corpus.documents.stores}
    first, *others = stores.values()
    for other in others:
        first.check_same_tokenizer(other)
    documents = Documents(list(stores.values())) if others else corpora[0].documents
    sizes = [sum(shard["documents"] for shard in store.shards) for store in stores.values()]
    begins = dict(zip(stores, offsets_of(sizes).tolist(), strict=False))
    numbers = []
    for corpus in corpora:
        own = corpus.documents.stores
        homes = [begins[s.folder] + np.arange(sum(i["documents"] for i in s.shards)) for s in own]
        numbers.append(corpus.own(np.concatenate(homes)))
    return Corpus._of(documents, np.concatenate(numbers), joined, list(corpora))


def _positions(indices: Any, size: int) -> Ints:
    if isinstance(indices, slice):
        return np.arange(size)[indices]
    given = np.asarray(indices)
    if given.dtype == bool and given.shape == (size,):
        return np.flatnonzero(given)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise TokenmillError(
            f"indices must be whole numbers, or a bool for each of the {size:,} documents."
        )
    if given.size and not -size <= given.min() <= given.max() < size:
        raise TokenmillError(f"An index is out of range: there are {size:,} documents.")
    return given.astype(np.int64) % max(size, 1)


def _firsts(hashes: NDArray[np.uint64]) -> Ints:
    """The position at which each distinct pair first comes."""
    order = np.lexsort(hashes.T)
    ranked = hashes[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (ranked[1:] != ranked[:-1]).any(axis=1)
    return np.sort(order[is_first])
