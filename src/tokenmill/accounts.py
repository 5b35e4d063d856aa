"""What went in, what came out, and what was left out and why, in numbers and in words."""

import logging
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tokenmill.errors import plural
from tokenmill.fs import some_of

REASONS = {
    "empty": "empty",
    "binary": "binary",
    "invalid_json": "not valid JSON",
    "invalid_csv": "not valid CSV",
    "invalid_text": "not valid Unicode",
    "missing_field": "missing a field",
    "wrong_type": "a field of the wrong type",
    "function_failed": "the function raised an error",
    "too_large": "over --max-record-bytes",
    "too_deep": "nested too deeply",
    "damaged_rows": "in a damaged stretch of a table",
    "damaged_file": "the unreadable rest of a damaged file, which may have held any number",
    "invalid_ids": "with ids, labels or lengths that do not fit",
    "invalid_chat": "not a well-formed conversation",
    "preference_pair": "preference data",
    "not_text": "with an image or another part that is not text",
    "conversation": "with messages, which are not chunked",
    "nothing_to_train": "with nothing to train on",
    "template_refused": "refused by the chat template",
    "tool_calls_unsupported": "with tool calls that the chat template cannot print",
    "tool_arguments_not_json": "with tool arguments that are not JSON",
    "message_dropped": "with a message that the chat template drops",
    "too_long": "with no reply that fits --chat-tokens",
    "turns_not_found": "whose turns cannot be found in the rendering",
}
NOTES = {
    "read_as_openai": "record[s] [was|were] read as OpenAI messages",
    "read_as_sharegpt": "record[s] [was|were] read as ShareGPT conversations",
    "read_as_alpaca": "record[s] [was|were] read as Alpaca instructions",
    "read_as_prompt-completion": "record[s] [was|were] read as a prompt and a completion",
    "read_as_gemini": "record[s] [was|were] read as Gemini contents",
    "read_as_responses": "record[s] [was|were] read as OpenAI Responses items",
    "read_as_pairs": "record[s] [was|were] read as preference pairs",
    "read_as_templates": "record[s] [was|were] made into [a chat|chats] by --user and --assistant",
    "read_as_tokens": "record[s] [was|were] read as token ids, and not tokenized",
    "title_rows": "row[s] above a CSV's header [was|were] passed over as [a title|titles]",
    "nulls_dropped": (
        "chat[s] had nulls in [its|their] tools or arguments, which were taken for a table's "
        "padding"
    ),
    "control_tokens_escaped": "control-token spelling[s] in the data [was|were] kept as text",
    "end_markers": "end marker[s] typed at a record's end [was|were] taken as its EOS",
    "empty_reasoning_trained": (
        "turn[s] [has|have] an empty think block that is trained; --mask-reasoning empty leaves it "
        "out"
    ),
    "generation_prompt_differs": (
        "chat[s] [has|have] a turn that lacks the end of the generation prompt, and is trained as "
        "the template prints it"
    ),
    "call_ids_replaced": (
        "chat[s] got other ids for tool calls, as the template refuses the given ones"
    ),
    "systems_joined": (
        "chat[s] had [its|their] system messages joined, as the template takes only one"
    ),
    "reply_in_column": "chat[s] got [its|their] last reply from a column",
    "windowed": "chat[s] [was|were] longer than --chat-tokens, and became windows",
    "results_shortened": "tool result[s] [was|were] shortened to --tool-result-tokens",
    "encoded_by_reference": (
        "document[s] went to the reference, as the fast engine may err on such text"
    ),
}
WARNINGS = {
    "control_tokens_unescapable": (
        "control-token spelling[s] in the data became [a control token|control tokens], which this "
        "tokenizer cannot avoid"
    ),
    "reasoning_dropped": (
        "turn[s] lost [its|their] reasoning to the chat template. If it keeps the last turn's, "
        "--per-turn trains on all of it"
    ),
    "rows_merged": (
        "line[s] of a TSV look[s|] like rows, but quotes joined them into cells. If quotes are "
        "plain text there, pass --no-quotes"
    ),
    "rows_after_open_quote": (
        "quote[s] in a CSV [is|are] never closed, and the lines that follow were read as rows. "
        "They may be pieces of one cell"
    ),
    "no_start": (
        "of llm.c's files start[s|] in the middle of a document, whose rest is kept as one. Unless "
        "its start is in another split, check --tokenizer, and that no numbered file is missing or "
        "out of order"
    ),
    "ids_unread": (
        "record[s] or table[s] [has|have] `input_ids` and a mask beside the text, which was read "
        "in their place. For the ids, pass --field input_ids; for the text, name it with --field"
    ),
    "mask_unread": (
        "record[s] [has|have] a list beside the ids that may be a loss mask, and is not read. If "
        "it is one, name it `loss_mask`, or `labels` if it has -100"
    ),
    "no_eos": (
        "document[s] of ids [does|do] not end with the EOS, and [is|are] kept so. If that is not "
        "meant, check --tokenizer and --eos-token; if it is, pass --no-eos"
    ),
    "chunks_short": "chunk[s] [is|are] under --min-tokens (by default 50), and [was|were] kept",
    "system_dropped": "system prompt[s] [was|were] dropped by the chat template",
    "tools_dropped": "chat[s] lost [its|their] list of tools to the chat template",
    "text_beside_call_dropped": "turn[s] lost the text beside a tool call to the chat template",
    "stop_appended": "chat[s] got a stop token at the end, as the chat template prints none",
    "thinking_prompt_differs": (
        "chat[s] [has|have] a turn with no reasoning, though the generation prompt opens a think "
        "block. If the model is to answer without thinking, pass --var enable_thinking=false"
    ),
    "reasoning_switched_off": (
        "turn[s] lost [its|their] reasoning, which the chat template prints only with --var "
        "enable_thinking=true"
    ),
    "reasoning_redacted": "chat[s] [has|have] redacted reasoning, and [is|are] trained without it",
    "documents_dropped": "chat[s] lost [its|their] `documents` to the chat template",
    "system_column_unused": (
        "chat[s] [has|have] a system message, and another system prompt in a column, which was not "
        "used"
    ),
    "system_unused": (
        "prompt[s] [is a plain string, which gets|are plain strings, which get] no template, and "
        "so no system prompt. To make chats of them, pass --user and --assistant"
    ),
    "prompts_flagged": (
        "chat[s] [has|have] a flag that asks to train a message that is not the assistant's. Only "
        "--train-on all does that"
    ),
    "label_unread": (
        "chat[s] [has|have] a `label` such as 0 or false, and [is|are] trained. If that marks a "
        "bad answer, pass --label-field label; otherwise --ignore-key label"
    ),
    "two_outputs": (
        "record[s] [has|have] a list of two texts as the `output`, which is trained as JSON. If "
        "they are a chosen and a rejected answer, name them so with --transform"
    ),
    "no_prompt": (
        "chat[s] [has|have] only the assistant's messages, so answers are trained with no prompt. "
        "Preference data needs no --field"
    ),
    "replies_too_long": (
        "repl[y|ies] [is|are] not trained, as [it does|they do] not fit --chat-tokens with the "
        "messages needed. Raise it, or pass --tool-result-tokens"
    ),
    "markers_not_tokens": (
        "chat[s] [has|have] turn markers that are not tokens of this tokenizer, so data could "
        "spell them. --add-token adds them"
    ),
}
NOTES |= WARNINGS
_FOR_TOOLS = "To keep the tool calls, pass --chat-template chatml, or another that prints them."
_PROBLEMS_SHOWN = 5
_UNREAD_KEY = "unread_key:"
_KEYS_SHOWN = 8


def unread_key(key: str) -> str:
    """The note for a key that nothing reads."""
    return _UNREAD_KEY + key[:60].encode(errors="backslashreplace").decode()


def is_warning(note: str) -> bool:
    return note in WARNINGS or note.startswith(_UNREAD_KEY)


def _of_unread_keys(notes: Counter[str]) -> list[str]:
    unread = [
        (note.removeprefix(_UNREAD_KEY), n)
        for note, n in notes.most_common()
        if note.startswith(_UNREAD_KEY)
    ]
    if not unread:
        return []
    shown = ", ".join(f"{key!r} in {plural(count, 'chat')}" for key, count in unread[:_KEYS_SHOWN])
    more = f", and {len(unread) - _KEYS_SHOWN:,} more" if len(unread) > _KEYS_SHOWN else ""
    first = shlex.quote(unread[0][0])
    return [
        f"Messages have keys that neither tokenmill nor the template reads: {shown}{more}. For one "
        "whose false or 0 means that a turn is not trained, pass the likes of --train-key "
        f"{first}; for a harmless one, --ignore-key {first}."
    ]


@dataclass
class PartCounts:
    """One part's records. `records` = those used + the sum of `left_out`."""

    files: list[str]
    bytes: int
    starts_at: tuple[str, int] | None = None
    """The file and offset at which a range of bytes starts. Likewise `ends_at`."""
    ends_at: tuple[str, int] | None = None
    lines: int = 0
    """Of a range of bytes."""
    records: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    """Things that left nothing out."""
    problems: list[tuple[int, int, str]] = field(default_factory=list)
    """The first record left out for each reason: index of the file, line, message."""
    empty_files: list[int] = field(default_factory=list)
    """The indices of the files in which it found no record."""


@dataclass
class RecordCounts:
    """The sum over many parts, and the documents that they gave."""

    bytes: int = 0
    records: int = 0
    documents: int = 0
    chats: int = 0
    """All that have a mask, and so the next three too."""
    pairs: int = 0
    good_answers: int = 0
    bad_answers: int = 0
    tokens: int = 0
    trained: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    _gave_records: dict[str, bool] = field(default_factory=dict)
    _lines: int = 0
    _ended_at: tuple[str, int] | None = None

    def add(self, part: PartCounts) -> int:
        """Parts come in order. Returns how many lines of its file came before this one."""
        follows = part.starts_at is not None and part.starts_at == self._ended_at
        lines_before = self._lines if follows else 0
        self._lines = lines_before + part.lines
        self._ended_at = part.ends_at
        self.bytes += part.bytes
        self.records += part.records
        self.left_out += part.left_out
        self.notes += part.notes
        self.add_problems(part.files, lines_before, part.problems)
        self.add_files(part.files, part.empty_files)
        return lines_before

    def absorb(self, other: "RecordCounts") -> None:
        """The records of other files."""
        self.bytes += other.bytes
        self.records += other.records
        self.left_out += other.left_out
        self.notes += other.notes
        self.problems = [*self.problems, *other.problems][:_PROBLEMS_SHOWN]
        self._gave_records |= other._gave_records

    @property
    def empty_files(self) -> list[str]:
        return [name for name, gave in self._gave_records.items() if not gave]

    def add_files(self, names: Sequence[str], empty: Iterable[int]) -> None:
        """A part's files, and which gave it no record. A file may have several parts."""
        without = set(empty)
        for index, name in enumerate(names):
            self._gave_records[name] = self._gave_records.get(name) or index not in without

    def add_problems(
        self, files: Sequence[str], lines_before: int, problems: Sequence[tuple[int, int, str]]
    ) -> None:
        for file, line, message in problems[: _PROBLEMS_SHOWN - len(self.problems)]:
            if not any(shown.endswith(message) for shown in self.problems):
                self.problems.append(f"{files[file]}:{lines_before + line}: {message}")


def reasons(left_out: Counter[str]) -> str:
    return "; ".join(f"{n:,} {REASONS.get(reason, reason)}" for reason, n in left_out.most_common())


def warnings(counts: RecordCounts) -> list[str]:
    # These are among the dropped, and have advice of their own.
    notes = counts.notes - Counter(reasoning_dropped=counts.notes["reasoning_switched_off"])
    found = [f"{plural(n, NOTES[note])}." for note, n in notes.items() if note in WARNINGS]
    found += _of_unread_keys(counts.notes)
    if counts.left_out.keys() - {"empty", "binary"}:
        share = plural(counts.left_out.total(), f"of {plural(counts.records, 'record')} [was|were]")
        found.append(f"{share} left out: {reasons(counts.left_out)}.")
    if empty := counts.empty_files:
        found.insert(0, f"{plural(len(empty), 'file')} gave no record: {some_of(empty)}")
    found += [f"For example, {problem.rstrip('.')}." for problem in counts.problems]
    return [*found, _FOR_TOOLS] if counts.left_out["tool_calls_unsupported"] else found


def log_warnings(counts: RecordCounts) -> None:
    for warning in warnings(counts):
        logging.getLogger("tokenmill").warning("%s", warning)


def explain_nothing(counts: RecordCounts) -> str:
    if not counts.records:
        return f"The inputs hold no records: {some_of(counts.empty_files)}"
    first = f" The first: {counts.problems[0]}." if counts.problems else ""
    first += f" {_FOR_TOOLS}" if counts.left_out["tool_calls_unsupported"] else ""
    what = (
        f"Every one of the {counts.records:,} records" if counts.records > 1 else "The one record"
    )
    return f"{what} was left out: {reasons(counts.left_out)}.{first}"
