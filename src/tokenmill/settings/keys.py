"""What a part's key holds of the settings.

A part is built again when its key is new, so the key must hold every setting that could change its
shards. Each setting says whether it can. One at its default is left out, so that adding a setting
to tokenmill changes no stored key.
"""

from collections.abc import Collection
from typing import Any

from tokenmill.settings.build import BuildSettings
from tokenmill.settings.fingerprint import fingerprint
from tokenmill.settings.setting import Changes, changed, settings_in
from tokenmill.settings.source import Source

_KEY_VERSION = (1, 1)  # raising it has every part built again; `building/stale.py` is more sparing
_IN_KEY = (Changes.TOKENS, Changes.CHATS, Changes.BAD_RECORDS)
# These have fixed places in the key, or reach it through the tokenizer's fingerprint.
_PLACED = {
    "tokenizer", "chat_template", "add_token", "date", "shard_tokens", "bos", "eos", "bos_token",
    "eos_token",
}  # fmt: skip


def settings_key(
    build: BuildSettings,
    source: Source,
    tokenizer_fingerprint: str,
    date: str | None,
    changes: Collection[Changes] = _IN_KEY,
) -> str:
    """Of the settings that are declared with one of `changes`."""
    framing = (build.bos, build.eos, build.bos_token, build.eos_token)
    shared: list[Any] = [*_KEY_VERSION, tokenizer_fingerprint, date, build.shard_tokens, framing]
    others = {k: v for k, v in changed_of(build, changes).items() if k not in _PLACED}
    if others:
        shared.append(others)
    return fingerprint([shared, changed_of(source, changes)])


def changed_of(values: BuildSettings | Source, changes: Collection[Changes]) -> dict[str, Any]:
    declared = settings_in(type(values))
    return {k: v for k, v in changed(values).items() if declared[k].setting.changes in changes}
