"""Building beside release 56426dc. It needs a git checkout."""

import subprocess
import sys

from harness import HERE, Bench, Command, describe, header, row

RELEASE = "56426dc"


def as_released(bench: Bench, command: Command) -> Command:
    """The same `-m tokenmill ...`, run by the release's source."""
    folder = bench.data / RELEASE
    if not folder.exists():
        folder.mkdir()
        source = subprocess.check_output(["git", "archive", f"{RELEASE}:src"], cwd=HERE.parent)
        subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    script = "import os, sys; os.environ['PYTHONPATH'] = sys.argv[1]; sys.path[0] = sys.argv[1]; "
    script += "from tokenmill.cli.main import main; sys.exit(main(sys.argv[2:]))"
    return ["-c", script, folder, *command[2:]]


if __name__ == "__main__":
    bench = Bench(__doc__, dict.fromkeys(("text", "chats", "start", "sentences")))
    prose = bench.data / "prose.jsonl"
    chats = bench.derived("chats.jsonl", "chats", prose, 60_000)
    jobs = {"text": [(prose, "gpt2")], "chats": [(chats, "smollm2"), (chats, "qwen3")]}
    jobs["start"] = [(bench.derived("prose-first.jsonl", "head", prose, 1), "qwen3")]
    jobs["sentences"] = [
        (bench.derived("sentences.parquet", "sentences", prose, 5_000_000), "gpt2")
    ]
    describe("tokenizers", "gigatoken")
    header("job", "now", RELEASE, "now takes")
    for source, name in (job for case in bench.cases for job in jobs[case]):
        command = bench.build(source, bench.tokenizer(name))
        now, then = bench.compare(command, as_released(bench, command))
        row(f"{source.name}, {name}", now, then, f"{now.seconds / then.seconds:.2f}x the time")
