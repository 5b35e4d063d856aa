"""Turn the content of a record into the Texts of its documents.

Plain text passes through unchanged. A conversation is rendered with its chat template, and gives
one document or several (`chat_documents.py`). A preference pair gives one document
that has two Texts. Tokens are counted here only to check limits, and the Texts are encoded later.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import chain, compress, islice
from typing import TYPE_CHECKING, NamedTuple

import xxhash

from tokenmill.base.errors import BadRecord, LeftOut, TokenmillError, encode_utf8
from tokenmill.base.tokens import Kind, Text
from tokenmill.chat.losses import as_error, check_nothing_is_lost, check_variables_are_read
from tokenmill.encode.encoders import NO_MARKERS, Encoders
from tokenmill.inputs.accounts import add_counts
from tokenmill.records.conversation import (
    Content,
    Conversation,
    Labelled,
    Pair,
    Side,
    Turn,
    content_of,
    has_any_content,
    record_hash_of,
    sides_of,
)
from tokenmill.records.prompts import prompt_of
from tokenmill.settings.source import Source

if TYPE_CHECKING:
    from tokenmill.chat.format import ChatFormat
    from tokenmill.chat.forms import PlainChatForms
    from tokenmill.chat.masks import Training
    from tokenmill.chat.templates import ChatFormats
    from tokenmill.encode.chat_documents import ChatDivider

_HELD_CHARACTERS = 1 << 22  # how much of one record's rendered text to keep in memory
_MARKER_START = re.compile(r"\s*[<\[]")
_GAP = "\n[...]\n"


class Rendering(NamedTuple):
    """One document of a record, as text."""

    content: Content
    """The content before any template. For a window of a long chat, it is only that window."""
    text: Text
    rejected: Text | None = None
    """The rejected side of a pair, whose chosen side is `text`."""


class Rendered(NamedTuple):
    """All the documents of one record, and the facts that they share."""

    documents: Iterable[Rendering]
    """The documents, which may be a generator and so can be iterated only once."""
    kind: Kind
    record_hash: int
    markers: frozenset[str] = NO_MARKERS
    """Added tokens that, like special tokens, are encoded as text where the data spells them."""


class Renderer:
    """A converter from records to documents, under the settings of one source."""

    def __init__(self, source: Source, encoders: Encoders, date: str) -> None:
        self._source = source
        self._encoders = encoders
        self._date = date
        self._record_notes: Counter[str] = Counter()
        """The current record's notes, which are kept apart until the record is known to be used."""

    @property
    def _replays(self) -> bool:
        """Replays go with the fast engine, so that a failed check turns both off."""
        return self._encoders.of().fast is not None

    # The chat modules are imported only when needed, so that plain text does not load Jinja.
    @cached_property
    def _formats(self) -> "ChatFormats":
        from tokenmill.chat.templates import ChatFormats

        source = self._source
        parses = source.control_tokens == "parse"
        variables = source.variables or {}
        return ChatFormats(self._encoders.tokenizer, variables, self._date, parses, self._replays)

    @cached_property
    def _divider_for(self) -> "Callable[[ChatFormat], ChatDivider]":
        from tokenmill.encode.chat_documents import ChatDivider

        def make(chat_format: "ChatFormat") -> ChatDivider:
            measure = partial(self._measure, markers=chat_format.ordinary_markers)
            return ChatDivider(
                self._source, chat_format, self._training, self._count_tokens, measure
            )

        return lru_cache(32)(make)

    @cached_property
    def _training(self) -> "Training":
        from tokenmill.chat.masks import Training

        return Training(self._source.train_on == "all", self._source.mask_reasoning)

    def render(self, content: Content, dialect: str, notes: Counter[str]) -> Rendered:
        """Return the documents of one record, and count in `notes` what the user should know.

        If the record cannot be used, this raises LeftOut or BadRecord and leaves `notes` unchanged.
        """
        if isinstance(content, Text) and content.trained is None:
            record_hash = xxhash.xxh3_64_intdigest(encode_utf8(content.string))
            self.check_is_not_rendered(content)
            return Rendered(
                [Rendering(content, self._apply_control_setting(content))], Kind.TEXT, record_hash
            )
        if type(content) is Conversation and (rendered := self._by_form(content, notes)):
            notes[f"read_as_{dialect}"] += 1
            return rendered
        record_notes = self._record_notes
        record_notes.clear()
        try:
            if isinstance(content, Conversation) and not self._source.prompts_only:
                rendered = self._render_chat(content, record_notes)
            else:
                rendered = self._render_single(content, record_notes)
        except LeftOut as problem:
            raise as_error(problem) from None
        first = sides_of(content)[0]
        if isinstance(first, Conversation):
            for note in first.notes:
                record_notes[note] += 1
            messages = first.messages
            if messages[0]["role"] == "assistant" and all(
                m["role"] == "assistant" for m in messages
            ):
                record_notes["no_prompt"] += 1
        add_counts(notes, record_notes)
        notes[f"read_as_{dialect}"] += 1
        return rendered

    def _by_form(self, chat: Conversation, notes: Counter[str]) -> Rendered | None:
        """Take a shortcut for a chat that is only plain messages, or return None."""
        has_more = chat.tools or chat.variables or chat.documents or chat.untrained_parts
        if has_more or chat.notes or chat.other_keys or chat.with_tags or True not in chat.trained:
            return None
        if not (forms := self._forms):
            return None
        serialized = chat.serialized()
        if not (text := forms.render(chat, serialized, notes)):
            return None
        record_hash = xxhash.xxh3_64_intdigest(serialized)
        markers = forms.chat_format.ordinary_markers
        return Rendered([Rendering(chat, text)], Kind.CHAT, record_hash, markers)

    @cached_property
    def _forms(self) -> "PlainChatForms | None":
        """The forms for plain chats, unless the settings may divide or change such a chat."""
        from tokenmill.chat.forms import PlainChatForms

        source = self._source
        may_divide = source.per_turn or source.chat_tokens or source.train_on == "last"
        if may_divide or source.prompts_only or not (self._replays and self._plain_format):
            return None
        return PlainChatForms(self._plain_format, self._training)

    def check_is_not_rendered(self, text: Text) -> None:
        """Refuse a text that the chat template has already rendered, as its markers would be text.

        Nothing shows which of its markers the template printed and which a message spelled, so only
        the user can say that they are all meant. A marker in the middle of a page is not enough.
        """
        string = text.string
        is_decided = self._source.control_tokens or text.literal_spans is not None
        if is_decided or not _MARKER_START.match(string):
            return
        has_controls = self._encoders.of().controls.pattern.search(string)
        if has_controls and self._plain_format and self._plain_format.is_rendering(string):
            raise BadRecord(
                "rendered_chat",
                "this text is a chat that a template has already rendered, and its markers would "
                "be encoded as ordinary text. Build from the messages, so that only the replies "
                "are trained, or make the markers real with --control-tokens parse. If they are "
                "meant as text, pass --control-tokens escape",
            )

    @cached_property
    def _plain_format(self) -> "ChatFormat | None":
        """The format of the tokenizer's usual template, if it has one that can be used."""
        try:
            return self._formats.named("default")
        except TokenmillError:
            return None

    def _apply_control_setting(self, text: Text) -> Text:
        """Let the data's control tokens be parsed, if `--control-tokens parse` asks for that."""
        return replace(text, literal_spans=()) if self._source.control_tokens == "parse" else text

    def _prepare_chat(
        self, chat: Conversation, notes: Counter[str]
    ) -> tuple[Conversation, "ChatFormat"]:
        """Return the chat as it should be rendered, and the format to render it with.

        If the template cannot print tool calls, calls that were read out of tags in the text go
        back to being text. Tool results over `--tool-result-tokens` are shortened.
        """
        chat_format = self._formats.of(chat)
        if chat.variables:
            check_variables_are_read(chat, chat_format.reads_variable, self._source.ignore_keys)
        if chat.with_tags and not chat_format.prints_calls:
            chat = chat.with_tags
        if limit := self._source.tool_result_tokens:
            turns = [self._shorten_result(turn, limit, notes) for turn in chat.turns()]
            chat = chat.with_turns(turns)
        return chat, chat_format

    def _shorten_result(self, turn: Turn, limit: int, notes: Counter[str]) -> Turn:
        """Cut the middle out of a tool's result that has more than `limit` tokens.

        The start and the end are kept, because that is where totals and errors are. The start gets
        three quarters of the room. Any other turn is returned unchanged.
        """
        result = content_of(turn.message)
        if turn.message["role"] != "tool" or 4 * len(result) <= limit:
            return turn
        ends = self._encoders.of().ruler(Text(result)).ends
        if len(ends) <= limit:
            return turn
        kept = limit
        while True:
            head = result[: ends[kept - kept // 4 - 1]] if kept > 0 else ""
            tail = result[ends[-(kept // 4) - 1] :] if kept > 0 else ""
            (tokens,) = self._count_tokens([head + _GAP + tail])
            if tokens <= limit or kept <= 0:
                break
            kept -= tokens - limit
        notes["results_shortened"] += 1
        return turn._replace(message=turn.message | {"content": head + _GAP + tail})

    def _count_tokens(self, strings: list[str]) -> list[int]:
        return [len(ids) for ids, _ in self._encoders.of().encode(list(map(Text, strings)))]

    def _measure(self, text: Text, markers: frozenset[str]) -> int:
        plain = replace(self._apply_control_setting(text), trained=None)
        return len(self._encoders.of(markers).encode([plain])[0].ids)

    def _render_single(self, content: Content, notes: Counter[str]) -> Rendered:
        """Render a pair, a labelled answer, a prompt or a completion as one document."""
        source = self._source
        record_hash = record_hash_of(content)
        if source.prompts_only:
            content = prompt_of(content)
        is_preference = isinstance(content, Pair | Labelled)
        sides: list[Side] = []
        texts = []
        markers = NO_MARKERS
        for side in sides_of(content):
            if isinstance(side, Text):
                if not side.string.strip():
                    raise LeftOut("empty")
                self.check_is_not_rendered(side)
                text = side
            else:
                side, chat_format = self._prepare_chat(side, notes)
                self._check_side_has_content(side, is_first=not sides)
                training = self._training._replace(everything=False)
                text, _ = chat_format.render(
                    side, side.serialized(), training if is_preference else None, notes
                )
                check_nothing_is_lost(notes, source.allow_drop)
                markers = chat_format.ordinary_markers
            sides.append(side)
            texts.append(self._apply_control_setting(text))
        if source.chat_tokens:
            self._check_fits(texts, markers, source.chat_tokens)
        if isinstance(content, Pair):
            rendering, kind = Rendering(Pair(*sides), *texts), Kind.PAIR
        elif isinstance(content, Labelled):
            rendering = Rendering(Labelled(sides[0], content.label), texts[0])
            kind = Kind.GOOD_ANSWER if content.label else Kind.BAD_ANSWER
        else:
            rendering, kind = Rendering(sides[0], texts[0]), Kind.CHAT
        return Rendered([rendering], kind, record_hash, markers)

    def _check_fits(self, sides: list[Text], markers: frozenset[str], limit: int) -> None:
        room = 0 if sides[0].has_bos_eos else 2  # for BOS and EOS
        tokens = room + max(self._measure(side, markers) for side in sides)
        if tokens > limit:
            what = "its longer side" if len(sides) > 1 else "it"
            raise LeftOut(
                "too_long",
                f"{what} has {tokens:,} tokens, and cannot be divided into windows of {limit:,}. "
                "Raise --chat-tokens or the recipe's seq_len",
            )

    def _check_side_has_content(self, side: Conversation, is_first: bool) -> None:
        """Raise LeftOut if this side has nothing to train, or is an empty prompt.

        The second side of a pair is the rejected answer. It needs a trained turn, but that turn may
        be empty.
        """
        if self._source.prompts_only:
            if not any(map(has_any_content, side.messages)):
                raise LeftOut("empty")
            return
        if is_first:
            _check_something_is_trained(side)
        elif not any(side.trained):
            raise LeftOut("nothing_to_train")

    def _render_chat(self, original: Conversation, notes: Counter[str]) -> Rendered:
        """Render a conversation for training, as one document or as several."""
        serialized = original.serialized()
        record_hash = xxhash.xxh3_64_intdigest(serialized)
        chat, chat_format = self._prepare_chat(original, notes)
        divider = self._divider_for(chat_format)
        if chat is not original:
            serialized = chat.serialized()
        held: list[Rendering] = []
        characters = 0
        count = 0
        for document, text in divider.documents(chat, serialized, notes):
            if characters < _HELD_CHARACTERS:
                held.append(Rendering(document, self._apply_control_setting(text)))
            characters += len(text.string)
            count += 1
        if not count:
            raise LeftOut("only_long_replies")
        documents: Iterable[Rendering] = held
        if count > len(held):
            # With a document for each turn, the total size is quadratic in the chat's, so not all
            # were kept. All had to be rendered above, because a record is used whole or not at all.
            # The ones that were not kept are rendered again as they are needed.
            rest = islice(divider.documents(chat, serialized, Counter()), len(held), None)
            again = (Rendering(each, self._apply_control_setting(text)) for each, text in rest)
            documents = chain(held, again)
        return Rendered(documents, Kind.CHAT, record_hash, chat_format.ordinary_markers)


def _check_something_is_trained(conversation: Conversation) -> None:
    if not any(map(has_any_content, compress(conversation.messages, conversation.trained))):
        raise LeftOut("nothing_to_train")
