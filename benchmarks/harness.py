"""Timing whole processes on two cores, and printing the results as Markdown."""

import argparse
import contextlib
import ctypes
import os
import platform
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).resolve().parent
HUB = {
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "bert": "google-bert/bert-base-uncased",
    "t5": "google-t5/t5-small",
    "xlmr": "FacebookAI/xlm-roberta-base",
}
Command = list[str | Path | int]


@dataclass
class Timing:
    seconds: float
    peak_mb: float
    """Of the largest single process."""
    output: str = ""

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_mb:,.0f} MB"


class Bench:
    def __init__(self, description: str, cases: dict[str, object]) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("data", type=Path, help="the folder that make_corpus.py filled")
        parser.add_argument("cases", nargs="*", help=f"default: {' '.join(cases)}")
        parser.add_argument("--repeats", type=int, default=3, help="runs of a short command")
        arguments = parser.parse_args()
        self.data: Path = arguments.data.resolve()
        self.cases: list[str] = arguments.cases or list(cases)
        self.repeats: int = arguments.repeats
        self.waits_for_orphans = True
        self.out = self.data / "out"
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        # Adopt orphans (PR_SET_CHILD_SUBREAPER), so that a fork server's workers are measured too.
        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
        # Installed packages are compiled, so a checkout must be too for the start to be fair.
        subprocess.run([sys.executable, "-m", "compileall", "-q", HERE.parent / "src"], check=True)

    def once(self, command: Command, python: str = sys.executable) -> Timing:
        """Runs with an empty `self.out`, which also holds the `datasets` cache."""
        shutil.rmtree(self.out, ignore_errors=True)
        self.out.mkdir()
        os.sync()  # so that no run pays for the last one's writes
        environment = os.environ | {"HF_DATASETS_CACHE": str(self.out / "cache")}
        environment |= {
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        }
        log = self.data / "last.log"
        with log.open("w") as stream:
            started = time.perf_counter()
            process = subprocess.Popen(
                [python, *map(str, command)], stdout=stream, stderr=stream, env=environment
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
        peak = usage.ru_maxrss
        with contextlib.suppress(ChildProcessError):
            while self.waits_for_orphans:
                peak = max(peak, os.wait4(-1, 0)[2].ru_maxrss)
        if status:
            sys.exit(f"{command} failed:\n{log.read_text()[-3000:]}")
        return Timing(seconds, peak * 1024 / 1e6, log.read_text())

    def compare(self, *commands: Command) -> list[Timing]:
        """Each command's median, with runs interleaved. One that takes over 30 s runs once."""
        runs: list[list[Timing]] = [[] for _ in commands]
        for _ in range(self.repeats):
            for command, done in zip(commands, runs, strict=True):
                if not done or done[0].seconds < 30:
                    done.append(self.once(command))
        return [
            Timing(
                statistics.median(run.seconds for run in done),
                max(run.peak_mb for run in done),
                done[-1].output,
            )
            for done in runs
        ]

    def tokenizer(self, name: str) -> Path:
        """A local folder, so that no tool's time includes the network."""
        folder = self.data / "tokenizers" / name
        if not folder.exists():
            if name in HUB:
                wanted = ["tokenizer.json", "tokenizer_config.json", "config.json"]
                script = "import huggingface_hub as h, sys; a = sys.argv; "
                script += "h.snapshot_download(a[1], local_dir=a[2], allow_patterns=a[3:])"
                helper = ["-c", script, HUB[name], folder, *wanted]
            elif name == "mistral":
                sys.exit(f"Put mistral-common's tokenizer.model.v1 at {folder}/tokenizer.model")
            else:
                helper = [HERE.parent / "tests" / "make_tokenizers.py", folder.parent]
            subprocess.run([sys.executable, *helper], check=True, capture_output=True)
        return folder

    def derived(self, name: str, *arguments: str | Path | int) -> Path:
        """An input made by derive.py. That is another process, so that this one stays small."""
        path = self.data / name
        if not path.exists():
            command = [sys.executable, HERE / "derive.py", path, *map(str, arguments)]
            subprocess.run(command, check=True)
        return path

    def build(self, source: Path, tokenizer: Path, *flags: str | int) -> Command:
        return [
            "-m",
            "tokenmill",
            "build",
            source,
            "-o",
            self.out / "corpus",
            "--tokenizer",
            tokenizer,
            *flags,
        ]


def peer(name: str, *arguments: str | Path | int) -> Command:
    return [HERE / "peers" / f"{name}.py", *arguments]


def header(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def describe(*packages: str) -> None:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next(
        (line.partition(": ")[2] for line in lines if "model name" in line), platform.machine()
    )
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    print(f"2 cores of {cpu}; Python {platform.python_version()}; {versions}", flush=True)
