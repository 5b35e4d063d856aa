"""What every export holds beside its data: the tokenizer, and a record of how it was made."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xxhash

from tokenmill import fs
from tokenmill.documents.view import View
from tokenmill.exports.request import ExportRequest
from tokenmill.settings.export import ExportSettings
from tokenmill.settings.setting import settings_in
from tokenmill.tokenizer.spec import CONFIG_FILE, JSON_FILE, MODEL_FILE, TEMPLATE_FILE
from tokenmill.version import __version__

_TOKENIZER_FILES = (JSON_FILE, MODEL_FILE, TEMPLATE_FILE, CONFIG_FILE)


def write_provenance(request: ExportRequest, record: bytes) -> None:
    """Write the tokenizer, and then the record, whose presence shows that the export is whole."""
    read = request.view.documents.widest.tokenizer_file
    checksums = request.tokenizer["files"]
    files = {name: read(checksums[name]) for name in _TOKENIZER_FILES if name in checksums}
    config = json.loads(files[CONFIG_FILE]) | {"tokenizer_class": "PreTrainedTokenizerFast"}
    files[CONFIG_FILE] = json.dumps(config, indent=2).encode()
    for name, data in files.items():
        request.destination.write(f"{fs.EXPORTED_TOKENIZER}/{name}", data)
    request.destination.write(fs.EXPORT_RECORD, record)


def record_of(
    given: ExportSettings,
    corpora: Sequence[View],
    splits: Mapping[str, View],
    sizes: Mapping[str, tuple[int, int]],
) -> bytes:
    """Return the content of export.json: the corpora, recipes, settings and result."""
    settings = {
        name: value
        for name, declared in settings_in(type(given)).items()
        if name not in ("output", "overwrite", "workers", "ray")
        if not _is_default(value := getattr(given, name), declared.default)
    }
    record = {
        "tokenmill": __version__,
        "corpora": [
            {
                "path": fs.printable(fs.redact_url(store.folder)),
                "fingerprint": store.fingerprint,
                "tokenizer": store.manifest["tokenizer"]["name"],
                "sources": store.manifest["sources"],
            }
            for store in next(iter(splits.values())).documents.stores
        ],
        "recipes": [view.recipe.as_table() for view in corpora],
        "settings": settings,
        "splits": {
            name: {"rows": rows, "tokens": tokens, "fingerprint": splits[name].fingerprint}
            for name, (rows, tokens) in sizes.items()
        },
    }
    return json.dumps(record, indent=2, default=_as_json_value).encode() + b"\n"


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default


def _as_json_value(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return f"<{len(value):,} values, {xxhash.xxh3_64_hexdigest(value.tobytes())}>"
    return f"<{value.__name__}>" if hasattr(value, "__name__") else str(value)
