"""Apply a source's `edits` to its records, and account for what each edit changes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import xxhash

from tokenmill.base.errors import BadRecord, LeftOut, encode_utf8
from tokenmill.edits.lines import c4_lines, dclm_lines
from tokenmill.edits.pii import Redactor
from tokenmill.settings.edit_settings import LINE_EDITS, Edit

CUT_REPEATS = "cut_repeats"
SAMPLES = 3
_LINE_FUNCTIONS = dict(zip(LINE_EDITS, (c4_lines, dclm_lines), strict=True))


class EditSample(NamedTuple):
    """Where to find a record that an edit changed. A corpus stores none of the removed text."""

    file: int
    line: int
    text_hash: int
    """The hash of the record's text before any edit."""
    cut: tuple[int, int] | None = None
    """For `cut_repeats`, the first stretch that it removed, in bytes of the edited text."""


class EditAccount(TypedDict):
    """What one edit did. The text's bytes before, less `removed`, plus `added`, are those after."""

    changed: int
    """The number of records that it changed and kept."""
    dropped: int
    removed: int
    added: int
    samples: list[Any]
    """The first few of the changed records, each an `EditSample`."""


EditAccounts = dict[str, EditAccount]
"""The account of each of a source's edits, by its name and in its order."""


def empty_account() -> EditAccount:
    return EditAccount(changed=0, dropped=0, removed=0, added=0, samples=[])


def merge_accounts(every: Iterable[Mapping[str, EditAccount]]) -> EditAccounts:
    """Add up the accounts of several parts or blocks."""
    merged: EditAccounts = {}
    for accounts in every:
        for name, account in accounts.items():
            total = merged.setdefault(name, empty_account())
            total["changed"] += account["changed"]
            total["dropped"] += account["dropped"]
            total["removed"] += account["removed"]
            total["added"] += account["added"]
            total["samples"] = [*total["samples"], *account["samples"]][:SAMPLES]
    return merged


def edit_names(edits: Sequence[Any]) -> list[str]:
    """Return a distinct name for each edit: `pii`, a function's name, or `pii 2` for a second."""
    names: list[str] = []
    for position, edit in enumerate(edits, 1):
        name = edit.strip("<>") if isinstance(edit, str) else getattr(edit, "__name__", "function")
        name = name.strip("<>")
        names.append(f"{name} {position}" if name in (*names, CUT_REPEATS) else name)
    return names


def text_hash(strings: Iterable[str]) -> int:
    # 32 bits find a record again, and are too few to confirm a guess at what was removed.
    return xxhash.xxh32_intdigest("\n".join(strings).encode(errors="replace"))


class Edited(NamedTuple):
    strings: list[str]
    before_line_edits: str | None
    """The text as the first line edit got it, which is what Gopher's and C4's rules judge."""
    text_hash: int | None
    """The hash of the original strings, if they have changed."""


class Editor:
    """Edits the records of one part, and keeps the accounts."""

    def __init__(self, edits: Sequence[Edit]) -> None:
        self._edits = dict(zip(edit_names(edits), edits, strict=True))
        self.accounts: EditAccounts = {name: empty_account() for name in self._edits}

    def edit(self, original: list[str], file: int, line: int, is_plain: bool = True) -> Edited:
        """Edit a record's strings. Plain text has one; a chat has one for each of its messages.

        Raises LeftOut if an edit drops the record, and BadRecord if the user's function fails.
        """
        strings = original
        size = _size_of(strings)
        before_line_edits = original_hash = None
        for name, edit in self._edits.items():
            account = self.accounts[name]
            added = 0
            try:
                if edit == "pii":
                    replace = Redactor(consistent=not is_plain)
                    edited = list(map(replace, strings))
                    added = replace.bytes_added
                elif isinstance(edit, str):
                    before_line_edits = before_line_edits or strings[0]
                    edited = [_LINE_FUNCTIONS[edit](strings[0])]
                else:
                    edited = [_call(name, edit, string) for string in strings]
                if edited == strings:
                    continue
                if all(not string or string.isspace() for string in edited):
                    raise LeftOut("emptied")
            except LeftOut:
                account["dropped"] += 1
                account["removed"] += size
                raise
            new_size = _size_of(edited)
            added = max(added, new_size - size)
            account["changed"] += 1
            account["added"] += added
            account["removed"] += size + added - new_size
            original_hash = original_hash or text_hash(original)
            if len(account["samples"]) < SAMPLES:
                account["samples"].append(list(EditSample(file, int(line), original_hash)))
            strings, size = edited, new_size
        return Edited(strings, before_line_edits, original_hash)


def _size_of(strings: list[str]) -> int:
    return sum(len(each) if each.isascii() else len(encode_utf8(each)) for each in strings)


def _call(name: str, function: Callable[[str], Any], text: str) -> str:
    try:
        result = function(text)
    except Exception as error:
        raise BadRecord(
            "function_failed", f"the edit {name} raised {type(error).__name__}: {error}"
        ) from error
    if not isinstance(result, str):
        # None is refused too, since a function that lacks a `return` would drop every record.
        raise BadRecord(
            "function_failed",
            f"the edit {name} must return the text, or an empty string to drop the record, and "
            f"not {type(result).__name__}",
        )
    return result
