"""Find the assistant's turns in a rendering. If one cannot be found, the record is left out.

Rendering each prefix of a chat and comparing them would take quadratic time. It is also wrong for
a template that rewrites earlier turns, as Qwen 3's does when it drops their reasoning. Searching
for headers alone is fooled by a message that quotes one. So the search stays between anchors: the
places where the other messages start and end, which `sentinels.py` finds. Below, | marks them.

    <|im_start|>user\\n|2+2?|<|im_end|>\\n<|im_start|>assistant\\n4.<|im_end|>\\n<|im_start|>user\\n|...
                           '----- 1. the opening -------------''- 2, 3. ---'

1. From the anchor at the end of the message before, step over the opening (`markers.py`). The turn
   starts there.
2. Find the reply's own words after that, and before the next anchor. This catches a template that
   dropped them.
3. The turn ends with the first stop marker after those words.
"""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tokenmill.base.errors import LeftOut
from tokenmill.chat.markers import Opening, TurnMarkers, is_think_tag
from tokenmill.records.conversation import Message, content_of

_THINKING = re.compile(r"(?:\s*<think>)?(.*?)</think>(.*)", re.S)
_TAG_OR_WORD = re.compile(r"<[^<>\s]*>|(\w+)")


def _not_found(why: str) -> LeftOut:
    return LeftOut("turns_not_found", why)


def find_end(words: str, text: str, start: int, limit: int) -> int:
    """Return where `words` end in `text`, searching from `start` to `limit`, or -1 if absent.

    A template may escape or tidy a message. So if there is no exact match, the words are looked for
    with JSON's escapes, and then one by one, ignoring punctuation and tags.
    """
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


TurnSpan = tuple[int, int, int]
"""The index of an assistant's message, and its start and end in the rendering."""
LostWords = tuple[int, str]
"""The index of an assistant's message, and the note that counts what was dropped from it."""


class Anchors(NamedTuple):
    """The positions in a rendering of everything that the assistant did not write."""

    ends: Mapping[int, int]
    """The end of each message that is not the assistant's, by the message's index."""
    starts: Sequence[int]
    """The starts of those messages, in order."""
    passages: Sequence[int] = ()
    """The ends of the record's `documents`, which a template may print as turns of their own."""


def _in_printed_order(messages: Sequence[Message]) -> Iterator[tuple[int, Message]]:
    """Yield each message with its index, in the order of a template that moves text.

    Gemma 4 prints the text that accompanies a tool call after the call's results. Such a message is
    yielded twice: first its calls, and its text after the results.
    """
    moved = None
    for index, message in enumerate(messages):
        if moved and message["role"] != "tool":
            yield moved
            moved = None
        has_results = index + 1 < len(messages) and messages[index + 1]["role"] == "tool"
        if has_results and "tool_calls" in message and content_of(message).strip():
            moved = index, {"role": "assistant", "content": message["content"]}
            message = message | {"content": None}
        yield index, message
    if moved:
        yield moved


class TurnFinder:
    """A search for the assistant's turns, which walks one rendering from start to end."""

    def __init__(self, turn_markers: TurnMarkers, text: str, notes: Counter[str]) -> None:
        """Prepare to search `text`, counting in `notes` whatever the user should know."""
        self._turn_markers = turn_markers
        self._notes = notes
        self._index = 0
        """The index of the message that is being searched for."""
        self.lost: list[LostWords] = []
        """What the template dropped from the assistant's turns."""
        self._text_after_stop = ""
        """The text beside a call, where the template printed it as a turn of its own."""
        self.text = text
        """The rendering, with a stop marker appended if the template gave the last turn none."""

    def find(
        self,
        messages: Sequence[Message],
        anchors: Anchors,
        optional_prefix: Sequence[str],
        moves_text: bool,
    ) -> list[TurnSpan]:
        """Return the span of each assistant turn, or raise LeftOut if one cannot be found.

        `optional_prefix` is the optional end of the generation prompt under this chat's system
        prompt. A message gets two spans if the template prints its calls and its text apart.
        """
        printed = list(_in_printed_order(messages) if moves_text else enumerate(messages))
        spans = []
        position = 0
        previous = None
        lacks_stop = False
        for place, (index, message) in enumerate(printed):
            if message["role"] != "assistant":
                if anchors.ends.get(index, -1) >= position:
                    position = anchors.ends[index]
                    previous = message
                continue
            self._index = index
            role = previous["role"] if previous else None
            opening = self._header_if_next(position) if lacks_stop else self._opening_after(role)
            if previous and role in ("user", "tool"):
                position += self._trailing_space_length(previous, opening, position)
            # The search stops where the next message starts. An empty previous message starts
            # where it ends, and must not be mistaken for the next one.
            is_empty = previous and role != "assistant" and not content_of(previous).strip()
            next_anchor = bisect_left(anchors.starts, position + bool(is_empty))
            limit = (
                anchors.starts[next_anchor] if next_anchor < len(anchors.starts) else len(self.text)
            )
            if anchors.passages:
                position = max([position, *(end for end in anchors.passages if end < limit)])
            prefix = opening.optional_prefix if role == "tool" else optional_prefix
            start = self._turn_start(opening, prefix, position, limit)
            next_role = printed[place + 1][1]["role"] if place + 1 < len(printed) else None
            is_moved_text = message is not messages[index] and "tool_calls" not in message
            # Some templates print no stop between moved text and the reply that follows it.
            lacks_stop = (
                is_moved_text
                and next_role == "assistant"
                and self._turn_markers.after_assistant is None
            )
            if lacks_stop:
                position = self._end_of_words(message, start, limit)
            else:
                position = self._turn_end(message, start, limit, next_role)
            spans.append((index, start, position))
            if self._text_after_stop:
                start = self._turn_start(self._header_if_next(position), (), position, limit)
                words = {"role": "assistant", "content": self._text_after_stop}
                self._text_after_stop = ""
                position = self._turn_end(words, start, limit, next_role)
                spans.append((index, start, position))
            previous = message
        return spans

    def _header_if_next(self, position: int) -> Opening:
        """Return an Opening that skips the assistant's header, if one comes next at `position`."""
        header = self._turn_markers.after_user.header
        is_next = (
            self.text[position : position + len(header) + 8].lstrip().startswith(header.lstrip())
        )
        return Opening("", (), header if is_next else "")

    def _trailing_space_length(self, message: Message, opening: Opening, position: int) -> int:
        """Return the length of the message's trailing whitespace, or 0 if the template trimmed it.

        The closing anchor, at `position`, comes before that whitespace.
        """
        content = content_of(message)
        spaces = content[len(content.rstrip()) :] if content.strip() else ""
        return (
            len(spaces) if self.text.startswith(spaces + opening.required_prefix, position) else 0
        )

    def _opening_after(self, role: str | None) -> Opening:
        """Return the opening of a turn that follows a message of `role`, or no message if None."""
        turn_markers = self._turn_markers
        if role in ("user", "tool"):
            return turn_markers.after_user if role == "user" else turn_markers.after_tool
        if role == "assistant":
            if turn_markers.after_assistant is None:
                raise _not_found("the template does not set apart two assistant turns in a row")
            return turn_markers.after_assistant
        if not turn_markers.has_header_without_user:
            raise _not_found(
                "the template has no header for an assistant turn that follows no user message"
            )
        return Opening("", (), turn_markers.after_user.header)

    def _turn_start(
        self, opening: Opening, optional_prefix: Sequence[str], position: int, limit: int
    ) -> int:
        """Return where the turn starts: after its opening and the optional prefix that it has."""
        text = self.text
        if opening.required_prefix and text.startswith(opening.required_prefix, position, limit):
            position += len(opening.required_prefix)
        elif (at := text.find(opening.header, position, limit)) >= 0:
            position = at + len(opening.header)
        else:
            raise _not_found("an assistant turn lacks the header that the template usually prints")
        for count, piece in enumerate(optional_prefix):
            if not text.startswith(piece, position, limit):
                return self._start_after_partial_prefix(optional_prefix, count, position, limit)
            position += len(piece)
        return position

    def _start_after_partial_prefix(
        self, prefix: Sequence[str], matched: int, position: int, limit: int
    ) -> int:
        """Return the start of a turn that has only the first `matched` pieces of `prefix`.

        The model would then be prompted with other text than it was trained on, so that is noted.
        """
        tags = [piece for piece in prefix[matched:] if is_think_tag(piece)]
        # DeepSeek V3.2 prompts with `<think></think>`, and starts a turn with `</think>` alone.
        if len(tags) == 2 and self.text.startswith(tags[1], position, limit):
            return position + len(tags[1])
        opens_thinking = len(tags) == sum(map(is_think_tag, prefix)) == 1 and "/" not in tags[0]
        is_last = limit == len(self.text)
        if opens_thinking and is_last and self._turn_markers.thinking_has_switch:
            self._notes["thinking_prompt_differs"] = 1
        elif "".join(prefix[matched:]).strip():
            self._notes["generation_prompt_differs"] = 1
        return position

    def _turn_end(self, message: Message, start: int, limit: int, next_role: str | None) -> int:
        """Return the end of the first stop marker after everything that the message says.

        If the template prints no stop after the last turn, one is appended to `self.text`.
        """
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
        stop = closings[0].stop if next_role else closings[0].final_stop
        if (at := text.find(stop, position, limit)) < 0:
            others = [c.stop if next_role else c.final_stop for c in closings[1:]]
            for stop in others + turn_markers.stops:
                if (at := text.find(stop, position, limit)) >= 0:
                    break
            else:
                raise _not_found("an assistant turn has no marker that stops generation")
        # A template may close each call with its own stop and also name a call twice, so the search
        # can end early. Extend the turn over each further stop that has a later call before it.
        later_calls = message.get("tool_calls", ())[1:]
        names = later_calls and [call["function"]["name"] for call in later_calls]
        while names and next_role != "assistant" and (later := text.find(stop, at + 1, limit)) >= 0:
            if not any(name in text[at:later] for name in names):
                break
            at = later
        return at + len(stop)

    def _end_of_words(self, message: Message, start: int, limit: int) -> int:
        """Return where the message's own words end, and note what the template dropped.

        The reply, or the names of the calls, must be printed, or LeftOut is raised. Reasoning and
        the text beside a call are optional, and may be printed before or after the required words.
        """
        content = content_of(message)
        reasoning = message.get("reasoning_content", "")
        thoughts = [reasoning]
        if "</think>" in content and (inline := _THINKING.match(content)):
            thoughts = list(dict.fromkeys([reasoning.strip(), inline[1].strip()]))
            content = inline[2]
        content = content.strip()
        optional = [(words, "reasoning_dropped") for words in map(str.strip, thoughts) if words]
        if "tool_calls" in message:
            required = [call["function"]["name"] for call in message["tool_calls"]]
            optional += [(content, "text_beside_call_dropped")] if content else []
        else:
            required = [content]
        end = self._find_in_order(required, start, limit)
        if end < 0:
            if "tool_calls" in message:
                raise LeftOut("tool_calls_unsupported", "the template dropped a tool call")
            raise LeftOut("message_dropped", "the template dropped an assistant's reply")
        for words, note in optional:
            position = find_end(words, self.text, start, limit)
            if position >= 0 and (later := self._find_in_order(required, position, limit)) >= 0:
                start = position
                end = later
            elif (
                position := find_end(words, self.text, end, limit)
            ) >= 0 and not self._has_stop_between(end, position):
                end = position
            elif position >= 0 and note == "text_beside_call_dropped":
                self._text_after_stop = words
            else:
                self.lost.append((self._index, note))
        return end

    def _find_in_order(self, required: Sequence[str], position: int, limit: int) -> int:
        """Find each string in turn, and return where the last one ends, or -1 if one is missing."""
        for words in required:
            if (position := find_end(words, self.text, position, limit)) < 0:
                break
        return position

    def _has_stop_between(self, start: int, end: int) -> bool:
        return any(self.text.find(stop, start, end) >= 0 for stop in self._turn_markers.stops)
