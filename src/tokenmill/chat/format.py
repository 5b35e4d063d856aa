"""One template, ready to turn conversations into Text with their trained spans.

How a chat gets its mask:

1. Once for the template, probes show the form in which it wants its messages (`adapter.py`) and
   what it prints around a reply (`markers.py`).
2. Control tokens that the data spells are hidden (`sentinels.py`), so that they cannot pass for
   the template's own.
3. The chat is rendered. That text is what is stored; nothing below changes it, but for a stop
   marker that is appended if the template prints none.
4. A plain chat is laid over a skeleton, whose turns are known (`skeleton.py`). Any other is
   rendered again with anchors around the other roles' messages, and searched (`turns.py`).
5. The spans of the turns that are to be trained go with the text. The encoder trains each token
   that overlaps one (`tokenizer/engines`), so the ids are those of the whole text.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any

import orjson

from tokenmill.chat import sentinels
from tokenmill.chat.adapter import ASK, ASK_2, REPLY, REPLY_2, MessageAdapter, message_of
from tokenmill.chat.markers import TurnMarkers, is_think_tag, unusable
from tokenmill.chat.sandbox import Refused, SandboxedTemplate
from tokenmill.chat.skeleton import Skeleton, stand_in
from tokenmill.chat.turns import TurnFinder, end_of
from tokenmill.errors import LeftOut
from tokenmill.records.conversation import Conversation, Message, content_of
from tokenmill.tokenizer.controls import any_of
from tokenmill.tokenizer.spec import END_OF_TEXT, TokenizerSpec
from tokenmill.tokens import Span, Text

_SYSTEM = ("system", "developer")
_LONGEST_SKELETON = 64  # messages; longer conversations seldom share their sequence of roles

Located = tuple[str, dict[int, Span], Counter[str]]
"""A rendering, the span of each assistant message by its index, and what to tell the user."""


class ChatFormat:
    def __init__(
        self, source: str, tokenizer: TokenizerSpec, variables: Mapping[str, Any], date: str
    ) -> None:
        named = {
            k: v
            for k, v in tokenizer.settings.items()
            if k.endswith("_token") and isinstance(v, str)
        }
        self._template = SandboxedTemplate(
            source, named | tokenizer.named_spellings | dict(variables), date
        )
        self._adapter = MessageAdapter(self._template)
        tokens = {*tokenizer.reference.added, *tokenizer.controls}
        eos = tokenizer.named_spellings.get("eos_token")
        self.turn_markers = turn_markers = TurnMarkers(self._adapter, tokens, eos)
        self.markers = frozenset(
            m for m in turn_markers.markers & tokens if m not in tokenizer.controls
        )
        """Added tokens that frame turns, though the tokenizer does not flag them special."""
        self.absent = sorted(
            m for m in turn_markers.markers - tokens if tokenizer.reference.token_to_id(m) is None
        )
        """Markers that the tokenizer spells in pieces."""
        spellings = {*tokenizer.controls, *turn_markers.markers}
        self._spelled = any_of(spellings)
        as_json = any_of(orjson.dumps(spelling)[1:-1].decode() for spelling in spellings)
        self.spelled_in = re.compile(as_json.pattern.encode()).search
        """Finds a control token's spelling in JSON."""
        self._think_tags = set(filter(is_think_tag, spellings))
        self._end_markers = tuple(
            s for s in (eos, *END_OF_TEXT, *turn_markers.stops) if s and s in spellings
        )
        self._skeleton = lru_cache(256)(self._make_skeleton)
        self._check()

    def _check(self) -> None:
        chat = [
            message_of("user", ASK),
            message_of("assistant", REPLY),
            message_of("user", ASK_2),
            message_of("assistant", REPLY_2),
        ]
        chat = chat if ASK_2 in self._adapter.try_render(chat) else chat[:2]
        try:
            text, spans, _ = self._locate(chat)
        except LeftOut as problem:
            raise unusable(problem.args[-1]) from None
        if any(word in text[start:end] for start, end in spans.values() for word in (ASK, ASK_2)):
            raise unusable("it prints the user's words inside them")
        for index, (start, _) in spans.items():
            prompt = self._adapter.try_render(chat[:index], prompt=True)
            if text.startswith(prompt) and start < len(prompt):
                raise unusable("what it prints before a reply changes from turn to turn")

    def render(
        self, conversation: Conversation, serialized: bytes, train_all: bool, notes: Counter[str]
    ) -> Text:
        """At most three renderings, however many turns. Raises LeftOut with the reason."""
        if b"\\\\" in serialized:  # a call's arguments may hold a spelling in JSON's escapes
            messages = list(map(self._adapter.with_arguments_adapted, conversation.messages))
            conversation = replace(conversation, messages=messages)
            serialized = conversation.serialized()
        hidden = None
        shown = conversation
        if self.spelled_in(serialized) or not all(
            type(message["content"]) is not list for message in conversation.messages
        ):
            hidden = sentinels.HiddenSpellings(self._spelled)
            shown = replace(
                conversation, messages=[self._tidied(m, notes) for m in conversation.messages]
            )
            messages = [
                hidden.hide(m, self._think_tags if m["role"] == "assistant" else ())
                for m in shown.messages
            ]
            conversation = replace(conversation, messages=messages, tools=hidden.hide(shown.tools))
        adapted = self._adapter.adapt(conversation.messages)
        string = self._render(adapted, conversation.tools)
        if hidden and hidden.spellings:
            self._check_indifferent(hidden, string, shown)
        string, turns, found = self._by_skeleton(conversation, string) or self._by_anchors(
            conversation, adapted, string
        )
        if train_all:
            untrained = [span for index, span in turns.items() if not conversation.trained[index]]
            spans = _all_but(untrained, len(string))
        else:
            spans = [span for index, span in turns.items() if conversation.trained[index]]
        data: list[Span] = []
        if hidden:
            string, spans, data = hidden.restore(string, spans)
        if self.absent:
            notes["markers_not_tokens"] += 1
        if found:
            notes.update(found)
        return Text(string, spans, data, has_bos_eos=True)

    def _check_indifferent(
        self, hidden: sentinels.HiddenSpellings, text: str, shown: Conversation
    ) -> None:
        """Hiding a spelling must not change what the template does."""
        if hidden.restore(text, ())[0] != self._render(
            self._adapter.adapt(shown.messages), shown.tools
        ):
            raise LeftOut(
                "turns_not_found",
                f"the template acts on a control token in a message ({hidden.spellings[0]}). If "
                "that message is a tool's result, give it the role `tool`",
            )

    def as_printed(self, conversation: Conversation, eos: str) -> str:
        """The rendering alone, with `eos` after it if the template gives the last turn no end."""
        text = self._render(self._adapter.adapt(conversation.messages), conversation.tools)
        is_open = self.turn_markers.plain.missing_at_end and not text.rstrip().endswith(eos)
        return text + eos if is_open else text

    def _tidied(self, message: Message, notes: Counter[str]) -> Message:
        content = content_of(message)
        if self._spelled.search(content):  # as one string, lest a spelling lie across two parts
            if message["role"] == "assistant" and content.rstrip().endswith(self._end_markers):
                marker = max(
                    (m for m in self._end_markers if content.rstrip().endswith(m)), key=len
                )
                content = content.rstrip().removesuffix(marker)
                notes["end_markers"] += 1
            message = message | {"content": content}
        return message

    def _render(self, messages: list[Message], tools: Any) -> str:
        try:
            return self._template.render(messages, tools)
        except Refused as error:
            raise LeftOut("template_refused", f"the template says: {error}") from None

    def _locate(self, messages: list[Message]) -> Located:
        adapted = self._adapter.adapt(messages)
        return self._by_anchors(Conversation(messages, []), adapted, self._render(adapted, None))

    def _make_skeleton(self, roles: tuple[str, ...]) -> Skeleton | None:
        try:
            text, turns, notes = self._locate(
                [message_of(role, stand_in(i)) for i, role in enumerate(roles)]
            )
        except LeftOut:
            return None
        return Skeleton.of(text, len(roles), turns, notes)

    def _by_skeleton(self, conversation: Conversation, text: str) -> Located | None:
        messages = conversation.messages
        optional_prefix = self.turn_markers.after_user.optional_prefix
        contents = [m["content"] for m in messages if len(m) == 2 and type(m["content"]) is str]
        if conversation.tools or not len(contents) == len(messages) <= _LONGEST_SKELETON:
            return None
        if (
            messages[0]["role"] in _SYSTEM
            and self.turn_markers.after_system(contents[0]) != optional_prefix
        ):
            return None
        if optional_prefix and any(
            c.startswith(optional_prefix) or c.lstrip().startswith(optional_prefix)
            for c in contents
        ):
            return None  # a reply that goes on as the generation prompt does moves its own start
        skeleton = self._skeleton(tuple([message["role"] for message in messages]))
        if skeleton is None:
            return None
        if skeleton.notes["stop_appended"]:
            text += self.turn_markers.plain.final_stop
        turns = skeleton.fit(text, contents)
        return None if turns is None else (text, turns, skeleton.notes)

    def _by_anchors(self, conversation: Conversation, adapted: list[Message], text: str) -> Located:
        messages = conversation.messages
        tools = conversation.tools
        notes: Counter[str] = Counter()
        # A system prompt before a user needs no anchor, and templates often edit its text.
        leads = (
            messages[0]["role"] in _SYSTEM and len(messages) > 1 and messages[1]["role"] == "user"
        )
        marked = [
            m if m["role"] == "assistant" or (leads and not i) else sentinels.anchored(m, i)
            for i, m in enumerate(adapted)
        ]
        without, ends, starts = sentinels.take_anchors(self._render(marked, tools))
        if without != text:
            raise LeftOut(
                "turns_not_found", "what the template prints depends on a message's wording"
            )
        if len(ends) + leads < sum(message["role"] != "assistant" for message in messages):
            self._count_dropped(messages[leads:], {i - leads for i in ends}, notes)
        optional_prefix = self.turn_markers.after_user.optional_prefix
        if leads:
            system = content_of(messages[0])
            optional_prefix = self.turn_markers.after_system(system)
            if (
                end_of(re.sub(r"/\w+", "", system).strip(), text, 0, len(text)) < 0
                and system.strip() not in text
            ):
                notes["system_dropped"] += 1
        if tools and not _mentions_any(tools, text, starts[-1] if starts else len(text)):
            notes["tools_dropped"] = 1
        turns = TurnFinder(self.turn_markers, text, notes, conversation.context)
        spans = turns.find(messages, ends, starts, optional_prefix)
        return turns.text, spans, notes

    @staticmethod
    def _count_dropped(messages: list[Message], present: set[int], notes: Counter[str]) -> None:
        for index, message in enumerate(messages):
            if message["role"] in _SYSTEM and index not in present:
                notes["system_dropped"] += 1
            elif message["role"] != "assistant" and index not in present:
                raise LeftOut(
                    "message_dropped", f"the template dropped a {message['role']} message"
                )


def _all_but(spans: list[Span], length: int) -> list[Span]:
    bounds = [0, *chain.from_iterable(spans), length]
    return [(a, b) for a, b in zip(bounds[::2], bounds[1::2], strict=True) if a < b]


def _mentions_any(tools: list[Any], text: str, limit: int) -> bool:
    functions = (tool.get("function", tool) for tool in tools)
    names = [f["name"] for f in functions if isinstance(f, dict) and isinstance(f.get("name"), str)]
    return not names or any(text.find(name, 0, limit) >= 0 for name in names)
