"""Write the made-up data that the manual's commands use: make_data.py FOLDER."""

import csv
import gzip
import json
import random
import sys
from pathlib import Path

WHO = [
    "miller", "baker", "sailor", "teacher", "doctor", "farmer", "painter", "judge", "driver",
    "weaver", "clerk", "nurse",
]  # fmt: skip
KIND = [
    "old", "young", "tired", "careful", "quiet", "famous", "cheerful", "stubborn", "patient",
    "clever",
]  # fmt: skip
DID = [
    "repaired", "sold", "painted", "borrowed", "measured", "carried", "inspected", "described",
    "found", "cleaned",
]  # fmt: skip
WHAT = [
    "wheel", "bridge", "letter", "garden", "engine", "basket", "window", "ladder", "boat", "clock",
    "map", "lantern",
]  # fmt: skip
WHERE = [
    "river", "market", "harbour", "station", "orchard", "school", "chapel", "quarry", "meadow",
    "library",
]  # fmt: skip
WHEN = [
    "before dawn", "after the storm", "in early spring", "with great care", "that evening",
    "at last",
]  # fmt: skip
RUSSIAN = [
    "мельница", "река", "пекарь", "хлеб", "колесо", "мост", "утром", "вечером", "медленно", "снова",
    "старый", "новый", "видел", "чинил", "нёс", "продал", "письмо", "сад", "лодка", "часы", "возле",
    "через", "и", "но",
]  # fmt: skip
rng = random.Random(0)
pick = rng.choice


def sentence() -> str:
    subject = f"{pick(['The', 'This', 'One', 'That'])} {pick(KIND)} {pick(WHO)}"
    place = f"{pick(['near', 'behind', 'beyond', 'opposite'])} the {pick(WHERE)}"
    thing = f"{pick(['a', 'the', 'our', 'their'])} {pick(WHAT)}"
    thing += pick(["", f" and the {pick(WHAT)}", f" of the {pick(WHO)}"])
    return f"{subject} {pick(DID)} {thing} {pick([place, pick(WHEN), f'{place} {pick(WHEN)}'])}."


def sentences(count: int) -> str:
    return " ".join(sentence() for _ in range(count))


def write_lines(path: Path, records: list[dict]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def question() -> dict:
    return {"role": "user", "content": f"Who {pick(DID)} the {pick(WHAT)} at the {pick(WHERE)}?"}


def answer(count: int = 1) -> dict:
    return {"role": "assistant", "content": sentences(count)}


def pages() -> list[str]:
    """Of every ten, one is a menu, and one is another page with a line added."""
    texts: list[str] = []
    for number in range(500):
        if number % 10 == 3:
            texts.append(" | ".join(word.title() for word in rng.sample(WHERE, 6)))
        elif number % 10 == 7:
            texts.append(f"{texts[-2]}\nShared {number} times.")
        else:
            texts.append(f"{sentences(rng.randint(4, 7))}\n{sentences(rng.randint(4, 7))}")
    return texts


def agent_chat() -> dict:
    parameters = {"type": "object", "properties": {"place": {"type": "string"}}}
    tool = {"name": "look", "description": "Look around a place.", "parameters": parameters}
    messages = [question()]
    for place in rng.sample(WHERE, rng.randint(1, 6)):
        call = {"type": "function", "function": {"name": "look", "arguments": {"place": place}}}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "content": sentences(4)})
    return {"messages": [*messages, answer()], "tools": [{"type": "function", "function": tool}]}


def crawled_page(number: int, previous: str) -> str:
    """Return a page with its menus. Of every ten, one is junk, one a near copy and one Russian."""
    if number % 10 == 3:
        return "\n".join(f"Best {pick(WHAT)} deals, buy now!" for _ in range(5))
    if number % 10 == 7:
        return f"{previous}\nThis page was shared {number} times."
    if number % 10 == 9:
        return "\n".join(russian_sentence() for _ in range(8))
    lines = ["Home", "News", *(sentences(rng.randint(3, 5)) for _ in range(3))]
    if number % 10 == 0:
        lines.append(f"Write to {pick(WHO)}@{pick(WHERE)}.org with any questions.")
    return "\n".join([*lines, "This site uses cookies."])


def wet_record(number: int, text: str) -> bytes:
    """Return a page as Common Crawl's WET files store it."""
    body = text.encode()
    header = [
        "WARC/1.0",
        "WARC-Type: conversion",
        f"WARC-Target-URI: https://{pick(WHERE)}.example.org/{number}",
        "WARC-Date: 2025-01-01T00:00:00Z",
        f"WARC-Record-ID: <urn:uuid:00000000-0000-0000-0000-{number:012}>",
        "Content-Type: text/plain",
        f"Content-Length: {len(body)}",
    ]
    return gzip.compress("\r\n".join([*header, "", ""]).encode() + body + b"\r\n\r\n", mtime=0)


def russian_sentence() -> str:
    return " ".join(rng.choices(RUSSIAN, k=12)).capitalize() + "."


def module(thing: str, verbs: list[str]) -> str:
    return "\n\n".join(
        f"def {verb}_{thing}({place}):\n    return {place}.{pick(WHO)} + {rng.randint(1, 99)}\n"
        for verb in verbs
        for place in [pick(WHERE)]
    )


folder = Path(sys.argv[1])
web = [{"text": text, "score": rng.randint(0, 9) / 10} for text in pages()]
write_lines(folder / "web/pages.jsonl", web)
chats = [{"messages": [question(), answer(rng.randint(1, 3))]} for _ in range(60)]
write_lines(folder / "chats.jsonl", chats)
agent = [agent_chat() for _ in range(60)]
write_lines(folder / "agent.jsonl", agent)
pairs = [{"prompt": [question()], "chosen": [answer()], "rejected": [answer()]} for _ in range(40)]
write_lines(folder / "pairs.jsonl", pairs)
leaked = [agent[5]["messages"][2]["content"], web[5]["text"].partition("\n")[0]]
write_lines(folder / "benchmark.jsonl", [{"question": text} for text in [*leaked, sentences(4)]])

for name in ("code", "books"):
    (folder / name).mkdir(exist_ok=True)
for thing in WHAT:
    (folder / f"code/{thing}.py").write_text(module(thing, DID))
book = (f"CHAPTER {number}\n\n{sentences(20)}\n\n{sentences(20)}" for number in range(1, 21))
(folder / "books/mill.txt").write_text("\n\n".join(book))
with (folder / "articles.csv").open("w", newline="") as file:
    rows = [(question()["content"], sentences(3)) for _ in range(60)]
    csv.writer(file).writerows([("title", "body"), *rows])
(folder / "russian.txt").write_text("\n".join(russian_sentence() for _ in range(1000)), "utf-8")

crawl = [""]
for number in range(600):
    crawl.append(crawled_page(number, crawl[-1]))
(folder / "crawl").mkdir(exist_ok=True)
records = (wet_record(number, text) for number, text in enumerate(crawl[1:]))
(folder / "crawl/CC-MAIN-00000.warc.wet.gz").write_bytes(b"".join(records))
html = (f"<html><nav>Home</nav><article><p>{sentences(8)}</p></article></html>" for _ in range(20))
write_lines(folder / "html.jsonl", [{"html": page} for page in html])
for place in WHERE:
    (folder / "repositories" / place).mkdir(parents=True, exist_ok=True)
    for thing in rng.sample(WHAT, 2):
        (folder / f"repositories/{place}/{thing}.py").write_text(module(thing, rng.sample(DID, 1)))
