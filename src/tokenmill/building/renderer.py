"""From what a record says to the Texts of its documents."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

import xxhash

from tokenmill.errors import LeftOut, utf8_of
from tokenmill.records.conversation import Conversation, says_something
from tokenmill.settings.source import Source
from tokenmill.tokenizer.spec import TokenizerSpec
from tokenmill.tokens import Kind, Text

if TYPE_CHECKING:
    from tokenmill.chat.templates import ChatFormats


NO_DATE = "2000-01-01"
"""For a template that does not print the date, or a rendering that is not kept."""


_HELD_CHARACTERS = 1 << 22


class Rendered(NamedTuple):
    texts: Iterable[Text]
    """To be gone through once."""
    kind: Kind
    record_hash: int
    markers: frozenset[str] = frozenset()
    """Added tokens that must stay text in these Texts' data, as special ones do."""


class Renderer:
    def __init__(self, source: Source, tokenizer: TokenizerSpec, date: str) -> None:
        self._source = source
        self._tokenizer = tokenizer
        self._date = date

    @cached_property
    def _formats(self) -> "ChatFormats":
        from tokenmill.chat.templates import ChatFormats  # plain text has no use for Jinja

        return ChatFormats(self._tokenizer, self._source.variables or {}, self._date)

    def render(self, content: Text | Conversation, dialect: str, notes: Counter[str]) -> Rendered:
        """Raises LeftOut or BadRecord."""
        if isinstance(content, Text):
            record_hash = xxhash.xxh3_64_intdigest(utf8_of(content.string))
            kind = Kind.TEXT if content.trained is None else Kind.CHAT
            rendered = Rendered([content], kind, record_hash)
        else:
            rendered = self._chat(content, notes)
            notes["nulls_dropped"] += content.lost_nulls
        if dialect != "text":
            notes[f"read_as_{dialect}"] += 1
        if self._source.control_tokens == "parse":
            return rendered._replace(
                texts=(replace(text, literal_spans=()) for text in rendered.texts)
            )
        return rendered

    def _chat(self, conversation: Conversation, notes: Counter[str]) -> Rendered:
        serialized = conversation.serialized()
        chat_format = self._formats.of(conversation)
        train_all = self._source.train_on == "all"
        mine: Counter[str] = Counter() if self._source.per_turn else notes
        held: list[Text] = []
        characters = count = 0
        for document in self._documents(conversation):
            text = chat_format.render(document, serialized, train_all, mine)
            if characters < _HELD_CHARACTERS:
                held.append(text)
            characters += len(text.string)
            count += 1
        if mine is not notes:
            notes.update(mine)
        texts: Iterable[Text] = held
        if count > len(held):
            # A document for each turn takes the square of a chat's size. All have proved sound, as
            # a record is used whole or not at all, and are now rendered again when they are needed.
            rest = islice(self._documents(conversation), len(held), None)
            again = (chat_format.render(each, serialized, train_all, Counter()) for each in rest)
            texts = chain(held, again)
        record_hash = xxhash.xxh3_64_intdigest(serialized)
        return Rendered(texts, Kind.CHAT, record_hash, chat_format.markers)

    def _documents(self, conversation: Conversation) -> Iterator[Conversation]:
        source = self._source
        messages = conversation.messages
        turns = [index for index, trained in enumerate(conversation.trained) if trained]
        turns = turns[-1:] if source.train_on == "last" else turns
        candidates = messages if source.train_on == "all" else [messages[index] for index in turns]
        if not any(map(says_something, candidates)):
            raise LeftOut("nothing_to_train")
        if source.train_on != "last" and not source.per_turn:
            yield conversation
            return
        for turn in (turn for turn in turns if says_something(messages[turn])):
            count = turn + 1 if source.per_turn else len(messages)
            trained = [index == turn for index in range(count)]
            context = turn if source.per_turn else 0
            yield replace(conversation, messages=messages[:count], trained=trained, context=context)
