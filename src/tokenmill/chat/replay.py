"""Render a chat without running its template, by filling in a trace of a chat of the same shape.

Most of a dataset has a few shapes (`shapes.py`). Each shape that comes again is traced once
(`tracing.py`), which gives the text around its blanks:

    <|im_start|>user\\n_<|im_end|>\\n<|im_start|>assistant\\n_<|im_end|>\\n

The template still runs for a shape that cannot be traced, and for a chat whose words it would act
on. It also runs for the first chat of each trace and a sample of the later ones, to check them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenmill.chat.sandbox import SandboxedTemplate, TemplateRefused
from tokenmill.chat.sentinels import anchored
from tokenmill.chat.shapes import Shape, Untraceable, take_apart
from tokenmill.chat.trace import Trace
from tokenmill.chat.tracing import Tracer
from tokenmill.tokenizer.engines.crosscheck import EngineMismatch

CHECKED_EVERY = 251  # replays; a prime, so that it falls on each of a chat's renderings in turn
WARM_UP = 200  # renderings before the first trace, as a small job would not repay the tracer
MOST_MESSAGES = 64  # longer conversations seldom share their shape
_MOST_SHAPES = 2048
# Each rendering earns one credit, and a trace costs as much time as ten of them. At this price,
# data whose shapes seldom repeat loses little.
_FIRST_CREDIT = 2000
_COST_OF_TRACE = 50

_Key = tuple[Shape, bool]


@dataclass(slots=True)
class FilledTrace:
    """A rendering, with the trace and the blanks that it was made from."""

    text: str
    trace: Trace
    blanks: list[Any]

    def with_anchors(self, indices: list[int]) -> str | None:
        """Return the rendering with anchors in the messages at `indices`, or None if unsure."""
        trace = self.trace
        blanks = self.blanks.copy()
        for index in indices:
            if (number := trace.contents.get(index)) is None:
                return None
            blanks[number] = anchored(blanks[number], index)
        for number, (make, source, is_of_object) in enumerate(trace.derived, trace.blanks):
            if not is_of_object:
                blanks[number] = make(blanks if source is None else blanks[source])
        printed = trace.printed(blanks)
        return None if printed is None else trace.text(printed)


class ReplayedTemplate(SandboxedTemplate):
    """A template that gives the same text as a SandboxedTemplate, and runs far less often."""

    def __init__(self, source: str, variables: Mapping[str, Any], date: str, replays: bool) -> None:
        """Without `replays`, the template runs every time."""
        super().__init__(source, variables, date)
        self._warm_up = WARM_UP if replays else math.inf
        self._source = source
        self._traces: dict[_Key, Trace | None] = {}
        self._seen: set[int] = set()
        """The hashes of the shapes that have come and have not been traced."""
        self._credit = _FIRST_CREDIT
        self._runs = 0
        self.replays = 0
        self.last_replay: FilledTrace | None = None
        """How the latest rendering was made, or None if the template ran for it."""

    def render(
        self,
        messages: Sequence[Any],
        tools: Any = None,
        prompt: bool = False,
        more_variables: Mapping[str, Any] | None = None,
    ) -> str:
        """Return the rendering. Raise EngineMismatch if a check shows that a replay is wrong."""
        self.last_replay = None
        if more_variables or self._runs < self._warm_up or len(messages) > MOST_MESSAGES:
            self._runs += 1
            return super().render(messages, tools, prompt, more_variables)
        try:
            shape, blanks = take_apart(messages, tools)
        except (Untraceable, RecursionError):
            return super().render(messages, tools, prompt)
        self._credit += 1
        key = shape, prompt
        trace = self._traces.get(key)
        replay = _replay(trace, blanks) if trace else None
        if replay is None:
            if key not in self._traces:
                self._learn(key, len(blanks))
            return super().render(messages, tools, prompt)
        self.replays += 1
        is_first = not replay.trace.is_checked
        if not is_first and self.replays % CHECKED_EVERY:
            self.last_replay = replay
            return replay.text
        with suppress(TemplateRefused):
            if super().render(messages, tools, prompt) == replay.text:
                replay.trace.is_checked = True
                return replay.text
        if not is_first:
            raise EngineMismatch(replay.text[:40])
        self._traces[key] = None
        return super().render(messages, tools, prompt)

    def trace_of(self, messages: Sequence[Any]) -> Trace | None:
        """Return the trace for these messages with no tools and no prompt, if there is one yet.

        Raises Untraceable if there will never be one.
        """
        key = take_apart(messages, None)[0], False
        trace = self._traces.get(key)
        if trace is None and (key in self._traces or self._warm_up == math.inf):
            raise Untraceable
        return trace

    @contextmanager
    def without_replays(self) -> Iterator[None]:
        """Run the template for every rendering inside a `with` block."""
        warm_up, self._warm_up = self._warm_up, math.inf
        try:
            yield
        finally:
            self._warm_up = warm_up

    @cached_property
    def _tracer(self) -> Tracer | None:
        try:
            return Tracer(self._source, self._variables)
        except (Untraceable, RecursionError, SyntaxError):  # Python limits how deeply code nests
            self._warm_up = math.inf
            return None

    def _learn(self, key: _Key, blanks: int) -> None:
        """Trace a shape with this many blanks, if it has come before and there is credit."""
        if len(self._seen) > 16 * _MOST_SHAPES:
            self._seen.clear()
        if hash(key) not in self._seen or self._credit < _COST_OF_TRACE or not self._tracer:
            self._seen.add(hash(key))
            return
        self._credit -= _COST_OF_TRACE
        if len(self._traces) >= _MOST_SHAPES:
            self._traces.clear()
        try:
            self._traces[key] = self._tracer.trace(key[0], blanks, key[1])
        except (Untraceable, TemplateRefused, RecursionError):
            self._traces[key] = None


def _replay(trace: Trace, given: list[Any]) -> FilledTrace | None:
    """Return the rendering with these blanks, or None if the trace does not hold for them."""
    blanks = trace.with_derived(given)
    if blanks is None or (printed := trace.printed(blanks)) is None:
        return None
    return FilledTrace(trace.text(printed), trace, blanks)
