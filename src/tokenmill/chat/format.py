"""Render conversations with one chat template, and find the spans of the text to train on.

A template returns a single string and does not say which parts of it the assistant wrote. The loss
mask needs those parts, so they are recovered in these steps:

1. Once for each template, tiny probe conversations show the form in which it wants its messages
   (`adapter.py`) and what it prints around a reply (`markers.py`).
2. If the data has an end marker at the end of a reply, that marker is removed. Any other control
   token that the data spells is hidden (`sentinels.py`), so that it cannot be mistaken for one
   that the template printed.
3. The whole chat is rendered, if possible by filling in a trace of the template (`replay.py`).
4. A chat of plain strings is matched against a cached skeleton, whose turns are already known
   (`skeleton.py`). Any other chat is rendered again with anchors around the messages that are not
   the assistant's, and searched (`turns.py`). A stop marker is appended if the template prints
   none after the last turn.
5. The record's flags and the source's settings choose which turns to train (`masks.py`), and the
   hidden spellings are put back.
6. The trained spans are returned with the text. The encoder encodes the text as a whole and trains
   each token that overlaps a span, so masking never changes the ids.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from tokenmill.base.errors import BadRecord, LeftOut
from tokenmill.base.tokens import Span, Text
from tokenmill.chat import sentinels
from tokenmill.chat.adapter import MessageAdapter
from tokenmill.chat.markers import TurnMarkers, is_think_tag, unusable_template_error
from tokenmill.chat.masks import Training, trained_spans
from tokenmill.chat.probes import ANSWER, ANSWER_2, ASK, ASK_2, QUESTION, QUESTION_2, make_message
from tokenmill.chat.replay import FilledTrace, ReplayedTemplate
from tokenmill.chat.sandbox import TemplateRefused
from tokenmill.chat.shapes import Untraceable
from tokenmill.chat.skeleton import Skeleton, stand_in
from tokenmill.chat.trace import Trace
from tokenmill.chat.turns import Anchors, LostWords, TurnFinder, TurnSpan, find_end
from tokenmill.inputs.accounts import unread_key
from tokenmill.records.conversation import (
    REASONING,
    SYSTEM_ROLES,
    Conversation,
    Message,
    content_of,
)
from tokenmill.tokenizer.controls import spellings_pattern
from tokenmill.tokenizer.spec import END_OF_TEXT, TokenizerSpec

_TELLING_LENGTH = 20  # characters of a tool's description, which no message holds by chance
_LONGEST_SKELETON = 64  # messages; longer conversations seldom share their sequence of roles


class LocatedTurns(NamedTuple):
    """A rendering, with the assistant's turns found in it."""

    text: str
    turns: list[TurnSpan]
    notes: Counter[str]
    lost: Sequence[LostWords] = ()


class RenderedChat(NamedTuple):
    text: Text
    lost: list[LostWords]
    """The words that should have been trained, and that the template did not print."""


class ChatFormat:
    """A chat template, with everything that was learned by probing it.

    Making one raises TokenmillError if the assistant's turns cannot be found in the template.
    """

    def __init__(
        self,
        source: str,
        tokenizer: TokenizerSpec,
        variables: Mapping[str, Any],
        date: str,
        parses_controls: bool = False,
        replays: bool = False,
    ) -> None:
        """`parses_controls` says that the markers which the data spells are meant as markers.

        `replays` allows the shortcut of `replay.py`. Rendering may then raise EngineMismatch.
        """
        self._parses_controls = parses_controls
        token_variables = {
            k: v
            for k, v in tokenizer.settings.items()
            if k.endswith("_token") and isinstance(v, str)
        }
        self._template = ReplayedTemplate(
            source, token_variables | tokenizer.named_spellings | dict(variables), date, replays
        )
        self._adapter = MessageAdapter(self._template)
        tokens = {*tokenizer.reference.added, *tokenizer.controls}
        eos = tokenizer.named_spellings.get("eos_token")
        self.turn_markers = turn_markers = TurnMarkers(self._adapter, tokens, eos)
        self.ordinary_markers = frozenset(
            m for m in turn_markers.markers & tokens if m not in tokenizer.controls
        )
        """Added tokens that frame turns, though the tokenizer does not flag them special."""

        def without_token(markers: set[str]) -> list[str]:
            return sorted(m for m in markers - tokens if tokenizer.reference.token_to_id(m) is None)

        self.missing_markers = without_token(turn_markers.markers)
        """The turn markers that have no token of their own, and so are encoded in pieces."""
        self.missing_call_markers = without_token(turn_markers.call_markers)
        """The markers around tool calls and tool lists that have no token of their own."""
        self.takes_two_users = self._adapter.takes_two_users
        spellings = {*tokenizer.controls, *turn_markers.markers}
        self._spelling_pattern = spellings_pattern(spellings)
        as_json = spellings_pattern(orjson.dumps(spelling)[1:-1].decode() for spelling in spellings)
        self.find_spelling_in_json = re.compile(as_json.pattern.encode()).search
        """A function that searches JSON bytes for the spelling of a control token or marker."""
        bos = tokenizer.named_spellings.get("bos_token")
        self._first_markers = tuple(filter(None, {bos, *turn_markers.markers}))
        self._think_tags = set(filter(is_think_tag, spellings))
        self._end_markers = tuple(
            s for s in (eos, *END_OF_TEXT, *turn_markers.stops) if s and s in spellings
        )
        self.skeleton_of = lru_cache(256)(self._make_skeleton)
        self._check_probe_turns()

    def _check_probe_turns(self) -> None:
        """Raise TokenmillError unless the turns of a probe conversation are found correctly."""
        chat = [QUESTION, ANSWER, QUESTION_2, ANSWER_2]
        chat = chat if ASK_2 in self._adapter.try_render(chat) else chat[:2]
        try:
            text, turns, *_ = self._locate(chat, self._adapter.probe_tools)
        except LeftOut as problem:
            raise unusable_template_error(problem.args[-1]) from None
        if any(word in text[start:end] for _, start, end in turns for word in (ASK, ASK_2)):
            raise unusable_template_error("it prints the user's words inside the assistant's turns")
        for index, start, _ in turns:
            prompt = self._adapter.try_render(chat[:index], prompt=True)
            if text.startswith(prompt) and start < len(prompt):
                raise unusable_template_error(
                    "what it prints before a reply changes from turn to turn"
                )

    def render(
        self,
        conversation: Conversation,
        serialized: bytes,
        training: Training | None,
        notes: Counter[str],
    ) -> RenderedChat:
        """Return the conversation's text and trained spans, or raise LeftOut with the reason.

        However many turns there are, the conversation is rendered at most three times, and once
        more for each of `documents` and tools.

        `serialized` is `conversation.serialized()`. If `training` is None, the conversation is a
        prompt: the text ends with the generation prompt, and nothing is trained. `notes` must hold
        the notes of this record alone.
        """
        given_length = len(conversation.messages)
        conversation = self._adapter.reshape(conversation, notes)
        # Arguments given as a JSON string may spell a control token with escapes. Adapt them
        # now, so that the search below sees what the template will be given.
        if b"\\\\" in serialized and any("tool_calls" in m for m in conversation.messages):
            messages = list(map(self._adapter.with_arguments_adapted, conversation.messages))
            conversation = replace(conversation, messages=messages)
            serialized = conversation.serialized()
        hidden = None
        unhidden = conversation
        # A spelling may be split over two parts of a message, where a search of the JSON misses it.
        has_parts = list in [type(message["content"]) for message in conversation.messages]
        if has_parts or self.find_spelling_in_json(serialized):
            hidden = sentinels.HiddenSpellings(self._spelling_pattern)
            unhidden = self._prepare_for_hiding(conversation, notes)
            conversation = self._hide_spellings(unhidden, hidden)
        adapted = self._adapter.adapt(conversation.messages)
        is_prompt = training is None
        string = self._render(adapted, conversation, is_prompt)
        replay = self._template.last_replay
        if hidden and hidden.spellings:
            self._check_hiding_is_harmless(hidden, string, unhidden, is_prompt)
            if not self._parses_controls:
                self._check_no_turn_is_forged(hidden.spellings)

        spans: list[Span] = []
        lost: list[LostWords] = []
        if training is None:
            # A prompt has no turns to find. This call only checks what the template dropped.
            self._find_anchors(conversation, adapted, string, notes, replay, is_prompt)
        else:
            string, turns, turn_notes, dropped = self._locate_by_skeleton(
                conversation, string
            ) or self._locate_by_anchors(conversation, adapted, string, replay)
            if turn_notes:
                notes.update(turn_notes)
            for index, note in dropped:
                if _would_be_trained(index, note, conversation, training):
                    notes[note] += 1
                    # `reshape` may have joined system messages, which moves the later ones up.
                    lost.append((index + given_length - len(conversation.messages), note))
            spans = trained_spans(string, turns, conversation, training, self.turn_markers, notes)
        literal_spans: list[Span] = []
        if hidden:
            string, spans, literal_spans = hidden.restore(string, spans)

        for key in conversation.other_keys:
            notes[unread_key(key)] += not self._template.mentions(key)
        if self._adapter.reasoning_is_switched_off:
            notes["reasoning_switched_off"] = notes["reasoning_dropped"]
        return RenderedChat(Text(string, spans, literal_spans, has_bos_eos=True), lost)

    def render_without_replays(
        self, conversation: Conversation, training: Training, notes: Counter[str]
    ) -> RenderedChat:
        """Do the work of `render` by running the template, to check a shortcut against."""
        with self._template.without_replays():
            return self.render(conversation, conversation.serialized(), training, notes)

    def trace_of(self, messages: list[Message]) -> Trace | None:
        """Return the trace for a chat that is only these messages, if there is one yet.

        Raises Untraceable if there will never be one, as when the messages need adapting.
        """
        if self._adapter.adapt(messages) != messages:
            raise Untraceable
        return self._template.trace_of(messages)

    def _hide_spellings(
        self, conversation: Conversation, hidden: sentinels.HiddenSpellings
    ) -> Conversation:
        """Return a copy with control tokens hidden, except the assistant's own think tags."""
        messages = [
            hidden.hide(message, self._think_tags if message["role"] == "assistant" else ())
            for message in conversation.messages
        ]
        tools = hidden.hide(conversation.tools)
        return replace(
            conversation,
            messages=messages,
            tools=tools,
            documents=hidden.hide(conversation.documents),
        )

    def _check_hiding_is_harmless(
        self, hidden: sentinels.HiddenSpellings, text: str, unhidden: Conversation, is_prompt: bool
    ) -> None:
        """Raise LeftOut if hiding the spellings changed what the template printed."""
        expected = self._render(self._adapter.adapt(unhidden.messages), unhidden, is_prompt)
        if hidden.restore(text, ())[0] != expected:
            raise LeftOut(
                "turns_not_found",
                f"the template acts on a control token in a message ({hidden.spellings[0]}). If "
                "that message is a tool's result, give it the role `tool`",
            )

    def _check_no_turn_is_forged(self, spelled: list[str]) -> None:
        """Refuse a chat that spells a marker which is not a token, as it cannot be escaped."""
        for marker in (marker for marker in spelled if marker in self.missing_markers):
            raise BadRecord(
                "forged_turn",
                f"a message spells {marker}, with which the chat template frames its turns. The "
                "tokenizer has no such token, so the model could not tell the two apart. Add the "
                "markers with --add-token, or if that spelling is meant, pass --control-tokens "
                "parse",
            )

    def render_unmasked(self, conversation: Conversation, eos: str) -> str:
        """Return the rendering without a mask, adding `eos` if the last turn has no stop marker."""
        if conversation.with_tags and not self._adapter.prints_calls:
            conversation = conversation.with_tags
        conversation = self._adapter.reshape(conversation, Counter())
        text = self._render(self._adapter.adapt(conversation.messages), conversation)
        is_open = self.turn_markers.plain.missing_at_end and not text.rstrip().endswith(eos)
        return text + eos if is_open else text

    def is_rendering(self, text: str) -> bool:
        """Tell whether a text starts as this template's renderings do, and has a reply in it."""
        header = self.turn_markers.after_user.header.strip()
        return bool(header) and text.lstrip().startswith(self._first_markers) and header in text

    def reads_variable(self, name: str) -> bool:
        """Tell whether the template could print a variable that a record sets."""
        return name not in ("tools", "documents") and self._template.reads_variable(name)

    @property
    def prints_calls(self) -> bool:
        return self._adapter.prints_calls

    def _prepare_for_hiding(self, conversation: Conversation, notes: Counter[str]) -> Conversation:
        """Prepare the messages that spell a control token, so that the spelling can be hidden.

        The parts of such a message are joined into one string, and an end marker at the end of a
        reply is removed.
        """
        messages = []
        for index, message in enumerate(conversation.messages):
            content = content_of(message)
            if self._spelling_pattern.search(content):
                if index in conversation.untrained_parts and isinstance(message["content"], list):
                    raise LeftOut(
                        "turns_not_found",
                        "a message whose parts have train flags spells a control token",
                    )
                ends = [end for end in self._end_markers if content.rstrip().endswith(end)]
                if message["role"] == "assistant" and ends:
                    content = content.rstrip().removesuffix(max(ends, key=len))
                    notes["end_markers"] += 1
                message = message | {"content": content}  # as one string, so that it can be hidden
            messages.append(message)
        return replace(conversation, messages=messages)

    def _render(
        self, messages: list[Message], conversation: Conversation, is_prompt: bool = False
    ) -> str:
        """Render adapted `messages` with the tools and documents of `conversation`."""
        documents = {"documents": conversation.documents} if conversation.documents else None
        tools = conversation.tools or (
            self._adapter.no_tools_beside_documents if documents else None
        )
        try:
            return self._template.render(messages, tools, is_prompt, documents)
        except TemplateRefused as error:
            raise LeftOut("template_refused", f"the template says: {error}") from None

    def _locate(self, messages: list[Message], tools: Any = None) -> LocatedTurns:
        """Render made-up messages, such as a probe's, and find the assistant's turns."""
        adapted = self._adapter.adapt(messages)
        conversation = Conversation(messages, [], tools)
        return self._locate_by_anchors(conversation, adapted, self._render(adapted, conversation))

    def _make_skeleton(self, roles: tuple[str, ...]) -> Skeleton | None:
        """Return the skeleton for this sequence of roles, or None if there can be none."""
        try:
            text, turns, notes, _ = self._locate(
                [make_message(role, stand_in(i)) for i, role in enumerate(roles)]
            )
        except LeftOut:
            return None
        return Skeleton.from_rendering(text, len(roles), turns, notes)

    def _locate_by_skeleton(self, conversation: Conversation, text: str) -> LocatedTurns | None:
        """Find the turns with a cached skeleton. Return None if that shortcut does not apply."""
        messages = conversation.messages
        if conversation.tools or conversation.documents:
            return None
        contents = [m["content"] for m in messages if len(m) == 2 and type(m["content"]) is str]
        if not len(contents) == len(messages) <= _LONGEST_SKELETON:
            return None
        if not self.starts_turns_as_usual(messages[0]["role"], contents):
            return None
        skeleton = self.skeleton_of(tuple([message["role"] for message in messages]))
        if skeleton is None:
            return None
        if skeleton.notes["stop_appended"]:
            text += self.turn_markers.plain.final_stop
        turns = skeleton.fit(text, contents)
        return None if turns is None else LocatedTurns(text, turns, skeleton.notes)

    def starts_turns_as_usual(self, first_role: str, contents: list[str]) -> bool:
        """Tell whether the turns of a plain chat start where those of its skeleton do."""
        optional_prefix = self.turn_markers.after_user.optional_prefix
        if (
            first_role in SYSTEM_ROLES
            and self.turn_markers.optional_prefix_for_system(contents[0]) != optional_prefix
        ):
            return False
        # If a reply begins with the generation prompt's optional text, such as `<think>`, its
        # turn starts after that text, and so later than in the skeleton.
        return not optional_prefix or not any(
            c.startswith(optional_prefix) or c.lstrip().startswith(optional_prefix)
            for c in contents
        )

    def _locate_by_anchors(
        self,
        conversation: Conversation,
        adapted: list[Message],
        text: str,
        replay: FilledTrace | None = None,
    ) -> LocatedTurns:
        """Find the turns by searching between the messages of the other roles."""
        messages = conversation.messages
        notes: Counter[str] = Counter()
        anchors = self._find_anchors(conversation, adapted, text, notes, replay)
        optional_prefix = self.turn_markers.after_user.optional_prefix
        if _count_leading_systems(messages):
            optional_prefix = self.turn_markers.optional_prefix_for_system(content_of(messages[0]))
        finder = TurnFinder(self.turn_markers, text, notes)
        turns = finder.find(messages, anchors, optional_prefix, self._adapter.moves_text)
        return LocatedTurns(finder.text, turns, +notes if notes else notes, finder.lost)

    def _find_anchors(
        self,
        conversation: Conversation,
        adapted: list[Message],
        text: str,
        notes: Counter[str],
        replay: FilledTrace | None,
        is_prompt: bool = False,
    ) -> Anchors:
        """Render again with anchors, and return where the other roles' messages lie in `text`.

        This also shows what the template dropped. Dropped system messages, tools and documents are
        counted in `notes`, and any other dropped message raises LeftOut. The assistant's messages
        are not checked here. `replay` is how `text` was made, if it was replayed.
        """
        messages = conversation.messages
        # A system prompt that a user's message follows gets no anchor. It needs none, and
        # templates often edit its text.
        system_count = _count_leading_systems(messages)
        anchored = [
            index
            for index in range(system_count, len(adapted))
            if adapted[index]["role"] != "assistant"
        ]
        marked_text = replay.with_anchors(anchored) if replay else None
        if marked_text is None:
            marked = adapted.copy()
            for index in anchored:
                marked[index] = sentinels.with_anchors(adapted[index], index)
            marked_text = self._render(marked, conversation, is_prompt)
        unmarked, ends, starts = sentinels.take_anchors(marked_text)
        if unmarked != text:
            raise LeftOut(
                "turns_not_found", "what the template prints depends on a message's wording"
            )
        for index, message in enumerate(messages):
            role = message["role"]
            if index < system_count:
                notes["system_dropped"] += not _is_printed(content_of(message), text)
            elif role in SYSTEM_ROLES:
                notes["system_dropped"] += index not in ends
            elif role != "assistant" and index not in ends:
                raise LeftOut("message_dropped", f"the template dropped a {role} message")
        if conversation.tools and not self._shows_tools(conversation, adapted, text, is_prompt):
            notes["tools_dropped"] = 1
        if not conversation.documents:
            return Anchors(ends, starts)
        passages = self._passage_ends(conversation, adapted, is_prompt)
        notes["documents_dropped"] += not passages
        return Anchors(ends, starts, passages)

    def _shows_tools(
        self, conversation: Conversation, adapted: list[Message], text: str, is_prompt: bool
    ) -> bool:
        """Tell whether `text` describes the chat's tools, as its own system prompt also may.

        A tool's name is no proof, since each call prints it.
        """
        for tool in conversation.tools or ():
            function = tool.get("function", tool)
            words = str(function.get("description") or "") if isinstance(function, dict) else ""
            if len(words) >= _TELLING_LENGTH and words in text:
                return True
        try:
            without_tools = Conversation([], [], None, documents=conversation.documents)
            return self._render(adapted, without_tools, is_prompt) != text
        except LeftOut:  # the template needs them
            return True

    def _passage_ends(
        self, conversation: Conversation, adapted: list[Message], is_prompt: bool
    ) -> list[int]:
        """Return where each of the record's `documents` ends in the rendering, if it is printed."""
        documents = [
            {
                k: sentinels.with_end_anchor(v, i) if isinstance(v, str) else v
                for k, v in document.items()
            }
            for i, document in enumerate(conversation.documents or ())
        ]
        marked = self._render(adapted, replace(conversation, documents=documents), is_prompt)
        return list(sentinels.take_anchors(marked)[1].values())


def _would_be_trained(
    index: int, note: str, conversation: Conversation, training: Training
) -> bool:
    """Tell whether words that the template dropped from a message were to be trained on."""
    is_masked = training.mask_reasoning == "all" or REASONING in conversation.untrained_parts.get(
        index, ()
    )
    return conversation.trained[index] and not (is_masked and note == "reasoning_dropped")


def _count_leading_systems(messages: list[Message]) -> int:
    """Count the system messages at the start. Return 0 unless a user's message follows them."""
    for count, message in enumerate(messages):
        if message["role"] not in SYSTEM_ROLES:
            return count if message["role"] == "user" else 0
    return 0


def _is_printed(system: str, text: str) -> bool:
    """Return whether `text` holds the system prompt, which the template may have tidied."""
    without_switches = re.sub(r"/\w+", "", system).strip()  # such as /no_think
    return system.strip() in text or find_end(without_switches, text, 0, len(text)) >= 0
