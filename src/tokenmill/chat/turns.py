"""Finding the assistant's turns in a rendering. Where one cannot be found, nothing is guessed."""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence

from tokenmill.chat.markers import Layout, Opening
from tokenmill.errors import LeftOut
from tokenmill.records.conversation import Message, content_of
from tokenmill.tokens import Span

_THINKING = re.compile(r"(?:\s*<think>)?(.*?)</think>(.*)", re.S)
_TAG_OR_WORD = re.compile(r"<[^<>\s]*>|(\w+)")


def _not_found(why: str) -> LeftOut:
    return LeftOut("turns_not_found", why)


def end_of(said: str, text: str, start: int, limit: int) -> int:
    """Where `said` ends in `text[start:limit]`, or -1. A template may have escaped or tidied it."""
    if (at := text.find(said, start, limit)) >= 0:
        return at + len(said)
    for form in (json.dumps(said, ensure_ascii=False), json.dumps(said)):
        if (at := text.find(form[1:-1], start, limit)) >= 0:
            return at + len(form) - 2
    for word in filter(None, _TAG_OR_WORD.findall(said)):
        if (start := text.find(word, start, limit)) < 0:
            return -1
        start += len(word)
    return start


class Turns:
    """Walks one rendering from its start to its end."""

    def __init__(self, layout: Layout, text: str, notes: Counter[str], context: int) -> None:
        """What is dropped from the first `context` messages is not counted."""
        self._layout, self._notes, self._context = layout, notes, context
        self._counting = True
        self.text = text
        """The rendering, with a stop marker appended if the template gave the last turn none."""

    def find(
        self,
        messages: Sequence[Message],
        ends: Mapping[int, int],
        starts: Sequence[int],
        rest: Sequence[str],
    ) -> dict[int, Span]:
        """The span of each assistant message, by its index.

        `ends` and `starts` are the other messages' anchors; `rest` is the generation prompt's end.
        """
        layout, spans = self._layout, {}
        position, before = 0, None
        for index, message in enumerate(messages):
            if message["role"] != "assistant":
                if index in ends and ends[index] >= position:
                    position, before = ends[index], message
                continue
            self._counting = index >= self._context
            role = before["role"] if before else None
            opening = {"user": layout.after_user, "tool": layout.after_tool}.get(role or "")
            if opening is None:
                opening = self._unusual_opening(role)
            elif before:  # the message's own last spaces, if the template kept them
                content = content_of(before)
                spaces = content[len(content.rstrip()) :] if content.strip() else ""
                position += (
                    len(spaces) if self.text.startswith(spaces + opening.always, position) else 0
                )
            # An empty message starts where it ends, and is not the next one.
            is_empty = before and role != "assistant" and not content_of(before).strip()
            following = bisect_left(starts, position + bool(is_empty))
            limit = starts[following] if following < len(starts) else len(self.text)
            start = self._start(opening, opening.rest if role == "tool" else rest, position, limit)
            after = messages[index + 1]["role"] if index + 1 < len(messages) else None
            position = self._end(message, start, limit, after)
            spans[index], before = (start, position), message
        return spans

    def _unusual_opening(self, role: str | None) -> Opening:
        layout = self._layout
        if role == "assistant":
            if layout.after_assistant is None:
                raise _not_found("the template does not set apart two assistant turns in a row")
            return layout.after_assistant
        if not layout.opens:
            raise _not_found(
                "the template has no header for an assistant turn that follows no user's"
            )
        return Opening("", (), layout.after_user.header)

    def _start(self, opening: Opening, rest: Sequence[str], position: int, limit: int) -> int:
        text = self.text
        if opening.always and text.startswith(opening.always, position, limit):
            position += len(opening.always)
        elif (at := text.find(opening.header, position, limit)) >= 0:
            position = at + len(opening.header)
        else:
            raise _not_found("an assistant turn lacks the header that the template usually prints")
        for token in rest:
            if not text.startswith(token, position, limit):
                self._notes["generation_prompt_differs"] = 1
                break
            position += len(token)
        return position

    def _end(self, message: Message, start: int, limit: int, next_role: str | None) -> int:
        """The end of the first stop marker after all that the message says."""
        layout, text = self._layout, self.text
        closings = [layout.plain, layout.call] if "tool_calls" in message else [layout.plain]
        position = self._said(message, start, limit)
        if next_role is None and closings[-1].missing_at_end:
            self._notes["stop_appended"] = 1
            self.text += closings[-1].last
            return len(self.text)
        for stop in (*(c.middle if next_role else c.last for c in closings), *layout.stops):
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

    def _said(self, message: Message, start: int, limit: int) -> int:
        """Where the message's own words end, counting what the template dropped."""
        content, reasoning = content_of(message), message.get("reasoning_content", "")
        thoughts = [reasoning]
        if "</think>" in content and (inline := _THINKING.match(content)):
            thoughts = list(dict.fromkeys([reasoning.strip(), inline[1].strip()]))
            content = inline[2]
        content = content.strip()
        optional = [(said.strip(), "reasoning_dropped") for said in thoughts if said.strip()]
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
        for said, note in optional:
            position = end_of(said, self.text, start, limit)
            if position >= 0 and (later := self._all(needed, position, limit)) >= 0:
                start, end = position, later
            elif (position := end_of(said, self.text, end, limit)) >= 0 and not self._stops_within(
                end, position
            ):
                end = position
            elif self._counting:
                self._notes[note] += 1
        return end

    def _all(self, needed: Sequence[str], position: int, limit: int) -> int:
        for said in needed:
            if (position := end_of(said, self.text, position, limit)) < 0:
                break
        return position

    def _stops_within(self, start: int, end: int) -> bool:
        return any(self.text.find(stop, start, end) >= 0 for stop in self._layout.stops)
