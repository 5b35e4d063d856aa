"""Training a tokenizer on any input that a build reads."""

import logging
import os
import tempfile
from collections.abc import Mapping
from typing import Any

import xxhash

from tokenmill import accounts, fs
from tokenmill.building.corpus_inputs import (
    CorpusInputs,
    warn_of_unapplied_filters,
    with_paths_for_corpora,
)
from tokenmill.errors import TokenmillError
from tokenmill.settings.build import NO_DATE
from tokenmill.settings.inputs import Inputs
from tokenmill.settings.recipe import resolve
from tokenmill.settings.setting import flag, only, settings_in, with_parameters_of
from tokenmill.settings.training import TrainingCall, TrainingSettings
from tokenmill.tokenizer.load import load_tokenizer
from tokenmill.tokenizer.spec import JSON_FILE, TokenizerSpec
from tokenmill.tokenizer.tokenizer import Tokenizer
from tokenmill.tokenizer.vocabularies import byte_level_bpe
from tokenmill.training.kinds import KINDS, Kind, Settings
from tokenmill.training.output import Output
from tokenmill.training.sample import Sample, draw

log = logging.getLogger("tokenmill")
MAX_SIZE = 1 << 24
_HELD_OUT_BYTES = 250_000
_HOLD_OUT_FROM = 100_000  # less text than this is all trained on


@with_parameters_of(TrainingCall)
def train_tokenizer(
    sources: Inputs,
    output: str | os.PathLike[str],
    kind: str = "wordpiece",
    size: int | None = None,
    *,
    progress: bool = False,
    **options: Any,
) -> Tokenizer:
    """Train a tokenizer into the folder `output`, or into one file if it ends in `.json`.

    It reads whatever `build` reads, and takes the settings of a `Source` too.

        tokenizer = tokenmill.train_tokenizer("books/", "tok", kind="bpe", size=32_000)
    """
    run_training(sources, options | {"output": output, "kind": kind, "size": size}, progress)
    return load_tokenizer(output)


def run_training(inputs: Inputs, given: Mapping[str, Any], progress: bool | str) -> dict[str, Any]:
    """Returns the summary."""
    own = settings_in(TrainingSettings)
    request = TrainingSettings(**only(TrainingSettings, given))
    others = {key: value for key, value in given.items() if key not in own}
    sources, _ = resolve(with_paths_for_corpora(inputs), others, also=own)
    kind = KINDS[request.kind]
    named: dict[str, Any] = dict(kind.named)
    if request.chat_template is not None:
        from tokenmill.chat.templates import read_template

        named["chat_template"] = read_template(request.chat_template)
    settings = _settings(request, kind, named)
    output = Output(fs.location(request.output))
    if output.is_file and request.chat_template is not None:
        raise TokenmillError(
            "One .json file cannot hold a chat template. Make the output a folder."
        )
    budget = kind.sample_bytes if request.sample_bytes is None else request.sample_bytes

    with tempfile.TemporaryDirectory(prefix="tokenmill-") as scratch:
        corpora = CorpusInputs(sources, scratch)
        warn_of_unapplied_filters(corpora.sources)
        corpora.keep_about(max(budget, 25 << 20), request.seed)  # tokens, of about 4 bytes each
        corpora.write()
        sample = draw(
            corpora.sources, budget, request.seed, progress, output.path, bool(output.record)
        )
    if not sample.pieces:
        raise TokenmillError(accounts.explain_nothing(sample.counts))
    accounts.log_warnings(sample.counts)
    digest = xxhash.xxh3_128(repr((request.kind, settings, named)).encode())
    training, held_out = _split(sample)
    for piece in training:
        digest.update(piece)
        digest.update(b"\xff")
    read = {
        "records": sample.counts.records,
        "left_out": sample.counts.left_out,
        "text_bytes": sample.text_bytes,
    }
    if not request.retrain and output.holds(digest.hexdigest()):
        return output.record | read | {"reused": True}

    used = sum(map(len, training))
    log.info(
        "Training %s with %s entries on %.1f MB",
        request.kind,
        f"{settings.size:,}",
        used / 1e6,
    )
    files = kind.train(training, settings)
    tokenizer = TokenizerSpec(output.path, JSON_FILE, files[JSON_FILE], named)
    judged = held_out or training
    tokens = sum(len(tokenizer.encode(piece.decode())) for piece in judged)
    record = {
        "key": digest.hexdigest(),
        "kind": request.kind,
        "size": tokenizer.vocab_size,
        "named": kind.named,
        "trained_bytes": used,
        "held_out_bytes": sum(map(len, held_out)),
        "bytes_per_token": round(sum(map(len, judged)) / max(tokens, 1), 3),
    }
    output.write(files | tokenizer.side_files(), record)
    return record | read | {"reused": False}


def _settings(request: TrainingSettings, kind: Kind, named: Mapping[str, Any]) -> Settings:
    for option in ("min_frequency", "lowercase", "add_prefix_space"):
        if getattr(request, option) and option not in kind.options:
            name = "--uncased" if option == "lowercase" else flag(option)
            raise TokenmillError(f"{name} does not apply to the kind {request.kind}.")
    size = kind.size if request.size is None else request.size
    if size > MAX_SIZE:
        raise TokenmillError(f"--size can be at most {MAX_SIZE:,}.")
    asked = (
        [request.special_tokens]
        if isinstance(request.special_tokens, str)
        else request.special_tokens
    )
    if not all(isinstance(token, str) and token.strip() for token in asked):
        raise TokenmillError("A --special-token cannot be blank.")
    special = [*kind.named.values(), *asked]
    if "chat_template" in named:
        from tokenmill.chat.templates import missing_markers

        bare = byte_level_bpe({}, [])
        bare.add_special_tokens(special)
        special += missing_markers(
            TokenizerSpec("the new one", JSON_FILE, bare.to_str().encode(), named), NO_DATE
        )
    lowercase = kind is KINDS["wordpiece"] if request.lowercase is None else request.lowercase
    return Settings(
        size,
        tuple(dict.fromkeys(special)),
        request.min_frequency or 0,
        lowercase,
        bool(request.add_prefix_space),
    )


def _split(sample: Sample) -> tuple[list[bytes], list[bytes]]:
    """The pieces to train on, and about a hundredth to judge the result by."""
    pieces = sample.pieces
    total = sum(map(len, sample.pieces))
    if total < _HOLD_OUT_FROM:
        return pieces, []
    count = max(1, len(pieces) * min(_HELD_OUT_BYTES, total // 100) // total)
    held = set(sorted(range(len(pieces)), key=sample.ranks.__getitem__)[:count])
    return [p for i, p in enumerate(pieces) if i not in held], [pieces[i] for i in sorted(held)]
