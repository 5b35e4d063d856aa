"""Looking at a file's start, to tell how its records are laid out."""

import codecs

from tokenmill.sources import json_files, streams
from tokenmill.sources.files import File
from tokenmill.sources.source import Source


def is_json_lines(file: File, source: Source) -> bool:
    decode = codecs.getincrementaldecoder(source.encoding)("replace").decode
    with streams.decompressed(streams.Raw(file), file, buffer_size=1 << 16) as stream:

        def read(size: int) -> str:
            data = b""
            try:
                while len(data) < size and (block := stream.read1(size - len(data))):  # type: ignore[attr-defined]
                    data += block
                return decode(data)
            except streams.DAMAGE:  # met again, at its line, when the file is read
                return decode(data)
            except UnicodeError:  # no BOM, which reading will say
                return ""

        return json_files.is_json_lines(read, source.max_record_bytes)
