"""What went in, what came out, and what was left out and why, in numbers and in words."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from tokenmill.store.manifest import PartInfo

REASONS = {
    "empty": "empty",
    "invalid_json": "not valid JSON",
    "invalid_csv": "not valid CSV",
    "invalid_text": "not valid Unicode",
    "missing_field": "missing a field",
    "wrong_type": "a field of the wrong type",
    "function_failed": "the function raised an error",
    "too_large": "over --max-record-bytes",
    "damaged_file": "the unreadable rest of a damaged file",
}
NOTES = {
    "control_tokens_escaped": "control-token spellings in the data were kept as text",
    "end_markers": "end markers typed at a record's end were taken as its EOS",
    "encoded_by_reference": "documents went to the reference, as the fast engine may err on them",
    "control_tokens_unescapable": (
        "control-token spellings in the data became control tokens, which this tokenizer cannot "
        "avoid"
    ),
}
WARNING_NOTES = {"control_tokens_unescapable"}
_PROBLEMS_SHOWN = 5


@dataclass
class Account:
    """`records` = `records_used` + the sum of `left_out`."""

    bytes: int = 0
    records: int = 0
    documents: int = 0
    chats: int = 0
    tokens: int = 0
    trained: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)

    @property
    def records_used(self) -> int:
        return self.records - self.left_out.total()


def of_parts(parts: Iterable[PartInfo]) -> Account:
    account = Account()
    for part in parts:
        account.bytes += part["size"]
        account.records += part["records"]
        if part["left_out"] or part["notes"]:
            account.left_out.update(part["left_out"])
            account.notes.update(part["notes"])
        for file, line, message in part["problems"][: _PROBLEMS_SHOWN - len(account.problems)]:
            account.problems.append(
                f"{part['files'][file]}:{part['lines_before'] + line}: {message}"
            )
        for shard in part["shards"]:
            account.documents += shard["documents"]
            account.chats += shard["chats"]
            account.tokens += shard["tokens"]
            account.trained += shard["trained"]
    return account


def reasons(left_out: Counter[str]) -> str:
    return "; ".join(f"{n:,} {REASONS.get(reason, reason)}" for reason, n in left_out.most_common())


def warnings(account: Account) -> list[str]:
    found = [f"{n:,} {NOTES[note]}." for note, n in account.notes.items() if note in WARNING_NOTES]
    serious = Counter({reason: n for reason, n in account.left_out.items() if reason != "empty"})
    if serious:
        found.append(
            f"{serious.total():,} of {account.records:,} records were left out: {reasons(serious)}."
        )
    return found + [f"Skipped {problem}." for problem in account.problems]


def explain_nothing(account: Account) -> str:
    if not account.records:
        return "The inputs hold no records."
    first = f" The first: {account.problems[0]}." if account.problems else ""
    return (
        f"Every one of the {account.records:,} records was left out: "
        f"{reasons(account.left_out)}.{first}"
    )
