"""Render a plain chat and find its turns in one step, by filling in a form.

A trace (`replay.py`) says what the template prints around the words, and a skeleton (`skeleton.py`)
says where the turns then lie. A form holds both for one shape of plain chat. With ChatML:

    <|im_start|>user\\n_<|im_end|>\\n<|im_start|>assistant\\n_<|im_end|>\\n
                                                         '-- turn 1 -'

Only the lengths of the words are then needed to place the turns. This gives what
`ChatFormat.render` does, and leaves to that every chat for which any of its other steps matters.
The first chat of each form, and a sample of the later ones, are rendered both ways.
"""

from collections import Counter
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

from tokenmill.base.errors import BadRecord, LeftOut
from tokenmill.base.tokens import Text
from tokenmill.chat import replay
from tokenmill.chat.format import ChatFormat
from tokenmill.chat.losses import LOSSES
from tokenmill.chat.masks import Training, trained_spans
from tokenmill.chat.shapes import Untraceable
from tokenmill.chat.skeleton import Skeleton
from tokenmill.chat.trace import Trace
from tokenmill.inputs.accounts import add_counts
from tokenmill.records.conversation import Conversation
from tokenmill.tokenizer.engines.crosscheck import EngineMismatch

_MOST_FORMS = 2048
_role_of = itemgetter("role")
_content_of = itemgetter("content")


class _Form(NamedTuple):
    trace: Trace
    """The trace, with a stop marker at its end if the template prints none."""
    skeleton: Skeleton


class PlainChatForms:
    """The forms of one chat format, each made when the trace for it is there."""

    def __init__(self, chat_format: ChatFormat, training: Training) -> None:
        self.chat_format = chat_format
        self._training = training
        self._spells_token = chat_format.find_spelling_in_json
        self._forms: dict[tuple[Any, ...], _Form | None] = {}
        self.uses = 0

    def render(self, chat: Conversation, serialized: bytes, notes: Counter[str]) -> Text | None:
        """Return the text of a chat that has nothing but messages, or None to decline it.

        `notes` may be those of many records. Raises EngineMismatch if a check fails.
        """
        messages = chat.messages
        if len(messages) > replay.MOST_MESSAGES:
            return None
        key: tuple[Any, ...] = (*map(_role_of, messages), *map(tuple, messages))
        form = self._forms.get(key)
        if form is None and key in self._forms:
            return None
        contents = list(map(_content_of, messages))
        try:
            words = list(map(str.strip, contents))
        except TypeError:  # content in parts, or none
            return None
        # The adapter looks for the end of inline reasoning.
        if "" in words or "</think>" in "".join(words) or self._spells_token(serialized):
            return None
        if not self.chat_format.starts_turns_as_usual(key[0], contents):
            return None
        if form is None:
            self._learn(key, chat, contents, words)
            return None
        text = self._fill(form, chat, contents, words, notes)
        if text:
            self.uses += 1
            if self.uses % replay.CHECKED_EVERY == 0 and not self._holds(
                form, chat, contents, words
            ):
                raise EngineMismatch(text.string[:40])
        return text

    def _fill(
        self,
        form: _Form,
        chat: Conversation,
        contents: list[str],
        words: list[str],
        notes: Counter[str],
    ) -> Text | None:
        """Return the chat's text, or None if it does not fit. `words` are its stripped contents."""
        trace, skeleton = form
        blanks = trace.with_derived(contents)
        printed = blanks and trace.printed(blanks)
        if not printed or (printed != contents and printed != words):
            return None
        string = trace.text(printed)
        add_counts(notes, skeleton.notes)
        turns = skeleton.turns_around(printed)
        markers = self.chat_format.turn_markers
        return Text(
            string, trained_spans(string, turns, chat, self._training, markers, notes), [], True
        )

    def _learn(
        self, key: tuple[Any, ...], chat: Conversation, contents: list[str], words: list[str]
    ) -> None:
        """Make the form for a chat's shape, or remember that there is none, or wait for a trace."""
        if len(self._forms) >= _MOST_FORMS:
            self._forms.clear()
        messages = chat.messages
        roles = key[: len(messages)]
        # The adapter may change other messages, or join two system prompts.
        is_plain = roles[0] in ("system", "user") and {*roles[1:]} <= {"user", "assistant"}
        if not (is_plain and all(len(message) == 2 for message in messages)):
            self._forms[key] = None
            return
        try:
            if not (trace := self.chat_format.trace_of(messages)):
                return
        except Untraceable:
            self._forms[key] = None
            return
        skeleton = self.chat_format.skeleton_of(roles)
        if skeleton and skeleton.notes["stop_appended"]:
            end = trace.pieces[-1] + self.chat_format.turn_markers.plain.final_stop
            trace = replace(trace, pieces=[*trace.pieces[:-1], end])
        if not skeleton or skeleton.frames != trace.pieces[::2] or skeleton.notes.keys() & LOSSES:
            self._forms[key] = None
            return
        form = _Form(trace, skeleton)
        if self._fill(form, chat, contents, words, Counter()):  # otherwise wait for a plainer chat
            self._forms[key] = form if self._holds(form, chat, contents, words) else None

    def _holds(
        self, form: _Form, chat: Conversation, contents: list[str], words: list[str]
    ) -> bool:
        """Tell whether the form gives the text, spans and notes that running the template does."""
        notes: Counter[str] = Counter()
        expected_notes: Counter[str] = Counter()
        try:
            expected = self.chat_format.render_without_replays(chat, self._training, expected_notes)
        except (LeftOut, BadRecord):
            return False
        text = self._fill(form, chat, contents, words, notes)
        return text == expected.text and not expected.lost and notes == expected_notes
