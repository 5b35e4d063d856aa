"""A column that is joined from files of scores, by an id that the build kept.

Before any shard is annotated, workers read the files and the ids of the whole corpus, and the
driver matches them (`join.py`). It writes the scores in the documents' order to one file beside the
columns. Annotating a shard then only copies its stretch of that file.
"""

import logging
import tempfile
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill import fs
from tokenmill.annotating.batches import DocumentBatch
from tokenmill.annotating.scores.column import ScoreColumn
from tokenmill.annotating.scores.id_rows import ReadIds, ShardIds, id_text, place_of
from tokenmill.annotating.scores.join import Cases, Join, JoinOutcome
from tokenmill.base.errors import plural
from tokenmill.base.tokens import offsets_of
from tokenmill.inputs.parts import Part
from tokenmill.inputs.plan import plan_files
from tokenmill.jobs.progress import showing_progress
from tokenmill.jobs.start import open_pool
from tokenmill.settings.annotation import AnnotationSettings
from tokenmill.settings.scores import ScoreSpec
from tokenmill.settings.source import Source
from tokenmill.store.manifest import COLUMNS
from tokenmill.store.reader import CorpusReader

log = logging.getLogger("tokenmill")
_SCORE = np.dtype("<f8")
_WRITTEN_AT_ONCE = 1 << 22  # scores
_PART_BYTES = 16 << 20  # a worker holds a part's rows, and a row of a table can take few bytes
_ID_BYTES = 64  # what reading one document's id counts for, in progress


def joined_folder(store: CorpusReader) -> str:
    """Return the folder of the scores that have been matched, and not yet committed."""
    return f"{store.folder}/{COLUMNS}/.joined"


class JoinedColumn(ScoreColumn):
    def __init__(self, name: str, spec: ScoreSpec) -> None:
        super().__init__(name, spec)
        if not spec.files():
            self.fail(f"there is no file {fs.redact_url(spec.path)}.")
        self.stamp = spec.stamp()

    def check_kept(self, kept: Collection[str]) -> None:
        field = self.spec.id_field
        if field not in kept:
            other = self.spec.spelled(self.spec.written).removesuffix(f"@{field}")
            self.fail(
                f"scores are joined on the field {field!r}, which the corpus does not keep. Build "
                f'with --keep {field}, or keep = ["{field}"] in a recipe. To join on another kept '
                f"field, write {other}@FIELD."
            )

    def join(self, store: CorpusReader, settings: AnnotationSettings, progress: bool | str) -> None:
        """Find every document's score for `values` to read, or raise an error that says why not."""
        self._check_sources(store)
        self._firsts = offsets_of([shard["documents"] for shard in store.shards])
        self._path = f"{joined_folder(store)}/{self.key}"
        with tempfile.TemporaryDirectory(prefix="tokenmill-") as folder:
            join = Join(folder)
            example_id = self._read_into(join, store, settings, progress)
            self.check_unchanged()
            scores = np.memmap(f"{folder}/joined", _SCORE, "w+", shape=int(self._firsts[-1]))
            self._check(join.match(scores), store, example_id)
            with fs.NewFile(self._path, durable=False, expected_size=scores.nbytes) as file:
                for start in range(0, len(scores), _WRITTEN_AT_ONCE):
                    file.write(scores[start : start + _WRITTEN_AT_ONCE].tobytes())
                file.commit()

    def _check_sources(self, store: CorpusReader) -> None:
        field = self.spec.id_field
        for source in store.manifest["sources"]:
            if field not in source["settings"].get("keep", ()):
                self.fail(
                    f"source {source['name']!r} does not keep the field {field!r}, so it has no "
                    f'scores. Give it keep = ["{field}"]. If the scores are not for it, build the '
                    "scored sources alone, and give that corpus as a source with its filters."
                )

    def _read_into(
        self, join: Join, store: CorpusReader, settings: AnnotationSettings, progress: bool | str
    ) -> str | None:
        """Add both sides to the join, and return the first id of the files."""
        source = Source(self.spec.path, name=self.name, part_bytes=_PART_BYTES)
        items: list[Part | ShardIds] = [*plan_files(0, source, None)[0]]
        for index, shard in enumerate(store.shards):
            items.append(ShardIds(index, int(self._firsts[index]), _ID_BYTES * shard["documents"]))
        first_ids = {}
        task = ReadIds(self.name, self.spec, source, store)
        with (
            open_pool(task, items, settings.workers, settings.ray) as pool,
            showing_progress("Joining", sum(item.size for item in items), progress) as advance,
        ):
            for index, (rows, first_id) in pool.map(items, advance):
                join.add(rows)
                if first_id:
                    first_ids[index] = first_id
        return first_ids[min(first_ids)] if first_ids else None

    def _check(self, outcome: JoinOutcome, store: CorpusReader, example_id: str | None) -> None:
        shown = self.spec.shown

        def refuse(cases: Cases, problem: str, advice: str) -> None:
            if cases.count:
                self.fail(
                    f"{plural(cases.count, 'document[s] [has|have]')} {problem} in {shown}: "
                    f"{self._describe(store, cases.examples)}"
                    f"{', ...' if cases.count > len(cases.examples) else '.'} {advice}"
                )

        if outcome.same_id:
            self.fail(
                f"two different records have the same id, so one would get the other's score: "
                f"{self._describe(store, outcome.same_id)}. Give each record an id that is unique "
                "over all files and sources, or join on a kept field that is, as in "
                "FILE#COLUMN@FIELD."
            )
        sample = f"The first id there is {example_id!r:.80}." if example_id else "It has no rows."
        to_mend = "Give each a score, or leave those records out of the build."
        refuse(outcome.unscored, "no row", f"{sample} {to_mend}")
        refuse(outcome.null, "a score that is empty, null or NaN", to_mend)
        refuse(outcome.ambiguous, "several different scores", "Keep one row for each id.")
        if outcome.unused:
            unused = plural(outcome.unused, "id[s] [matches|match]")
            log.info("Every document has a score from %s, where %s no document.", shown, unused)

    def _describe(self, store: CorpusReader, numbers: list[int]) -> str:
        """Return the id and the place of each of these documents."""
        described = []
        for number in numbers:
            shard = int(self._firsts.searchsorted(number, "right")) - 1
            row = number - int(self._firsts[shard])
            id_ = id_text(store.kept_fields(shard)[row][self.spec.id_field])
            described.append(f"{id_!r:.80} ({place_of(store, shard, store.table(shard)[row])})")
        return ", ".join(described)

    def values(self, batch: DocumentBatch, measure: None) -> dict[str, NDArray[Any]]:
        shard, row = batch.start
        start = (int(self._firsts[shard]) + row) * _SCORE.itemsize
        data = fs.read(self._path, start, start + len(batch) * _SCORE.itemsize)
        return {self.name: np.frombuffer(data, _SCORE)}
