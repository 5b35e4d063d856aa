"""Choosing what is packed, and accounting for what is not."""

from collections.abc import Mapping, Sequence

import numpy as np

from tokenmill.errors import TokenmillError, check_at_least, check_choice
from tokenmill.packing.plan import Account, Concatenation, Plan
from tokenmill.tokens import Ints

METHODS = ("concat",)
TAILS = ("pad", "drop")
MAX_SEQ_LEN = 1 << 26


def check_sizes(seq_len: int, ctx_len: int | None) -> None:
    check_at_least("seq_len", seq_len, 1)
    if seq_len > MAX_SEQ_LEN:
        raise TokenmillError(f"seq_len can be at most {MAX_SEQ_LEN:,}, not {seq_len:,}.")
    if ctx_len is not None:
        check_at_least("ctx_len", ctx_len, 1)


def plan_rows(
    lengths: Ints | Sequence[int],
    seq_len: int,
    method: str = "concat",
    ctx_len: int | None = None,
    *,
    tail: str = "pad",
) -> Plan:
    check_sizes(seq_len, ctx_len)
    check_choice("method", method, METHODS)
    check_choice("tail", tail, TAILS)
    lengths = np.asarray(lengths, np.int64)
    plan = Concatenation(lengths, seq_len, ctx_len, tail == "drop")
    total = int(lengths.sum())
    left_out: Mapping[str, int] = {"tail": plan.tail} if plan.tail else {}
    plan.account = Account(
        method,
        seq_len,
        plan.rows,
        total,
        total - plan.tail,
        dict(left_out),
        {},
        int(plan.is_cut().sum()),
        plan.rows * seq_len - total + plan.tail,
    )
    return plan
