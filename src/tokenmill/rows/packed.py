"""Packed rows: a plan, filled with a corpus's tokens."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xxhash

from tokenmill.base.errors import TokenmillError, check_choice, plural
from tokenmill.base.tokens import Ints, Kind, Mask, offsets_of
from tokenmill.documents.view import View
from tokenmill.packing.plan import Account, Plan, with_later_starts
from tokenmill.packing.planner import OVERFLOWS, longest_segment, make_plan
from tokenmill.rows.base import PLAIN_READ, Leaf, Portion, ReadOptions, Rows
from tokenmill.rows.batch import pad_id_of
from tokenmill.rows.exclusion import is_among
from tokenmill.rows.middles import check_middles, has_middles, long_with_middles
from tokenmill.rows.reading import ROW, SEGMENT, Located
from tokenmill.rows.writing import Node, RowsWriter

log = logging.getLogger("tokenmill")
_MOST_FETCHED_ALONE = 1 << 22  # tokens; for a longer document, the shard is fetched and kept
DROP_CHATS = "drop-chats"
"""The `overflow` that plans as "split" does, and accepts that long chats are then dropped."""


class Packing(NamedTuple):
    """The arguments of `Corpus.pack`. Their order is part of the rows' fingerprint."""

    seq_len: int
    method: str | None = None
    ctx_len: int | None = None
    overflow: str = "split"
    tail: str = "pad"
    seed: int = 0
    by_shard: bool = False


class PackedRows(Rows):
    """One view's documents in rows. A pickle holds no plan, which is made again when needed."""

    def __init__(self, view: View, packing: Packing, groups: int | None = None) -> None:
        """Pack a view. `groups` cuts its documents into that many runs, which share no row."""
        copies = view.assignment.most_copies
        self._groups = 2 * copies if groups is None and copies > 1 else groups
        self.view = view
        self.seq_len = packing.seq_len
        self._method = method_for(packing, view)
        self.packing = packing._replace(method=self._method)
        self._pad_id = pad_id_of(view)
        self._remake: tuple[Any, ...] = (PackedRows, (view, self.packing, groups))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remake

    def with_plan(self, plan: Plan, blocks: Ints | None, remake: tuple[Any, ...]) -> "PackedRows":
        """Use a plan that was saved, and pickle as `remake`, which loads it again."""
        self.plan = plan
        self.blocks = blocks
        self._remake = remake
        return self

    def describe(self, writer: RowsWriter) -> Node:
        arrays = self.plan.arrays() | ({} if self.blocks is None else {"blocks": self.blocks})
        return {
            "kind": "packed",
            "documents": writer.view(self.view),
            "packing": self.packing._asdict(),
            "groups": self._groups,
            "account": asdict(self.account),
            "arrays": {name: writer.array(len(a), a.__getitem__) for name, a in arrays.items()},
        }

    def __repr__(self) -> str:
        return f"<{len(self):,} rows of {self.seq_len:,} tokens, by {self.account.method}>"

    @cached_property
    def plan(self) -> Plan:
        view = self.view
        (seq_len, _, ctx_len, overflow, tail, seed, by_shard) = self.packing
        check_choice("overflow", overflow, (*OVERFLOWS, DROP_CHATS))
        overflow = "split" if overflow == DROP_CHATS else overflow
        limit = longest_segment(seq_len, ctx_len)
        long_chats = view.is_chat & (view.lengths > limit)
        dropped = {"chat_too_long": long_chats}
        if overflow == "truncate":
            for index in np.flatnonzero(long_chats).tolist():
                mask = view[index].mask
                long_chats[index] = mask is not None and not mask[1:limit].any()
            dropped = {"truncated_to_nothing_trained": long_chats}
        if has_middles(view):
            dropped["middle_too_long"] = long_with_middles(view, limit)
        runs = self._runs() if by_shard or self._groups else None
        if by_shard and runs is None:
            raise TokenmillError(
                "by_shard needs each shard's documents together. Pack before any shuffle or mix."
            )
        return make_plan(
            view.lengths, seq_len, self._method, ctx_len, overflow, tail, seed, dropped, runs
        )

    def _runs(self) -> Ints | None:
        """Return the first document of each group, or else of each shard."""
        if self._groups and not self.packing.by_shard:
            return np.unique(np.arange(self._groups) * len(self.view) // self._groups)
        return self.view.shard_runs()

    @cached_property
    def blocks(self) -> Ints | None:
        runs = self._runs()
        firsts = None if runs is None else self.plan.first_rows(runs)
        return None if firsts is None else np.union1d(firsts, [0, len(self)])

    @property
    def account(self) -> Account:
        return self.plan.account

    @property
    def tokens(self) -> int:
        return self.account.tokens_packed

    def fingerprint(self, *, stored: bool = False) -> str:
        documents = self.view.stored_fingerprint if stored else self.view.fingerprint
        packing = self.packing
        if packing.overflow == DROP_CHATS:
            packing = packing._replace(overflow="split")
        words = [documents, len(self), *packing[:-1]]
        if (self.packing.by_shard or self._groups) and self._method == "best-fit":
            words.append(digest_of(self.blocks))
        return xxhash.xxh3_128_hexdigest(" ".join(map(str, words)).encode())

    def __len__(self) -> int:
        return len(self.plan)

    def leaves(self) -> list[Leaf]:
        return [self]

    def portions(self, rows: Ints) -> Iterator[Portion]:
        yield Portion(self, np.arange(len(rows)), rows)

    def home_shards(self, rows: Ints) -> Ints:
        """Return the shard of each row's first document."""
        counts, document, _, _ = self.plan.segments(rows)
        return self.view.shards_at(document[offsets_of(counts)[:-1]])

    def _is_stray(self, rows: Ints, counts: Ints, document: Ints) -> Mask:
        """Mark the segments that lie outside their row's home shard."""
        if self.blocks is None:
            return np.ones(len(document), bool)
        return np.asarray(
            self.view.shards_at(document) != np.repeat(self.home_shards(rows), counts)
        )

    def locate(self, rows: Ints, options: ReadOptions = PLAIN_READ) -> Located:
        view = self.view
        counts, document, start, length = self.plan.segments(rows)
        located = Located([view.documents], np.empty(len(rows), ROW), np.zeros(len(start), SEGMENT))
        described, segments = located.rows, located.segments
        described["segments"], described["seq_len"] = counts, self.seq_len
        described["pad_id"] = self._pad_id
        segments["number"], segments["begin"] = view.numbers_at(document), view.begins_at(document)
        segments["start"], segments["length"] = start, length
        if options.excluded is not None:
            segments["is_excluded"] = is_among(view.hashes_at(document), options.excluded)
        if options.in_blocks and view.documents.is_remote:
            lengths = view.lengths[document]
            is_alone = self._is_stray(rows, counts, document) & (lengths <= _MOST_FETCHED_ALONE)
            segments["fetched_length"], segments["hash"] = (
                lengths * is_alone,
                view.hashes_at(document),
            )
        return located


class PackedPieces(PackedRows):
    """One piece of each of a view's documents, in rows: what an earlier stage left of them."""

    def __init__(self, view: View, packing: Packing, starts: Ints, lengths: Ints) -> None:
        super().__init__(view, packing._replace(by_shard=False))
        self._starts = starts
        self._lengths = lengths
        self._remake = (PackedPieces, (view, packing, starts, lengths))

    @cached_property
    def plan(self) -> Plan:
        seq_len, _, ctx_len, overflow, _, seed, _ = self.packing
        overflow = "split" if overflow == DROP_CHATS else overflow
        plan = make_plan(self._lengths, seq_len, self._method, ctx_len, overflow, "pad", seed, {})
        return with_later_starts(plan, self._starts)


def method_for(packing: Packing, *views: View) -> str:
    """Return the method that was asked for, or else best fit if there is any chat or middle."""
    keeps_whole = any(view.is_chat.any() or has_middles(view) for view in views)
    return packing.method or ("best-fit" if keeps_whole else "concat")


def digest_of(blocks: Ints | None) -> str:
    """Hash the bounds of some blocks, for a fingerprint."""
    return xxhash.xxh3_64_hexdigest(b"" if blocks is None else blocks.astype("<i8").data)


def check_trainable(view: View) -> None:
    """Refuse documents on which plain training would be wrong, such as rejected answers."""
    if view.documents.has_preferences:
        counts = np.bincount(view.kinds, minlength=len(Kind))
        if counts[Kind.PAIR] or counts[Kind.BAD_ANSWER]:
            raise TokenmillError(
                f"These documents hold {plural(counts[Kind.PAIR], 'preference pair')} and "
                f"{plural(counts[Kind.BAD_ANSWER], 'answer')} labelled bad, so rejected answers "
                "would be trained. For the chosen sides and good answers, pass --preferred, or in "
                "Python select(preferred=True). For DPO or KTO, export with --format jsonl."
            )
    sources = [source for store in view.documents.stores for source in store.manifest["sources"]]
    prompts = [source["name"] for source in sources if source["settings"].get("prompts_only")]
    if prompts and view.is_chat[view.positions_in_sources(prompts)].any():
        raise TokenmillError(
            f"Source {prompts[0]!r} was built with --prompts-only, and has nothing to train on. "
            "Export it with --format jsonl or parquet, or call to_dataset()."
        )


def pack_view(view: View, packing: Packing) -> PackedRows:
    """Pack each of a view's documents once. None is dropped unless `overflow` asks for that."""
    check_trainable(view)
    rows = PackedRows(view, packing)
    check_packed(view, packing, [rows])
    return rows


def check_packed(view: View, packing: Packing, parts: Sequence[PackedRows]) -> None:
    """Refuse to drop documents unasked, and warn of what was. `parts` hold the view's documents."""
    limit = longest_segment(packing.seq_len, packing.ctx_len)
    check_middles(view, packing.method, packing.overflow, limit)
    dropped = sum(sum(part.account.documents_left_out.values()) for part in parts)
    if dropped and packing.overflow == "split":
        raise TokenmillError(_long_chats_message(view, limit, dropped))
    if dropped and not any(map(len, parts)):
        raise TokenmillError(
            f"Nothing is left to pack: {plural(dropped, 'document[s] [does|do]')} not fit "
            f"{limit:,} tokens. Raise the length."
        )
    if dropped:
        are_chats = packing.overflow != "drop" and not has_middles(view)
        what = plural(dropped, "chat" if are_chats else "document")
        is_truncated = are_chats and packing.overflow == "truncate"
        why = "with nothing trained in the first" if is_truncated else "longer than"
        log.warning("Dropped %s %s %s tokens.", what, why, f"{limit:,}")
    if packing.method == "concat" and view.is_chat.any():
        log.warning("Concatenation cuts chats at the ends of rows. Best fit keeps them whole.")


def _long_chats_message(view: View, limit: int, count: int) -> str:
    """Return the error for chats that do not fit a row, with the choices that would work."""
    is_long = view.lengths > limit
    longest = int(view.lengths[view.is_chat].max())
    # "drop" would take long texts too, which are otherwise split.
    drop = DROP_CHATS if (is_long & ~view.is_chat).any() else "drop"
    windows = (
        ""
        if view.documents.count_note("read_as_tokens")
        else f"make windows of them, by building with --chat-tokens {limit} or with seq_len = "
        f"{limit} in the recipe; "
    )
    return (
        f"{plural(count, 'chat[s] [is|are]')} longer than {limit:,} tokens, and a chat cannot be "
        f"cut without parting replies from their prompts. Either {windows}raise the length to "
        f'{longest:,}; or leave them out with overflow="{drop}" (--overflow {drop}).'
    )
