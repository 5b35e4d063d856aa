"""Find the turns of a plain conversation without searching for them.

Plain conversations mostly differ only in their words. So the turns are found once for each sequence
of roles, using stand-in words. With ChatML, a question and an answer give:

    <|im_start|>user\\nQz0Jx<|im_end|>\\n<|im_start|>assistant\\nQz1Jx<|im_end|>\\n

The text around the stand-ins is the skeleton. If a conversation's rendering is exactly that
skeleton with its own words put in, its turns follow from the lengths of those words. `turns.py`
then need not render the conversation a second time, with markers, to search for them.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from tokenmill.base.tokens import offsets_of
from tokenmill.chat.turns import TurnSpan


def stand_in(index: int) -> str:
    """Return the nonsense word that stands for the content of message `index`."""
    return f"Qz{index}Jx"


@dataclass(frozen=True)
class Skeleton:
    """The text that a template prints around the messages, for one sequence of roles."""

    frames: list[str]
    """The text before, between and after the messages' contents."""
    turns: list[TurnSpan]
    """Each turn's span as it would be if every message were empty."""
    notes: Counter[str]
    """The notes from finding the turns, which apply to every conversation that fits."""

    @staticmethod
    def from_rendering(
        text: str, count: int, turns: Sequence[TurnSpan], notes: Counter[str]
    ) -> "Skeleton | None":
        """Make a skeleton from the rendering of `count` stand-ins and the turns found in it.

        Returns None unless each stand-in is printed exactly once, and in order.
        """
        words = list(map(stand_in, range(count)))
        frames = []
        rest = text
        for word in words:
            frame, found, rest = rest.partition(word)
            if not found or text.count(word) > 1:
                return None
            frames.append(frame)
        offsets = offsets_of([len(word) for word in words]).tolist()
        empty_turns = [(i, start - offsets[i], end - offsets[i + 1]) for i, start, end in turns]
        return Skeleton([*frames, rest], empty_turns, notes)

    def fit(self, text: str, contents: Sequence[str]) -> list[TurnSpan] | None:
        """Return the turns in `text`, or None if it is not this skeleton around `contents`.

        The contents may be printed as they are, or all stripped of their outer whitespace.
        """
        pieces = [""] * (2 * len(contents) + 1)
        pieces[::2] = self.frames
        pieces[1::2] = contents
        if "".join(pieces) != text:
            pieces[1::2] = contents = [content.strip() for content in contents]
            if "".join(pieces) != text:
                return None
        return self.turns_around(contents)

    def turns_around(self, contents: Sequence[str]) -> list[TurnSpan]:
        """Return the turns in the text that has exactly `contents` between the frames."""
        offsets = [0, *accumulate(map(len, contents))]
        return [(i, start + offsets[i], end + offsets[i + 1]) for i, start, end in self.turns]
