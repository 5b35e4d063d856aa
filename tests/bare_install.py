"""Run by `make test-bare`, with the Python of an environment that holds the wheel and no extra.

Each command runs with an empty PATH, as in the slimmest container.
"""

import functools
import importlib.util
import json
import subprocess
import sys
import tempfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

COMMANDS = """
tokenizer train a.jsonl -o tok --kind bpe --size 400 --chat-template chatml
tokenizer train a.jsonl -o spm --kind sentencepiece --size 400
tokenizer check tok
tokenizer compare tok spm --on a.jsonl
build a.jsonl chats.jsonl -o corpus --tokenizer tok --workers 2 --part-bytes 9000
build URL/a.jsonl -o fetched --tokenizer spm --workers 2 --part-bytes 9000
build URL/c*.jsonl -o listed --tokenizer tok
build a.jsonl --tokenizer tok --dry-run
chunk a.jsonl -o chunks.parquet --tokenizer tok --max-tokens 64 --workers 2 --part-bytes 9000
inspect corpus --seq-len 256 --html report.html
verify corpus
export corpus -o parquet --format parquet --seq-len 256
export fetched -o megatron --format megatron
"""


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def main(folder):
    for extra in ("psutil", "torch", "datasets", "transformers"):
        assert importlib.util.find_spec(extra) is None, f"{extra} is installed"
    manual = Path(__file__).parent.parent / "docs"
    texts = [text for page in manual.glob("*.md") for text in page.read_text("utf-8").split("\n\n")]
    chat = {"messages": [{"role": role, "content": "Hi."} for role in ("user", "assistant")]}
    (folder / "a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    (folder / "chats.jsonl").write_text(json.dumps(chat))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Quiet, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for line in COMMANDS.replace("URL", url).strip().splitlines():
            done = subprocess.run(
                [Path(sys.executable).with_name("tokenmill"), *line.split()],
                cwd=folder,
                env={"PATH": "", "HOME": str(folder)},
                capture_output=True,
                text=True,
                timeout=60,
            )
            assert done.returncode == 0 and "Traceback" not in done.stderr, (line, done.stderr)
            print("ok:", line)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
