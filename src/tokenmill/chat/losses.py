"""What a chat can lose on its way to tokens, and the errors that stop a build if it would.

A template prints what its model was trained on, and passes over the rest without complaint. A
model that is trained on such a rendering learns to call tools that it was never shown, or to obey a
system prompt that is not there. So each loss is an error until `--allow-drop` accepts it.
"""

from collections import Counter
from collections.abc import Callable, Collection
from typing import NamedTuple

from tokenmill.base.errors import BadRecord, LeftOut
from tokenmill.records.conversation import Conversation
from tokenmill.records.spellings import ANY_KEY
from tokenmill.records.suspects import refusal, suspects_named

_CHATML = "the built-in one (--chat-template chatml --add-token)"
_NOT_ERRORS = ("empty", "nothing_to_train", "only_long_replies")
"""The reasons for leaving a record out that lose nothing, or only what `--allow-drop` names."""


class TemplateLoss(NamedTuple):
    name: str
    """The value of `--allow-drop` that accepts it."""
    what: str


LOSSES = {
    "system_dropped": TemplateLoss("system", "its system prompt"),
    "tools_dropped": TemplateLoss("tools", "its list of tools"),
    "documents_dropped": TemplateLoss("documents", "its documents"),
    "reasoning_dropped": TemplateLoss("reasoning", "the reasoning of a reply"),
    "text_beside_call_dropped": TemplateLoss("call-text", "the text beside a tool call"),
}
"""The parts of a chat that a template may drop, by the note that counts each."""


def check_nothing_is_lost(notes: Counter[str], allowed: Collection[str]) -> None:
    """Raise BadRecord if the notes of one rendering show a loss that is not `allowed`."""
    lost = [loss for note, loss in LOSSES.items() if notes.get(note) and loss.name not in allowed]
    if not lost:
        return
    cure = f"Use a template that does, such as {_CHATML}"
    if notes["reasoning_switched_off"] and [loss.name for loss in lost] == ["reasoning"]:
        cure = "Pass --var enable_thinking=true, with which it does"
    flags = " ".join(f"--allow-drop {loss.name}" for loss in lost)
    raise BadRecord(
        "content_dropped",
        f"the chat template does not print {' or '.join(loss.what for loss in lost)}. {cure}, or "
        f"pass {flags} to train without that",
    )


def check_variables_are_read(
    chat: Conversation, is_read: Callable[[str], bool], ignored: Collection[str]
) -> None:
    """Refuse a record that keeps part of its prompt in a variable which the template never reads.

    SmolTalk2, for example, has the system prompt and the tools in `chat_template_kwargs`.
    """
    if ANY_KEY in ignored:
        return
    for name, value in chat.variables.items():
        has_content = isinstance(value, str | list | dict) and value
        is_unread = has_content and name not in ignored and not is_read(name)
        for suspect in suspects_named(name) if is_unread else ():
            if suspect.is_in_prompt or name == "documents":
                advice = "use the template that reads it, or move it to a column with --transform"
                raise refusal("its template variable", name, suspect, advice)


def as_error(problem: LeftOut) -> LeftOut | BadRecord:
    """Return the error that stops a build, if leaving this record out would lose its content."""
    reason, *explanation = problem.args
    if reason in _NOT_ERRORS:
        return problem
    why = explanation[0].rstrip(".")
    if reason not in ("too_long", "tool_arguments_not_json"):
        why += f". Another template may take it, such as {_CHATML}"
    return BadRecord(reason, why)
