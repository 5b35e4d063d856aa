"""A corpus's findings as plain data. Every view, and `inspect --json`, is made from this."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from tokenmill.corpus.corpus import Corpus
from tokenmill.packing.planner import METHODS
from tokenmill.store import accounts
from tokenmill.store.manifest import Manifest


def of_build(manifest: Manifest) -> dict[str, Any]:
    """The findings that need only the manifest."""
    parts = manifest["parts"]
    account = accounts.of_parts(parts)
    return {
        "records": account.records,
        "left_out": dict(account.left_out.most_common()),
        "notes": dict(account.notes.most_common()),
        "build": {
            "files": len({name for part in parts for name in part["files"]}),
            "bytes": account.bytes,
            "documents": account.documents,
            "chats": account.chats,
            "tokens": account.tokens,
            "trained_tokens": account.trained,
            "shards": sum(len(part["shards"]) for part in parts),
        },
        "dtype": manifest["dtype"],
        "tokenizer": {k: v for k, v in manifest["tokenizer"].items() if k != "files"},
        "engine": manifest["engine"],
        "warnings": accounts.warnings(account),
    }


def statistics(
    corpus: Corpus, seq_lens: Sequence[int] = (), ctx_len: int | None = None
) -> dict[str, Any]:
    manifest, lengths = corpus.manifest, corpus.lengths
    sources = {}
    for index, source in enumerate(manifest["sources"]):
        account = accounts.of_parts(part for part in manifest["parts"] if part["source"] == index)
        sources[source["name"]] = {
            "records": account.records,
            "documents": account.documents,
            "tokens": account.tokens,
            "left_out": dict(account.left_out),
        }
    quantiles = np.quantile(lengths, [0, 0.5, 0.9, 0.99, 1], method="inverted_cdf").tolist()
    return {
        "documents": len(corpus),
        "tokens": int(lengths.sum()),
        **of_build(manifest),
        "sources": sources,
        "lengths": dict(zip(("min", "median", "p90", "p99", "max"), quantiles, strict=True))
        | {"mean": float(lengths.mean())},
        "packing": [
            asdict(corpus.pack(n, method, ctx_len).account) for n in seq_lens for method in METHODS
        ],
    }
