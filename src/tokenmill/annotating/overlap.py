"""Finding a benchmark's items in documents, however they were reformatted.

A document's score for an item is the share of the item's words that lie in an 8-gram which the
document has too. Of an item of 20 words, a copy with one number changed in the middle still has the
9 words before it and the 10 after: 0.95. A stock phrase of 8 words gives 0.4, which is no hit. A
document's columns are those of its highest score. A rephrasing is not found.
"""

import logging
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenmill import accounts, fs
from tokenmill.annotating.annotator import Batch, Decoder
from tokenmill.annotating.words import grams_of, words_of
from tokenmill.errors import TokenmillError
from tokenmill.records.conversation import SYSTEM_ROLES, Content, content_of, sides_of
from tokenmill.records.scanner import Scanner
from tokenmill.settings.source import Source, paths_of
from tokenmill.sources.plan import plan
from tokenmill.tokens import Text

log = logging.getLogger("tokenmill")
_VERSION = 1
_N = 8
_FILTER_BITS = 24


class Overlap:
    name = "overlap"

    def __init__(self, benchmarks: Sequence[Source], decoder: Decoder) -> None:
        self.columns = ["overlap.share", "overlap.benchmark", "overlap.item"]
        self.flags = " ".join(map(_flags_for, benchmarks))
        names, lines, texts = zip(*_items(benchmarks), strict=True)
        self._names = names
        self._lines = lines
        # Through the tokenizer, so that the items lose whatever the documents have lost.
        encoded = [np.array(decoder.tokenizer.encode(text), np.int64) for text in texts]
        words = words_of(
            [decoder.for_text.decode(ids, np.array([0, len(ids)]))[0] for ids in encoded]
        )
        grams = grams_of(words, _N)
        self._sizes = np.diff(words.offsets)
        starts = np.flatnonzero(grams.lengths)
        starts = starts[np.argsort(grams.hashes[starts], kind="stable")]
        self._grams = grams.hashes[starts]
        self._items = words.offsets.searchsorted(starts, "right") - 1
        self._starts = starts - words.offsets[self._items]
        self._lengths = grams.lengths[starts]
        self._filter = np.zeros(1 << _FILTER_BITS, bool)
        """Most n-grams are in no item, which one look here tells."""
        self._filter[_slots(self._grams)] = True
        self._report_short_items()
        digest = xxhash.xxh3_128(repr((_VERSION, names, lines)).encode())
        digest.update(words.hashes.tobytes() + words.offsets.tobytes())
        self.key = digest.hexdigest()

    def _report_short_items(self) -> None:
        short = np.setdiff1d(np.arange(len(self._names)), self._items).tolist()
        if len(short) == len(self._names):
            raise TokenmillError(
                f"No item of the benchmarks has {_N} words that the corpus's tokenizer can spell, "
                "so none could be found. Check --against-field."
            )
        if short:
            log.warning(
                "%s of %s benchmark items have under %d words, and cannot be found. For example, "
                "%s:%d.",
                *(
                    f"{len(short):,}",
                    f"{len(self._names):,}",
                    _N,
                    self._names[short[0]],
                    self._lines[short[0]],
                ),
            )

    def values(self, batch: Batch) -> dict[str, NDArray[Any]]:
        words = words_of(batch.utf8)
        grams = grams_of(words, _N)
        places = np.flatnonzero(self._filter[_slots(grams.hashes)] & (grams.lengths > 0))
        firsts = self._grams.searchsorted(grams.hashes[places])
        lasts = self._grams.searchsorted(grams.hashes[places], "right")
        documents = words.offsets.searchsorted(places, "right") - 1
        matches = np.unique(np.stack([documents, firsts, lasts], 1)[firsts < lasts], axis=0)
        covered: dict[tuple[int, int], set[int]] = defaultdict(set)
        for document, first, last in matches.tolist():
            for index in range(first, last):
                start = int(self._starts[index])
                covered[document, int(self._items[index])].update(
                    range(start, start + int(self._lengths[index]))
                )

        count = len(batch.utf8)
        shares = np.zeros(count)
        names = np.full(count, "", object)
        lines = np.zeros(count, np.int64)
        for (document, item), own in sorted(covered.items()):
            if (share := len(own) / self._sizes[item]) > shares[document]:
                shares[document] = share
                names[document] = self._names[item]
                lines[document] = self._lines[item]
        return dict(zip(self.columns, (shares, names, lines), strict=True))


def _slots(hashes: NDArray[np.uint64]) -> NDArray[np.int64]:
    return hashes.view(np.int64) & ((1 << _FILTER_BITS) - 1)


def _items(benchmarks: Sequence[Source]) -> Iterator[tuple[str, int, str]]:
    """Each one's benchmark, line and text. A benchmark of several files goes by their names."""
    parts = plan(benchmarks).parts
    for index, source in enumerate(benchmarks):
        own = [part for part in parts if part.source == index]
        has_one_file = len({piece.file.url for part in own for piece in part.pieces}) == 1
        counts = accounts.RecordCounts()
        found = 0
        for part in own:
            scanner = Scanner(part, source)
            records = [(record.file, record.line, _text_of(record.content)) for record in scanner]
            lines_before = counts.add(scanner.counts)
            found += len(records)
            for file, line, text in records:
                name = source.name or ""
                if not has_one_file:
                    name += "/" + fs.printable(part.pieces[file].file.relative)
                yield name, lines_before + line, text
        if not found:
            raise TokenmillError(f"Benchmark {source.name!r}: {accounts.explain_nothing(counts)}")
        accounts.log_warnings(counts)


def _text_of(content: Content) -> str:
    side = sides_of(content)[0]
    if isinstance(side, Text):
        return side.string
    return "\n".join(content_of(m) for m in side.messages if m["role"] not in SYSTEM_ROLES)


def _flags_for(source: Source) -> str:
    flags = [
        word
        for path in paths_of(source)
        for word in ("--against", fs.printable(fs.redact_url(path)))
    ]
    return shlex.join([*flags, *(["--against-field", source.field] if source.field else [])])
