"""Read both sides of a join, the files of scores and the documents, as arrays of hashed ids."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenmill import fs
from tokenmill.base.errors import BadRecord, LeftOut, TokenmillError
from tokenmill.inputs.parts import Part
from tokenmill.inputs.reader import PartReader, WantedFields
from tokenmill.jobs.task import Advance, Task
from tokenmill.records import fields
from tokenmill.settings.scores import ScoreSpec
from tokenmill.settings.source import Source
from tokenmill.store.reader import CorpusReader

Rows = NDArray[Any]
# Among a billion ids, hashes of 64 bits would collide in one corpus of forty.
SCORE_ROW = np.dtype([("id", "S16"), ("score", "f8")])
DOCUMENT_ROW = np.dtype([("id", "S16"), ("number", "i8"), ("text", "u8"), ("place", "u8")])
"""`text` is the hash of what the document's record said, and `place` that of its file and line."""
_BUILD_FLAG = re.compile(r" --[a-z]")
_COLUMN_ADVICE = "the name after the #"
_ID_ADVICE = "that the file has ids, or name another field to join on, as in FILE#COLUMN@FIELD"


class ShardIds(NamedTuple):
    """A shard whose ids are to be read, and the number of its first document."""

    shard: int
    first: int
    size: int


class ReadRows(NamedTuple):
    rows: Rows
    first_id: str | None = None
    """One id as it was written, for a message."""


def id_text(value: Any) -> str | None:
    """Return an id as the text by which it is compared, or None if the value cannot be an id.

    The number 7 is the same id as "7", which is all that a CSV file can hold. So is 7.0, which
    pandas makes of it, up to the size from which a float may have been rounded.
    """
    if type(value) is str:
        return value or None
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 2**53 else None
    is_id = not (value is None or value is fields.MISSING or isinstance(value, bool | list | dict))
    return str(value) if is_id else None


def place_of(store: CorpusReader, shard: int, row: Any) -> str:
    """Say where the document with this row of a shard's table came from."""
    part = store.parts[shard]
    source = store.manifest["sources"][part["source"]]["name"]
    line = part["lines_before"] + int(row["line"])
    return f"source {source!r}, {part['files'][row['file']]}, line {line}"


def _hashed(text: str) -> bytes:
    return xxhash.xxh3_128_digest(text.encode(errors="surrogatepass"))


@dataclass
class ReadIds(Task[Part | ShardIds, ReadRows]):
    """A task that reads a part of the files of scores, or the ids that a shard keeps."""

    name: str
    spec: ScoreSpec
    source: Source
    """The files of scores."""
    store: CorpusReader

    def run(self, item: Part | ShardIds, advance: Advance) -> ReadRows:
        result = self._documents(item) if isinstance(item, ShardIds) else self._scores(item)
        advance(item.size)
        return result

    def paths_needed(self, item: Part | ShardIds) -> dict[str, str]:
        if isinstance(item, ShardIds):
            return {self.store.name: self.store.folder}
        return {piece.file.name: piece.file.url for piece in item.pieces}

    def _documents(self, item: ShardIds) -> ReadRows:
        field = self.spec.id_field
        part, table = self.store.parts[item.shard], self.store.table(item.shard)
        ids = [id_text(kept.get(field)) for kept in self.store.kept_fields(item.shard)]
        if None in ids:
            raise TokenmillError(
                f"Column {self.name!r}: a document has no text or whole number in its field "
                f"{field!r} ({place_of(self.store, item.shard, table[ids.index(None)])}). Give "
                "every record an id, and build again. A position is never taken for an id."
            )
        rows = np.empty(len(ids), DOCUMENT_ROW)
        rows["id"] = [_hashed(id_ or "") for id_ in ids]
        rows["number"] = item.first + np.arange(len(ids))
        rows["text"] = table["record_hash"]
        files = np.array([int.from_bytes(_hashed(name)[:8]) for name in part["files"]], np.uint64)
        rows["place"] = files[table["file"]] + table["line"] + np.uint64(part["lines_before"])
        return ReadRows(rows)

    def _scores(self, part: Part) -> ReadRows:
        id_field, column = self.spec.id_field, self.spec.label
        wanted = WantedFields(fields.top_level(id_field) | fields.top_level(column))
        reader = PartReader(part, self.source, wanted)
        hashes, scores, pieces = bytearray(), [], []
        first_id = None
        for piece, line, record in reader:
            try:
                if isinstance(record, BadRecord | LeftOut):
                    raise record
                id_ = id_text(value := fields.get(record, id_field, _ID_ADVICE))
                if id_ is None:
                    raise BadRecord("wrong_type", f"{value!r:.60} is no id. Give each row one")
                scores.append(_number(fields.get(record, column, _COLUMN_ADVICE)))
            except (BadRecord, LeftOut) as problem:
                raise TokenmillError(
                    f"Column {self.name!r}: {reader.place(piece, line)}: "
                    f"{self._explained(problem, part, piece, record)}."
                ) from None
            hashes += _hashed(id_)
            pieces.append(piece)
            first_id = first_id or id_
        rows = np.empty(len(scores), SCORE_ROW)
        rows["id"] = np.frombuffer(hashes, "S16")
        rows["score"] = scores
        # Widen by way of the shortest decimal form, to store 0.7 and not 0.699999988.
        narrow = np.array([self._is_float32(piece.file) for piece in part.pieces])[pieces]
        rows["score"][narrow] = rows["score"][narrow].astype(np.float32).astype(str).astype(float)
        for file in (piece.file for piece in part.pieces):
            if fs.has_changed(file.url, file.size, file.version):
                raise TokenmillError(f"{file.name} changed while it was being read. Run again.")
        return ReadRows(rows, first_id)

    def _is_float32(self, file: Any) -> bool:
        types = file.reader.schema_of(file, [self.spec.label]).types if file.is_table else ()
        return [str(type_) for type_ in types] == ["float"]

    def _explained(self, problem: Exception, part: Part, piece: int, record: Any) -> str:
        """Return a reader's message in words that suit a file of scores."""
        file = part.pieces[piece].file
        if file.is_table and getattr(problem, "reason", "") == "missing_field":
            # Only the wanted columns were read, so the record does not show which there are.
            columns = dict.fromkeys(file.reader.schema_of(file, None).names, 0)
            has_id = fields.find(record, self.spec.id_field) is not fields.MISSING
            asked = (
                (self.spec.label, _COLUMN_ADVICE) if has_id else (self.spec.id_field, _ID_ADVICE)
            )
            problem = fields.missing(columns, *asked)
        words = str(problem).rstrip(".")
        if _BUILD_FLAG.search(words):  # `annotate` has no flags for reading files
            return f"{words.partition('. ')[0]}. Mend the file"
        return words


def _number(value: Any) -> float:
    """Return a score as a float. A null or an empty cell gives NaN."""
    if value is None or value == "":
        return np.nan
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise BadRecord(
            "wrong_type", f"the score {value!r:.60} is not a number. Write it as in 1234.5"
        ) from None
