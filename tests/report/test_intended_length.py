"""The report judges chats by the length that they were built for, and shows what is trained."""

import re

import pytest
from chatting import chat
from support import prose

import tokenmill

LONG = chat(" ".join(prose(200)), "Yes.")


@pytest.mark.parametrize("key", ["chat_tokens", "seq_len"])
@pytest.mark.parametrize("flags", [(), ("--html", "report.html")])
def test_chats_that_fit_their_own_length_give_no_warning(key, flags, chatty, cli):
    corpus = tokenmill.build([LONG], "out", chatty, **{key: 20_000})
    assert corpus.lengths[0] > 2048
    assert "longer than" not in cli("inspect", "out", *flags).out
    assert "longer than 2,048" in cli("inspect", "out", "--seq-len", 2048).out


def test_each_source_shows_the_share_of_its_tokens_that_is_trained(chatty, cli):
    sources = [tokenmill.Source([LONG], "long"), tokenmill.Source([chat("Hi.", "Hi.")], "short")]
    corpus = tokenmill.build(sources, "out", chatty)
    report = cli("inspect", "out").out
    for document in corpus:
        assert re.search(rf"{document.origin.source} .* {document.mask.mean():.1%}\n", report)


def test_a_mix_shows_each_sources_share_of_the_trained_tokens(chatty, cli):
    long, short = " ".join(prose(3)), "Yes."
    asks = tokenmill.Source([chat(long, short)] * 9, "asks", weight=0.5)
    tells = tokenmill.Source([chat(short, long)] * 9, "tells", weight=0.5)
    corpus = tokenmill.build([asks, tells], "out", chatty)
    few, many = corpus[0].mask.sum(), corpus[-1].mask.sum()
    expected = f"asks {few / (few + many):.0%}, tells {many / (few + many):.0%}"
    assert f"Shares of the trained tokens, roughly: {expected}" in cli("inspect", "out").out
