"""From a source's paths to its files. What a folder holds besides data is passed over, by name."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tokenmill import fs
from tokenmill.base.errors import TokenmillError, plural
from tokenmill.fs import EXPORT_RECORD, EXPORTED, EXPORTED_TOKENIZER, Entry, first_few_names
from tokenmill.inputs import splits
from tokenmill.inputs.files import File, check_not_warc, file_for_source, split_extension
from tokenmill.inputs.source_trees import source_files
from tokenmill.inputs.token_files import with_companions
from tokenmill.settings.formats import INPUT_FORMAT_NAMES, INPUT_FORMATS
from tokenmill.settings.source import Source, paths_of

log = logging.getLogger("tokenmill")

_METADATA = re.compile(
    r"(dataset_infos?|dataset_dict)\.json|cache-\w+\.arrow|_SUCCESS|_\w*metadata"
    r"|.*\.ds\.(index|metadata|loss)|meta\.pkl|\w+\.blend|wet\.paths(\.gz)?"
)
# Spark's unfinished output, and the logs of Delta Lake and of Spark's streams.
_WORK_FOLDER = re.compile(r"(^|/)_(temporary|delta_log|spark_metadata)/")
_ABOUT = re.compile(r"(?i)(readme|licen[cs]e|notice|changelog|citation)(\.\w+)?")
_UNREADABLE_DATA = re.compile(
    r"(?i)\.(zip|tar|tgz|7z|rar|gz|zst|bz2|xz|lz4|br|snappy|xlsx?|ods|orc|avro|warc"
    r"|(jsonl?|csv|tsv|txt)\.\d+)$"
)
_NOT_DATA = re.compile(
    r"(?i).*\.(py[ci]?|ipynb|sh|bat|r|ya?ml|toml|cfg|ini|log|lock|tmp|bak|md5|sha\d*(sum)?|crc|sig"
    r"|bib|cff|png|jpe?g|gif|svg|webp|pdf|docx?|odt|rtf|epub)|.*~|\w+sums|thumbs\.db"
    r"|((gnu)?make|docker|container|snake|just|pip|rake|gem|proc|jenkins|vagrant)file"
)
"""Names that lie beside data without being data: code, settings, checksums and pictures."""
_NEGLIGIBLE = 0.01
"""A file of unknown format is taken for a note if it is smaller than this share of a data file."""
_ARCHIVE_END = re.compile(r"(?i)(\.(tar|jsonl?|[ct]sv|txt))?\.\w+$")
_PIECE = re.compile(r"(?i)\.((part)?\d+|(jsonl?|[ct]sv|txt)\.a[a-z])$")
"""The ending of a file that was rotated or cut, which holds other data than its namesake."""
_UNREADABLE_TEXT = re.compile(r"(?i)\.(pdf|docx?|odt|rtf|epub)$")
_SHARD = re.compile(r"(|.*/)shards/[0-9a-f]{32}-\d+\.bin")
_OUTPUT = re.compile(
    r"((shards|parts|prompts|ancestors|inputs)/[0-9a-f]{32}\b.*|(manifest|unfinished)\.json.*|\.tokenmill-lock.*"
    r"|columns/\w+(\.json.*|/[0-9a-f]{32}[-/].*)|columns/\.receipts/.*"
    r"|tokenizer/(tokenizer|chat_template)[._].*|tokenizer(_config)?\.json)"
)
"""The files of a corpus or of a trained tokenizer, below its folder."""
_NUMBER = re.compile(r"([0-9]+)")
_WILDCARD = re.compile(r"[*?\[]")


class FileListing(NamedTuple):
    files: list[File]
    passed_over: list[str]


def list_files(source: Source, output: str | None = None) -> FileListing:
    """List a source's files in the order given, with those of a folder or glob in natural order.

    The files of the command's own `output` are left out, and so are validation and test files.
    """
    chosen: list[tuple[str, Entry]] = []
    passed_over: list[str] = []
    paths = list(map(fs.location, paths_of(source)))
    has_splits = source.split != "all" and not source.source_files
    if has_splits:
        splits.check_named_together(paths)
    for path in paths:
        is_remote_glob = fs.is_url(path) and _WILDCARD.search(fs.redact_url(path))
        if entry := None if is_remote_glob else fs.stat(path) or _megatrons_index(path):
            chosen.append((_base(fs.redact_url(path)), entry))
            continue
        if source.source_files:
            found, names = _in_source_tree(path, output)
        else:
            found = _below(path, output)
            names = _data_among(found, source.input_format, path)
            names = splits.training_files(names, path) if has_splits else names
        chosen += [(name, found[name]) for name in sorted(names, key=_natural)]
        passed_over += [found[name].path for name in sorted(found.keys() - names)]
    again = _repeats([entry for _, entry in chosen])
    if again:
        repeated = [chosen[index][1].path for index in sorted(again)]
        passed_over += repeated
        log.warning(
            "In source %r, %s named twice, or through a link, and read once: %s",
            *(source.name, plural(len(again), "file[s] [is|are]"), first_few_names(repeated)),
        )
    files = [
        file_for_source(source, entry, name)
        for index, (name, entry) in enumerate(chosen)
        if index not in again
    ]
    files = with_companions(files, bool(source.input_format))
    return FileListing(files, [fs.printable(fs.redact_url(path)) for path in passed_over])


def _megatrons_index(prefix: str) -> Entry | None:
    """Find the .idx file of a path, as Megatron names its two files by their shared prefix."""
    return None if fs.is_url(prefix) or os.path.exists(prefix) else fs.stat(f"{prefix}.idx")


def _is_tokens(format_: str | None) -> bool:
    return format_ is not None and INPUT_FORMATS[INPUT_FORMAT_NAMES[format_]].holds_tokens


def _data_format(name: str) -> str | None:
    """Return the format of a file that was found in a folder, where a notebook is code."""
    format_ = split_extension(name)[0]
    return None if format_ == "notebook" else format_


def data_beside_corpus(folder: str) -> list[str]:
    """Return the files in a corpus's folder that could be read as data."""
    names = (entry.path.removeprefix(f"{folder}/") for entry in fs.walk(folder))
    others = [name for name in names if not _OUTPUT.fullmatch(name) and "/." not in f"/{name}"]
    formats = {name: _data_format(name) for name in others if not _is_about(name)}
    return [name for name, format_ in formats.items() if format_ and not _is_tokens(format_)]


def data_files_in(folder: str, output: str | None) -> list[str]:
    """Return the names of the files below a folder that have the format of data."""
    found = _below(folder, output)
    names = [name for name in _visible(found) if not _is_metadata(name, found)]
    return sorted(_with_known_formats(names, None))


def _visible(found: dict[str, Entry]) -> list[str]:
    """Return the names that are not hidden, and not those of a corpus or an export."""
    visible = [name for name in found if not name.startswith(".") and "/." not in name]
    ours = _files_of_corpora(visible) | _files_of_exports(found, visible)
    return [name for name in visible if name not in ours]


def _base(name: str) -> str:
    return name.rpartition("/")[2]


def _is_about(name: str) -> bool:
    """Tell whether a file is a README or the like. A file of records never is one."""
    if not _ABOUT.fullmatch(_base(name)):
        return False
    return split_extension(name)[0] in (None, "text") and not _UNREADABLE_DATA.search(name)


def _is_metadata(name: str, found: Collection[str]) -> bool:
    """Tell whether a tool wrote the file to describe data. `state.json` may be about states."""
    if _base(name) == "state.json":
        return name.removesuffix("state.json") + "dataset_info.json" in found
    return bool(_METADATA.fullmatch(_base(name)))


def _repeats(entries: list[Entry]) -> set[int]:
    """Return the indices of entries that lead to the same file as another. A real name is kept."""
    by_inode: dict[int | str, list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        by_inode[entry.inode or fs.absolute(entry.path)].append(index)
    again = set()
    for indices in (group for group in by_inode.values() if len(group) > 1):
        by_target = defaultdict(list)
        for index in indices:
            path = entries[index].path
            target = path if fs.is_url(path) else os.path.realpath(path)
            by_target[target].append((fs.absolute(path) != target, index))
        again |= {index for same in by_target.values() for _, index in sorted(same)[1:]}
    return again


def _split_glob(path: str) -> tuple[str, str]:
    """Split a glob into its folder and its pattern.

    A local folder named `a[1]` is itself, not a pattern.
    """
    start = 0
    while wildcard := _WILDCARD.search(path, start):
        if fs.is_url(path) and not _WILDCARD.search(fs.redact_url(path)):
            break  # the question mark of a query
        start = (path + "/").index("/", wildcard.start())
        if not os.path.isdir(path[:start]):
            cut = path.rfind("/", 0, wildcard.start()) + 1
            return path[:cut], path[cut:]
    return path.rstrip("/") + "/", ""


def _below(path: str, output: str | None) -> dict[str, Entry]:
    """Return what a folder holds or a glob matches, by the name below the folder."""
    root, pattern = _split_glob(path)
    entries = fs.matching(root, pattern) if pattern else fs.walk(path)
    if not entries:
        if pattern:
            problem = "matches no file"
        elif os.path.isdir(path):
            problem = "holds no file"
        elif os.path.exists(path):
            problem = "is a pipe or device, which cannot be read in parts. Save it to a file"
        else:
            problem = "does not exist"
        raise TokenmillError(f"Input {fs.redact_url(path)} {problem}.")
    return _without_output({entry.path.removeprefix(root): entry for entry in entries}, output)


def _in_source_tree(path: str, output: str | None) -> tuple[dict[str, Entry], set[str]]:
    """Return what a source tree or a glob in one holds, and the names of the files to read."""
    root, pattern = _split_glob(path)
    if pattern and not fs.is_url(path):
        found = _below(path, output)
        taken = dict(source_files(root or "."))
    else:
        taken = dict(source_files(path))
        paths = {name: os.path.join(path, name) for name in taken}
        found = {n: (taken[n] and fs.stat(each)) or Entry(each, 0, "") for n, each in paths.items()}
        found = _without_output(found, output)
    visible = [name for name in found if taken.get(name)]
    names = set(visible) - _files_of_corpora(visible) - _files_of_exports(found, visible)
    if not names:
        raise TokenmillError(f"Input {path} holds no file that is not hidden or ignored.")
    return found, names


def _without_output(found: dict[str, Entry], output: str | None) -> dict[str, Entry]:
    if output:  # it may be unfinished, with no shard yet to know it by
        inside = fs.absolute(output) + "/"
        for name, entry in list(found.items()):
            own = fs.absolute(entry.path) if _OUTPUT.search(name) else ""
            if own.startswith(inside) and _OUTPUT.fullmatch(own, len(inside)):
                del found[name]
    return found


def _data_among(found: dict[str, Entry], forced: str | None, path: str) -> set[str]:
    """Return the names that are data. Warn of the others, if someone might take them for data."""
    visible = _visible(found)
    readable = [
        name
        for name in visible
        if found[name].problem != fs.NOT_A_FILE and not _WORK_FOLDER.search(name)
    ]
    metadata = {name for name in readable if _is_metadata(name, found)}
    pattern = _split_glob(path)[1]
    if pattern and pattern[-1] not in "*/":  # such as `*.json`, which means them all
        data = set(readable)
    else:
        data = _with_known_formats([name for name in readable if name not in metadata], forced)
        if not forced and all(map(_is_about, data)):
            data = _notebooks_among(set(readable) - metadata, path) or data
    if not data:
        for name in readable:
            check_not_warc(fs.printable(fs.redact_url(found[name].path)))
        raise TokenmillError(
            f"Input {fs.redact_url(path)} holds no file of a known format "
            f"({', '.join(INPUT_FORMAT_NAMES)}). To read files whatever their names, pass "
            "--input-format, or for source code, --source-files."
        )
    if doubtful := sorted(set(visible) - data - metadata):
        _check_no_data_is_lost(set(readable).intersection(doubtful), data, found, path)
        log.warning(
            "Passed over %s in %s that %s not data: %s",
            *(plural(len(doubtful), "file"), first_few_names([path])),
            *("is" if len(doubtful) == 1 else "are", first_few_names(doubtful)),
        )
    return data


def _notebooks_among(names: set[str], path: str) -> set[str]:
    """Return the notebooks of a folder that has no other data. Refuse them if code lies there."""
    notebooks = {name for name in names if split_extension(name)[0] == "notebook"}
    if notebooks and not all(map(_is_about, names - notebooks)):
        raise TokenmillError(
            f"Input {fs.redact_url(path)} holds notebooks among files that are not data. To read "
            "them all as source code, pass --source-files. To read only the notebooks, name them "
            "with a glob, as in 'FOLDER/**/*.ipynb'."
        )
    return notebooks


def _check_no_data_is_lost(
    others: Collection[str], data: Collection[str], found: dict[str, Entry], path: str
) -> None:
    """Refuse to pass over files that may hold data, in a form that is unknown or cannot be read.

    A file is no loss if what it was unpacked or converted to is read from the same folder:
    `a.xlsx` beside `a.csv`, or `a.zip` beside the folder `a`.
    """
    are_documents = all(split_extension(name)[0] == "text" for name in data)
    least_size = _NEGLIGIBLE * sum(found[name].size for name in data) / len(data)

    def may_be_data(name: str) -> bool:
        if _UNREADABLE_DATA.search(name) or (are_documents and _UNREADABLE_TEXT.search(name)):
            return True
        is_known = split_extension(name)[0] or _NOT_DATA.fullmatch(_base(name))
        return not is_known and found[name].size > least_size

    lost = [name for name in others if may_be_data(name) and not _is_about(name)]
    if not lost:
        return
    stems = {name[: end.start()] for name in data for end in re.finditer(r"[./]|$", name)}
    if lost := sorted(n for n in lost if _PIECE.search(n) or _ARCHIVE_END.sub("", n) not in stems):
        globs = sorted({f"'**/*{_base(name).removeprefix(splits.stem_of(name))}'" for name in data})
        raise TokenmillError(
            f"Input {fs.redact_url(path)} holds {plural(len(lost), 'file')} of data that cannot be "
            f"read: {first_few_names(lost)}. Unpack or convert such files, or give them the "
            "extension of their format. To go without them, name the others by their extensions, "
            f"as in {' '.join(globs)}."
        )


def _files_of_corpora(names: list[str]) -> set[str]:
    folders = {match[1] for n in names if "shards/" in n and (match := _SHARD.fullmatch(n))}
    return {
        name
        for folder in folders
        for name in names
        if name.startswith(folder) and _OUTPUT.fullmatch(name, len(folder))
    }


def _files_of_exports(found: dict[str, Entry], visible: list[str]) -> set[str]:
    """Return the files that exports wrote. If there is nothing else, an export is the input."""
    if not visible:
        return set()
    root = found[visible[0]].path.removesuffix(visible[0])
    marks: Iterable[str] = [name for name in found if _base(name) == EXPORTED]
    if not marks and not fs.is_url(root):  # a glob does not list it
        folders = {name.rpartition("/")[0] for name in visible}
        folders |= {folder.rpartition("/")[0] for folder in folders}
        possible = (f"{folder}/{EXPORTED}".lstrip("/") for folder in folders)
        marks = [mark for mark in possible if os.path.exists(root + mark)]
    written = {
        mark.removesuffix(EXPORTED) + name
        for mark in marks
        for name in re.findall(r'"([^"]+)"', fs.read(root + mark).decode(errors="replace"))
    }
    if not written.issuperset(visible):
        return written
    about = rf"(.*/)?({EXPORT_RECORD}|{EXPORTED_TOKENIZER}/[^/]+)"
    return {name for name in written if re.fullmatch(about, name)}


def _with_known_formats(names: Collection[str], forced: str | None) -> set[str]:
    formats = {name: forced or _data_format(name) for name in names}
    data = {name for name in names if formats[name]}
    # Many things are named .bin, so token files are data only where nothing else is.
    tokens = {name for name in data if _is_tokens(formats[name])}
    if any(not _is_about(name) for name in data - tokens):
        data -= tokens
    # A README or a licence is data only among text files of its own kind, or alone.
    about = {name for name in data if _is_about(name)}
    if not about or not (others := data - about):
        return data
    all_text = all(formats[name] == "text" for name in others)
    kinds = {os.path.splitext(name)[1].lower() for name in others if all_text}
    return others | {name for name in about if os.path.splitext(name)[1].lower() in kinds}


def _natural(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts part2 before part10."""
    return [int(s) if i % 2 else s for i, s in enumerate(_NUMBER.split(name))], name
