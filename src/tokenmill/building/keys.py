"""The keys of parts: hashes of a part's files and of the settings that decide its shards."""

from collections.abc import Sequence

import xxhash

from tokenmill import fs
from tokenmill.inputs import blocks
from tokenmill.inputs.files import is_copy
from tokenmill.inputs.parts import Part
from tokenmill.records.content import ContentReader
from tokenmill.settings.build import BuildSettings
from tokenmill.settings.edit_settings import is_built_whole
from tokenmill.settings.keys import settings_key
from tokenmill.settings.source import Source
from tokenmill.store.manifest import TEXT_BEHAVIOUR
from tokenmill.tokenizer.spec import TokenizerSpec

BLOCK_STEM_DIGITS = 24


def block_key(stem: str, number: int) -> str:
    """Return a block's key: its part's stem and its own number, as long as any other key."""
    return f"{stem}{number:08x}"


class PartKeys:
    """Gives each part its key.

    The settings are hashed once, in the driver, as a worker's copy of a user's function need not
    hash the same.
    """

    def __init__(
        self,
        build: BuildSettings,
        sources: list[Source],
        tokenizer: TokenizerSpec,
        date: str | None,
        parts: Sequence[Part],
    ) -> None:
        self._settings = [settings_key(build, s, tokenizer.fingerprint, date) for s in sources]
        self._sources = sources
        self._may_use_paths = list(map(_may_use_paths, sources))
        for index, source in enumerate(sources):
            if is_built_whole(source):  # each part then depends on every record of the others
                own = [self.of(part) for part in parts if part.source == index]
                limits = [source.on_error, source.max_record_bytes, TEXT_BEHAVIOUR]
                self._settings[index] = xxhash.xxh3_128_hexdigest(ascii([own, limits]).encode())

    def source_stem(self, source: int) -> str:
        """Return what the keys of the units of a source that is built whole start with."""
        return self._settings[source][:BLOCK_STEM_DIGITS]

    def of(self, part: Part) -> str:
        """Return a part's key, which changes with its files and with its source's settings."""
        return self._hash(self._settings[part.source], part)

    def block_stem(self, part: Part, block_bytes: int) -> str:
        """Return what the keys of a part's blocks start with. It changes with where they end."""
        limit = self._sources[part.source].max_record_bytes
        settings = f"{self._settings[part.source]} {blocks.VERSION} {block_bytes} {limit}"
        return self._hash(settings, part)[:BLOCK_STEM_DIGITS]

    def may_use_paths(self, part: Part) -> bool:
        """Tell whether a part's text could depend on the `path` field of its text files."""
        may = self._may_use_paths[part.source]
        return may and any(piece.file.is_text for piece in part.pieces)

    def _hash(self, settings: str, part: Part) -> str:
        if self.may_use_paths(part):  # which depend on the folder that was named
            files = (piece.file for piece in part.pieces)
            settings += "".join(f" {file.relative!a}" for file in files if file.is_text)
        return _hash(settings, part)


def _may_use_paths(source: Source) -> bool:
    wanted = ContentReader(source).wanted
    return wanted.everything or "path" in wanted.names


def _hash(settings: str, part: Part) -> str:
    pieces: list[tuple[object, ...]] = [(part.provider.identity,)] if part.provider else []
    for piece in part.pieces:
        file = piece.file
        # A copy's name is its checksum, which holds wherever and whenever it was written.
        url, version = (file.name, "") if is_copy(file.name) else (file.url, file.version)
        identity = (fs.identity(url), file.size, version, file.format, file.rows)
        pieces.append((*identity, piece.start, piece.stop))
        if file.holds_tokens:
            others = [(fs.identity(each.path), each.size, each.version) for each in file.companions]
            pieces.append((file.continues, others))
    return xxhash.xxh3_128_hexdigest(ascii([settings, pieces]).encode())
