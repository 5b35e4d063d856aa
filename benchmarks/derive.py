"""Make a benchmark input from a corpus: derive.py OUTPUT HOW CORPUS [ARGUMENT]."""

import csv
import gzip
import itertools
import json
import lzma
import random
import shutil
import string
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path


def texts(corpus: Path) -> Iterator[str]:
    with corpus.open(encoding="utf-8", newline="\n") as lines:
        yield from (json.loads(line)["text"] for line in lines)


def head(output: Path, corpus: Path, size: str) -> None:
    with corpus.open("rb") as lines:
        output.write_bytes(b"".join(lines.readlines(int(size))))


def sample(output: Path, corpus: Path, size: str) -> None:
    """Of the whole corpus. spaCy refuses a text of a million characters."""
    rng = random.Random(0)
    share = int(size) / corpus.stat().st_size
    with corpus.open("rb") as lines:
        output.write_bytes(b"".join(x for x in lines if rng.random() < share and len(x) < 10**6))


def varied(output: Path, pages: Path, size: str) -> None:
    """A few real web pages again and again, each time with five rare letters replaced.

    That keeps each page's lines and stop words, so the rules judge it much as before. A plain
    copy would flatter a tokenizer that caches words.
    """
    data = lzma.decompress(pages.read_bytes()) if pages.suffix == ".xz" else pages.read_bytes()
    originals = [json.loads(line)["text"] for line in data.splitlines()]
    rng = random.Random(0)
    with output.open("w", encoding="utf-8") as lines:
        while lines.tell() < int(size):
            cipher = str.maketrans("jkqxz", "".join(rng.sample(string.ascii_lowercase, 5)))
            for text in originals:
                lines.write(json.dumps({"text": text.translate(cipher)}, ensure_ascii=False) + "\n")


def questions(output: Path, corpus: Path, count: str) -> None:
    """A stand-in for a benchmark: passages of 45 words, each from another document."""
    passages = (" ".join(text.split()[200:245]) for text in texts(corpus) if len(text) > 4000)
    chosen = random.Random(0).sample(list(passages), int(count))
    output.write_text("".join(json.dumps({"text": text}) + "\n" for text in chosen))


def short(output: Path, corpus: Path, count: str) -> None:
    """Documents of 20 words. Every tenth is an earlier one with another last word."""
    rng = random.Random(0)
    some = " ".join(itertools.islice(texts(corpus), 2000))
    words = sorted({word for word in some.split() if word.isascii() and word.isalpha()})
    recent: list[list[str]] = []
    with output.open("w") as lines:
        for index in range(int(count)):
            if index % 10 == 9:
                own = [*rng.choice(recent)[:-1], rng.choice(words)]
            else:
                own = rng.choices(words, k=20)
            if len(recent) < 100_000:
                recent.append(own)
            else:
                recent[rng.randrange(len(recent))] = own
            lines.write(f'{{"text": "{" ".join(own)}"}}\n')


def scored(output: Path, corpus: Path, count: str) -> None:
    """Deal the lines out to this many files, and give each line a random `edu` score."""
    output.mkdir()
    rng = random.Random(0)
    with ExitStack() as stack, corpus.open() as lines:
        files = [stack.enter_context((output / f"s{n}.jsonl").open("w")) for n in range(int(count))]
        for line, file in zip(lines, itertools.cycle(files)):
            file.write(f'{{"edu": {rng.random():.3f}, {line[1:]}')


def halves(output: Path, corpus: Path) -> None:
    """datatrove gives each file to one worker."""
    output.mkdir()
    with corpus.open("rb") as lines:
        for name in ("0.jsonl", "1.jsonl"):
            (output / name).write_bytes(b"".join(lines.readlines(corpus.stat().st_size // 2 + 1)))


def gzipped(output: Path, corpus: Path) -> None:
    with corpus.open("rb") as plain, gzip.open(output, "wb", compresslevel=6) as packed:
        shutil.copyfileobj(plain, packed)


def zstd(output: Path, corpus: Path) -> None:
    """One frame, which cannot be sought."""
    from tokenmill.inputs.streams import zstd

    with corpus.open("rb") as plain, zstd.open(output, "wb") as packed:
        shutil.copyfileobj(plain, packed)


def as_csv(output: Path, corpus: Path) -> None:
    with output.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([text] for text in itertools.chain(["text"], texts(corpus)))


def array(output: Path, corpus: Path) -> None:
    with output.open("w", encoding="utf-8") as file:
        json.dump([{"text": text} for text in texts(corpus)], file, ensure_ascii=False, indent=1)


def sentences(output: Path, corpus: Path, count: str) -> None:
    """Parquet, with the corpus's sentences again and again, each time under another number."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    found = (each for text in texts(corpus) for each in " ".join(text.split()).split(". "))
    some = [f"{each}." for each in found if 20 < len(each) < 200]
    numbered = (f"{index // len(some)} {some[index % len(some)]}" for index in range(int(count)))
    pq.write_table(pa.table({"text": list(numbered)}), output)


def parquet(output: Path, corpus: Path) -> None:
    """With pyarrow's defaults, which put it all in one row group."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"text": list(texts(corpus))}), output)


def converted(output: Path, model: Path) -> None:
    from tokenmill.tokenizer.convert import tokenizer_json
    from tokenmill.tokenizer.load import read_tokenizer

    output.write_text(json.dumps(tokenizer_json(read_tokenizer(model).reference.proto)))


def one_text(output: Path, corpus: Path, size: str) -> None:
    text = "\n\n".join(texts(corpus)).encode()[: int(size)].decode(errors="ignore")
    output.write_text(text, encoding="utf-8")


def no_stops(output: Path, corpus: Path, size: str) -> None:
    one_text(output, corpus, size)
    text = output.read_text(encoding="utf-8")
    output.write_text(text.translate(dict.fromkeys(map(ord, ".!?。！？\n"), " ")), encoding="utf-8")


def small_files(output: Path, corpus: Path, count: str) -> None:
    """Also writes the same documents as one file, OUTPUT.jsonl."""
    text = "\n\n".join(texts(corpus))
    with output.with_suffix(".jsonl").open("w", encoding="utf-8") as lines:
        for i in range(int(count)):
            piece = text[len(text) * i // int(count) : len(text) * (i + 1) // int(count)]
            path = output / f"{i // 1000:02}" / f"{i:05}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(piece, encoding="utf-8")
            lines.write(json.dumps({"text": piece}, ensure_ascii=False) + "\n")


def chats(output: Path, corpus: Path, count: str) -> None:
    """Conversations of one to four exchanges, made of prose that is never used twice."""
    rng = random.Random(0)
    words = (word for text in texts(corpus) for word in text.split(" ") if word)

    def message(role: str, most: int) -> dict[str, str]:
        return {"role": role, "content": " ".join(itertools.islice(words, rng.randint(5, most)))}

    with output.open("w", encoding="utf-8") as lines:
        for _ in range(int(count)):
            messages = [
                {"role": "system", "content": "You are a careful assistant."}
            ] * rng.randint(0, 1)
            for _ in range(rng.randint(1, 4)):
                messages += message("user", 40), message("assistant", 130)
            assert messages[-1]["content"], "the corpus is too small"
            lines.write(json.dumps({"messages": messages}, ensure_ascii=False) + "\n")


def tool_chats(output: Path, corpus: Path, count: str) -> None:
    """Each is offered three of 50 tools, and makes one to three calls before it answers."""
    rng = random.Random(0)
    words = (word for text in texts(corpus) for word in text.split(" ") if word)

    def some(most: int) -> str:
        return " ".join(itertools.islice(words, rng.randint(5, most)))

    parameters = {"type": "object", "properties": {"query": {"type": "string"}}}
    functions = [
        {"name": f"tool_{number}", "description": some(20), "parameters": parameters}
        for number in range(50)
    ]
    with output.open("w", encoding="utf-8") as lines:
        for _ in range(int(count)):
            offered = rng.sample(functions, 3)
            messages: list[dict[str, object]] = [{"role": "user", "content": some(40)}]
            for function in offered[: rng.randint(1, 3)]:
                call = {"name": function["name"], "arguments": {"query": some(10)}}
                calls = [{"type": "function", "function": call}]
                messages.append({"role": "assistant", "content": "", "tool_calls": calls})
                messages.append({"role": "tool", "content": some(80)})
            messages.append({"role": "assistant", "content": some(130)})
            tools = [{"type": "function", "function": function} for function in offered]
            lines.write(json.dumps({"messages": messages, "tools": tools}) + "\n")


if __name__ == "__main__":
    output, how, corpus, *rest = sys.argv[1:]
    globals()[how](Path(output), Path(corpus), *rest)
