"""What a template prints before and after a reply, learned by trying tiny conversations on it."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from os.path import commonprefix

from tokenmill.chat.adapter import (
    ASK,
    ASK_2,
    REPLY,
    REPLY_2,
    RESULT,
    THOUGHT,
    TOOLS,
    VALUE,
    MessageAdapter,
    message_of,
    tool_call_message,
)
from tokenmill.errors import TokenmillError
from tokenmill.records.conversation import Message
from tokenmill.tokenizer.controls import any_of

# How markers look, for the templates whose markers the tokenizer does not have as tokens.
MARKER = r"<\|[^<>\n]{1,40}>|<[^<>\s]{1,40}>|\[/?[A-Z][A-Z_]{1,30}\]|\[\|\w{1,30}\|\]"


@dataclass(frozen=True)
class Opening:
    """The generation prompt, from the end of the message before."""

    required_prefix: str
    """The part that every turn has."""
    optional_prefix: tuple[str, ...]
    """The tokens after that, which a turn has only as far as they agree."""
    header: str
    """The end of `always`, looked for when the start of it varies."""


@dataclass(frozen=True)
class Closing:
    """The markers that stop generation after one kind of turn."""

    stop: str
    final_stop: str
    missing_at_end: bool
    """Whether the template prints nothing after its last turn, so that `last` must be appended."""


class TurnMarkers:
    def __init__(self, adapter: MessageAdapter, tokens: Collection[str], eos: str | None) -> None:
        """`tokens` are the spellings of the tokenizer's added tokens."""
        self._adapter = adapter
        self._eos = eos
        self._marker = re.compile(
            f"{any_of(t for t in tokens if not t.isspace()).pattern}|{MARKER}"
        )
        self._unit = re.compile(rf"{self._marker.pattern}|\w+|.", re.S)
        ask = message_of("user", ASK)
        ask_2 = message_of("user", ASK_2)
        reply = message_of("assistant", REPLY)
        reply_2 = message_of("assistant", REPLY_2)
        call = tool_call_message(VALUE)
        result = message_of("tool", RESULT)
        short = adapter.try_render([ask, reply])
        long = adapter.try_render([ask, reply, ask_2, reply_2])
        called = adapter.try_render([ask, call], TOOLS)
        answered = adapter.try_render([ask, call, result, reply], TOOLS)
        thought = adapter.try_render([ask, reply | {"reasoning_content": THOUGHT}])
        if not 0 <= long.find(REPLY) < long.find(ASK_2):  # one exchange is all that it takes
            long = ""
        turns = [_after(text, ASK) for text in (short, long, called, thought) if text]
        turns += [_after(long, ASK_2)] if long else []
        self._prompt = _after(adapter.try_render([ask], prompt=True), ASK)
        self.after_user = self._opening(self._prompt, turns, _after(adapter.try_render([ask]), ASK))
        self.after_system = lru_cache(64)(self._after_system)
        self.plain = self._closing(_between(long, REPLY, ASK_2), _after(short, REPLY))
        self.call = self._call_closing(_between(answered, VALUE, RESULT), _after(called, VALUE))

        self.after_tool = self.after_user
        if RESULT in answered:
            again = adapter.try_render([ask, call, result, tool_call_message(THOUGHT)], TOOLS)
            later = adapter.try_render([ask, call, result, reply, ask_2, reply_2], TOOLS)
            self.after_tool = self._opening(
                _after(adapter.try_render([ask, call, result], TOOLS, prompt=True), RESULT),
                [_after(text, RESULT) for text in (answered, again, later) if text],
                _after(adapter.try_render([ask, call, result], TOOLS), RESULT),
            )

        # A turn that follows no user's can be found only by a header that it is seen to have.
        usual = _between(long, ASK, REPLY).rpartition(self.after_user.header)[2]
        self.opens = self._has_header(
            adapter.try_render([reply, ask, reply_2]).partition(REPLY)[0], usual
        )
        twice = _between(adapter.try_render([ask, reply, reply_2, ask_2]), REPLY, REPLY_2)
        _, stop, following = twice.partition(self.plain.stop)
        self.after_assistant: Opening | None = None
        if stop and self._has_header(following, usual):
            self.after_assistant = Opening(
                "", self.after_user.optional_prefix, self.after_user.header
            )
        elif stop and not following.strip():
            self.after_assistant = Opening(following, (), "")

        closings = (self.plain, self.call)
        self.stops = list(dict.fromkeys(stop for c in closings for stop in (c.stop, c.final_stop)))
        frames = [short.partition(ASK)[0], self.after_user.header, self.after_tool.required_prefix]
        frames.append(self.after_user.required_prefix)
        frames += [
            _between(long, REPLY, ASK_2),
            _between(answered, VALUE, RESULT).partition(self.call.stop)[2],
        ]
        frames += [
            adapter.try_render([message_of("system", THOUGHT), ask]).partition(THOUGHT)[0],
            *self.stops,
        ]
        self.markers = {
            m for frame in frames for m in self._marker.findall(frame) if not is_think_tag(m)
        }
        """What frames a turn, and so could forge one."""

    def _agreeing(self, *texts: str) -> str:
        """Their common start, in whole markers and words."""
        limit = len(commonprefix(texts)) + 64
        return "".join(commonprefix([self._unit.findall(text[:limit]) for text in texts]))

    def _opening(self, prompt: str, turns: list[str], without_prompt: str) -> Opening:
        required_prefix = self._agreeing(prompt, *turns)
        closer = self._agreeing(prompt, without_prompt)
        if (
            len(required_prefix) < len(closer) < len(prompt)
        ):  # the message's end varies, as with a counter
            tokens = self._unit.findall(prompt[len(closer) :])
            for count in range(len(tokens), 0, -1):
                header = "".join(tokens[:count])
                if header.strip() and all(header in turn.partition(REPLY)[0] for turn in turns):
                    return Opening("", tuple(tokens[count:]), header)
        header = required_prefix.removeprefix(self._agreeing(required_prefix, without_prompt))
        if not header.strip():  # the prompt is part of the message's own end, as `[/INST]` is
            starts = [marker.start() for marker in self._marker.finditer(required_prefix)]
            header = required_prefix[starts[:2][-1] :] if starts else required_prefix
        return Opening(
            required_prefix, tuple(self._unit.findall(prompt[len(required_prefix) :])), header
        )

    def _after_system(self, system: str) -> tuple[str, ...]:
        """The prompt's `rest` under this system prompt, which may switch thinking off."""
        chat: list[Message] = [message_of("system", system), message_of("user", ASK)]
        prompt = _after(self._adapter.try_render(chat, prompt=True), ASK)
        required_prefix = self.after_user.required_prefix
        if not required_prefix or not prompt.startswith(required_prefix):
            return self.after_user.optional_prefix
        return tuple(self._unit.findall(prompt[len(required_prefix) :]))

    def _has_header(self, before_reply: str, usual: str) -> bool:
        header = self.after_user.header
        return bool(header.strip()) and before_reply.partition(header)[1:] == (header, usual)

    def _closing(self, middle: str, last: str) -> Closing:
        """`middle` runs from a reply to the next question, and `last` from a reply to the end."""
        own = self._agreeing(middle or last, last)
        # Some templates end by opening another turn, and that marker stops nothing.
        opening = self._marker.findall(self._prompt)[1:]
        shared = [m for m in self._marker.findall(own) if m not in opening or m == self._eos]
        if shared:
            stop = self._eos if self._eos and self._eos in shared else shared[-1]
            return Closing(stop, stop, False)
        if own.strip() and not self._marker.search(middle + last):
            return Closing(own.strip(), own.strip(), False)
        in_middle, at_end = (self._marker.findall(text) for text in (middle, last))
        # With no marker of its own, a turn ends when the next speaker's is generated.
        stop = in_middle[0] if in_middle else middle.strip()
        if at_end:
            return Closing(stop or at_end[0], at_end[0], False)
        appended = stop if in_middle else self._eos
        if not appended or (middle and not stop):
            raise unusable("nothing marks where a reply ends")
        return Closing(stop or appended, appended, True)

    def _call_closing(self, middle: str, last: str) -> Closing:
        plain = self.plain
        if not last or (plain.final_stop in last and (not middle or plain.stop in middle)):
            return plain
        own = self._agreeing(middle or last, last)
        if plain.missing_at_end:
            following = self._marker.findall(middle[len(own) :])
            return Closing(following[0], following[0], True) if following else plain
        markers = self._marker.findall(own)
        return Closing(markers[-1], markers[-1], False) if markers else plain


def is_think_tag(token: str) -> bool:
    return bool(re.search("think|thought", token, re.I))


def unusable(why: str) -> TokenmillError:
    return TokenmillError(
        f"The assistant's turns cannot be found in this chat template: {why}. "
        "Give another with --chat-template FILE, or --chat-template chatml."
    )


def _after(text: str, word: str) -> str:
    return text.rpartition(word)[2] if word in text else ""


def _between(text: str, first: str, second: str) -> str:
    between, found, _ = _after(text, first).partition(second)
    return between if found else ""
