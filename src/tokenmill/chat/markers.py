"""What a template prints before and after a reply, learned by trying tiny conversations on it.

A model must be trained on just what it will have to generate: from the end of the generation
prompt up to the marker that stops it. A template does not say where those are, and each model has
its own. So it is given probes, whose words are nonsense that it cannot print by itself, and the
text between those words is read off. With ChatML, and A and R for the words:

    [user A], with the generation prompt    ...A<|im_end|>\\n<|im_start|>assistant\\n
    [user A, assistant R]                   ...A<|im_end|>\\n<|im_start|>assistant\\nR<|im_end|>\\n
    [user A, assistant R, user A2, ...]     ...R<|im_end|>\\n<|im_start|>user\\nA2...

What follows A in all of them is the `Opening`: `<|im_end|>\\n<|im_start|>assistant\\n`. What
follows R both at the end and before another question holds the `Closing`: its last marker.
The same is done for a turn after a tool's result, and for one that ends in a tool call.

This is done once for a template. `turns.py` then uses it on each real conversation.
"""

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
    """The prompt's pieces after that, such as `<think>`, which a turn may have or lack."""
    header: str
    """The end of `required_prefix`, which is searched for when its start varies."""


@dataclass(frozen=True)
class Closing:
    """The markers that stop generation after one kind of turn."""

    stop: str
    """Where another message follows."""
    final_stop: str
    """At the end of the conversation. gpt-oss has `<|return|>` there, and `<|end|>` elsewhere."""
    missing_at_end: bool
    """Whether the template prints nothing after its last turn, so that a stop must be appended."""


_ASK = message_of("user", ASK)
_ASK_2 = message_of("user", ASK_2)
_REPLY = message_of("assistant", REPLY)
_REPLY_2 = message_of("assistant", REPLY_2)
_CALL = tool_call_message(VALUE)
_RESULT = message_of("tool", RESULT)


class _Probes:
    """Renderings of tiny conversations. One that the template refuses is empty."""

    def __init__(self, adapter: MessageAdapter) -> None:
        render = adapter.try_render
        self.question = render([_ASK])
        self.prompted = render([_ASK], prompt=True)
        self.one_exchange = render([_ASK, _REPLY])
        self.two_exchanges = render([_ASK, _REPLY, _ASK_2, _REPLY_2])
        if not 0 <= self.two_exchanges.find(REPLY) < self.two_exchanges.find(ASK_2):
            self.two_exchanges = ""  # one exchange is all that it takes
        self.reasoned = render([_ASK, _REPLY | {"reasoning_content": THOUGHT}])
        self.called = render([_ASK, _CALL], TOOLS)
        self.answered = render([_ASK, _CALL, _RESULT, _REPLY], TOOLS)


class TurnMarkers:
    after_user: Opening
    after_tool: Opening
    after_assistant: Opening | None
    """None if two assistant turns in a row cannot be told apart."""
    has_header_without_user: bool
    """Whether a turn that follows no user's, such as a greeting, can be found."""
    plain: Closing
    call: Closing
    """Of a turn that ends in a tool call."""
    stops: list[str]
    markers: set[str]
    """What frames a turn, and so could forge one."""

    def __init__(self, adapter: MessageAdapter, tokens: Collection[str], eos: str | None) -> None:
        """`tokens` are the spellings of the tokenizer's added tokens."""
        self._adapter = adapter
        self._eos = eos
        self._marker = re.compile(
            f"{any_of(t for t in tokens if not t.isspace()).pattern}|{MARKER}"
        )
        self._unit = re.compile(rf"{self._marker.pattern}|\w+|.", re.S)
        self.after_system = lru_cache(64)(self._after_system)
        probes = _Probes(adapter)
        self._prompt = _after(probes.prompted, ASK)

        self.after_user = self._opening_after_user(probes)
        self.plain = self._closing(
            _between(probes.two_exchanges, REPLY, ASK_2), _after(probes.one_exchange, REPLY)
        )
        self.call = self._call_closing(
            _between(probes.answered, VALUE, RESULT), _after(probes.called, VALUE)
        )
        self.after_tool = self._opening_after_tool(probes)

        before_reply = _between(probes.two_exchanges, ASK, REPLY)
        after_header = before_reply.rpartition(self.after_user.header)[2]
        greeting = adapter.try_render([_REPLY, _ASK, _REPLY_2])
        self.has_header_without_user = self._has_header(greeting.partition(REPLY)[0], after_header)
        self.after_assistant = self._opening_after_assistant(after_header)

        stops = [self.plain.stop, self.plain.final_stop, self.call.stop, self.call.final_stop]
        self.stops = list(dict.fromkeys(stops))
        self.markers = self._framing_markers(probes)

    def _opening_after_user(self, probes: _Probes) -> Opening:
        renderings = (probes.one_exchange, probes.two_exchanges, probes.called, probes.reasoned)
        turns = [_after(text, ASK) for text in renderings if text]
        if probes.two_exchanges:
            turns.append(_after(probes.two_exchanges, ASK_2))
        return self._opening(self._prompt, turns, _after(probes.question, ASK))

    def _opening_after_tool(self, probes: _Probes) -> Opening:
        if RESULT not in probes.answered:
            return self.after_user
        render = self._adapter.try_render
        so_far = [_ASK, _CALL, _RESULT]
        calls_again = render([*so_far, tool_call_message(THOUGHT)], TOOLS)
        goes_on = render([*so_far, _REPLY, _ASK_2, _REPLY_2], TOOLS)
        return self._opening(
            _after(render(so_far, TOOLS, prompt=True), RESULT),
            [_after(text, RESULT) for text in (probes.answered, calls_again, goes_on) if text],
            _after(render(so_far, TOOLS), RESULT),
        )

    def _opening_after_assistant(self, after_header: str) -> Opening | None:
        twice = self._adapter.try_render([_ASK, _REPLY, _REPLY_2, _ASK_2])
        _, stop, following = _between(twice, REPLY, REPLY_2).partition(self.plain.stop)
        if stop and self._has_header(following, after_header):
            return Opening("", self.after_user.optional_prefix, self.after_user.header)
        if stop and not following.strip():
            return Opening(following, (), "")
        return None

    def _framing_markers(self, probes: _Probes) -> set[str]:
        with_system = self._adapter.try_render([message_of("system", THOUGHT), _ASK])
        frames = [
            probes.one_exchange.partition(ASK)[0],
            with_system.partition(THOUGHT)[0],
            self.after_user.header,
            self.after_user.required_prefix,
            self.after_tool.required_prefix,
            _between(probes.two_exchanges, REPLY, ASK_2),
            _between(probes.answered, VALUE, RESULT).partition(self.call.stop)[2],
            *self.stops,
        ]
        found = (marker for frame in frames for marker in self._marker.findall(frame))
        return {marker for marker in found if not is_think_tag(marker)}

    def _agreeing(self, *texts: str) -> str:
        """Their common start, in whole markers and words."""
        limit = len(commonprefix(texts)) + 64
        return "".join(commonprefix([self._unit.findall(text[:limit]) for text in texts]))

    def _opening(self, prompt: str, turns: list[str], without_prompt: str) -> Opening:
        """Each argument is what follows one message: with the prompt, a turn, or nothing."""
        required_prefix = self._agreeing(prompt, *turns)
        closer = self._agreeing(prompt, without_prompt)
        # The message's own end varies, as with a counter, so only a header can be relied on.
        if len(required_prefix) < len(closer) < len(prompt):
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
        """The `optional_prefix` under this system prompt, which may switch thinking off."""
        chat: list[Message] = [message_of("system", system), message_of("user", ASK)]
        prompt = _after(self._adapter.try_render(chat, prompt=True), ASK)
        required_prefix = self.after_user.required_prefix
        if not required_prefix or not prompt.startswith(required_prefix):
            return self.after_user.optional_prefix
        return tuple(self._unit.findall(prompt[len(required_prefix) :]))

    def _has_header(self, before_reply: str, usual: str) -> bool:
        """Whether the text ends in the usual header, and what usually follows that."""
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
