"""Take a record's content apart into the strings to edit, and put it together again.

Plain text is one string. Other content has a structure that an edit must not disturb: a chat's
roles, the end of a prompt, or the control tokens of a `--template`. There, each of the user's
strings is edited by itself, and only by edits that make sense for a fragment: `pii` and functions.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from tokenmill.base.errors import TokenmillError, encode_utf8
from tokenmill.base.tokens import Span, Text
from tokenmill.edits.editor import Edited, Editor
from tokenmill.edits.pii import has_address, without_addresses_of
from tokenmill.records.conversation import Content, Conversation, Labelled, Pair, Side
from tokenmill.settings.edit_settings import has_line_edit
from tokenmill.settings.source import Source

Change = Callable[[str], str]
_STRUCTURE_KEYS = {"role", "name", "type", "id", "tool_call_id"}


def is_plain(content: Content) -> bool:
    """Tell whether content is one text with no mask, in which no control token can be real."""
    if not isinstance(content, Text) or content.trained is not None or content.is_prompt:
        return False
    return not any("<" in own or "[" in own for own in _template_text(content))


def _template_text(text: Text) -> Iterator[str]:
    if text.literal_spans is not None:
        bounds = [0, *(end for span in text.literal_spans for end in span), len(text.string)]
        yield from (text.string[a:b] for a, b in zip(bounds[::2], bounds[1::2], strict=True))


def needs_plain_text(source: Source) -> str | None:
    """Return a setting of the source that works only on plain text, as a recipe would unset it."""
    unset = {
        "edits = []": has_line_edit(source.edits),
        "cut_repeats = false": source.cut_repeats,
        "group_by = false": source.group_by,
        "fim = 0": source.fim,
    }
    return next((spelling for spelling, is_set in unset.items() if is_set), None)


def not_plain_error(place: str, unset: str) -> TokenmillError:
    name = unset.partition(" ")[0]
    what = "A line edit" if name == "edits" else f"`{name}`"
    return TokenmillError(
        f"{place}: {what} is for plain text, and this record is a chat, has a loss mask, or has "
        f"markers from a template. Give such records a source of their own, with {unset}."
    )


def edit_content(editor: Editor, content: Content, file: int, line: int) -> tuple[Content, Edited]:
    """Return the edited content, and what the editor says of it."""
    if isinstance(content, Text) and is_plain(content):
        edited = editor.edit([content.string], file, line)
        return Text(edited.strings[0]), edited
    strings = strings_in(content)
    edited = editor.edit(strings, file, line, is_plain=False)
    new = iter(edited.strings)
    return content if edited.strings == strings else _changed(content, lambda _: next(new)), edited


def strings_in(content: Content) -> list[str]:
    """Return the strings of a record that its edits get."""
    if isinstance(content, Text) and is_plain(content):
        return [content.string]
    strings: list[str] = []

    def note(string: str) -> str:
        strings.append(string)
        return string

    _changed(content, note)
    return strings


def redact_kept(kept: bytes, original: Content) -> bytes:
    """Return a line of kept fields without the addresses that `pii` takes out of the content."""
    if not has_address(kept.decode()):
        return kept
    fields = json.loads(kept)
    redact = partial(without_addresses_of, "\n".join(strings_in(original)))
    redacted = {name: _in_json(value, redact) for name, value in fields.items()}
    if redacted == fields:
        return kept
    return encode_utf8(json.dumps(redacted, ensure_ascii=False, separators=(",", ":")) + "\n")


def _changed(content: Content, change: Change) -> Content:
    if isinstance(content, Pair):
        return Pair(_in_side(content.chosen, change), _in_side(content.rejected, change))
    if isinstance(content, Labelled):
        return Labelled(_in_side(content.side, change), content.label)
    return _in_side(content, change)


def _in_side(side: Side, change: Change) -> Side:
    return _in_text(side, change) if isinstance(side, Text) else _in_chat(side, change)


def _in_chat(chat: Conversation, change: Change) -> Conversation:
    return replace(
        chat,
        messages=[_in_message(message, change) for message in chat.messages],
        tools=_in_json(chat.tools, partial(_if_address, change)),
        variables=_in_json(chat.variables, partial(_if_address, change)),
        documents=_in_json(chat.documents, change),
        with_tags=chat.with_tags and _in_chat(chat.with_tags, change),
    )


def _in_message(message: dict[str, Any], change: Change) -> dict[str, Any]:
    """Change the strings of a message or a tool call, except those that give its structure."""
    changed = dict(message)
    for key, value in message.items():
        if key == "tool_calls" and isinstance(value, list):
            changed[key] = [_in_message(call, change) for call in value]
        elif key == "function" and isinstance(value, dict):
            changed[key] = _in_message(value, change)
        elif key in _STRUCTURE_KEYS:
            changed[key] = _in_json(value, partial(_if_address, change))
        else:
            changed[key] = _in_json(value, change)
    return changed


def _if_address(change: Change, value: Any) -> Any:
    """Change a name, a key or a tool's description only if it holds an address."""
    return change(value) if isinstance(value, str) and has_address(value) else value


def _in_json(value: Any, change: Change) -> Any:
    if isinstance(value, dict):
        return {_if_address(change, key): _in_json(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_in_json(item, change) for item in value]
    return change(value) if isinstance(value, str) and value else value


def _in_text(text: Text, change: Change) -> Text:
    """Change each stretch of the user's data between the ends of spans, and move those ends."""
    data = [(0, len(text.string))] if text.literal_spans is None else text.literal_spans
    ends = {0, len(text.string), *(end for span in (*data, *(text.trained or ())) for end in span)}
    moved = {0: 0}
    pieces = []
    for start, end in pairwise(sorted(ends)):
        piece = text.string[start:end]
        pieces.append(change(piece) if any(a <= start < b for a, b in data) else piece)
        moved[end] = moved[start] + len(pieces[-1])

    def follow(spans: Any) -> list[Span] | None:
        return None if spans is None else [(moved[start], moved[end]) for start, end in spans]

    spans = {"trained": follow(text.trained), "literal_spans": follow(text.literal_spans)}
    return replace(text, string="".join(pieces), **spans)  # type: ignore[arg-type]
