"""Read the labels of a fastText model from its file, and check that the file is whole.

The library can list labels only after loading gigabytes of weights. It also loads a file that was
cut short without complaint, and then gives wrong scores. `FastText::saveModel` writes, in order:

    header        a magic number, a version, and the settings of the training
    dictionary    each word and then each label: its bytes, a zero, and 9 bytes of count and type
    two matrices  each after a byte that says whether it is quantized
"""

import mmap
import re
import struct
from typing import Any, NamedTuple

_MAGIC = struct.pack("<i", 793712314)
_SUPERVISED = 3
_EXCLUSIVE_LOSSES = (1, 3)  # hierarchical softmax, and softmax
_ENTRY = rb"[^\0]*+\0.{9}"
_CENTROIDS = 256


class FastTextHeader(NamedTuple):
    labels: list[str]
    sums_to_one: bool
    """Whether the labels exclude each other. They do not if it was trained one-versus-all."""


class _Cursor:
    """A position in the file. A read past the end raises struct.error."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self.position = 0

    def read(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._data, self.position)
        self.position += struct.calcsize(f"<{layout}")
        return values

    def skip(self, count: int) -> None:
        self.read(f"{count}x")

    def skip_entries(self, count: int) -> None:
        entries = re.compile(rb"(?:%s){%d}+" % (_ENTRY, count), re.DOTALL)
        if not (match := entries.match(self._data, self.position)):
            raise struct.error
        self.position = match.end()

    def read_label(self) -> str:
        start = self.position
        self.skip_entries(1)
        return self._data[start : self.position - 10].decode(errors="replace")

    def skip_matrix(self, is_quantized: bool) -> None:
        if not is_quantized:
            rows, columns = self.read("qq")
            self.skip(4 * rows * columns)
            return
        has_norms, rows, _, code_bytes = self.read("?qqi")
        for size in (code_bytes, rows) if has_norms else (code_bytes,):
            self.skip(size)
            (dimensions,) = self.read("i12x")
            self.skip(4 * dimensions * _CENTROIDS)


def read_header(path: str) -> FastTextHeader:
    """Read a local file. Raises ValueError with words that can follow the file's name."""
    with open(path, "rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise ValueError("is not a fastText model. Give the .bin or .ftz that fastText saved")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                return _parse(_Cursor(data))
            except struct.error:
                raise ValueError("is cut short or damaged. Copy or download it again") from None


def _parse(cursor: _Cursor) -> FastTextHeader:
    loss, model = cursor.read("32xii24x")
    if model != _SUPERVISED:
        raise ValueError("holds word vectors. Give a classifier, which `train_supervised` makes")
    _, word_count, label_count, _, pruned_count = cursor.read("iiiqq")
    cursor.skip_entries(word_count)
    labels = [cursor.read_label() for _ in range(label_count)]
    if not labels:
        raise ValueError("has no label. Train it on lines that start with one, such as __label__hq")
    cursor.skip(8 * max(0, pruned_count))
    (is_quantized,) = cursor.read("?")
    cursor.skip_matrix(is_quantized)
    (has_quantized_output,) = cursor.read("?")
    cursor.skip_matrix(is_quantized and has_quantized_output)
    return FastTextHeader(labels, loss in _EXCLUSIVE_LOSSES)
