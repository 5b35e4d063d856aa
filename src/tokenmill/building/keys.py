"""The keys of parts: hashes of a part's files and of the settings that decide its shards."""

import xxhash

from tokenmill import fs
from tokenmill.settings.build import BuildSettings
from tokenmill.settings.keys import settings_key
from tokenmill.settings.source import Source
from tokenmill.sources.parts import Part
from tokenmill.tokenizer.spec import TokenizerSpec


class PartKeys:
    """Made once, by the driver: a worker's copy of a user's function need not look the same."""

    def __init__(
        self,
        build: BuildSettings,
        sources: list[Source],
        tokenizer: TokenizerSpec,
        date: str | None,
    ) -> None:
        self._settings = [settings_key(build, s, tokenizer.fingerprint, date) for s in sources]

    def of(self, part: Part) -> str:
        """Changes with anything that could change the part's shards."""
        return _hash(self._settings[part.source], part)


def _hash(settings: str, part: Part) -> str:
    pieces = []
    for piece in part.pieces:
        file = piece.file
        content = (fs.identity(file.url), file.size, file.version, file.format, file.rows)
        pieces.append((*content, piece.start, piece.stop))
    return xxhash.xxh3_128_hexdigest(ascii([settings, pieces]).encode())
