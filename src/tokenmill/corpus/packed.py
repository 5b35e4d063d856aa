"""Packed rows: a plan, filled with a corpus's tokens."""

import logging
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xxhash

from tokenmill.corpus.rows import IGNORED, Batch, Rows
from tokenmill.corpus.view import View
from tokenmill.errors import TokenmillError
from tokenmill.packing.plan import Account, Plan
from tokenmill.packing.planner import longest_segment, make_plan
from tokenmill.tokens import Ints, Kind, offsets_of, positions_in

log = logging.getLogger("tokenmill")


class Packing(NamedTuple):
    seq_len: int
    method: str | None = None
    ctx_len: int | None = None
    overflow: str = "split"
    tail: str = "pad"
    seed: int = 0


class PackedRows(Rows):
    """It pickles as its corpus and settings, and plans again where it is needed."""

    def __init__(self, view: View, packing: Packing) -> None:
        self.view = view
        self.seq_len = packing.seq_len
        self._method = packing.method or ("best-fit" if view.is_chat.any() else "concat")
        self._packing = packing._replace(method=self._method)
        known = view.manifest["tokenizer"]
        self._pad_id = next(id_ for id_ in (known["pad_id"], known["eos_id"], 0) if id_ is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedRows, (self.view, self._packing)

    def __repr__(self) -> str:
        return f"<{len(self):,} rows of {self.seq_len:,} tokens, by {self.account.method}>"

    @cached_property
    def plan(self) -> Plan:
        view = self.view
        (seq_len, _, ctx_len, overflow, tail, seed) = self._packing
        limit = longest_segment(seq_len, ctx_len)
        long_chats = view.is_chat & (view.lengths > limit)
        dropped = {"chat_too_long": long_chats}
        if overflow == "truncate":
            for index in np.flatnonzero(long_chats).tolist():
                mask = view[index].mask
                long_chats[index] = mask is not None and not mask[1:limit].any()
            dropped = {"truncated_to_nothing_trained": long_chats}
        return make_plan(
            view.lengths, seq_len, self._method, ctx_len, overflow, tail, seed, dropped
        )

    @property
    def account(self) -> Account:
        return self.plan.account

    @property
    def tokens(self) -> int:
        return self.account.tokens_packed

    def fingerprint(self, *, stored: bool = False) -> str:
        documents = self.view.stored_fingerprint if stored else self.view.fingerprint
        words = [documents, len(self), *self._packing]
        return xxhash.xxh3_128_hexdigest(" ".join(map(str, words)).encode())

    def __len__(self) -> int:
        return len(self.plan)

    def batch(self, rows: Ints) -> Batch:
        counts, document, start, length = self.plan.segments(rows)
        ids, mask = self.view.gather(document, start, length, np.int64)
        bounds = offsets_of(length)
        last = offsets_of(counts)
        labels = ids.copy() if mask is None else np.where(mask, ids, IGNORED)
        labels[bounds[:-1]] = IGNORED  # nothing in its own segment predicts a first token
        used = np.diff(bounds[last])
        shape = (len(rows), self.seq_len)
        if len(ids) < shape[0] * shape[1]:
            real = np.arange(self.seq_len) < used[:, None]
            padded_ids = np.full(shape, self._pad_id)
            padded_labels = np.full(shape, IGNORED)
            padded_ids[real] = ids
            padded_labels[real] = labels
            ids = padded_ids
            labels = padded_labels
            length = np.insert(length, last[1:], self.seq_len - used)
        return Batch(
            ids.reshape(shape), labels.reshape(shape), positions_in(length).reshape(shape), used
        )


def check_trainable(view: View) -> None:
    """Whether plain training on every document would be right."""
    if view.documents.has_preferences:
        counts = np.bincount(view.kinds, minlength=len(Kind))
        if counts[Kind.PAIR] or counts[Kind.BAD_ANSWER]:
            raise TokenmillError(
                f"These documents hold {counts[Kind.PAIR]:,} preference pair(s) and "
                f"{counts[Kind.BAD_ANSWER]:,} answer(s) labelled bad, so rejected answers would be "
                "trained. For the chosen sides and good answers, pass --preferred, or in Python "
                "select(preferred=True). For DPO or KTO, export with --format jsonl."
            )
    sources = [source for store in view.documents.stores for source in store.manifest["sources"]]
    prompts = [source["name"] for source in sources if source["settings"].get("prompts_only")]
    if prompts and (view.from_sources(prompts) & view.is_chat).any():
        raise TokenmillError(
            f"Source {prompts[0]!r} was built with --prompts-only, and has nothing to train on. "
            "Export it with --format jsonl."
        )


def pack(view: View, packing: Packing) -> PackedRows:
    """Plans at once, and tells the user of what is lost."""
    check_trainable(view)
    rows = PackedRows(view, packing)
    overflow = packing.overflow
    account = rows.account
    limit = longest_segment(packing.seq_len, packing.ctx_len)
    dropped = sum(account.documents_left_out.values())
    if dropped and not account.rows:
        windows = f", or build with --chat-tokens {limit}" if view.is_chat.any() else ""
        raise TokenmillError(
            f"Nothing is left to pack: {dropped:,} document(s) do not fit {limit:,} tokens. "
            f"Raise the length{windows}."
        )
    if dropped:
        what = f"{dropped:,} {'document' if overflow == 'drop' else 'chat'}(s)"
        why = (
            f"with nothing trained in the first {limit:,}"
            if overflow == "truncate"
            else f"longer than {limit:,}"
        )
        way = ""
        if overflow != "drop":
            way = f", or build with --chat-tokens {limit}, which makes them into windows"
        log.warning("Dropped %s %s tokens. Raise --seq-len%s.", what, why, way)
    if account.method == "concat" and view.is_chat.any():
        log.warning("Concatenation cuts chats at the ends of rows. Best fit keeps them whole.")
    return rows
