"""Keeps validation and test files out of the training data, going by their names.

    train.jsonl  dev.jsonl  test.jsonl      every file has a split, so only train.jsonl is read
    train/0.jsonl  test/0.jsonl             likewise
    test-0.jsonl  test-1.jsonl              nothing is for training, so these are what was meant
    wiki.jsonl  test.jsonl                  refused, as test.jsonl may or may not be held out
    train/0.jsonl  train/turing-test.jsonl  refused, as the folder and the file's name disagree
    a_train.jsonl  unit_test_qa.jsonl       refused, as `test` may be a word like any other
    intro.md  testing.md                    documents that happen to have such a word in their names

Only the part of a path below the folder that the user gave counts. The words are those that
`datasets` takes for the names of splits, and a few more that count only in the place of `train`.
"""

import logging
import os
import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from tokenmill import fs
from tokenmill.base.errors import TokenmillError, plural
from tokenmill.inputs.files import split_extension

_SPLIT = "train(?:ing)?|val|valid|validation|dev|test(?:ing)?|eval|evaluation|h[eo]ld-?out"
_WORD = re.compile(rf"(?i)(?<![^\W_])({_SPLIT})(?:set)?\d*(?![^\W_])")
_RARE_WORD = re.compile(
    r"(?i)(?<![^\W_])(validate|validating|development|devtest|evals|tests|test[ab])(?![^\W\d_])"
)
"""Words that name a split only beside a training file, as `software_development` does not."""
_BARE = re.compile(r"(?i)(train|val|valid|validation|dev|test|eval)([\W_]?(set|data|\d+))?")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NUMBERING = re.compile(r"(?i)([\W_\d]|of|part|shard|set|data)*")


class _Split(NamedTuple):
    is_train: bool
    is_plain: bool
    """Whether the word ends the name, as in `c4-test.00001` and unlike in `test-match`."""
    prefix: str
    """The part of the path before the word, which the splits of one dataset have in common."""
    is_mixed: bool
    """Whether the name has words of both kinds, as `training_data_val` does."""


def training_files(names: Collection[str], path: str) -> set[str]:
    """Return which of the files below the folder or glob `path` to read. Raises if unclear."""
    train, held_out, others = _by_split(names)
    if not held_out or not (train or others):
        return set(names)
    disputed = [name for name in held_out if _is_disputed(name)]
    if not (disputed or others):
        prefixes = _prefixes(train)
        disputed = [n for n, s in held_out.items() if not (s.is_plain or s.prefix in prefixes)]
    if disputed:
        raise _refusal(f"Input {fs.first_few_names([path])} holds", disputed)
    if not others:
        logging.getLogger("tokenmill").info(
            "Reading the training files of %s, and not its %s. --split all reads those too.",
            *(fs.first_few_names([path]), plural(len(held_out), "validation or test file")),
        )
        return set(train)
    if _has_counterpart(held_out, others):
        is_doubtful = True
    elif all(map(_is_document, held_out)):  # a title may have any word in it
        is_doubtful = bool(train) and len(train) + len(held_out) > len(others)
    else:
        is_doubtful = bool(train) or any(split.is_plain for split in held_out.values())
    if is_doubtful:
        raise _refusal(f"Input {fs.first_few_names([path])} holds", held_out)
    return set(names)


def check_named_together(paths: Sequence[str]) -> None:
    """Refuse a list of paths that has both training and held-out data.

    A shell makes such a list from `data/*`, so the user may not have meant to name them all.
    """
    if len(paths) < 2:
        return
    shown = [fs.redact_url(path).rstrip("/") for path in paths]
    start = os.path.commonprefix(shown).rfind("/") + 1
    # A folder far above a file, such as /home/dev, counts only if it lies beside one for training.
    for is_whole_path in (False, True):
        by_name = {"/".join(p[start:].split("/")[0 if is_whole_path else -2 :]): p for p in shown}
        train, held_out, others = _by_split(by_name)
        are_titles = all(map(_is_document, held_out)) and len(train) + len(held_out) <= len(others)
        if is_whole_path:
            is_mixture = bool(_prefixes(train) & _prefixes(held_out))
        else:
            is_mixture = bool(
                train or (others and any(map(_BARE.fullmatch, map(stem_of, held_out))))
            )
        if (held_out and is_mixture and not are_titles) or _has_counterpart(held_out, others):
            raise _refusal("The inputs include", [by_name[name] for name in held_out])


def is_held_out(name: str) -> bool:
    """Tell whether a file's name, taken alone, plainly says that it is not for training."""
    split = _split_of(name)
    return split is not None and split.is_plain and not split.is_train


def _refusal(subject: str, held_out: Collection[str]) -> TokenmillError:
    names = fs.first_few_names(sorted(held_out))
    return TokenmillError(
        f"{subject} what looks like validation or test data ({names}), which would be trained on. "
        "Name only the files to train on, or pass --split all to read every file."
    )


def _by_split(names: Collection[str]) -> tuple[dict[str, _Split], dict[str, _Split], list[str]]:
    """Divide names into those for training, those that are held out, and those with no split."""
    splits = {name: split for name in names if (split := _split_of(name))}
    prefixes = {split.prefix for split in splits.values() if split.is_train}
    for name in filter(_RARE_WORD.search, names if prefixes else ()):
        split = _split_of(_RARE_WORD.sub("test", name))
        if split and split.is_plain and split.prefix in prefixes:
            splits[name] = split
    others = [name for name in names if name not in splits]
    train = {name: split for name, split in splits.items() if split.is_train}
    held_out = {name: split for name, split in splits.items() if not split.is_train}
    if not (train or others):  # `train-dev` is for training if nothing else is
        train = {name: held_out.pop(name) for name, split in splits.items() if split.is_mixed}
    elif not all(split.is_mixed for split in train.values()):
        prefixes = _prefixes(held_out)  # `test_not_in_train` is in doubt beside `train`
        for name in [n for n, s in train.items() if s.is_mixed and s.prefix not in prefixes]:
            held_out[name] = train.pop(name)._replace(is_plain=False)
    return train, held_out, others


def _prefixes(splits: Mapping[str, _Split]) -> set[str]:
    return {split.prefix for split in splits.values()}


def _is_disputed(name: str) -> bool:
    """Tell whether a held-out file lies in a folder named `train`, and has more to its name."""
    folders = name.split("/")[:-1]
    is_in_train = any(_BARE.fullmatch(f) and f.lower().startswith("train") for f in folders[-1:])
    return is_in_train and not _BARE.fullmatch(stem_of(name))


def _is_document(name: str) -> bool:
    """Tell whether a file is a text whose name may be a title, which `test.txt` is not."""
    is_split = name.lower().endswith(".txt") and _BARE.fullmatch(stem_of(name))
    return split_extension(name)[0] in ("text", "notebook") and not is_split


def stem_of(name: str) -> str:
    """Return a file's own name, without the extensions of its format and compression."""
    stem = name.rpartition("/")[2]
    for _ in filter(None, split_extension(stem)):
        stem = stem.rpartition(".")[0]
    return stem


def _has_counterpart(held_out: Collection[str], others: Collection[str]) -> bool:
    """Tell whether a name without its split is another file's, as for `test_sft` and `sft`.

    Among documents, only plain text files whose own names have the word count.
    """
    stems = set(map(stem_of, others if held_out else ()))
    return any(
        _WORD.sub("", stem_of(name)).strip("_-. ") in stems
        for name in held_out
        if not _is_document(name) or (".txt" in name.lower() and _WORD.search(stem_of(name)))
    )


def _split_of(name: str) -> _Split | None:
    """Return the split that a file's name or one of its folders gives.

    A plain word beats any other. Among equals the innermost wins, as in `train/valid.jsonl`, except
    for a document such as `train/turing-test.txt`, whose name is a title.
    """
    name = _CAMEL_HUMP.sub("_", name)
    if not _WORD.search(name):
        return None
    parts = [*name.split("/")[:-1], stem_of(name)]
    depths = range(len(parts)) if _is_document(name) else reversed(range(len(parts)))
    splits = (_split_in("/".join(parts[: depth + 1])) for depth in depths)
    return max(filter(None, splits), key=lambda split: split.is_plain, default=None)


@lru_cache(maxsize=1024)
def _split_in(path: str) -> _Split | None:
    """Return the split in the last part of a path. The last word wins, as in `train_eval`."""
    words = list(_WORD.finditer(path, path.rfind("/") + 1))
    if not words:
        return None
    are_train = [word[1].lower().startswith("train") for word in words]
    is_plain = _NUMBERING.fullmatch(path, words[-1].end()) is not None
    return _Split(are_train[-1], is_plain, path[: words[-1].start()], len(set(are_train)) > 1)
