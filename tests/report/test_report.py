import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from support import prose

from tokenmill.report.samples import excerpts
from tokenmill.report.statistics import percent

NASTY = '<script>document.title="owned"</script><img src=x onerror=alert(1)></div>{{ 7*7 }}\x1b[31m'


@pytest.fixture
def report(corpus_of, cli, tmp_path):
    chats = [{"prompt": "#" * n, "completion": "é%"} for n in (10, 20, 3000)]
    corpus_of([NASTY, "", *prose(9), "twice", "twice", *chats], name="<b>web</b>")
    return cli("inspect", "out", "--html", "report.html"), tmp_path / "report.html"


def test_the_page_the_terminal_and_json_give_the_same_findings(report, cli):
    done, path = report
    found = json.loads(cli("inspect", "out", "--json").out)
    assert (found["documents"], found["duplicates"], found["left_out"]) == (15, 1, {"empty": 1})
    assert found["trained_tokens"] == found["tokens"] - 3030
    assert sum(bar["documents"] for bar in found["histogram"]) == 15
    assert "33% of chats (1) are longer than 2,048 tokens" in found["warnings"][0]
    assert (
        f"hold {percent(4 / found['trained_tokens']).lower()} of the trained"
        in found["warnings"][0]
    )
    for warning in found["warnings"]:
        assert warning in done.out and warning in html.unescape(path.read_text("utf-8"))
    chosen = json.loads(cli("inspect", "out", "--json", "--max-tokens", 2000).out)
    assert chosen["trained_tokens"] == chosen["tokens"] - 30


def test_the_page_fetches_nothing_and_text_stays_text(report):
    page = report[1].read_text("utf-8")
    assert not re.search(r"<(script|img|link|b>web)|https?:|url\(|\x1b", page)
    shown = html.unescape(re.sub(r"<[^>]*>", "", page))
    assert NASTY.replace("\x1b", r"\x1b") in shown and "é%" in shown


def test_the_page_in_a_browser(report, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("needs Chromium")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" if os.geteuid() == 0 else ""
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/profile"]
    dom = subprocess.run(
        [browser, *flags.split(), *offline, report[1].as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    assert "<title>out · tokenmill</title>" in dom and "<script" not in dom and "<img" not in dom
    assert (
        dom.count('class="segment"') >= 2 and 'class="t trained control"' in dom and "<rect" in dom
    )


def test_a_gap_in_a_sample_never_hides_where_training_starts_or_stops():
    rng = np.random.default_rng(0)
    for _ in range(200):
        sizes = rng.integers(1, rng.choice([5, 900]), rng.integers(1, 13))
        mask = np.repeat(np.arange(len(sizes)) % 2 == 1, sizes)
        spans = excerpts(len(mask), mask, 300)
        bounds = [position for span in spans for position in span]
        assert bounds == sorted(set(bounds)) and (bounds[0], bounds[-1]) == (0, len(mask))
        assert sum(end - start for start, end in spans) < 750
        for end, start in zip(bounds[1::2], bounds[2::2], strict=False):
            assert len(set(mask[end - 1 : start + 1])) == 1
