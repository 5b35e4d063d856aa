"""How many workers a task gets when each holds a model, and what each is given."""

import time
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from tokenmill.jobs import local, resources
from tokenmill.jobs.resources import ThisWorker
from tokenmill.jobs.start import open_pool
from tokenmill.jobs.task import Needs, Task


@dataclass
class ReportShare(Task):
    wanted: Needs
    folder: object
    workers: int

    def needs(self, items):
        return self.wanted

    def run(self, item, advance):
        """Wait until every worker has an item, so that each of them reports."""
        (self.folder / str(ThisWorker.gpu)).touch()
        deadline = time.monotonic() + 30
        while len(list(self.folder.iterdir())) < self.workers and time.monotonic() < deadline:
            time.sleep(0.01)
        return ThisWorker.gpu, ThisWorker.threads


@pytest.mark.parametrize(
    ("needs", "gpus", "expected"),
    [
        (Needs(gpu=True), 2, {(0, 4), (1, 4)}),
        (Needs(gpu=True), 1, {(0, 8)}),
        (Needs(memory=400), 0, {(0, 8)}),
        (Needs(memory=4000), 0, {(0, 8)}),
    ],
)
def test_workers_get_a_gpu_each_and_fit_in_memory(needs, gpus, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "count_gpus", lambda: gpus)
    monkeypatch.setattr(resources, "total_memory", lambda: 1000)
    items = [SimpleNamespace(size=1)] * 8
    with open_pool(ReportShare(needs, tmp_path, len(expected)), items, workers=8) as pool:
        assert pool.workers == len(expected)
        assert set(pool.map_in_order(items, lambda _: None)) == expected
