"""Finding the assistant's turns in a rendering. Where one cannot be found, nothing is guessed.

Rendering each prefix of a chat and comparing would take the square of its length, and is wrong for
a template that rewrites earlier turns, as Qwen 3 drops their reasoning. Searching for headers alone
is fooled by a message that quotes one. So the search is held between anchors: the places where the
other messages start and end, which `sentinels.py` finds. Below, | marks them.

    <|im_start|>user\\n|2+2?|<|im_end|>\\n<|im_start|>assistant\\n4.<|im_end|>\\n<|im_start|>user\\n|...
                           '----- 1. the opening -------------''- 2, 3. ---'

1. From the anchor at the end of the message before, step over the opening (`markers.py`). The turn
   starts there.
2. Find the reply's own words after that, and before the next anchor. So a template that dropped
   them is noticed.
3. The turn ends with the first stop marker after those words.
"""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence

from tokenmill.chat.markers import Opening, TurnMarkers
from tokenmill.errors import LeftOut
from tokenmill.records.conversation import Message, content_of
from tokenmill.tokens import Span

_THINKING = re.compile(r"(?:\s*<think>)?(.*?)</think>(.*)", re.S)
_TAG_OR_WORD = re.compile(r"<[^<>\s]*>|(\w+)")


def _not_found(why: str) -> LeftOut:
    return LeftOut("turns_not_found", why)


def end_of(words: str, text: str, start: int, limit: int) -> int:
    """Where `words` end in `text[start:limit]`, or -1. They may have been escaped or tidied."""
    if (at := text.find(words, start, limit)) >= 0:
        return at + len(words)
    for form in (json.dumps(words, ensure_ascii=False), json.dumps(words)):
        if (at := text.find(form[1:-1], start, limit)) >= 0:
            return at + len(form) - 2
    for word in filter(None, _TAG_OR_WORD.findall(words)):
        if (start := text.find(word, start, limit)) < 0:
            return -1
        start += len(word)
    return start


class TurnFinder:
    """Walks one rendering from its start to its end."""

    def __init__(
        self, turn_markers: TurnMarkers, text: str, notes: Counter[str], context: int
    ) -> None:
        """What is dropped from the first `context` messages is not counted."""
        self._turn_markers = turn_markers
        self._notes = notes
        self._context = context
        self._counting = True
        self.text = text
        """The rendering, with a stop marker appended if the template gave the last turn none."""

    def find(
        self,
        messages: Sequence[Message],
        ends: Mapping[int, int],
        starts: Sequence[int],
        optional_prefix: Sequence[str],
    ) -> dict[int, Span]:
        """The span of each assistant message, by its index.

        `ends` are the other messages' end anchors, by index, and `starts` their start anchors, in
        order. `optional_prefix` is that of the opening, under this chat's system prompt.
        """
        turn_markers = self._turn_markers
        spans = {}
        position = 0
        before = None
        for index, message in enumerate(messages):
            if message["role"] != "assistant":
                if index in ends and ends[index] >= position:
                    position = ends[index]
                    before = message
                continue
            self._counting = index >= self._context
            role = before["role"] if before else None
            opening = {"user": turn_markers.after_user, "tool": turn_markers.after_tool}.get(
                role or ""
            )
            if opening is None:
                opening = self._unusual_opening(role)
            elif before:  # the message's own last spaces, if the template kept them
                content = content_of(before)
                spaces = content[len(content.rstrip()) :] if content.strip() else ""
                position += (
                    len(spaces)
                    if self.text.startswith(spaces + opening.required_prefix, position)
                    else 0
                )
            # An empty message starts where it ends, and is not the next one.
            is_empty = before and role != "assistant" and not content_of(before).strip()
            following = bisect_left(starts, position + bool(is_empty))
            limit = starts[following] if following < len(starts) else len(self.text)
            start = self._start(
                opening,
                opening.optional_prefix if role == "tool" else optional_prefix,
                position,
                limit,
            )
            after = messages[index + 1]["role"] if index + 1 < len(messages) else None
            position = self._end(message, start, limit, after)
            spans[index] = (start, position)
            before = message
        return spans

    def _unusual_opening(self, role: str | None) -> Opening:
        turn_markers = self._turn_markers
        if role == "assistant":
            if turn_markers.after_assistant is None:
                raise _not_found("the template does not set apart two assistant turns in a row")
            return turn_markers.after_assistant
        if not turn_markers.has_header_without_user:
            raise _not_found(
                "the template has no header for an assistant turn that follows no user's"
            )
        return Opening("", (), turn_markers.after_user.header)

    def _start(
        self, opening: Opening, optional_prefix: Sequence[str], position: int, limit: int
    ) -> int:
        text = self.text
        if opening.required_prefix and text.startswith(opening.required_prefix, position, limit):
            position += len(opening.required_prefix)
        elif (at := text.find(opening.header, position, limit)) >= 0:
            position = at + len(opening.header)
        else:
            raise _not_found("an assistant turn lacks the header that the template usually prints")
        for token in optional_prefix:
            if not text.startswith(token, position, limit):
                self._notes["generation_prompt_differs"] = 1
                break
            position += len(token)
        return position

    def _end(self, message: Message, start: int, limit: int, next_role: str | None) -> int:
        """The end of the first stop marker after all that the message says."""
        turn_markers = self._turn_markers
        text = self.text
        closings = (
            [turn_markers.plain, turn_markers.call]
            if "tool_calls" in message
            else [turn_markers.plain]
        )
        position = self._end_of_words(message, start, limit)
        if next_role is None and closings[-1].missing_at_end:
            self._notes["stop_appended"] = 1
            self.text += closings[-1].final_stop
            return len(self.text)
        for stop in (
            *(c.stop if next_role else c.final_stop for c in closings),
            *turn_markers.stops,
        ):
            if (at := text.find(stop, position, limit)) >= 0:
                break
        else:
            raise _not_found("an assistant turn has no marker that stops generation")
        # A template may name a call twice and close each with a stop, so that more calls follow.
        names = [c["function"]["name"] for c in message.get("tool_calls", ())[1:]]
        while names and next_role != "assistant" and (later := text.find(stop, at + 1, limit)) >= 0:
            if not any(name in text[at:later] for name in names):
                break
            at = later
        return at + len(stop)

    def _end_of_words(self, message: Message, start: int, limit: int) -> int:
        """Where the message's own words end, counting what the template dropped."""
        content = content_of(message)
        reasoning = message.get("reasoning_content", "")
        thoughts = [reasoning]
        if "</think>" in content and (inline := _THINKING.match(content)):
            thoughts = list(dict.fromkeys([reasoning.strip(), inline[1].strip()]))
            content = inline[2]
        content = content.strip()
        optional = [(words.strip(), "reasoning_dropped") for words in thoughts if words.strip()]
        if "tool_calls" in message:
            needed = [call["function"]["name"] for call in message["tool_calls"]]
            optional += [(content, "text_beside_call_dropped")] if content else []
        else:
            needed = [content]
        end = self._all(needed, start, limit)
        if end < 0:
            if "tool_calls" in message:
                raise LeftOut("tool_calls_unsupported", "the template dropped a tool call")
            raise LeftOut("message_dropped", "the template dropped an assistant's reply")
        for words, note in optional:
            position = end_of(words, self.text, start, limit)
            if position >= 0 and (later := self._all(needed, position, limit)) >= 0:
                start = position
                end = later
            elif (position := end_of(words, self.text, end, limit)) >= 0 and not self._stops_within(
                end, position
            ):
                end = position
            elif self._counting:
                self._notes[note] += 1
        return end

    def _all(self, needed: Sequence[str], position: int, limit: int) -> int:
        for words in needed:
            if (position := end_of(words, self.text, position, limit)) < 0:
                break
        return position

    def _stops_within(self, start: int, end: int) -> bool:
        return any(self.text.find(stop, start, end) >= 0 for stop in self._turn_markers.stops)
