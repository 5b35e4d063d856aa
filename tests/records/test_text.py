"""From a record to its text."""

import pytest
from support import texts_of

from tokenmill import TokenmillError

RECORD = {
    "title": "T",
    "meta": {"body": "B", "tags": ["x", None]},
    "a.b": "dotted",
    "n": 2.5,
    "none": None,
}


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"field": "meta.body"}, "B"),
        ({"field": "meta.tags.0"}, "x"),
        ({"field": "a.b"}, "dotted"),
        ({"template": "{title}\n\n{meta.body} {{{n:.2f}}} {meta[tags][0]}"}, "T\n\nB {2.50} x"),
        ({"template": "{title}:{none}:{none.below}:{meta.tags}"}, 'T:::["x", null]'),
        ({"template": lambda record: record["title"].lower()}, "t"),
        ({"field": "meta", "transform": lambda meta: meta["body"] * 2}, "BB"),
    ],
)
def test_a_record_becomes_text(options, text, corpus_of):
    assert texts_of(corpus_of([RECORD], **options)) == [text]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": "text"}, r"Did you mean '\{text\}'"),
        ({"template": "{titel}"}, "Did you mean 'title'"),
        ({"template": "{title.__class__}"}, "no field"),
        ({"template": "{title"}, "brace twice"),
        ({}, "no field 'text'.*--field"),
        ({"template": lambda record: record["x"]}, "line 1: <lambda> raised KeyError"),
        ({"field": "title", "template": "{title}"}, "not both"),
        ({"feild": "title"}, "Did you mean 'field'"),
        ({"field": "none"}, "The one record was left out: 1 empty"),
    ],
)
def test_mistakes_in_choosing_the_text(options, message, corpus_of):
    with pytest.raises(TokenmillError, match=message):
        corpus_of([RECORD], **options)


@pytest.mark.parametrize("options", [{}, {"template": "{text}"}])
def test_empty_records_are_counted_or_get_a_placeholder(options, corpus_of, found):
    records = ["a", "", " \n", {"text": None}]
    assert found(corpus_of(records, **options))["left_out"] == {"empty": 3}
    assert texts_of(corpus_of(records, placeholder="?", **options)) == ["a", "?", "?", "?"]
