"""Parquet and Arrow files, read by ranges of rows."""

import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill import storage
from tokenmill.errors import BadRecord
from tokenmill.sources import streams
from tokenmill.sources.files import File

_BATCH_BYTES = 2 << 20
DAMAGE = (pa.ArrowException, *streams.DAMAGE)


class Group(NamedTuple):
    """A row group or a record batch."""

    rows: int
    size: int


class _Remote:
    """A remote file whose failures are told from damage to its data."""

    closed = False

    def __init__(self, url: str) -> None:
        self._url, self._file = url, storage.open_binary(url)
        self.seek, self.tell, self.close = self._file.seek, self._file.tell, self._file.close

    def read(self, size: int = -1) -> bytes:
        with storage.failing_as("read", self._url):
            return self._file.read(size)


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    with ExitStack() as stack:
        path = file.url
        if file.compression:  # both formats need to seek
            copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="tokenmill-"))
            with streams.decompressed(streams.Raw(file), file) as stream:
                while block := stream.read(shutil.COPY_BUFSIZE):  # type: ignore[attr-defined]
                    with storage.failing_as("write", copy.name):
                        copy.write(block)
                        copy.flush()
            path = copy.name
        with storage.failing_as("read", path):
            if storage.is_url(path):
                source = pa.PythonFile(_Remote(path), "r")
            else:
                source = pa.OSFile(path) if file.format == "parquet" else pa.memory_map(path)
        yield stack.enter_context(source)


def _parquet(source: Any) -> Any:
    # With a buffer, pages are streamed; without, a whole column of a row group is read at once.
    return pq.ParquetFile(source, buffer_size=4 << 20, pre_buffer=False)


def _arrow_batches(source: Any, first: int = 0) -> Iterator[Any]:
    is_file = source.read(6) == b"ARROW1"
    source.seek(0)
    if is_file:
        reader = pa.ipc.open_file(source)
        return map(reader.get_batch, range(first, reader.num_record_batches))
    return (batch for i, batch in enumerate(pa.ipc.open_stream(source)) if i >= first)


def groups(file: File) -> list[Group]:
    with _opened(file) as source:
        if file.format == "arrow":
            return [Group(batch.num_rows, batch.nbytes) for batch in _arrow_batches(source)]
        metadata = _parquet(source).metadata
        found = map(metadata.row_group, range(metadata.num_row_groups))
        return [Group(group.num_rows, group.total_byte_size) for group in found]


def _batches(source: Any, file: File, first: int, columns: Collection[str] | None) -> Iterator[Any]:
    def chosen(names: list[str]) -> list[str]:
        folded = {name.casefold() for name in columns or ()}
        # If none is there, read them all, so that the error can say what is.
        return [name for name in names if name.casefold() in folded] or names

    if file.format == "arrow":
        for batch in _arrow_batches(source, first):
            yield batch.select(chosen(batch.schema.names))
        return
    parquet = _parquet(source)
    names = chosen(parquet.schema_arrow.names)
    for index in range(first, parquet.num_row_groups):
        group = parquet.metadata.row_group(index)
        rows = min(max(1, _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)), 1024)
        yield from parquet.iter_batches(rows, [index], names, use_threads=False)


def read_table(
    file: File,
    start: int,
    stop: int | None,
    group: tuple[int, int],
    columns: Collection[str] | None,
    limit: int,
) -> Iterator[streams.Item]:
    """Rows `start` to `stop`. `group` is the index and first row of a group at or before them."""
    first, row = group
    with _opened(file) as source:
        for batch in _batches(source, file, first, columns):
            begin, end = (
                max(start - row, 0),
                batch.num_rows if stop is None else min(stop - row, batch.num_rows),
            )
            step = (
                max(1, _BATCH_BYTES * batch.num_rows // max(1, batch.nbytes)) if begin < end else 1
            )
            for at in range(begin, end, step):
                yield from enumerate(
                    _records(batch.slice(at, min(step, end - at)), limit), row + at + 1
                )
            row += batch.num_rows
            if stop is not None and row >= stop:
                return


def _records(batch: Any, limit: int) -> list[Any]:
    if batch.nbytes <= limit:
        try:
            return list(map(streams.ColumnarRecord, batch.to_pylist()))
        except (ValueError, OverflowError) as error:
            reason = "invalid_text" if isinstance(error, UnicodeError) else "wrong_type"
            problem = BadRecord(reason, f"a value cannot be read ({error})")
    else:
        problem = streams.too_large(limit)
    if batch.num_rows == 1:
        return [problem]
    half = batch.num_rows // 2
    return _records(batch.slice(0, half), limit) + _records(batch.slice(half), limit)
