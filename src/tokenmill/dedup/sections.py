"""Scratch files through which each task of one stage passes an array to each task of the next.

A task writes one file, with a section for each task that reads it. The file holds the sections end
to end, followed by an index of 64-bit offsets: the start of each section, and the end of the last.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill import fs
from tokenmill.base.tokens import offsets_of

_REQUESTS_AT_ONCE = 16


def write_sections(path: str, sections: Iterable[NDArray[Any]]) -> None:
    sizes = []
    with fs.NewFile(path, durable=False) as file:
        for section in sections:
            file.write(section.tobytes())
            sizes.append(section.nbytes)
        file.write(offsets_of(sizes).astype("<i8").tobytes())
        file.commit()


def read_sections(
    folder: str, files: Iterable[int], section: int, sections: int, dtype: str = "<u8"
) -> Iterator[NDArray[Any]]:
    """Yield section number `section` of each of the numbered files in `folder`, in order.

    `sections` is the number of sections in each file. On object storage, reads run concurrently.
    """
    sizes = fs.sizes(folder)

    def read(number: int) -> NDArray[Any]:
        path = f"{folder}/{number}"
        index_position = sizes[str(number)] - 8 * (sections + 1 - section)
        start, end = np.frombuffer(
            fs.read(path, index_position, index_position + 16), "<i8"
        ).tolist()
        return np.frombuffer(fs.read(path, start, end) if start < end else b"", dtype)

    if not fs.is_url(folder):
        yield from map(read, files)
        return
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        waiting: deque[Future[NDArray[Any]]] = deque()
        for number in files:
            waiting.append(threads.submit(read, number))
            if len(waiting) == _REQUESTS_AT_ONCE:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
