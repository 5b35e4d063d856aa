"""The built-in edits, against datatrove and against slow, obvious versions."""

import json
import lzma
import random
import re

import pytest
from support import public_data

from tokenmill.base.errors import LeftOut
from tokenmill.edits.lines import c4_lines, dclm_lines
from tokenmill.edits.pii import Redactor, masked

WORDS = [
    *["the", "mill", "was", "built", "by", "a", "river", "and", "ground", "corn", "for", "Years"],
    *("[1]", "[]", "[edit]", "[Edit]", "[٣]", "JavaScript", "java[2]script", "İ", "ÉÉÉÉ", "LOUD"),
    *("ⅧⅧ", "12", "1.2K", "3,", "likes", "VIEWS"),
    *("[citation needed]", "Terms of Use", "uses cookies", "cookie", "privacy  policy"),
    *("Read more...", "read more >>", "Sign-in", "items in cart", "-", "x" * 1000, "y" * 1001),
]
GAPS = [" "] * 12 + ["\n"] * 4 + ["\n\n", "\r\n", "\t", "\xa0", "\u2028", "\x0c", " \n ", ""]


def pages(count, seed):
    rng = random.Random(seed)
    for _ in range(count):
        odd = "".join(rng.choice(WORDS) + rng.choice(GAPS) for _ in range(rng.randint(0, 14)))
        filler = "a long plain line of ordinary words goes here\n" * rng.choice([0, 1, 6, 40])
        yield rng.choice([odd + filler, filler + odd])


def real_pages():
    lines = lzma.decompress(public_data("text/pages.jsonl.xz").read_bytes()).splitlines()
    return [json.loads(line)["text"] for line in lines]


def c4_by_datatrove(text):
    data = pytest.importorskip("datatrove.data")
    from datatrove.pipeline.filters.c4_filters import C4QualityFilter

    only_lines = {"filter_lorem_ipsum": False, "filter_curly_bracket": False}
    step = C4QualityFilter(filter_no_terminal_punct=False, min_num_sentences=-1, **only_lines)
    document = data.Document(text, "")
    step.filter(document)
    return document.text


def pii_by_datatrove(text):
    return pytest.importorskip("datatrove.pipeline.formatters.pii").PIIFormatter().format(text)


def slow_dclm(text):
    """Take DCLM's steps one at a time. Return None if they drop the page."""

    def count(text):
        return sum(token[0].isalnum() for token in re.findall(r"[^ \n\r\t\v\f\0]+", text))

    def without(text, is_dropped):
        return "\n".join(line for line in text.split("\n") if not (line and is_dropped(line)))

    nouns = "likes shares comments retweets reposts quotes bookmarks upvotes downvotes downloads"
    counter = rf"\W*\d[\d,.]*[kmb]?\s+({nouns.replace(' ', '|')}|views|followers)\W*"
    page = without(text, lambda line: sum(c.isupper() for c in line) / len(line) > 0.5).strip()
    page = without(page, str.isdigit).strip()
    page = without(page, lambda line: re.fullmatch(counter, line.lower())).strip()
    page = without(page, lambda line: len(line.split()) < 2).strip()
    for button in (r"\s?items in cart", r"\s?read more...$", r"^sign-in\s?"):
        lines = []
        for line in page.split("\n"):
            edited = re.sub(button, "", line, flags=re.I) if len(line.split()) <= 10 else line
            lines += [edited] if edited.strip() or not line else []
        page = "\n".join(lines).strip()
    return None if count(text) and 1 - count(page) / count(text) > 0.05 + 1e-12 else page


def dclm(text):
    try:
        return dclm_lines(text)
    except LeftOut:
        return None


def test_c4_keeps_only_lines_of_prose():
    page = "Home\n\n  The mill was built in 1820.[3] \r\nWe use cookies on this site.\nSee [1] [2]"
    assert c4_lines(page) == "The mill was built in 1820.\nSee"


def test_c4_equals_datatrove():
    for page in pages(1500, 0):
        assert c4_lines(page) == c4_by_datatrove(page), page


def test_dclm_removes_counters_and_buttons():
    prose = "The mill by the river ground corn for many years.\n" * 30
    page = f"SHARE THIS\n{prose}\n1.2K likes\n2024\nSign-in to comment\nThe end Read more..."
    assert dclm_lines(page) == f"{prose}\nto comment\nThe end"
    assert dclm("SHARE THIS\nThe mill by the river ground corn.") is None


def test_dclm_equals_its_steps_taken_one_at_a_time():
    results = [(dclm(page), slow_dclm(page), page) for page in pages(4000, 1)]
    assert [each for each in results if each[0] != each[1]] == []
    assert sum(ours is None for ours, *_ in results) > 300
    assert sum(ours not in (None, page.strip()) for ours, _, page in results) > 300


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a@b.org, c.d@e.co.uk.", "email@example.com, firstname.lastname@example.org."),
        ("'ann@mill.org'", "'email@example.com'"),
        ("写信ann@mill.org给我", "写信email@example.com给我"),
        ('"Hi,\\nann@mill.org"', '"Hi,\\nemail@example.com"'),
        ("müller@müll.de josé@b.org", "email@example.com firstname.lastname@example.org"),
        ("v8.8.8.8 and 1.1.1.1", "v22.214.171.124 and 126.96.36.199"),
        ("10.0.0.1 127.0.0.1 192.168.1.1 01.02.03.04 ::1 a@b @x.org", None),
    ],
)
def test_pii(text, expected):
    assert Redactor()(text) == (expected or text)


def test_pii_equals_datatrove():
    rng = random.Random(2)
    pieces = [*"@@....  -+'_\n[]", "ann", "B", "org", "8", "25", "255", "300", "0", "10", "8.8.8.8"]
    changed = 0
    for _ in range(6000):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 16)))
        assert Redactor()(text) == pii_by_datatrove(text), text
        changed += Redactor()(text) != text
    assert changed > 1000


def test_real_pages_are_edited_as_the_oracles_edit_them():
    texts = real_pages()
    assert [c4_lines(text) for text in texts] == list(map(c4_by_datatrove, texts))
    assert [dclm(text) for text in texts] == list(map(slow_dclm, texts))
    assert [Redactor()(text) for text in texts] == list(map(pii_by_datatrove, texts))


@pytest.mark.parametrize("unit", ["a", "a.", "a@", "@a", "1.", "a-", "1", " ", "[1"])
def test_a_long_run_of_one_pattern_is_edited_whole(unit):
    text = f"x@y{unit * 100_000} and so on"  # a quadratic search would not finish
    assert Redactor()(text).endswith(" and so on")
    assert c4_lines(text) in ("", text)
    assert dclm(text) == text


def test_a_report_shows_no_address():
    assert masked("ann@mill.org at 8.8.8.8") == "•••@••••.••• at •.•.•.•"


@pytest.mark.parametrize("length", [1000, 1001])
def test_an_overlong_word_is_found_wherever_it_starts(length):
    for start in range(4, 1100):
        line = "a b".ljust(start) + "x" * length
        assert c4_lines(line) == (line if length == 1000 else "")
