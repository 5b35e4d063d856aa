"""Reading the items of benchmarks."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokenmill import accounts, fs
from tokenmill.errors import TokenmillError
from tokenmill.records.conversation import SYSTEM_ROLES, Content, content_of, sides_of
from tokenmill.records.scanner import Scanner
from tokenmill.settings.source import Source, paths_of
from tokenmill.sources.plan import plan
from tokenmill.tokens import Text


class Item(NamedTuple):
    benchmark: str
    """One of several files goes by their names too."""
    line: int
    text: str


def items_of(benchmarks: Sequence[Source]) -> list[Item]:
    return list(_items(benchmarks))


def _items(benchmarks: Sequence[Source]) -> Iterator[Item]:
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
                yield Item(name, lines_before + line, text)
        if not found:
            raise TokenmillError(f"Benchmark {source.name!r}: {accounts.explain_nothing(counts)}")
        accounts.log_warnings(counts)


def _text_of(content: Content) -> str:
    side = sides_of(content)[0]
    if isinstance(side, Text):
        return side.string
    return "\n".join(content_of(m) for m in side.messages if m["role"] not in SYSTEM_ROLES)


def flags_for(source: Source) -> str:
    flags = [
        word
        for path in paths_of(source)
        for word in ("--against", fs.printable(fs.redact_url(path)))
    ]
    return shlex.join([*flags, *(["--against-field", source.field] if source.field else [])])
