"""The quality signals, and the named sets of rules that compare them with thresholds.

The thresholds are those of Gopher (Rae et al. 2021, appendix A.1), C4 (Raffel et al. 2020, section
2.2) and FineWeb (Penedo et al. 2024, section 3.6). All were made for English web pages.
"""

import re
from typing import NamedTuple

from tokenmill.base.errors import TokenmillError, did_you_mean

SIGNALS = {
    "characters": "the number of characters",
    "words": "the number of words, not counting punctuation",
    "word_length": "the mean length of a word, in characters",
    "stop_words": "how many of these words it has: the, be, to, of, and, that, have, with",
    "sentences": "the number of sentences in the lines that C4 keeps",
    "lorem_ipsum": "the number of lines that C4 keeps that have `lorem ipsum`",
    "curly_brackets": "the number of lines that C4 keeps that have a `{`",
    "hash_signs": "the number of `#` for each word or punctuation mark",
    "ellipses": "the number of `...` for each word or punctuation mark",
    "line_breaks": "the number of line breaks for each word or punctuation mark",
    "alphabetic_words": "the share of words and punctuation marks that have a letter",
    "bullet_lines": "the share of lines that start with `-` or `•`",
    "ellipsis_lines": "the share of lines that end with `...`",
    "punctuated_lines": "the share of non-blank lines that end a sentence",
    "short_lines": "the share of non-blank lines with up to 30 characters",
    "repeated_paragraphs": "the share of paragraphs that repeat an earlier one",
    "repeated_paragraph_characters": "the share of characters in repeated paragraphs",
    "repeated_lines": "the share of lines that repeat an earlier one",
    "repeated_line_characters": "the share of characters in repeated lines",
    "repeated_line_text": (
        "the share of characters in repeated lines, not counting blank lines and line breaks"
    ),
    **{f"top_{n}gram": f"the share of characters in the commonest {n}-gram" for n in (2, 3, 4)},
    **{
        f"repeated_{n}grams": f"the share of characters in repeated {n}-grams" for n in range(5, 11)
    },
}

RULES = {
    "gopher": """
        words>=50 words<=100000 word_length>=3 word_length<=10 hash_signs<=0.1 ellipses<=0.1
        bullet_lines<=0.9 ellipsis_lines<=0.3 alphabetic_words>=0.8 stop_words>=2
        repeated_paragraphs<=0.3 repeated_paragraph_characters<=0.2
        repeated_lines<=0.3 repeated_line_characters<=0.2
        top_2gram<=0.2 top_3gram<=0.18 top_4gram<=0.16
        repeated_5grams<=0.15 repeated_6grams<=0.14 repeated_7grams<=0.13
        repeated_8grams<=0.12 repeated_9grams<=0.11 repeated_10grams<=0.1
    """,
    "c4": "lorem_ipsum<=0 curly_brackets<=0 sentences>=5",
    "fineweb": "punctuated_lines>=0.12 short_lines<=0.67 repeated_line_text<=0.01 line_breaks<=0.3",
}
UNEDITED_SIGNALS = tuple(
    dict.fromkeys(re.findall(r"(\w+)[<>]=", f"{RULES['gopher']} {RULES['c4']}"))
)
"""The signals that describe a text as it was before its line edits. Shards store them in order."""


class RuleSet(NamedTuple):
    """One of the named sets in `RULES`, and the documents that it applies to."""

    name: str
    scope: str
    """The source or language code that the rules apply to. Empty means every document."""

    @property
    def conditions(self) -> list[str]:
        return [f"quality.{each}" for each in RULES[self.name].split()]


def rule_sets(spelling: str) -> list[RuleSet]:
    """Parse the value of `--rules`.

    A scope also applies to the names that follow it. So `web:gopher,c4` applies both sets to the
    source `web`, while `c4,web:gopher` applies c4 to every document and gopher only to `web`.
    """
    sets = []
    scope = ""
    for word in spelling.split(","):
        prefix, _, name = word.rpartition(":")
        scope = prefix.strip() or scope
        name = name.strip().lower()
        if name not in RULES:
            raise TokenmillError(f"There are no rules {name!r}. {did_you_mean(name, RULES)}")
        sets.append(RuleSet(name, scope))
    return sets
