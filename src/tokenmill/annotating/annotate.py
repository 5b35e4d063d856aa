"""Annotating a corpus: find the shards that lack a group's file, make those, and commit."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

from tokenmill.annotating.annotator import Annotator, values_of
from tokenmill.annotating.batches import Decoder, batches_of
from tokenmill.annotating.language import Language
from tokenmill.annotating.scorer import Scorer
from tokenmill.corpus.columns import kept_names
from tokenmill.corpus.contamination import benchmark_hits
from tokenmill.corpus.corpus import Corpus, view_of
from tokenmill.errors import TokenmillError
from tokenmill.settings.annotation import AnnotationCall, AnnotationSettings
from tokenmill.settings.checks import check_keys
from tokenmill.settings.setting import settings_in, with_parameters_of
from tokenmill.store.columns import Group
from tokenmill.store.lock import locked
from tokenmill.store.reader import CorpusReader
from tokenmill.workers.progress import showing_progress
from tokenmill.workers.start import open_pool
from tokenmill.workers.task import Advance, Task


class ShardWork(NamedTuple):
    shard: int
    size: int
    groups: list[str]
    """Those that it lacks."""


@dataclass
class Annotated:
    columns: list[str]
    shards: int = 0
    shards_read: int = 0
    hits: dict[str, int] | None = None
    """How many documents hold an item of each benchmark."""


@with_parameters_of(AnnotationCall)
def annotate(
    corpus: Corpus | str | os.PathLike[str], *, progress: bool = False, **options: Any
) -> Corpus:
    """Store facts about every document as columns, to select on. No shard is changed.

    Running it again resumes, and after more data is built it reads only the new shards. Of a
    selection, the whole stored corpus is annotated.

        tokenmill.annotate(corpus, language=True, against=[Source("gsm8k.jsonl", field="question")])
        clean = corpus.select(where="language.code==en", decontaminate=True)
        tokenmill.annotate(corpus, columns={"lines": lambda texts: [t.count("\\n") for t in texts]})
        long = corpus.select(where="lines>=3")
    """
    run_annotation(corpus, options, progress)
    return corpus if isinstance(corpus, Corpus) else Corpus(corpus)


def run_annotation(
    corpus: Corpus | str | os.PathLike[str], given: Mapping[str, Any], progress: bool | str
) -> Annotated:
    check_keys(given, settings_in(AnnotationSettings), "the options")
    settings = AnnotationSettings(**given)
    done = Annotated([])
    for store in view_of(corpus).documents.stores:
        decoder = Decoder(store)
        annotators = _annotators(settings, decoder)
        done.columns = [name for annotator in annotators for name in annotator.columns]
        if taken := [name for name in done.columns if name in kept_names(store)]:
            raise TokenmillError(f"{store.name} keeps a field {taken[0]!r}. Choose another name.")
        with locked(store.folder, settings.share):
            for each in annotators if settings.overwrite else ():
                store.columns.clear(each.name)
            work = _missing(store, annotators, settings.share or (0, 1))
            task = _AnnotateShard(store, decoder, annotators)
            with (
                open_pool(task, work, settings.workers, settings.ray) as pool,
                showing_progress("Annotating", sum(w.size for w in work), progress) as advance,
            ):
                done.shards_read += sum(1 for _ in pool.map(work, advance))
            done.shards += len(store.shards)
            for each in () if settings.share else annotators:
                store.columns.commit(
                    each.name, Group(key=each.key, columns=each.columns, flags=each.flags)
                )
    if settings.against and not settings.share:
        done.hits = benchmark_hits(view_of(corpus))
    return done


def _annotators(settings: AnnotationSettings, decoder: Decoder) -> list[Annotator[Any]]:
    annotators: list[Annotator[Any]] = [Scorer(*pair) for pair in (settings.columns or {}).items()]
    if own := [each.name for each in annotators if each.name in ("language", "overlap")]:
        raise TokenmillError(f"tokenmill has a column {own[0]!r} of its own. Choose another name.")
    if settings.language:
        annotators.append(Language())
    if settings.against:
        from tokenmill.annotating.overlap import Overlap  # which needs numba

        annotators.append(Overlap(settings.benchmarks(), decoder))
    if not annotators:
        raise TokenmillError("Say which columns to make: --language, --against or --column.")
    return annotators


def _missing(
    store: CorpusReader, annotators: list[Annotator[Any]], share: tuple[int, int]
) -> list[ShardWork]:
    finished = {each.name: store.columns.finished(each.name, each.key) for each in annotators}
    distinct = {shard["checksum"]: index for index, shard in enumerate(store.shards)}
    number, shares = share
    work = []
    for checksum, index in list(distinct.items())[number::shares]:
        if groups := [name for name, checksums in finished.items() if checksum not in checksums]:
            work.append(ShardWork(index, store.shards[index]["size"], groups))
    return work


@dataclass
class _AnnotateShard(Task[ShardWork, None]):
    store: CorpusReader
    decoder: Decoder
    annotators: list[Annotator[Any]]

    def run(self, item: ShardWork, advance: Advance) -> None:
        annotators = [each for each in self.annotators if each.name in item.groups]
        info = self.store.shards[item.shard]
        with ExitStack() as open_files:
            files = [
                open_files.enter_context(self.store.columns.writing(each.name, each.key, info))
                for each in annotators
            ]
            for batch in batches_of(self.store.shard(item.shard), self.decoder):
                for file, values in zip(files, values_of(batch, annotators), strict=True):
                    file.add(values)
        advance(item.size)

    def paths_needed(self, item: ShardWork) -> dict[str, str]:
        return {self.store.name: self.store.folder}
