"""What each character counts as in a word.

Python's own tables change with its version, and stored columns must not. So they are read from
`characters.xz`, which was made from Unicode 14 by `python -m tokenmill.annotating.characters`.
"""

import lzma
import unicodedata
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CODE_POINTS = 0x110000
SEPARATOR = 0
IGNORED = 1
LETTER = 2
"""Or a digit or a mark, of a script that puts spaces between words."""
SYLLABLE = 3
"""Of Chinese or Japanese, which is a word by itself."""
UNSPACED_LETTER = 4
"""Of Thai, Lao, Khmer or Burmese, which is a word by itself but says less."""

_SYLLABLES = ("CJK ", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA")
_UNSPACED = ("THAI", "LAO ", "KHMER", "MYANMAR")


CATEGORIES = (
    "Cn", "Cc", "Cf", "Co", "Cs", "Ll", "Lm", "Lo", "Lt", "Lu", "Mc", "Me", "Mn", "Nd", "Nl", "No",
    "Pc", "Pd", "Pe", "Pf", "Pi", "Po", "Ps", "Sc", "Sk", "Sm", "So", "Zl", "Zp", "Zs",
)  # fmt: skip


class CharacterTables(NamedTuple):
    classes: NDArray[np.uint8]
    folds: NDArray[np.uint64]
    """Up to three code points of 21 bits, the first lowest."""
    categories: NDArray[np.uint8]
    """Unicode's, as an index into CATEGORIES."""


@cache
def character_tables() -> CharacterTables:
    data = lzma.decompress(files(__package__).joinpath("characters.xz").read_bytes())
    classes = np.frombuffer(data, np.uint8, CODE_POINTS).copy()
    differences = np.frombuffer(data, "<u8", CODE_POINTS, CODE_POINTS)
    categories = np.frombuffer(data, np.uint8, CODE_POINTS, 9 * CODE_POINTS).copy()
    folds = differences + np.arange(CODE_POINTS, dtype=np.uint64)
    return CharacterTables(classes, folds, categories)


def class_and_fold(character: str) -> tuple[int, str]:
    """Case, accents and width are folded. Digits are kept apart: `12` is not `13`."""
    category = unicodedata.category(character)
    if category == "Cf":  # such as a soft hyphen
        return IGNORED, character
    if category[0] not in "LNM":
        return SEPARATOR, character
    name = unicodedata.name(character, "")
    if name.startswith(_SYLLABLES):
        return SYLLABLE, unicodedata.normalize("NFKC", character)[:3]
    if name.startswith(_UNSPACED):
        return UNSPACED_LETTER, character
    decomposed = unicodedata.normalize(
        "NFKD", unicodedata.normalize("NFKD", character).upper().casefold()
    )
    folded = "".join(each for each in decomposed if not "\u0300" <= each <= "\u036f")[:3]
    return (LETTER, folded) if folded else (IGNORED, character)


def _write_table() -> None:
    classes, folds = zip(*(class_and_fold(chr(code)) for code in range(CODE_POINTS)), strict=True)
    packed = [sum(ord(each) << 21 * place for place, each in enumerate(fold)) for fold in folds]
    differences = np.array(packed, "<u8") - np.arange(CODE_POINTS, dtype="<u8")
    categories = bytes(CATEGORIES.index(unicodedata.category(chr(c))) for c in range(CODE_POINTS))
    Path(__file__).with_suffix(".xz").write_bytes(
        lzma.compress(bytes(classes) + differences.tobytes() + categories)
    )


if __name__ == "__main__":
    _write_table()
