"""The few settings in which a folder's config overrules its tokenizer.json.

transformers' classes write `add_prefix_space` and `do_lower_case` into the pipeline as they load
it. A saved folder says the same in both files, but one whose config was edited does not.
"""

import json
import logging
from typing import Any

from tokenmill.tokenizer.classes import WAY_OUT, named_pipeline
from tokenmill.tokenizer.configs import Config

_BERT_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def as_config_says(name: str, data: bytes, config: Config) -> bytes:
    """The tokenizer.json that the folder's class would run. Unchanged bytes if they agree."""
    pipeline, word = named_pipeline(config)
    if pipeline is None or not (pipeline == "bert" or config.get("add_prefix_space")):
        return data
    try:
        description = json.loads(data)
        if pipeline == "bert":
            step = _step(description["normalizer"], "BertNormalizer")
            wanted = {own: config[key] for key, own in _BERT_KEYS.items() if key in config}
        else:
            step = _step(description["pre_tokenizer"], "ByteLevel")
            wanted = {"add_prefix_space": True}
    except (ValueError, LookupError, TypeError):  # loading it will say what is wrong
        return data
    if step is None or step == step | wanted:
        return data
    if pipeline not in ("bert", "gpt2", "roberta", "qwen2"):
        logging.getLogger("tokenmill").warning(
            "The config of tokenizer %s has add_prefix_space and its tokenizer.json, which is "
            "used, has not. %s may follow the config. %s",
            *(name, word, WAY_OUT),
        )
        return data
    step.update(wanted)
    return json.dumps(description, ensure_ascii=False).encode()


def _step(stage: Any, kind: str) -> dict[str, Any] | None:
    """The stage itself, or the one of that kind in its sequence."""
    steps = stage.get("pretokenizers", [stage]) if stage else []
    return next((step for step in steps if step["type"] == kind), None)
