"""Merge a tokenizer folder's config files, with the precedence that transformers gives them.

A later file in this list overrides an earlier one:

1. `config.json`, the model's config, which gives `eos_token_id` and the like.
2. `chat_template.json`, which gives a template. In transformers only processors read it.
3. `tokenizer_config.json`.
4. `special_tokens_map.json` and `added_tokens.json`. These older files are ignored if
   `tokenizer_config.json` has `added_tokens_decoder`, which replaced them.
5. `chat_template.jinja`, and `additional_chat_templates/`.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenmill.base.errors import TokenmillError
from tokenmill.tokenizer.spec import CONFIG_FILE, MORE_CONTROLS, NAMED_TOKENS, TEMPLATE_FILE

Config = dict[str, Any]
_MORE_TEMPLATES = "additional_chat_templates/*.jinja"
CONFIG_FILES = (
    "config.json",
    "chat_template.json",
    CONFIG_FILE,
    "special_tokens_map.json",
    "added_tokens.json",
    TEMPLATE_FILE,
    _MORE_TEMPLATES,
)


def json_bytes(path: Path) -> bytes:
    """Read a file's bytes, without any UTF-8 byte order mark."""
    return path.read_bytes().removeprefix(b"\xef\xbb\xbf")


def _read(path: Path) -> Config:
    """Parse a config file. A missing file counts as empty."""
    if not path.is_file():
        return {}
    try:
        return dict(json.loads(json_bytes(path)).items())
    except (ValueError, AttributeError) as error:
        raise TokenmillError(f"{path} is not a JSON object: {error}") from None


def _not_null(config: Config) -> Config:
    return {key: value for key, value in config.items() if value is not None}


def read_configs(folder: Path) -> Config:
    """Merge the folder's config files into one dictionary.

    In the result, `extra_special_tokens` is always a list of spellings.
    """
    main = _read(folder / CONFIG_FILE)
    is_legacy = "added_tokens_decoder" not in main
    legacy = _read(folder / "special_tokens_map.json") if is_legacy else {}
    extra = _extra_tokens(main, legacy)
    main |= legacy
    config = _not_null(_read(folder / "config.json"))
    config |= _not_null(_read(folder / "chat_template.json"))
    config |= _not_null(main)
    # A null token in the tokenizer's config overrides the id in the model's config. EOS is the
    # exception, because a document still needs one.
    config |= {f"{key}_id": None for key in main if main[key] is None and key != "eos_token"}
    config |= extra
    if is_legacy:
        config["added_tokens"] = _legacy_added_tokens(folder / "added_tokens.json", config)
    if template := _template_files(folder):
        config["chat_template"] = template
    _check_added_tokens(config.get("added_tokens_decoder", {}), folder)
    return config


def _extra_tokens(main: Config, legacy: Config) -> Config:
    """Return config entries for the extra special tokens, from either of their two forms.

    A file's `extra_special_tokens` is a list, or a table with keys such as `image_token`. The
    result lists every spelling under `extra_special_tokens`, and keeps a table's keys too.
    """
    named: Config = {}
    listed: list[Any] = []
    for config in (main, legacy):
        extra = config.get("extra_special_tokens")
        if isinstance(extra, dict):
            named |= {name: _spelling(token) for name, token in extra.items()}
        elif isinstance(extra, list):
            listed += extra
    listed = listed or main.get("additional_special_tokens") or []
    listed = listed or legacy.get("additional_special_tokens") or []
    return named | {"extra_special_tokens": [*named.values(), *map(_spelling, listed)]}


def _spelling(token: Any) -> Any:
    """Return a token's spelling, which a config gives either bare or as `{"content": ...}`."""
    return token.get("content") if isinstance(token, dict) else token


def _legacy_added_tokens(path: Path, config: Config) -> Config:
    """Read `added_tokens.json`, and return it in the form of `added_tokens_decoder`."""
    special = [_spelling(config.get(name)) for name in NAMED_TOKENS]
    special += config["extra_special_tokens"]
    entries = {
        str(id_): {
            "content": token,
            "special": token in special,
            "normalized": token not in special,
        }
        for token, id_ in _read(path).items()
    }
    _check_added_tokens(entries, path.parent)
    return entries


def _check_added_tokens(entries: Any, folder: Path) -> None:
    is_sound = isinstance(entries, dict) and all(
        id_.isdecimal() and isinstance(entry, dict) and isinstance(entry.get("content"), str)
        for id_, entry in entries.items()
    )
    if not is_sound:
        raise TokenmillError(
            f"The added tokens in {folder} are malformed. Each needs a whole-number id and a "
            "spelling. Check tokenizer_config.json and added_tokens.json."
        )


def _template_files(folder: Path) -> str | dict[str, str]:
    """Return the default chat template if it is the only one, or else all of them by name."""
    paths = {"default": folder / TEMPLATE_FILE}
    paths |= {path.stem: path for path in sorted(folder.glob(_MORE_TEMPLATES))}
    texts = {name: path.read_text("utf-8-sig") for name, path in paths.items() if path.is_file()}
    return texts["default"] if list(texts) == ["default"] else texts


def declared_tokens(config: Config) -> Config:
    """Return the added tokens by id, from whichever file lists them."""
    return dict(config.get("added_tokens_decoder") or config.get("added_tokens") or {})


def extract_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the part of a config that affects ids, with each setting in one standard form."""
    settings: dict[str, Any] = {}
    for name in NAMED_TOKENS:
        value = config.get(name, config.get(f"{name}_id"))
        if isinstance(value, list):  # a model that stops at several tokens lists its EOS first
            value = value[0] if value else None
        if _spelling(value) is not None:
            settings[name] = _spelling(value)
    for name, value in config.items():  # a model's own named tokens, which its template may print
        if name.endswith("_token") and isinstance(_spelling(value), str):
            settings.setdefault(name, _spelling(value))
    if config.get("added_tokens_decoder"):
        settings["added_tokens_decoder"] = config["added_tokens_decoder"]
    if config.get(MORE_CONTROLS):
        settings[MORE_CONTROLS] = config[MORE_CONTROLS]
    template = config.get("chat_template")
    if isinstance(template, dict):
        template = [{"name": name, "template": text} for name, text in template.items()]
    if template:
        settings["chat_template"] = template
    return settings
