"""From a name, a path or a live object to a Tokenizer. Nothing in a repository is executed."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenmill.errors import TokenmillError
from tokenmill.tokenizer.spec import (
    CONFIG_FILE,
    JSON_FILE,
    MODEL_FILE,
    NAMED_TOKENS,
    TEMPLATE_FILE,
    TokenizerSpec,
)
from tokenmill.tokenizer.tokenizer import Tokenizer, spec_of
from tokenmill.tokenizer.vocabularies import from_vocab_files

TRAINING_KEY = "tokenmill"
"""Kept in the `decoder` object, where `tokenizers` allows a key that it does not know."""
_MODEL_NAMES = (MODEL_FILE, "spiece.model", "sentencepiece.bpe.model", "sentencepiece.model")
_CONFIGS = ("config.json", "special_tokens_map.json", CONFIG_FILE, "chat_template.json")
_SIDE_FILES = (*_CONFIGS, TEMPLATE_FILE, "additional_chat_templates/*.jinja")
_OTHER_VOCABULARIES = (*_MODEL_NAMES, "vocab.txt", "vocab.json", "merges.txt")


def load_tokenizer(name: str | os.PathLike[str] | Any) -> Tokenizer:
    """Load a hub id, a folder, a `tokenizer.json`, a SentencePiece `.model` or a live tokenizer.

    A live `tokenizers` or `transformers` object is copied and never changed.
    """
    return Tokenizer(read_tokenizer(name).loaded())


def read_tokenizer(name: str | os.PathLike[str] | Any) -> TokenizerSpec:
    """As `load_tokenizer`, without the second or so that parsing a large vocabulary takes."""
    if isinstance(name, Tokenizer):
        return spec_of(name)
    if not isinstance(name, str | os.PathLike):
        return _from_object(name)
    name = os.fspath(name)
    path = Path(name).expanduser()
    if path.is_dir():
        return _from_folder(name, path)
    if path.is_file():
        return _from_file(name, path)
    if path.suffix in (".json", ".model", ".txt") or not re.fullmatch(
        r"(\w[\w.-]*/)?\w[\w.-]*", name
    ):
        raise TokenmillError(f"Tokenizer {name} does not exist. Check --tokenizer.")
    return _from_folder(name, _download(name))


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    was_quiet = are_progress_bars_disabled()
    if not was_quiet:
        disable_progress_bars()
    try:
        folder = Path(snapshot_download(name, allow_patterns=[JSON_FILE, *_SIDE_FILES]))
        if not (folder / JSON_FILE).exists():
            snapshot_download(name, allow_patterns=list(_OTHER_VOCABULARIES))
    except Exception as error:  # the hub client's errors share no base class
        cause = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
        raise TokenmillError(
            f"Tokenizer {name} is not a file or folder here, and the hub did not give it "
            f"({cause}). Check --tokenizer; for a gated model, run `hf auth login`."
        ) from None
    finally:
        if not was_quiet:
            enable_progress_bars()
    return folder


def _from_folder(name: str, folder: Path) -> TokenizerSpec:
    config = _read_configs(folder)
    if (folder / JSON_FILE).is_file():
        return TokenizerSpec(name, JSON_FILE, _json_bytes(folder / JSON_FILE), _settings(config))
    models = [folder / model for model in _MODEL_NAMES if (folder / model).is_file()]
    models = models[:1] or sorted(folder.glob("*.model"))
    if len(models) > 1:
        raise TokenmillError(f"Tokenizer {name} holds several .model files. Name one of them.")
    if models:
        # The configs' ids may be a model's renumbering of the pieces, so only spellings count.
        settings = {k: v for k, v in _settings(config).items() if not isinstance(v, int)}
        return TokenizerSpec(name, MODEL_FILE, models[0].read_bytes(), settings)
    settings = _settings(config)
    return TokenizerSpec(
        name, JSON_FILE, from_vocab_files(name, folder, config | settings), settings
    )


def _from_file(name: str, path: Path) -> TokenizerSpec:
    if path.name in ("vocab.txt", "vocab.json"):
        config = _read_configs(path.parent)
        settings = _settings(config)
        data = from_vocab_files(name, path.parent, config | settings)
        return TokenizerSpec(name, JSON_FILE, data, settings)
    if path.suffix.lower() != ".json":
        return TokenizerSpec(name, MODEL_FILE, path.read_bytes(), {})
    # The configs in a folder speak of its tokenizer.json, not of any other file there.
    config = _read_configs(path.parent) if path.name == JSON_FILE else {}
    data = _json_bytes(path)
    return TokenizerSpec(
        name, JSON_FILE, data, _settings(training_record(data).get("named", {}) | config)
    )


def training_record(data: bytes) -> dict[str, Any]:
    """What tokenmill noted in a tokenizer.json that it trained, or nothing."""
    try:
        return (
            json.loads(data)["decoder"][TRAINING_KEY]
            if b'"%s": {' % TRAINING_KEY.encode() in data
            else {}
        )
    except (ValueError, LookupError, TypeError):
        return {}


def _from_object(live: Any) -> TokenizerSpec:
    name = getattr(live, "name_or_path", "") or type(live).__name__
    if hasattr(live, "serialized_model_proto"):
        return TokenizerSpec(name, MODEL_FILE, live.serialized_model_proto(), {})
    if hasattr(live, "backend_tokenizer"):
        config = {**live.special_tokens_map, "chat_template": live.chat_template}
        return TokenizerSpec(
            name, JSON_FILE, live.backend_tokenizer.to_str().encode(), _settings(config)
        )
    if hasattr(live, "to_str"):
        return TokenizerSpec(name, JSON_FILE, live.to_str().encode(), {})
    raise TokenmillError(
        f"Cannot use {type(live).__name__} as a tokenizer. Pass a hub id, a path, or an object "
        "backed by tokenizers or sentencepiece."
    )


def _json_bytes(path: Path) -> bytes:
    return path.read_bytes().removeprefix(b"\xef\xbb\xbf")


def _read_configs(folder: Path) -> dict[str, Any]:
    """The folder's config files merged, later ones winning."""
    config: dict[str, Any] = {}
    for path in filter(Path.is_file, map(folder.joinpath, _CONFIGS)):
        try:
            entries = json.loads(_json_bytes(path)).items()
            config |= {k: v for k, v in entries if v is not None}
            if path.name == CONFIG_FILE:  # its "there is none" overrules the model's config
                config |= {f"{k}_id": None for k, v in entries if v is None and k != "eos_token"}
        except (ValueError, AttributeError) as error:
            raise TokenmillError(f"{path} is not a JSON object: {error}") from None
    files = {"default": folder / TEMPLATE_FILE}
    files |= {path.stem: path for path in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    templates = {key: p.read_text("utf-8-sig") for key, p in files.items() if p.is_file()}
    if templates:
        config["chat_template"] = (
            templates["default"] if list(templates) == ["default"] else templates
        )
    return config


def _settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The part of the configs that bears on ids, in one spelling."""
    settings: dict[str, Any] = {}
    for name in NAMED_TOKENS:
        value = config.get(name, config.get(f"{name}_id"))
        if isinstance(value, list):  # a model that stops at several tokens lists its EOS first
            value = value[0] if value else None
        if isinstance(value, dict):
            value = value.get("content")
        if value is not None:
            settings[name] = value
    for name, value in config.items():  # a model's own named tokens, which its template may print
        if name.endswith("_token") and isinstance(value, str):
            settings.setdefault(name, value)
    if config.get("added_tokens_decoder"):
        settings["added_tokens_decoder"] = config["added_tokens_decoder"]
    template = config.get("chat_template")
    if isinstance(template, dict):
        template = [{"name": name, "template": text} for name, text in template.items()]
    if template:
        settings["chat_template"] = template
    return settings
