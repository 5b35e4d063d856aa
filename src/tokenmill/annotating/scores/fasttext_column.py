"""A column of the probability that a fastText classifier gives one label, computed as in DCLM."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill import fs
from tokenmill.annotating.batches import DocumentBatch
from tokenmill.annotating.scores.column import ScoreColumn
from tokenmill.annotating.scores.fasttext_file import FastTextHeader, read_header
from tokenmill.jobs.task import Needs
from tokenmill.settings.scores import ScoreSpec

_HASH_TABLE_BYTES = 1 << 27  # what the library may allocate besides the weights


class FastTextColumn(ScoreColumn):
    def __init__(self, name: str, spec: ScoreSpec) -> None:
        super().__init__(name, spec)
        self.require_libraries("fasttext", "fasttext")
        entry = fs.stat(spec.path)
        if entry is None:
            self.fail(f"there is no file {fs.redact_url(spec.path)}.")
        if not fs.is_url(spec.path):
            self._checked_header(spec.path)
        self.needs = Needs(memory=entry.size + _HASH_TABLE_BYTES)
        self.stamp = spec.stamp()

    def _checked_header(self, path: str) -> FastTextHeader:
        try:
            with fs.failing_as("read", path):
                header = read_header(path)
        except fs.StorageError:
            raise
        except ValueError as problem:
            self.fail(f"{self.spec.shown} {problem}.")
        self.check_label(header.labels)
        return header

    @cached_property
    def _loaded(self) -> tuple[Any, bool]:
        """The model, and whether it chooses between exactly two labels."""
        import fasttext

        self.check_unchanged()
        with _local_copy(self.spec.path) as path:
            header = self._checked_header(path)
            return fasttext.load_model(path), header.sums_to_one and len(header.labels) == 2

    def values(self, batch: DocumentBatch, measure: None) -> dict[str, NDArray[Any]]:
        return {self.name: np.array([self._probability(text) for text in batch.texts()]).clip(0, 1)}

    def _probability(self, text: str) -> float:
        model, is_binary = self._loaded
        labels, probabilities = model.predict(" ".join(text.strip().splitlines()), k=-1)
        if not labels:  # the model knows none of the words, nor the end of a line
            return np.nan
        if is_binary and labels[0] != self.spec.label:
            # This is DCLM's formula. It differs from the label's own probability by 0.00002, as
            # fastText adds 0.00001 to each.
            return 1 - float(probabilities[0])
        # A hierarchical softmax leaves out the labels that are less likely than 0.00001.
        return (
            float(probabilities[labels.index(self.spec.label)])
            if self.spec.label in labels
            else 0.0
        )


@contextmanager
def _local_copy(path: str) -> Iterator[str]:
    """Yield the path, or a temporary copy of a URL, as the library reads only local files."""
    if not fs.is_url(path):
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="tokenmill-") as copy:
        with fs.open_binary(path) as remote, fs.failing_as("read", path):
            shutil.copyfileobj(remote, copy, 32 << 20)
        copy.flush()
        yield copy.name
