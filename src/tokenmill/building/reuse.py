"""Finding the parts that need not be built again."""

from collections.abc import Mapping

from tokenmill.building.job import Job
from tokenmill.building.stale import BEHAVIOUR, OldPart, StaleCheck, is_old
from tokenmill.sources.parts import Part
from tokenmill.store.manifest import Receipt
from tokenmill.store.writer import CorpusWriter
from tokenmill.workers.start import open_pool


def reusable(writer: CorpusWriter, job: Job, parts: Mapping[str, Part]) -> dict[str, Receipt]:
    """Of the parts, by their keys, the receipts of those that are whole and still right."""
    done = writer.finished(parts)
    if job.settings.engine == "reference":
        done = {key: receipt for key, receipt in done.items() if not receipt["fast"]}
    old = [OldPart(parts[key], receipt) for key, receipt in done.items() if is_old(receipt)]
    check = StaleCheck(job.output, job.tokenizer, job.sources)
    with open_pool(check, old, job.settings.workers) as pool:
        for index, is_stale in pool.map(old, lambda _: None):
            key = old[index].receipt["key"]
            if is_stale:
                del done[key]
            else:
                done[key]["behaviour"] = BEHAVIOUR
    return done
