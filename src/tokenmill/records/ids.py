"""Records that hold ids in place of text: those of token files, and `input_ids` columns.

The ids are stored as they are. Only padding goes, and a packed row becomes its documents again:

    input_ids       5 6 2 7 2 0         gives   5 6 2,  with the mask 0 1 1
    labels          - 6 2 - - -                 7 2,    with the mask 0 0
    position_ids    0 1 2 0 1 0
    attention_mask  1 1 1 1 1 0
"""

import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tokenmill.base.errors import BadRecord, LeftOut, TokenmillError
from tokenmill.base.tokens import Encoded, Ints, Mask, offsets_of
from tokenmill.inputs.token_files import (
    ID_COLUMNS,
    MASK_COLUMNS,
    TokenRecord,
    Vocabulary,
    needs_text,
)
from tokenmill.records import dialects, fields, values
from tokenmill.records.spellings import ANY_KEY
from tokenmill.settings.setting import flag, non_default_settings
from tokenmill.settings.source import Source, was_given

_IGNORED = -100
_MASKS = tuple(name for name in MASK_COLUMNS if name != "labels")
_MAY_BE_MASK = re.compile("(?i)mask|label")
_NOT_LOSS_MASKS = ("attention_mask", "special_tokens_mask")
_OF_TEXT = frozenset(("chosen", *dialects.COLUMNS))
_NEED_TEXT = (
    "template", "transform", "user", "system", "chunk_tokens", "train_on", "per_turn",
    "mask_reasoning", "chat_tokens", "tool_result_tokens", "prompts_only", "label_field",
    "edits", "cut_repeats", "group_by", "fim",
)  # fmt: skip


def asks_for_ids(source: Source) -> bool:
    return source.dialect == "tokens" or (source.field == "input_ids" and not source.transform)


def looks_for_ids(source: Source) -> bool:
    """Tell whether a source leaves it to each record's columns whether it is read as ids."""
    reads_text = source.field or source.template or source.transform or source.user
    return not (reads_text or source.dialect or "input_ids" in source.ignore_keys)


def settings_that_need_text(source: Source) -> list[str]:
    given = non_default_settings(source)
    if not was_given(source, "chat_tokens"):  # then it is a recipe's seq_len
        given.pop("chat_tokens", None)
    return [name for name in _NEED_TEXT if name in given]


class IdsReader:
    """Recognises records that hold ids, and turns each into its documents."""

    def __init__(self, source: Source, vocabulary: Vocabulary | None, notes: Counter[str]) -> None:
        """A command that needs text gives no `vocabulary`, and records of ids are then an error."""
        self._vocabulary = vocabulary
        self._notes = notes
        self._is_asked_for = asks_for_ids(source)
        self._field = source.field or "input_ids"
        self._masks = (*_MASKS, *source.train_keys)
        self._ignored = {key.casefold() for key in source.ignore_keys}
        self._needing_text = settings_that_need_text(source)
        self._goes_by_shape = looks_for_ids(source)
        self._refuses_masks = not (ANY_KEY in self._ignored or source.prompts_only)

    def takes(self, record: Any) -> bool:
        """Tell whether to read a record as ids. One that also has text is not, unless asked.

        Raises BadRecord if the ids have a loss mask, which reading the text would lose.
        """
        if self._is_asked_for or type(record) is TokenRecord:
            return True
        if not (self._goes_by_shape and isinstance(record, dict) and "input_ids" in record):
            return False
        record = values.lowercased(record)
        if not values.is_given(record["input_ids"]) and not _OF_TEXT.isdisjoint(record):
            return False
        texts = [key for key in _OF_TEXT if _has_words(record.get(key))]
        if texts and self._vocabulary and self._refuses_masks:
            _refuse_unread_mask(record, texts == ["text"], self._masks, self._ignored)
        return not texts

    def documents(self, record: Any) -> list[Encoded]:
        """Return a record's documents. Raises LeftOut or BadRecord."""
        vocabulary = self._vocabulary
        if vocabulary is None:
            raise needs_text()
        if self._needing_text:
            raise TokenmillError(
                f"{flag(self._needing_text[0])} needs text, and these records hold ids. Build them "
                "without it. Those with no loss mask can then be built again with it, from that "
                "corpus."
            )
        name = "input_ids" if type(record) is TokenRecord else self._field
        ids = _numbers(fields.get(record, name, "--field"), name)
        if type(record) is TokenRecord and len(record) == 1:
            found = [Encoded(ids)] if len(ids) else []
        else:
            beside = (
                fields.get(record, name.rpartition(".")[0], "--field")
                if name not in record and "." in name
                else record
            )
            beside = values.lowercased(beside) if isinstance(beside, Mapping) else {}
            beside = {
                key: value
                for key, value in beside.items()
                if str(key).casefold() not in self._ignored
            }
            _check_masks_are_known(beside, len(ids), self._masks)
            found = _documents_in(beside, ids, self._masks)
        if not found:
            raise LeftOut("empty")
        for document in found:
            _check_range(document.ids, vocabulary.size)
        self._notes["read_as_tokens"] += 1
        self._notes["no_start"] += type(record) is TokenRecord and record.lacks_start
        if vocabulary.expects_eos:
            texts = (document.ids for document in found if document.mask is None)
            self._notes["no_eos"] += sum(
                int(ids[-1]) != vocabulary.eos and int(ids[0]) != vocabulary.bos for ids in texts
            )
        return found


def _has_words(value: Any) -> bool:
    return values.is_given(value) and not (isinstance(value, str) and value.isspace())


def _refuse_unread_mask(
    record: Mapping[str, Any], is_plain_text: bool, masks: Sequence[str], ignored: set[str]
) -> None:
    """Refuse a record that has ids with a loss mask, and also the text or messages."""
    ids = values.maybe_json(record["input_ids"])
    for key, value in record.items():
        if key in _NOT_LOSS_MASKS or str(key).casefold() in ignored:
            continue
        if key not in masks and not _MAY_BE_MASK.search(str(key)):
            continue
        mask = values.maybe_json(value)
        if isinstance(mask, list) and isinstance(ids, list) and len(mask) == len(ids):
            what = "text" if is_plain_text else "messages"
            choice = "--dialect text" if is_plain_text else "--ignore-key input_ids"
            raise BadRecord(
                "unread_key",
                f"it has `input_ids` and `{key}` beside its {what}. To store those ids with that "
                f"mask, pass --dialect tokens. To tokenize the {what} and do without the mask, "
                f"pass {choice}",
            )


def _numbers(value: Any, name: str, length: int | None = None) -> Ints:
    try:
        numbers = np.asarray(values.maybe_json(value) if isinstance(value, str) else value)
    except ValueError:
        numbers = np.array(None)
    if value is None and length is None:
        return np.arange(0)
    if numbers.dtype.kind == "f" and length is not None and np.isin(numbers, (0, 1)).all():
        numbers = numbers.astype(np.int64)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iub"):
        raise BadRecord("wrong_type", f"`{name}` is not a list of whole numbers")
    if length not in (None, len(numbers)):
        raise BadRecord("invalid_ids", f"`{name}` has {len(numbers):,} values for {length:,} ids")
    return numbers


def _check_masks_are_known(record: Mapping[str, Any], length: int, masks: Sequence[str]) -> None:
    """Refuse a list that may be a loss mask, as every id would be trained without it."""
    known = {key.casefold() for key in (*ID_COLUMNS, *masks, "special_tokens_mask")}
    for key, value in record.items():
        is_unknown = str(key).casefold() not in known and _MAY_BE_MASK.search(str(key))
        if is_unknown and isinstance(value, list) and len(value) == length:
            name = shlex.quote(str(key))
            raise BadRecord(
                "invalid_ids",
                f"its `{key}` may be a loss mask. If its 0, false or -100 marks the ids that are "
                f"not trained, pass --train-key {name}; otherwise --ignore-key {name}",
            )


def _check_range(ids: Ints, size: int) -> None:
    if ids.max() >= size or (ids.dtype.kind == "i" and ids.min() < 0):
        wrong = ids[(ids >= size) | (ids < 0)][0]
        raise BadRecord(
            "invalid_ids",
            f"it has the id {wrong}, and the tokenizer has only {size:,}. Check that --tokenizer "
            "is the one that made these ids",
        )


def _documents_in(record: Mapping[str, Any], ids: Ints, masks: Sequence[str]) -> list[Encoded]:
    columns = {
        name: _numbers(record[name], name, len(ids))
        for name in ("labels", "attention_mask", "position_ids", *masks)
        if record.get(name) is not None and not isinstance(record[name], int | float)
    }
    is_real = columns["attention_mask"] != 0 if "attention_mask" in columns else None
    trained = _trained(ids, columns, is_real, masks)
    bounds = _bounds(record, columns, len(ids))
    # Padding with no mask of its own is one id, never trained, from a boundary to the end.
    content = np.flatnonzero(trained | (ids != ids[-1:]))
    padding_from = content[-1] + 1 if len(content) else 1
    documents = []
    for start, end in pairwise(bounds):
        if start < padding_from and (is_real is None or is_real[start]):
            mask = trained[start:end]
            # Nothing predicts a first token, so text has no label there.
            documents.append(Encoded(ids[start:end], None if mask[1:].all() else mask))
    if documents and not trained.any():
        raise LeftOut("nothing_to_train")
    return documents


def _trained(
    ids: Ints, columns: Mapping[str, Ints], is_real: Mask | None, masks: Sequence[str]
) -> Mask:
    trained = np.ones(len(ids), bool) if is_real is None else is_real.copy()
    if "labels" in columns:
        trained &= columns["labels"] != _IGNORED
        if (columns["labels"] != ids)[trained].any():
            raise BadRecord(
                "invalid_ids",
                "its `labels` are not its ids or -100, and may be shifted or of another text",
            )
    for name in (name for name in masks if name in columns):
        mask = columns[name]
        trained &= mask != (_IGNORED if (mask == _IGNORED).any() else 0)
    return trained


def _bounds(record: Mapping[str, Any], columns: Mapping[str, Ints], length: int) -> list[int]:
    """Return where each document or padding starts.

    axolotl marks that by numbering a row's documents in `attention_mask`.
    """
    bounds = {0, length}
    if record.get("seq_lengths") is not None:
        lengths = _numbers(record["seq_lengths"], "seq_lengths")
        places = np.arange(length)
        if "attention_mask" in columns and lengths.sum() != length:  # they leave out the padding
            places = np.flatnonzero(columns["attention_mask"])
        if lengths.sum() != len(places) or (lengths < 0).any():
            raise BadRecord("invalid_ids", f"its `seq_lengths` do not add up to its {length:,} ids")
        bounds.update(np.append(places, length)[offsets_of(lengths)].tolist())
    if "position_ids" in columns:
        bounds.update(np.flatnonzero(columns["position_ids"] == 0).tolist())
    if "attention_mask" in columns:
        bounds.update((np.flatnonzero(np.diff(columns["attention_mask"])) + 1).tolist())
    return sorted(bounds)
