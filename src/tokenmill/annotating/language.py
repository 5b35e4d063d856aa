"""Each document's language, by Google's Compact Language Detector 2."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.annotating.annotator import Annotator
from tokenmill.annotating.batches import Batch, Window
from tokenmill.errors import import_extra
from tokenmill.settings.fingerprint import fingerprint

_VERSION = 1
_CHARACTERS = 1000  # more are slower, and no more often right
# The detector raises an error on control characters and on Unicode's noncharacters.
_NONCHARACTERS = "".join(chr(plane << 16 | low) for plane in range(17) for low in (0xFFFE, 0xFFFF))
_REFUSED = re.compile(f"[\x00-\x1f\x7f-\x9f\ufdd0-\ufdef{_NONCHARACTERS}]")
_CURRENT_CODES = {"iw": "he", "jw": "jv", "zh-Hant": "zh", "un": "und"}


Measure = dict[str, NDArray[Any]]


class Language(Annotator[Measure]):
    name = "language"
    flags = "--language"

    def __init__(self) -> None:
        import_extra("pycld2", "curate")
        self.key = fingerprint([self.name, _VERSION])
        self.columns = ["language.code", "language.share"]

    def measure(self, window: Window, so_far: Measure | None) -> Measure:
        if so_far is not None:
            return so_far
        detect = import_extra("pycld2", "curate").detect
        codes = []
        shares = []
        for utf8 in window.utf8:
            start = utf8[: 4 * _CHARACTERS].decode(errors="ignore")[:_CHARACTERS]
            _, _, languages = detect(_REFUSED.sub(" ", start), isPlainText=True)
            _, code, percent, _ = languages[0]
            codes.append(_CURRENT_CODES.get(code, code))
            shares.append(percent / 100)
        return {"language.code": np.array(codes, object), "language.share": np.array(shares)}

    def values(self, batch: Batch, measure: Measure) -> Measure:
        return measure
