"""Writes what FineWeb's filters in datatrove make of each public page, for test_edited_builds.py.

That is the XXH32 of the edited text, or null for a page that is dropped. It needs the environment
that make_verdicts.py describes:

    python tests/make_fineweb_pages.py DATA > tests/fixtures/datatrove-fineweb.json
"""

import json
import lzma
import sys
from pathlib import Path

import xxhash
from datatrove.data import Document
from datatrove.pipeline import filters

STEPS = [
    filters.GopherRepetitionFilter(),
    filters.GopherQualityFilter(),
    filters.C4QualityFilter(filter_no_terminal_punct=False),
    filters.FineWebQualityFilter(),
]
digests = []
for line in lzma.decompress((Path(sys.argv[1]) / "text/pages.jsonl.xz").read_bytes()).splitlines():
    page = Document(json.loads(line)["text"], "")
    is_kept = page.text.strip() and all(step.filter(page) is True for step in STEPS)
    digests.append(xxhash.xxh32_hexdigest(page.text.encode()) if is_kept else None)
print(json.dumps(digests))
