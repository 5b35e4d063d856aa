"""A recipe for the tests that compare builds on different workers."""

import random

from support import prose, toml, write_jsonl


def write_recipe(folder, bpe, count):
    """A recipe with every kind of edit, whose inputs have many parts."""
    rng = random.Random(0)
    texts = prose(count)
    pages = [
        f"Menu\n{text} {rng.choice(texts)}\nWrite to me at a{n}@b.org"
        for n, text in enumerate(texts)
    ]
    write_jsonl(folder / "web.jsonl", pages)
    files = [
        {"text": text, "repo": rng.randrange(count // 8), "path": f"{n}.py"}
        for n, text in enumerate(pages)
    ]
    write_jsonl(folder / "code.jsonl", files)
    sources = [
        {"path": "web.jsonl", "edits": ["c4-lines", "pii"], "cut_repeats": 60},
        {
            "path": "code.jsonl",
            "edits": ["pii"],
            "cut_repeats": 200,
            "group_by": "repo",
            "fim": 0.5,
        },
        {"path": "web.jsonl", "name": "lines", "edits": ["dclm-lines", "pii"]},
    ]
    tokens = ["<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<repo_name>", "<file_sep>"]
    table = {"tokenizer": str(bpe), "add_token": tokens, "seq_len": 512, "part_bytes": 40 * count}
    (folder / "run.toml").write_text(toml(table | {"sources": sources}))
    return folder / "run.toml"
