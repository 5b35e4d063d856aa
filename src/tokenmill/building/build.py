"""Building a corpus: plan the parts, do those that are not done, and commit."""

import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from typing import Any

from tokenmill import accounts, fs
from tokenmill.building.inputs import plan
from tokenmill.building.job import Job, TokenizerSummary
from tokenmill.building.stale import BEHAVIOUR, StaleParts
from tokenmill.building.tokenizer_setup import date_for, tokenizer_for
from tokenmill.corpus.corpus import Corpus
from tokenmill.corpus.view import View
from tokenmill.errors import TokenmillError, require_posix
from tokenmill.settings.build import BuildCall, BuildSettings
from tokenmill.settings.inputs import Inputs
from tokenmill.settings.recipe import resolve
from tokenmill.settings.setting import changed, with_parameters_of
from tokenmill.settings.source import Source
from tokenmill.sources.parts import Part
from tokenmill.store.lock import locked
from tokenmill.store.manifest import (
    FORMAT,
    PLAIN_VERSION,
    Manifest,
    PartInfo,
    Receipt,
    SourceInfo,
    counts_of,
)
from tokenmill.store.writer import CorpusWriter
from tokenmill.tokenizer.engines.crosscheck import EngineMismatch
from tokenmill.tokenizer.spec import TokenizerSpec
from tokenmill.workers.local import local_executor
from tokenmill.workers.pool import Executor
from tokenmill.workers.progress import showing_progress

log = logging.getLogger("tokenmill")
Preview = Callable[[View, TokenizerSpec], Sequence[str]]
"""Shows a finished corpus that holds chats. A worker runs it, as only workers load a tokenizer."""


@dataclass
class Run:
    """What one run did, which is no part of the corpus."""

    output: str
    parts: int
    passed_over: list[list[str]]
    parts_built: int = 0
    bytes_built: int = 0
    workers: int = 1
    seconds: float = 0.0
    committed: bool = False
    preview: Sequence[str] = ()


@with_parameters_of(BuildCall)
def build(
    inputs: Inputs,
    output: str | os.PathLike[str] | None = None,
    tokenizer: Any = None,
    *,
    progress: bool = False,
    **options: Any,
) -> Corpus:
    """Tokenize the inputs into a corpus at `output`. Running it again resumes.

    `inputs` are paths, globs, `Source` objects or dicts of a source's fields, or one recipe.
    `options` are the command's flags; a source's field given here is every source's default.
    With `part_of` there is no corpus yet, and None is returned.
    """
    run = run_build(inputs, options | {"output": output, "tokenizer": tokenizer}, progress)
    return Corpus(run.output) if run.committed else None  # type: ignore[return-value]


def run_build(
    inputs: Inputs, given: Mapping[str, Any], progress: bool | str, preview: Preview | None = None
) -> Run:
    require_posix()
    started = time.monotonic()
    sources, options = resolve(inputs, given)
    if options.output is None:
        raise TokenmillError("Say where the corpus goes with -o.")
    unweighted = [source.name for source in sources if source.weight is None]
    if 0 < len(unweighted) < len(sources):
        log.warning("Source %r has no weight, which an export will need.", unweighted[0])
    output = fs.location(options.output)
    folder = fs.absolute(output)
    tokenizer = tokenizer_for(options)
    date = date_for(options, tokenizer, None)
    if date and not options.overwrite:
        date = date_for(options, tokenizer, CorpusWriter(folder).previous.get("date"))
    job = Job(folder, tokenizer, sources, options, date)
    parts, passed_over = plan(sources, output)
    if options.share:
        parts = parts[options.share[0] :: options.share[1]]
    run = Run(output, len(parts), passed_over)
    with ExitStack() as held:
        builder = _Builder(options, parts, progress, run, held)
        try:
            builder.build(job, preview)
        except EngineMismatch as mismatch:
            if options.share:  # the other shares' work must be redone too
                raise TokenmillError(
                    f"The fast engine differed from the reference on {mismatch.text}. "
                    "Run every share again with --engine reference."
                ) from None
            why = f"the fast engine differed from it on {mismatch.text}, so its work was redone"
            log.warning("Using the reference library: %s.", why)
            job = Job(folder, tokenizer, sources, replace(options, engine="reference"), date)
            builder.build(job, preview, why)
    run.seconds = time.monotonic() - started
    return run


class _Builder:
    def __init__(
        self,
        options: BuildSettings,
        parts: list[Part],
        progress: bool | str,
        run: Run,
        held: ExitStack,
    ) -> None:
        self._parts = parts
        self._progress = progress
        self._run = run
        self._held = held
        self._options = options
        self._overwrite = options.overwrite
        self._locked = False

    def _lock(self, folder: str) -> None:
        if not self._locked:
            share = "{}-of-{}".format(*self._options.share) if self._options.share else ""
            self._held.enter_context(locked(folder, share))
            self._locked = True

    def _executor(
        self, job: Job, pending: list[Part]
    ) -> AbstractContextManager[Executor[TokenizerSummary, Receipt]]:
        if self._options.ray and pending:
            from tokenmill.workers.ray import ray_executor

            return ray_executor(job, self._options.ray, len(pending), self._options.workers)
        return local_executor(job, pending, self._options.workers)

    def build(self, job: Job, preview: Preview | None, why: str | None = None) -> None:
        """Build the parts that have no receipt, and commit. `why` explains the engine."""
        workspace = CorpusWriter(job.output)
        if workspace.previous:  # a new folder is not made until the settings have proved sound
            self._lock(job.output)
            workspace = CorpusWriter(job.output)
        keys = [job.key(part) for part in self._parts]
        done = {} if self._overwrite else workspace.finished(keys)
        if job.options.engine == "reference":
            done = {key: receipt for key, receipt in done.items() if not receipt["fast"]}
        stale = StaleParts(job.output, job.tokenizer, job.sources)
        for key, part in zip(keys, self._parts, strict=True):
            if key in done and stale.includes(part, done[key]):
                del done[key]
            elif key in done:
                done[key]["behaviour"] = BEHAVIOUR
        waiting = {
            key: part for key, part in zip(keys, self._parts, strict=True) if key not in done
        }
        # A compressed file cannot be shared out, so the largest start first.
        pending = sorted(
            waiting.values(), key=lambda p: -p.size if p.pieces[0].file.compression else 0
        )
        size = sum(part.size for part in pending)
        with self._executor(job, pending) as executor:
            facts = executor.prepare()
            self._lock(job.output)
            if {part["key"] for part in workspace.previous.get("parts", ())} - set(keys):
                log.info("The inputs or settings have changed, so the corpus there is replaced.")
            if pending or self._overwrite:
                workspace.begin(job.date)
            if self._overwrite:
                workspace.clear()
                self._overwrite = False
            log.debug(
                "%d of %d parts to build, on %d workers", len(pending), len(keys), executor.workers
            )
            with showing_progress("Building", size, self._progress) as advance:
                for index, receipt in executor.map(pending, advance):
                    done[receipt["key"]] = receipt
                    log.debug(
                        "Built %s, part %s", pending[index].pieces[0].file.name, receipt["key"]
                    )
            run = self._run
            run.parts_built = len(pending)
            run.bytes_built = size
            run.workers = executor.workers
            if job.options.share:
                return
            facts.engine["why"] = why or facts.engine["why"]
            account = self._commit(workspace, job, facts, [done[key] for key in keys])
            run.committed = True
            if preview and account.chats:
                run.preview = executor.call(lambda job: preview(View.at(job.output), job.tokenizer))

    def _commit(
        self, workspace: CorpusWriter, job: Job, facts: TokenizerSummary, receipts: list[Receipt]
    ) -> accounts.Account:
        engine = facts.engine
        if receipts and not any(receipt["engine"] == engine["name"] for receipt in receipts):
            earlier = {
                "name": receipts[0]["engine"],
                "why": "an earlier run built every part with it",
            }
            engine = workspace.previous.get("engine", earlier)
        manifest = Manifest(
            format=FORMAT,
            version=PLAIN_VERSION,
            dtype=facts.dtype,
            tokenizer=facts.tokenizer,
            engine=engine,
            date=job.date,
            sources=list(map(_source_info, job.sources, self._run.passed_over)),
            parts=_part_infos(self._parts, receipts),
        )
        account = counts_of(manifest["parts"])
        if not account.documents:
            raise TokenmillError(accounts.explain_nothing(account))
        workspace.commit(manifest, {job.tokenizer.file: job.tokenizer.data} | facts.side_files)
        accounts.log_warnings(account)
        return account


def _source_info(source: Source, passed_over: list[str]) -> SourceInfo:
    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {plain(str(key)): plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, float | None) or (isinstance(value, int) and abs(value) < 2**63):
            return value
        return (
            f"<{getattr(value, '__name__', 'function')}>"
            if callable(value)
            else fs.printable(fs.redact_url(str(value)))
        )

    settings = {k: v for k, v in changed(source).items() if k not in ("name", "weight") and v != ""}
    return SourceInfo(
        name=fs.printable(source.name or ""),
        weight=source.weight,
        settings=plain(settings),
        passed_over={"count": len(passed_over), "first": passed_over[:20]},
    )


def _part_infos(parts: Sequence[Part], receipts: Sequence[Receipt]) -> list[PartInfo]:
    infos: list[PartInfo] = []
    for part, receipt in zip(parts, receipts, strict=True):
        infos.append(
            PartInfo(
                **receipt,
                source=part.source,
                files=[piece.file.name for piece in part.pieces],
                size=part.size,
                lines_before=infos[-1]["lines_before"] + infos[-1]["lines"]
                if part.continues
                else 0,
            )
        )
    return infos
