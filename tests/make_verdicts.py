"""Writes what datatrove's filters say of the public web pages, for test_quality.py.

It needs an environment of its own, and takes minutes:

    pip install datatrove==0.10.1 spacy regex 'xxhash<4'
    python tests/make_verdicts.py DATA > tests/fixtures/datatrove-verdicts.json
"""

import json
import lzma
import sys
from pathlib import Path

from datatrove.data import Document
from datatrove.pipeline import filters

RULES = {
    "gopher": [filters.GopherQualityFilter(), filters.GopherRepetitionFilter()],
    "c4": [filters.C4QualityFilter(filter_no_terminal_punct=False)],
    "fineweb": [filters.FineWebQualityFilter()],
}
folder = Path(sys.argv[1]) / "text"
lines = lzma.decompress((folder / "pages.jsonl.xz").read_bytes()).splitlines()
lines += (folder / "c4_demo.jsonl").read_bytes().splitlines()
texts = [text for line in lines if (text := json.loads(line)["text"]).strip()]
verdicts = {
    name: "".join(
        str(int(all(rule.filter(Document(text, "")) is True for rule in rules))) for text in texts
    )
    for name, rules in RULES.items()
}
print(json.dumps(verdicts, indent=1))
