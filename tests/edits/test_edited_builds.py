"""Builds with `edits`: what is stored, what is accounted for, and what can be read again."""

import json
import lzma

import pytest
import xxhash
from support import ROOT, files_in, prose, public_data, texts_of, toml, write_jsonl

import tokenmill
from tokenmill import TokenmillError
from tokenmill.api.corpus import view_of
from tokenmill.edits.lines import c4_lines
from tokenmill.edits.pii import Redactor
from tokenmill.report.inspection import inspect
from tokenmill.settings.rules import UNEDITED_SIGNALS

EDITS = ["c4-lines", "pii"]
SECRETS = ["zq.wren@hollow.example.net", "93.184.216.34", "Xylophonist"]
PAGES = [
    f"Xylophonist\n{text}\nWrite to {SECRETS[0]} at {SECRETS[1]} today." if n % 2 else text
    for n, text in enumerate(prose(40))
]
EXPECTED = [Redactor()(c4_lines(page)) for page in PAGES]


def exported(corpus, folder, **options):
    tokenmill.export(corpus, folder, format="jsonl", **options)
    return list(map(json.loads, (folder / "train-00000.jsonl").read_text().splitlines()))


def folder_of(corpus):
    return view_of(corpus).documents.stores[0].folder


def check_nothing_is_left(corpus):
    """Look for the removed details in every file, as text and as tokens."""
    for name, data in files_in(folder_of(corpus)).items():
        assert not name.startswith(("inputs/", ".tokenmill-scratch"))
        assert not any(secret.encode() in data for secret in SECRETS), name
    assert not any(secret in document.text for document in corpus for secret in SECRETS)


def test_the_corpus_and_its_export_have_the_edited_text(corpus_of, tmp_path, caplog):
    records = [
        {"text": page, "by": f"{SECRETS[0]} b@c.org" * (n % 2)} for n, page in enumerate(PAGES)
    ]
    corpus = corpus_of([*records, {"text": "Home\nMenu"}], edits=EDITS, keep="by")
    assert texts_of(corpus) == EXPECTED != PAGES
    assert corpus[1].columns == {"by": "email@example.com b@c.org"}
    assert [line["text"] for line in exported(corpus, tmp_path / "lines")] == EXPECTED
    check_nothing_is_left(corpus)
    assert not caplog.records


def test_the_accounts_add_up_to_the_bytes_that_are_stored(corpus_of):
    pages = [*PAGES, "Home\nMenü"]
    found = inspect([folder_of(corpus_of(pages, edits=EDITS, part_bytes=2000))])
    lines, pii = found["edits"]
    assert (pii["edit"], pii["changed"], pii["dropped"]) == ("pii", 20, 0)
    assert pii["removed"] == 20 * len(SECRETS[0] + SECRETS[1])
    assert (lines["dropped"], found["left_out"]) == (1, {"emptied": 1})
    change = sum(edit["added"] - edit["removed"] for edit in found["edits"])
    assert len("".join(pages).encode()) + change == len("".join(EXPECTED).encode())


def test_data_from_memory_leaves_no_copy(build, tmp_path, caplog):
    for _ in range(2):
        corpus = build([{"text": page} for page in PAGES], edits=EDITS)
        check_nothing_is_left(corpus)
    assert [line["text"] for line in exported(corpus, tmp_path / "lines")] == EXPECTED
    assert not caplog.records


def test_an_edit_of_a_corpus_does_not_take_over_its_copy(build):
    edited = build(build([{"text": page} for page in PAGES]), "edited", edits=EDITS)
    assert texts_of(edited) == EXPECTED
    check_nothing_is_left(edited)


def test_a_skipped_record_is_not_quoted_in_the_manifest(build, tmp_path):
    path = tmp_path / "bad.jsonl"
    path.write_text(json.dumps({"text": f"{SECRETS[1]} \ud800"}) + "\n" + json.dumps({"text": "a"}))
    corpus = build(path, edits="pii", on_error="skip")
    assert len(corpus) == 1
    check_nothing_is_left(corpus)


def test_a_tokenizer_that_loses_characters_still_exports_the_edited_text(corpus_of, real, tmp_path):
    corpus = corpus_of(PAGES, tokenizer=real("bert"), edits=EDITS)
    assert [line["text"] for line in exported(corpus, tmp_path / "lines")] == EXPECTED
    own = corpus_of(PAGES, "own", tokenizer=real("bert"), edits=str.title)
    with pytest.raises(TokenmillError, match="keeps only its tokens.*--decode"):
        exported(own, tmp_path / "more")


def test_the_users_function_edits_and_drops(cli, tmp_path, bpe):
    function = "def scrub(text):\n    return '' if 'Write' in text else text.upper()\n"
    (tmp_path / "recipes").mkdir()
    (tmp_path / "recipes" / "mine.py").write_text(function)
    write_jsonl(tmp_path / "recipes" / "in.jsonl", PAGES)
    source = {"path": "in.jsonl", "edits": ["mine.py:scrub"]}
    recipe = {"tokenizer": str(bpe), "output": "out", "sources": [source]}
    (tmp_path / "recipes" / "run.toml").write_text(toml(recipe))
    assert "20 emptied by an edit" in cli("build", "recipes/run.toml").out
    corpus = tokenmill.Corpus("recipes/out")
    expected = [page.upper() for page in PAGES[::2]]
    assert [line["text"] for line in exported(corpus, tmp_path / "lines")] == expected
    (tmp_path / "recipes" / "mine.py").write_text(function.replace("upper", "lower"))
    cli("build", "recipes/run.toml")
    assert texts_of(tokenmill.Corpus("recipes/out")) == [page.lower() for page in PAGES[::2]]


def test_a_function_that_returns_nothing_is_refused(corpus_of):
    with pytest.raises(TokenmillError, match="line 1: the edit lambda must return the text"):
        corpus_of(PAGES, edits=lambda text: None)


def test_every_command_reads_the_edited_text(cli, tmp_path, bpe):
    write_jsonl(tmp_path / "in.jsonl", PAGES * 20)
    cli(
        "chunk",
        "in.jsonl",
        "-o",
        "chunks.jsonl",
        "--tokenizer",
        bpe,
        "--max-tokens",
        900,
        "--edits",
        "c4-lines,pii",
    )
    assert not any(secret in (tmp_path / "chunks.jsonl").read_text() for secret in SECRETS)
    for name, flags in {"raw": [], "edited": ["--edit", "c4-lines"]}.items():
        cli("tokenizer", "train", "in.jsonl", "-o", name, "--kind", "bpe", "--size", 450, *flags)
        assert ("Xylo" in (tmp_path / name / "tokenizer.json").read_text()) == (name == "raw")


def test_a_template_is_edited_as_one_text_and_keeps_its_markers(corpus_of):
    records = [{"title": "Home", "body": f"Ask {SECRETS[0]} about {SECRETS[1]} <|endoftext|> now."}]
    edited = "Ask email@example.com about 22.214.171.124 <|endoftext|> now."
    assert texts_of(corpus_of(records, template="{title}\n{body}", edits=EDITS)) == [edited]
    marked = corpus_of(records, template="{body}<|endoftext|>{title}", edits="pii")
    assert texts_of(marked) == [f"{edited}<|endoftext|>Home"]
    assert marked[0].ids.tolist().count(marked.tokenizer.eos_id) == 2


def test_pii_edits_a_chat_and_a_call_still_names_the_users_address(corpus_of, tmp_path):
    def chat(first, second):
        call = {"type": "function", "function": {"name": "send", "arguments": {"to": second}}}
        return [
            {"role": "user", "content": f"I am {first}. Write to {second}."},
            {"role": "assistant", "content": "Sending.", "tool_calls": [call]},
        ]

    template = tmp_path / "chat.jinja"
    template.write_text(
        "{% for m in messages %}{{ m.role }}: {{ m.content }}{% for c in m.tool_calls or [] %}"
        "{{ c.function | tojson }}{% endfor %}<|endoftext|>{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    stand_ins = chat("email@example.com", "firstname.lastname@example.org")
    records = [{"messages": chat("a@b.org", SECRETS[0])}]
    corpus = corpus_of(records, chat_template=template, edits="pii")
    check_nothing_is_left(corpus)
    assert corpus[0].messages == stand_ins
    with pytest.raises(TokenmillError, match=r"A line edit is for plain text.*edits = \[\]"):
        corpus_of(records, chat_template=template, edits=EDITS)


def test_pii_keeps_the_mask_of_a_completion(corpus_of):
    corpus = corpus_of(
        [{"prompt": f"Is {SECRETS[0]} ok? ", "completion": "Use a@b.org."}], edits="pii"
    )
    (document,) = corpus
    trained = corpus.tokenizer.decode(document.ids[document.mask])
    assert trained.strip() == "Use firstname.lastname@example.org.<|endoftext|>"
    check_nothing_is_left(corpus)


def test_an_unknown_edit_is_refused(corpus_of):
    with pytest.raises(TokenmillError, match="no edit 'c4'.*'c4-lines'"):
        corpus_of(PAGES, edits=["c4"])


@pytest.mark.parametrize("more", [{}, {"cut_repeats": 60}])
def test_gopher_sees_the_page_before_its_lines_are_edited(corpus_of, more):
    pages = [*PAGES, "one\n" * 600_000 + "A huge page is measured in windows."]
    raw = corpus_of(pages, "raw")
    edited = corpus_of(pages, edits=EDITS, measure_unedited=True, **more)
    stored = corpus_of(texts_of(edited), "stored")
    for corpus in (raw, edited, stored):
        tokenmill.annotate(corpus, quality=True, workers=1)
    lines = [document.origin.line - 1 for document in edited]
    for name in UNEDITED_SIGNALS:
        assert (
            edited.column(f"quality.{name}").tolist()
            == raw.column(f"quality.{name}")[lines].tolist()
        )
    for name in ("short_lines", "line_breaks", "characters"):
        values = edited.column(f"quality.{name}").tolist()
        assert (
            values
            == stored.column(f"quality.{name}").tolist()
            != raw.column(f"quality.{name}").tolist()
        )


def test_the_stored_order_of_the_unedited_signals():
    repeats = ["paragraphs", "paragraph_characters", "lines", "line_characters"]
    assert list(UNEDITED_SIGNALS) == [
        *("words", "word_length", "hash_signs", "ellipses", "bullet_lines", "ellipsis_lines"),
        *("alphabetic_words", "stop_words", *(f"repeated_{each}" for each in repeats)),
        *(f"top_{n}gram" for n in (2, 3, 4)),
        *(f"repeated_{n}grams" for n in range(5, 11)),
        *("lorem_ipsum", "curly_brackets", "sentences"),
    ]


def test_rules_are_refused_where_the_unedited_text_was_not_measured(cli, tmp_path, bpe):
    write_jsonl(tmp_path / "in.jsonl", PAGES)
    build = ["build", "in.jsonl", "-o", "out", "--tokenizer", bpe, "--edit", "c4-lines"]
    cli(*build)
    assert "with --measure-unedited" in cli("annotate", "out", "--quality", fails=True).err
    cli(*build, "--measure-unedited")
    cli("annotate", "out", "--quality")


def test_fineweb_keeps_the_pages_and_the_text_that_datatrove_keeps(build, record_property):
    path = public_data("text/pages.jsonl.xz")
    expected = json.loads((ROOT / "tests/fixtures/datatrove-fineweb.json").read_text())
    assert len(expected) == len(lzma.decompress(path.read_bytes()).splitlines())
    corpus = build(path, edits=["c4-lines"], rules=["gopher", "c4", "fineweb"])
    kept = {each.origin.line: xxhash.xxh32_hexdigest(each.text.encode()) for each in corpus}
    same = sum(kept.get(line) == digest for line, digest in enumerate(expected, 1))
    record_property("pages that agree", f"{same} of {len(expected)}")
    assert same >= 0.99 * len(expected) and 100 < len(kept) < len(expected)


def test_the_report_shows_each_edit_before_and_after_but_no_address(cli, tmp_path, bpe):
    (tmp_path / "mine.py").write_text("def tag(text):\n    return text.replace('today', '<b>')\n")
    pages = [f"Menu\nAsk {SECRETS[0]} about it today. {text}" for text in (PAGES[0], PAGES[0])]
    write_jsonl(tmp_path / "in.jsonl", pages)
    source = {"path": "in.jsonl", "edits": [*EDITS, "mine.py:tag"]}
    recipe = {"tokenizer": str(bpe), "output": "out", "sources": [source]}
    (tmp_path / "run.toml").write_text(toml(recipe))
    assert "pii changed 2 records, removing 52 B" in cli("build", "run.toml").out
    shown = cli("inspect", "out", "--html", "page.html").out
    page = (tmp_path / "page.html").read_text()
    for text in (
        "Menu↵Ask ••.••••@••••••.•••••••.•••",
        "after  Ask email@example.com about it <b>.",
    ):
        assert text in shown
    assert "about it &lt;b&gt;." in page and "What the edits removed" in page
    assert SECRETS[0] not in shown + page

    (tmp_path / "in.jsonl").unlink()
    found = json.loads(cli("inspect", "out", "--json").out)["edits"]
    assert [(each["edit"], each["changed"], each["samples"]) for each in found] == [
        (name, 2, []) for name in (*EDITS, "tag")
    ]


def test_an_address_of_the_text_is_replaced_anywhere_in_a_kept_field(corpus_of):
    kept = {"url": f"https://{SECRETS[1]}/stop?to={SECRETS[0]}", "votes": {SECRETS[0]: 1}}
    text = f"{SECRETS[0]}\nOur server is at {SECRETS[1]} today."
    corpus = corpus_of([{"text": text, **kept}], edits=EDITS, keep=list(kept))
    assert corpus[0].columns == {
        "url": "https://22.214.171.124/stop?to=email@example.com",
        "votes": {"email@example.com": 1},
    }


def test_no_address_stays_in_a_chats_keys_names_or_tools(corpus_of, real, tmp_path):
    arguments = {"to": dict.fromkeys([SECRETS[0], "b@c.org", "d@e.org"], "hi")}
    call = {"type": "function", "function": {"name": "send", "arguments": arguments}}
    tool = {"name": "send", "description": f"Sends from {SECRETS[1]}.", "parameters": {}}
    messages = [
        {"role": "user", "content": "Greet them.", "name": SECRETS[0]},
        {"role": "assistant", "content": "", "tool_calls": [call]},
    ]
    record = {"messages": messages, "tools": [{"type": "function", "function": tool}]}
    corpus = corpus_of([record], tokenizer=real("qwen3"), edits="pii")
    check_nothing_is_left(corpus)
    (line,) = exported(corpus, tmp_path / "lines")
    assert not any(secret in json.dumps(line) for secret in SECRETS)
    assert len(line["messages"][1]["tool_calls"][0]["function"]["arguments"]["to"]) == 3


def test_no_address_stays_in_a_groups_name_or_paths(corpus_of):
    record = {"repo": SECRETS[1], "path": f"{SECRETS[0]}", "text": "key"}
    tokens = ["<|repo_name|>", "<|file_sep|>"]
    check_nothing_is_left(corpus_of([record], edits="pii", group_by="repo", add_token=tokens))


def test_an_edited_copy_of_a_corpus_is_read_again_from_the_files(
    corpus_of, build, real, tmp_path, caplog
):
    edited = build(corpus_of(PAGES), "edited", tokenizer=real("bert"), edits=EDITS)
    assert [line["text"] for line in exported(edited, tmp_path / "lines")] == EXPECTED
    assert not caplog.records


def test_gophers_rules_are_refused_on_a_copy_of_an_edited_corpus(corpus_of, build):
    again = build(corpus_of(PAGES, edits=EDITS), "again")
    tokenmill.annotate(again, quality=True, workers=1)
    assert len(again.select(rules="fineweb"))
    with pytest.raises(TokenmillError, match="Apply the rules to that corpus"):
        again.select(rules="gopher")
