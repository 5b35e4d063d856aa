"""Decide which documents a chat becomes, so that each of its trained turns is in exactly one.

Most chats are one document. There are three reasons for more, and they can apply together:

- `--per-turn` asks for a document for each reply.
- The chat is longer than `--chat-tokens`, and becomes windows (`chat/windows.py`).
- The template drops the reasoning of earlier turns, and the chat is divided into stretches
  (`chat/stretches.py`). A stretch can then be too long, as it prints more, and becomes windows.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from tokenmill.base.errors import BadRecord, LeftOut, plural
from tokenmill.base.tokens import Text
from tokenmill.chat.format import ChatFormat
from tokenmill.chat.losses import LOSSES, check_nothing_is_lost
from tokenmill.chat.masks import Training
from tokenmill.chat.stretches import Division, divide
from tokenmill.chat.windows import TooLong, Windower
from tokenmill.inputs.accounts import add_counts
from tokenmill.records.conversation import Conversation, Turn, content_of, has_any_content
from tokenmill.settings.source import Source

# A chat with more messages than this gets a cheap check of its size before it is rendered whole,
# because some templates take time quadratic in a chat's length.
_ALWAYS_RENDERED_WHOLE = 64
_MEASURED = 64  # how many more of a chat's long replies are measured for an error

Documents = Iterator[tuple[Conversation, Text]]
"""Each document's messages, with their rendering."""


@dataclass
class ChatDivider:
    """Divides and renders the chats of one source that have one format."""

    source: Source
    chat_format: ChatFormat
    training: Training
    count_tokens: Callable[[list[str]], list[int]]
    measure: Callable[[Text], int]
    """A function that returns the number of tokens in a rendering."""

    def documents(self, chat: Conversation, serialized: bytes, notes: Counter[str]) -> Documents:
        """Yield the chat's documents, or raise LeftOut or BadRecord at any point.

        `serialized` is `chat.serialized()`.
        """
        source = self.source
        messages = chat.messages
        turns = [index for index, trained in enumerate(chat.trained) if trained]
        turns = turns[-1:] if source.train_on == "last" else turns
        candidates = messages if source.train_on == "all" else [messages[index] for index in turns]
        if not any(map(has_any_content, candidates)):
            raise LeftOut("nothing_to_train")
        if source.train_on == "last":
            chat = replace(chat, trained=[index == turns[0] for index in range(len(messages))])
        if not source.per_turn:
            yield from self._divided(chat, notes, Division.AT_USER_MESSAGES, serialized=serialized)
        elif source.chat_tokens and not self._every_turn_fits(chat, source.chat_tokens):
            yield from self._windows(chat, source.chat_tokens, notes)
        else:
            every = chat.turns()
            context = [Turn(message, False) for message in messages]
            for turn in (turn for turn in turns if has_any_content(messages[turn])):
                piece = chat.with_turns([*context[:turn], every[turn]])
                yield from self._divided(piece, notes, Division.AT_USER_MESSAGES, fits=True)

    def _divided(
        self,
        chat: Conversation,
        notes: Counter[str],
        coarsest: Division,
        fits: bool = False,
        serialized: bytes | None = None,
    ) -> Documents:
        """Yield the chat whole if it fits and loses nothing, and otherwise its pieces.

        `fits` says that it is already known to be short enough.
        """
        limit = None if fits else self.source.chat_tokens
        if limit and self._is_far_too_long(chat, limit):
            yield from self._windows(chat, limit, notes)
            return
        own_notes: Counter[str] = Counter()
        text, lost = self.chat_format.render(
            chat, serialized or chat.serialized(), self.training, own_notes
        )
        if limit and self.measure(text) > limit:
            yield from self._windows(chat, limit, notes)
            return
        allowed = self.source.allow_drop
        losing = sorted({i for i, note in lost if LOSSES[note].name not in allowed}) if lost else []
        # With --train-on all, each piece would train the prompts that it repeats.
        if losing and not self.training.everything and (divided := divide(chat, losing, coarsest)):
            pieces, finer = divided
            notes["divided"] = 1
            for piece in pieces:
                yield from self._divided(piece, notes, finer)
            return
        if own_notes:
            check_nothing_is_lost(own_notes, allowed)
            add_counts(notes, own_notes)
        yield chat, text

    def _measure_chat(self, chat: Conversation) -> int:
        rendering = self.chat_format.render(chat, chat.serialized(), self.training, Counter())
        return self.measure(rendering.text)

    def _is_far_too_long(self, chat: Conversation, limit: int) -> bool:
        """Tell, without rendering it, whether a chat of many messages cannot fit."""
        messages = chat.messages
        if len(messages) <= _ALWAYS_RENDERED_WHOLE:
            return False
        others = [content_of(message) for message in messages if message["role"] != "assistant"]
        return sum(self.count_tokens(others)) + len(messages) > limit

    def _every_turn_fits(self, chat: Conversation, limit: int) -> bool:
        """Tell whether each reply's own document is known to fit."""
        if any("reasoning_content" in m or "</think>" in content_of(m) for m in chat.messages):
            return False  # such a document may print reasoning that the whole chat does not
        return not self._is_far_too_long(chat, limit) and self._measure_chat(chat) <= limit

    def _windows(self, chat: Conversation, limit: int, notes: Counter[str]) -> Documents:
        notes["windowed"] = 1
        windower = Windower(
            limit,
            self.count_tokens,
            self._measure_chat,
            self.chat_format.takes_two_users,
            self.source.per_turn,
        )
        may_drop = "long-replies" in self.source.allow_drop
        windows = windower.windows(chat)
        for window in windows:
            if isinstance(window, Conversation):
                yield from self._divided(window, notes, Division.AT_USER_MESSAGES, fits=True)
            elif may_drop:
                notes["replies_too_long"] += 1
            else:
                later = islice((each for each in windows if isinstance(each, TooLong)), _MEASURED)
                raise _too_long([window, *later], limit)


def _too_long(replies: list[TooLong], limit: int) -> BadRecord:
    """Return the error for a chat's replies that fit no window, with the choices that can help."""
    needed = max(reply.tokens() for reply in replies)
    repeated = replies[0].head_tokens()
    others = (
        ", shorten any tools' results with --tool-result-tokens, or pass --allow-drop long-replies "
        "to train the other replies"
    )
    return BadRecord(
        "too_long",
        f"a reply needs {plural(needed, 'token')} with the messages that it answers, and a window "
        f"has {limit:,}. Every window of this chat repeats {repeated:,}, for the first message and "
        "any system prompt and tools. Raise --chat-tokens or the recipe's seq_len"
        + (others if repeated < limit else ""),
    )
