"""Hold what a template prints for one shape of chat, and fill that in with a chat's blanks.

For a question and an answer, a ChatML template that trims each message gives this trace:

    blanks     0 and 1, which are the two contents
    derived    2 is blank 0 stripped, and 3 is blank 1 stripped
    pieces     <|im_start|>user\\n  2  <|im_end|>\\n<|im_start|>assistant\\n  3  <|im_end|>\\n

`tracing.py` makes traces.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class DerivedBlank(NamedTuple):
    """A blank that the template made from earlier ones."""

    make: Callable[[Any], str]
    source: int | None
    """The number of the blank that `make` takes, or None if it takes the list of them all."""
    is_of_object: bool = False
    """Whether it is the JSON of a sealed object, and so has none of a message's content."""


@dataclass(slots=True)
class Trace:
    """The text around the blanks, and what the template requires of them."""

    blanks: int
    """How many blanks the shape has. The derived ones are numbered after them."""
    derived: list[DerivedBlank] = field(default_factory=list)
    absent: list[tuple[int, str]] = field(default_factory=list)
    """Pairs of a blank's number and a string that it must not contain."""
    pieces: list[str] = field(default_factory=list)
    """The rendering, cut so that each blank is a piece at an odd index."""
    order: list[int] = field(default_factory=list)
    """The numbers of those blanks."""
    contents: dict[int, int] = field(default_factory=dict)
    """The number of the blank that is a message's whole content, by the message's index."""
    is_checked: bool = False
    """Whether it has given the same text as the template for a real chat."""

    def with_derived(self, given: list[Any]) -> list[Any] | None:
        """Return a chat's blanks and then the derived ones, or None if one cannot be made."""
        blanks = given.copy()
        try:
            for make, source, _ in self.derived:
                blanks.append(make(blanks if source is None else blanks[source]))
        except (TypeError, ValueError, RecursionError):  # JSON cannot hold it
            return None
        return blanks

    def printed(self, blanks: list[Any]) -> list[str] | None:
        """Return the blanks as they are printed, or None if the trace does not hold for them."""
        for number, sought in self.absent:
            if sought in blanks[number]:
                return None
        return [blanks[number] for number in self.order]

    def text(self, printed: list[str]) -> str:
        pieces = self.pieces.copy()
        pieces[1::2] = printed
        return "".join(pieces)
