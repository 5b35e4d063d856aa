"""Where source code may be cut: between lines, and as far out of its nesting as can be.

Of the breaks in the last quarter of what fits, the one before the least indented line wins:

        return total        the chunk could end here, at an indent of 4
                            but ends here: after a blank line, and at an indent of 0
    def mean(values):
        if not values:      and the limit is here
"""

import re
from collections.abc import Iterator

from tokenmill.chunking.boundaries import Boundaries, Tier

_FULL = 0.75
_BREAK = re.compile(r"(?<=\S)(?P<gap>\s*\n)(?P<indent>[^\S\n]*+)(?=\S)")
_GOES_ON = re.compile(r"[)\]}]|(?:else|elif|except|catch|finally|end|fi|done)\b")
_LEADS_IN = ("@", "#", "//", "/*", "*")  # decorators and comments
_LINE = re.compile(r"[^\n]*\S")
_LONGEST_GAP = 1000


def line_breaks(text: str, after: int, up_to: int) -> list[re.Match[str]]:
    """Those that start at a cut between the two, the last first."""
    found = _BREAK.finditer(text, after + 1, up_to + _LONGEST_GAP)
    return [each for each in found if each.start() <= up_to][::-1]


class CodeBoundaries(Boundaries):
    def sentences(self, after: int, up_to: int) -> Iterator[int]:
        return (each.start() for each in line_breaks(self.text, after, up_to))

    def best(self, after: int, up_to: int) -> Iterator[int]:
        full = line_breaks(self.text, after + int(_FULL * (up_to - after)), up_to)
        if full:
            yield min(full, key=self._depth).start()
        yield from self.sentences(after, up_to)

    def _depth(self, found: re.Match[str]) -> tuple[int, bool, bool]:
        text = self.text
        is_inside = bool(_GOES_ON.match(text, found.end()))
        has_blank = found["gap"].count("\n") > 1
        above = text[text.rfind("\n", 0, found.start()) + 1 : found.start()].lstrip()
        is_led_in = above.startswith(_LEADS_IN) and not has_blank
        return len(found["indent"].expandtabs(4)) + is_inside, is_led_in, not has_blank

    def fallbacks(self, after: int, up_to: int) -> Iterator[Tier]:
        """For a line that does not fit."""
        return Boundaries(self.text, self._language).fallbacks(after, up_to)

    def unit_end(self, start: int) -> int | None:
        line = _LINE.match(self.text, start)
        return line.end() if line else None

    def past_headings(self, start: int, up_to: int) -> int:
        return start
