"""Collect the findings about a corpus: its counts, lengths, packing and warnings.

The findings are plain data, so the terminal, the HTML page and `--json` all show the same facts.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from tokenmill.base.errors import TokenmillError
from tokenmill.base.tokens import Kind
from tokenmill.documents.view import View
from tokenmill.inputs import accounts
from tokenmill.packing.plan import Account
from tokenmill.packing.planner import METHODS
from tokenmill.report import preferences
from tokenmill.report.edits import edit_accounts
from tokenmill.rows.mixing import pack_ingredients
from tokenmill.rows.packed import PackedRows, Packing
from tokenmill.select.duplicates import count_duplicates
from tokenmill.select.filtering import select
from tokenmill.select.weights import Ingredients
from tokenmill.settings.selection import Filters
from tokenmill.store.manifest import Manifest, counts_of

USUAL_LENGTH = 2048
Findings = dict[str, Any]


def build_findings(*manifests: Manifest) -> Findings:
    """Return the findings that need only the manifests.

    They cover everything that was built, whatever the filters later select.
    """
    parts = [part for manifest in manifests for part in manifest["parts"]]
    account = counts_of(parts)
    sources = [source for manifest in manifests for source in manifest["sources"]]
    passed_over = [source["passed_over"] for source in sources if "passed_over" in source]
    return {
        "passed_over": {
            "count": sum(files["count"] for files in passed_over),
            "first": [name for files in passed_over for name in files["first"]],
        },
        "records": account.records,
        "left_out": dict(account.left_out.most_common()),
        "notes": dict(account.notes.most_common()),
        "edits": [account for manifest in manifests for account in edit_accounts(manifest)],
        "build": {
            "files": len({name for part in parts for name in part["files"]}),
            "bytes": account.bytes,
            "documents": account.documents,
            "chats": account.chats,
            "pairs": account.pairs,
            "good_answers": account.good_answers,
            "bad_answers": account.bad_answers,
            "tokens": account.tokens,
            "trained_tokens": account.trained,
            "shards": sum(len(part["shards"]) for part in parts),
        },
        "dtype": manifests[0]["dtype"],
        "tokenizer": {k: v for k, v in manifests[0]["tokenizer"].items() if k != "files"},
        "engine": manifests[0]["engine"],
        "warnings": accounts.warnings(account),
    }


def packable(view: View) -> View:
    """Return the documents that can be packed into rows.

    Preference data cannot be packed as it is, so only the chosen side of each pair and the good
    answers are kept.
    """
    return select(view, Filters(preferred=True)) if view.documents.has_preferences else view


def _packing_account(view: View, packing: Packing, ingredients: Ingredients | None) -> Account:
    """Return the account of the rows that `pack` would give, without any of its warnings."""
    if ingredients:
        # Mixing fails if a source has no rows at this length. The account of the unmixed
        # documents, below, then shows why.
        with suppress(TokenmillError):
            return pack_ingredients(
                ingredients, lambda part: PackedRows(packable(part), packing), None, packing.seed
            ).account
    return PackedRows(view, packing).account


def statistics(
    view: View,
    seq_lens: Sequence[int] = (),
    ctx_len: int | None = None,
    ingredients: Ingredients | None = None,
) -> Findings:
    """Return the findings about a view, with each way of packing it at each of `seq_lens`.

    Pass the view's sources as `ingredients` if the packed rows are to be mixed by the recipe's
    weights.
    """
    documents = view.documents
    lengths = view.lengths
    built = build_findings(*(store.manifest for store in documents.stores))
    is_chat = view.is_chat
    tokens = int(lengths.sum())
    trained = built["build"]["trained_tokens"] if view.has_stored_order else view.trained_tokens()
    quantiles = np.quantile(lengths, [0, 0.5, 0.9, 0.99, 1], method="inverted_cdf").tolist()
    # The histogram has two bins for each doubling of the length.
    bin_counts = np.bincount((2 * np.log2(np.maximum(lengths, 1))).astype(np.int64))
    duplicates = count_duplicates(view)
    packable_view = packable(view)
    found = {
        "documents": len(view),
        "chats": int(is_chat.sum()),
        "tokens": tokens,
        "trained_tokens": trained,
        "duplicates": duplicates,
        "duplicate_rate": duplicates / len(view),
        **built,
        "sources": _sources(view),
        "lengths": dict(zip(("min", "median", "p90", "p99", "max"), quantiles, strict=True))
        | {"mean": tokens / len(view)},
        "histogram": [
            {"from": int(np.ceil(2 ** (step / 2))), "documents": int(bin_counts[step])}
            for step in range(int(np.flatnonzero(bin_counts)[0]), len(bin_counts))
        ],
        "packing": [
            asdict(_packing_account(packable_view, Packing(seq_len, method, ctx_len), ingredients))
            for seq_len in seq_lens
            for method in METHODS
        ],
    }
    limits = [min(n, ctx_len or n) for n in seq_lens or [intended_length(view) or USUAL_LENGTH]]
    found["warnings"] = [
        *_warnings(found, packable_view.take(packable_view.is_chat), limits),
        *built["warnings"],
    ]
    if (view.kinds > Kind.CHAT).any():
        found["preferences"] = preferences.findings(view)
        found["warnings"][:0] = preferences.warnings(found["preferences"])
    return found


def intended_length(view: View) -> int | None:
    """Return the row length that the recipe names, or else the one that chats were fitted to."""
    sources = (source for store in view.documents.stores for source in store.manifest["sources"])
    fitted = (source["settings"].get("chat_tokens") or 0 for source in sources)
    return view.recipe.row_length or max(fitted, default=0) or None


def _sources(view: View) -> Findings:
    """Return each source's weight, its records as built, and its documents in this view."""
    documents = view.documents
    source_indices = view.sources
    count = len(documents.source_names)
    document_counts = np.bincount(source_indices, minlength=count)
    tokens = np.bincount(source_indices, view.lengths, count)
    parts: dict[str, list[Any]] = {name: [] for name in documents.source_names}
    weights = {source.name: source.weight for source in view.recipe.sources}
    for manifest in (store.manifest for store in documents.stores):
        for part in manifest["parts"]:
            parts[manifest["sources"][part["source"]]["name"]].append(part)
    sources = {}
    for index, name in enumerate(documents.source_names):
        account = counts_of(parts[name])
        sources[name] = {
            "records": account.records,
            "left_out": dict(account.left_out),
            "documents": int(document_counts[index]),
            "tokens": int(tokens[index]),
            "weight": weights.get(name),
            "trained_share": account.trained / max(account.tokens, 1),
        }
    return sources


def percent(share: float) -> str:
    """Format a share as a whole percentage, without rounding a partial share to 0% or 100%."""
    return "Under 1%" if 0 < share < 0.01 else "Over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def _warnings(found: Findings, chats: View, limits: Sequence[int]) -> Iterator[str]:
    """Yield warnings about the findings. `limits` are the lengths that a chat must fit in."""
    # Where several limits drop the same chats, only the shortest gets a warning.
    limit_by_count = {
        int((chats.lengths > limit).sum()): limit for limit in sorted(limits, reverse=True)
    }
    for too_long, limit in reversed(limit_by_count.items()):
        if too_long:
            lost = chats.take(chats.lengths > limit).trained_tokens()
            yield (
                f"{percent(too_long / len(chats))} of chats ({too_long:,}) are longer than "
                f"{limit:,} tokens, and cannot be packed at that length. They hold "
                f"{percent(lost / max(1, found['trained_tokens'])).lower()} of the trained tokens. "
                f"Build with --chat-tokens {limit} to split them into windows."
            )
    if found["duplicate_rate"] >= 0.01:
        yield (
            f"{percent(found['duplicate_rate'])} of documents ({found['duplicates']:,}) are exact "
            "duplicates. --unique drops them."
        )
    if 0 < (share := found["trained_tokens"] / max(found["tokens"], 1)) < 0.1:
        yield f"{percent(share)} of tokens are trained. The rest are prompts."
    if (empty := found["left_out"].get("empty", 0)) >= found["records"] / 10:
        yield (
            f"{percent(empty / found['records'])} of records were empty. If they have fields, "
            "check --field."
        )
    for name, source in found["sources"].items():
        if source["records"] == sum(source["left_out"].values()):
            yield f"Source {name!r} gave no document."


def validation_counts(validation: View) -> dict[str, Any]:
    """Return the documents and tokens that are held out, in all and from each source."""
    views = {name: validation.of_source(name) for name in validation.recipe.names}
    sources = {name: {"documents": len(v), "tokens": v.tokens} for name, v in views.items()}
    return {"documents": len(validation), "tokens": validation.tokens, "sources": sources}
