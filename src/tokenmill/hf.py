"""For code built on Hugging Face `datasets`."""

import datetime
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenmill.errors import BadRecord, LeftOut, TokenmillError, check_choice, require
from tokenmill.packing.planner import plan_rows
from tokenmill.render.content import Contents
from tokenmill.sources.datasets import loading
from tokenmill.sources.source import Source
from tokenmill.sources.streams import ColumnarRecord
from tokenmill.tokenizer.load import read_tokenizer
from tokenmill.tokenizer.tokenizer import Tokenizer
from tokenmill.tokens import Text, offsets_of

if TYPE_CHECKING:
    from datasets import Dataset


def tokenize(
    examples: Mapping[str, Sequence[str]],
    tokenizer: Any,
    seq_len: int = 2048,
    ctx_len: int | None = None,
    return_offsets: bool = False,
) -> dict[str, list[list[int]]]:
    """Pack a batch's `text` into rows of exactly `seq_len`, for `Dataset.map(batched=True)`.

    Ids are `tokenizer(text)["input_ids"]`: control tokens are parsed and no EOS is added.
    **Each batch's tail is dropped**, as a batch cannot pass tokens to the next; `build` loses none.
    Give `map` a `remove_columns`, since the number of rows changes.
    """
    if "text" not in examples or isinstance(examples["text"], str):
        raise TokenmillError("tokenize needs a batch with a `text` column: use map(batched=True).")
    documents = _ids_of(list(examples["text"]), tokenizer)
    plan = plan_rows([len(ids) for ids in documents], seq_len, "concat", ctx_len, tail="drop")
    flat = [id_ for ids in documents for id_ in ids]
    rows = {"input_ids": [flat[i * seq_len : (i + 1) * seq_len] for i in range(len(plan))]}
    if return_offsets:
        counts, _, _, lengths = plan.segments(np.arange(len(plan)))
        bounds = offsets_of(counts)
        rows["offsets"] = [
            offsets_of(lengths[bounds[i] : bounds[i + 1]]).tolist() for i in range(len(plan))
        ]
    return rows


def _ids_of(texts: list[str], tokenizer: Any) -> list[list[int]]:
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise TokenmillError(f"`text` is {text!r} in row {row} of the batch, not a string.")
    if callable(tokenizer):
        return (
            list(tokenizer(texts, return_attention_mask=False, verbose=False)["input_ids"])
            if texts
            else []
        )
    ours = _loaded(tokenizer)
    prefix, suffix = ours.reference.prefix, ours.reference.suffix
    return [[*prefix, *ours.encode(text, control_tokens="parse"), *suffix] for text in texts]


_last: list[Any] = []


def _loaded(tokenizer: Any) -> Tokenizer:
    """`map` calls once a batch, and loading takes longer than a batch does."""
    ours = read_tokenizer(tokenizer)
    if not _last or _last[0].fingerprint != ours.fingerprint:
        _last[:] = [ours]
    cached: Tokenizer = _last[0]
    return cached


def load_text_dataset(
    tokenizer: Any,
    kind: str = "base",
    path: str = "",
    name: str | None = None,
    data_dir: str | None = None,
    data_files: str | Sequence[str] | Mapping[str, Any] | None = None,
    keep_in_memory: bool = False,
    revision: str | None = None,
    split: str = "train",
    num_proc: int | None = None,
    format: str | Callable[[Any], str] = "{text}",
    placeholder: str = "[NONE]",
) -> "Dataset":
    """Load a dataset, and set `text` to each formatted row plus one EOS.

    Every row and column is kept, so an empty row becomes `placeholder`.
    """
    check_choice("kind", kind, ("base",))
    contents = Contents(Source(path, template=format, placeholder=placeholder))
    ours = read_tokenizer(tokenizer)
    if ours.eos_id is None:
        raise TokenmillError(f"Tokenizer {ours.name} names no EOS token. Set its `eos_token`.")
    eos = ours.spelling(ours.eos_id)
    adds_its_own = bool(ours.reference.suffix)

    def text_of(row: Mapping[str, Any]) -> str:
        content, _ = contents.of(row)
        assert isinstance(content, Text)  # a source with a template holds no chats
        text = content.string.removesuffix(eos)
        return text if adds_its_own else text + eos

    dataset = _load(path, name, data_dir, data_files, keep_in_memory, revision, split, num_proc)
    return _with_text(dataset, text_of, keep_in_memory, num_proc)


def load_chat_dataset(
    tokenizer: Any,
    kind: str = "instruct",
    path: str = "",
    name: str | None = None,
    data_dir: str | None = None,
    data_files: str | Sequence[str] | Mapping[str, Any] | None = None,
    keep_in_memory: bool = False,
    revision: str | None = None,
    split: str = "train",
    num_proc: int | None = None,
    field: str | None = None,
    transform: Callable[[Any], Any] | None = None,
) -> "Dataset":
    """Load a dataset of conversations, and set `text` to each one's rendering.

    `field` is the column that holds the messages, and `transform` a function over that column, or
    over the whole row. EOS is added only where the template gives no terminator. A BOS or EOS that
    `tokenizer(text)` adds by itself is left out of `text`, so that the ids have one.
    """
    from tokenmill.render.chat.templates import ChatFormats

    check_choice("kind", kind, ("instruct",))
    contents = Contents(Source(path, field=field, transform=transform))
    ours, today = read_tokenizer(tokenizer), datetime.date.today().isoformat()
    eos = ours.named_spellings.get("eos_token", "")
    prefix, suffix = (
        "".join(map(ours.spelling, ids)) for ids in (ours.reference.prefix, ours.reference.suffix)
    )
    formats = ChatFormats(ours, {}, today)

    def text_of(row: Mapping[str, Any]) -> str:
        content, dialect = contents.of(ColumnarRecord(row))
        if dialect == "text":
            raise BadRecord(
                "invalid_chat", "it holds no conversation. Name the column with `field`"
            )
        if isinstance(content, Text):
            text = content.string.removesuffix(eos) + eos
        else:
            text = formats.of(content).as_printed(content, eos)
        return text.removeprefix(prefix).removesuffix(suffix)

    dataset = _load(path, name, data_dir, data_files, keep_in_memory, revision, split, num_proc)
    return _with_text(dataset, text_of, keep_in_memory, num_proc)


def _load(
    path: str,
    name: str | None,
    data_dir: str | None,
    data_files: Any,
    keep_in_memory: bool,
    revision: str | None,
    split: str,
    num_proc: int | None,
) -> "Dataset":
    datasets = require("datasets", "datasets")
    if not path:
        raise TokenmillError("Give `path`: a dataset's id, its folder, or a loader such as 'json'.")
    with loading(path):
        return datasets.load_dataset(
            os.fspath(path).removeprefix("hf:"),
            name=name,
            data_dir=data_dir,
            data_files=data_files,
            keep_in_memory=keep_in_memory,
            revision=revision,
            split=split,
            num_proc=num_proc,
        )


def _with_text(
    dataset: "Dataset",
    text_of: Callable[[Mapping[str, Any]], str],
    keep_in_memory: bool,
    num_proc: int | None,
) -> "Dataset":
    import datasets

    def add(row: Mapping[str, Any], index: int) -> dict[str, str]:
        try:
            return {"text": text_of(dict(row))}
        except (BadRecord, LeftOut) as problem:
            why = problem.args[-1].replace("_", " ") if len(problem.args) == 1 else problem.args[-1]
            raise TokenmillError(f"Row {index} of the dataset: {why}.") from problem.__cause__

    features = datasets.Features({**dataset.features, "text": datasets.Value("string")})
    return dataset.map(
        add, with_indices=True, features=features, keep_in_memory=keep_in_memory, num_proc=num_proc
    )
