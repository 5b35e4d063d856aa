"""datatrove's signatures, decontamination and rules, on two workers. Each step sees every text."""

import json
import sys
from pathlib import Path

import numpy as np
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import filters
from datatrove.pipeline.decont import NGramsDecontConfig, NGramsDecontFilter, NGramsDecontIndexer
from datatrove.pipeline.dedup import MinhashDedupSignature
from datatrove.pipeline.readers import JsonlReader


def judge(documents, rank, world_size, index):
    steps = [
        NGramsDecontFilter(index),
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.FineWebQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=False),
    ]
    for document in documents:
        text = document.text
        document.metadata["verdicts"] = [step.filter(document) is True for step in steps]
        document.text = text  # C4 deletes lines
        yield document


if __name__ == "__main__":
    from functools import partial

    source, benchmark, out = map(Path, sys.argv[1:])
    config = NGramsDecontConfig(find_query_ngrams=True)
    NGramsDecontIndexer._requires_dependencies = []  # lighteval only fetches benchmarks
    indexer = NGramsDecontIndexer(str(out / "index"), config=config)
    items = [json.loads(line)["text"] for line in benchmark.read_text().splitlines()]
    hashes = {each for item in items for each in indexer.compute_hashes(item)}
    (out / "index").mkdir(exist_ok=True)
    np.array(list(hashes), config.hash_config.np_descr).tofile(out / "index" / "a.index.hashes")

    (out / "in").mkdir()
    lines = source.read_bytes().splitlines(keepends=True)
    for half in range(2):
        (out / "in" / f"{half}.jsonl").write_bytes(b"".join(lines[half::2]))
    pipeline = [
        JsonlReader(str(out / "in")),
        partial(judge, index=str(out / "index")),
        MinhashDedupSignature(str(out / "signatures")),
    ]
    LocalPipelineExecutor(pipeline, tasks=2, workers=2, logging_dir=str(out / "logs")).run()
