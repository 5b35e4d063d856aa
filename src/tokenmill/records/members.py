"""Read which group a record belongs to, for `group_by`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tokenmill.base.errors import BadRecord, encode_utf8
from tokenmill.inputs.streams import TextRecord
from tokenmill.records import fields
from tokenmill.settings.edit_settings import TOP_FOLDER
from tokenmill.settings.source import Source


class GroupMember(NamedTuple):
    """A record's place in a group, such as a file's in a repository."""

    name: str
    path: str | None
    bundle: int = 0
    """Which part of its group it is in, if the group is so large that it has been divided."""

    @property
    def group(self) -> tuple[str, int]:
        return self.name, self.bundle


def member_fields(source: Source) -> list[str]:
    """Return the fields that `member_of` reads."""
    if not source.group_by:
        return []
    return [source.group_by, str(source.path_field or "path")]  # a text file's folder is in `path`


def member_of(record: Any, source: Source) -> GroupMember:
    """Return a record's group and path. Raises BadRecord if it lacks either."""
    if type(record) is TextRecord:
        return _in_folder(record["path"], source)
    if source.group_by == TOP_FOLDER and isinstance(record, Mapping) and TOP_FOLDER not in record:
        # Such as a text file that has come through another corpus.
        option = '`path_field`. If the input is a corpus, build it with keep = ["path"]'
        return _in_folder(_text_of(record, str(source.path_field or "path"), option), source)
    name = _text_of(record, source.group_by or "", "`group_by`")
    if not source.path_field:
        return GroupMember(name, None)
    option = "`path_field`, or set that to false if the records have no paths"
    return GroupMember(name, _text_of(record, str(source.path_field), option))


def _in_folder(path: str, source: Source) -> GroupMember:
    if source.group_by != TOP_FOLDER:
        raise BadRecord(
            "missing_field",
            f"a text file has no field {source.group_by!r}. To take each top-level folder for a "
            f'repository, set group_by = "{TOP_FOLDER}"',
        )
    folder, slash, rest = path.partition("/")
    if not slash or folder in ("", "."):
        raise BadRecord(
            "missing_field",
            f'with group_by = "{TOP_FOLDER}", each file must be in a repository\'s folder. Name '
            "the folder that holds the repositories",
        )
    return GroupMember(folder, rest if source.path_field else None)


def _text_of(record: Any, path: str, option: str) -> str:
    value = fields.get(record, path, option)
    if isinstance(value, float) and value.is_integer():  # pandas stores whole numbers so
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        what = "empty" if isinstance(value, str) else fields.kind_of(value)
        raise BadRecord("wrong_type", f"field {path!r} is {what}, and must be a name")
    encode_utf8(str(value))
    return str(value)
