"""Common Crawl's WET files."""

import base64
import gzip
import hashlib
import io
import json
from collections import Counter

import pytest
from support import prose, texts_of
from warcio import ArchiveIterator, WARCWriter

import tokenmill
from tokenmill import TokenmillError
from tokenmill.inputs import wet_files


def record(text, kind="conversion", url="http://example.org/", more=""):
    body = text.encode() if isinstance(text, str) else text
    header = (
        f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: {url}\r\n"
        f"WARC-Date: 2024-01-02T03:04:05Z\r\nWARC-Record-ID: <urn:uuid:{len(body)}>\r\n"
        f"{more}Content-Length: {len(body)}\r\n\r\n"
    )
    return header.encode() + body + b"\r\n\r\n"


def digest_of(text):
    digest = base64.b32encode(hashlib.sha1(text.encode()).digest()).decode()
    return f"WARC-Block-Digest: sha1:{digest}\r\n"


INFO = record("description: invented pages\r\n", "warcinfo")
TEXTS = ["Elmwick mill\nIt grinds oats.", "Die Fähre fährt um sechs.\n", "High tide is at noon."]
FIRST, SECOND, THIRD = map(record, TEXTS)


def left_out(corpus):
    return sum((Counter(part["left_out"]) for part in corpus.manifest["parts"]), Counter())


@pytest.mark.parametrize("name", ["a.warc.wet", "a.warc.wet.gz"])
def test_pages_have_their_fields_and_are_found_again(name, read, tmp_path, caplog):
    language = "WARC-Identified-Content-Language: deu,eng\r\n"
    quoting = "A record looks so:\n" + THIRD.decode()
    records = [
        INFO,
        record(TEXTS[0], url="https://me@WWW.Example.org:8080/WARC/1.0"),
        record(TEXTS[1], url="<http://fähre.example/>", more=language),
        record(quoting, url="http://[broken", more=digest_of(quoting)),
    ]
    content = b"".join(map(gzip.compress, records) if name.endswith("gz") else records)
    corpus = read(name, content, keep=["url", "domain", "id", "date", "language"])
    assert texts_of(corpus) == [*TEXTS[:2], quoting]
    assert corpus[1].columns == {
        "url": "http://fähre.example/",
        "domain": "fähre.example",
        "id": "<urn:uuid:28>",
        "date": "2024-01-02T03:04:05Z",
        "language": "deu,eng",
    }
    assert list(corpus.column("domain")) == ["www.example.org", "fähre.example", None]
    assert corpus[0].origin.line == INFO.count(b"\n") + 1
    tokenmill.export(corpus, tmp_path / "export", format="jsonl")
    lines = [line for path in (tmp_path / "export").glob("*.jsonl") for line in path.open()]
    assert sorted(json.loads(line)["text"] for line in lines) == sorted(texts_of(corpus))
    assert not caplog.text


@pytest.mark.parametrize(
    "damaged",
    [
        SECOND[:-12],
        SECOND[:40],
        SECOND[:10],
        SECOND[:5],
        SECOND[3:],
        SECOND.replace(b"Length: 28", b"Length: 20"),
        SECOND.replace(b"Length: 28", b"Length: 9000"),
        SECOND.replace(b"Length: 28", b"Length: -8"),
        SECOND.replace(b"conversion", b"convers1on"),
        record("Short\r\n\r\nof its end.").replace(b"Length: 20", b"Length: 5"),
        SECOND.replace(b"Length: 28", b"Length: %d" % (28 + len(THIRD))),
    ],
    ids=range(11),
)
def test_a_damaged_record_loses_only_itself(damaged, read):
    content = FIRST + damaged + THIRD
    line = FIRST.count(b"\n") + 1
    with pytest.raises(TokenmillError, match=f"a.wet, line {line}: .*record"):
        read("a.wet", content)
    corpus = read("a.wet", content, on_error="skip")
    assert texts_of(corpus) == [TEXTS[0], TEXTS[2]]
    assert left_out(corpus) == {"invalid_warc": 1}
    assert corpus[1].origin.line == (FIRST + damaged).count(b"\n") + 1


@pytest.mark.parametrize(
    ("swallowed", "digest"),
    [(THIRD.index(b"\r\n\r\n"), ""), (len(THIRD) - 4, f"WARC-Block-Digest: sha1:{'A' * 32}\r\n")],
)
def test_a_cut_record_whose_length_ends_at_a_later_blank_line(swallowed, digest, read):
    cut = record("x" * 500, more=digest)[: -4 - swallowed]
    corpus = read("a.wet", cut + THIRD + FIRST, on_error="skip")
    assert texts_of(corpus) == [TEXTS[2], TEXTS[0]] and left_out(corpus) == {"invalid_warc": 1}


def test_a_length_that_takes_in_the_last_line_ends_of_the_file(read):
    with pytest.raises(TokenmillError, match="Content-Length of 32 bytes"):
        read("a.wet", SECOND.replace(b"Length: 28", b"Length: 32"))


def test_a_digest_keeps_the_page_before_damage(read):
    content = record(TEXTS[0], more=digest_of(TEXTS[0])) + b"\0" * 99 + THIRD
    corpus = read("a.wet", content, on_error="skip")
    assert texts_of(corpus) == [TEXTS[0], TEXTS[2]] and left_out(corpus) == {"invalid_warc": 1}


def test_other_bad_pages_are_counted(read):
    content = b"".join([INFO, record("x\n" * 600), record(b"\xff"), record(""), FIRST, THIRD[:-9]])
    corpus = read("a.wet", content, on_error="skip", max_record_bytes=1000)
    assert texts_of(corpus) == TEXTS[:1]
    assert left_out(corpus) == {"too_large": 1, "invalid_text": 1, "empty": 1, "invalid_warc": 1}


def test_a_download_that_stopped_keeps_its_whole_pages(read):
    content = gzip.compress(FIRST) + gzip.compress(SECOND)[:-20]
    corpus = read("a.wet.gz", content, on_error="skip")
    assert texts_of(corpus) == TEXTS[:1] and left_out(corpus) == {"damaged_file": 1}


def test_a_bom_and_other_line_ends_in_headers_do_no_harm(read):
    content = b"\xef\xbb\xbf" + FIRST.replace(b"\r\n", b"\n") + b"\n" + THIRD.rstrip()
    assert texts_of(read("a.wet", content)) == [TEXTS[0], TEXTS[2]]


def test_a_large_file_is_the_same_in_blocks(read, monkeypatch):
    monkeypatch.setattr(wet_files, "_BLOCK", 200)
    monkeypatch.setattr(wet_files, "_HEADER_BYTES", 300)
    texts = [f"Page {number}" + " of text" * number for number in range(100)]
    content = b"".join(record(text) + record(text + "cut")[:-6] for text in texts)
    corpus = read("a.wet", content, part_bytes=20000, on_error="skip")
    assert texts_of(corpus) == texts and left_out(corpus) == {"invalid_warc": 100}


def test_a_folder_gives_what_warcio_reads_and_is_selected_by_site(build, tmp_path, caplog):
    (crawl := tmp_path / "crawl").mkdir()
    (crawl / "wet.paths.gz").write_bytes(gzip.compress(b"0.warc.wet.gz\n1.warc.wet.gz\n"))
    expected = []
    for number in range(2):
        with open(crawl / f"{number}.warc.wet.gz", "w+b") as file:
            writer = WARCWriter(file, warc_version=f"1.{number}")
            writer.write_record(writer.create_warcinfo_record("a", {"description": "invented"}))
            for index, text in enumerate([*TEXTS, "Two\r\n\r\nparts", *prose(3, number)]):
                url, payload = f"https://s{index}.example/{number}", io.BytesIO(text.encode())
                writer.write_record(writer.create_warc_record(url, "conversion", payload))
            file.seek(0)
            for page in (each for each in ArchiveIterator(file) if each.rec_type == "conversion"):
                fields = map(page.rec_headers.get, ["WARC-Target-URI", "WARC-Record-ID"])
                expected.append((page.content_stream().read().decode(), *fields))
    for name, given in {"folder": crawl, "glob": f"{crawl}/*.warc.wet.gz"}.items():
        corpus = build(given, name, keep=["url", "domain", "id"])
        found = zip(texts_of(corpus), corpus.column("url"), corpus.column("id"), strict=True)
        assert list(found) == expected
    assert texts_of(corpus.select(where="domain=s1.example")) == [TEXTS[1]] * 2
    assert not caplog.text


def test_the_other_files_of_a_crawl_are_refused(build, tmp_path):
    (tmp_path / "crawl").mkdir()
    path = tmp_path / "crawl" / "a.warc.gz"
    path.write_bytes(gzip.compress(INFO + record("HTTP/1.1 200 OK\r\n\r\n<p>Hi", "response")))
    for given, options in [(path, {}), (path.parent, {}), (path, {"input_format": "wet"})]:
        with pytest.raises(TokenmillError, match="a.warc.gz is a WARC file.* HTML.*WET files"):
            build(given, on_error="skip", **options)
    path.write_bytes(
        gzip.compress(record("{}", "metadata", more="Content-Type: application/json\r\n"))
    )
    with pytest.raises(TokenmillError, match="is a WAT file"):
        build(path, input_format="wet")
    with pytest.raises(TokenmillError, match="is a WAT file"):
        build(path.rename(tmp_path / "a.warc.wat.gz"))
