"""chunk_with.py chonkie|semchunk JSONL OUT TOKENIZER_JSON: at 512 tokens, on two processes."""

import json
import sys
from functools import cache
from multiprocessing import Pool

from tokenizers import Tokenizer


@cache
def chunker():
    tokenizer = Tokenizer.from_file(sys.argv[4])
    if sys.argv[1] == "chonkie":
        from chonkie import RecursiveChunker

        recursive = RecursiveChunker(tokenizer, chunk_size=512)
        return lambda text: [chunk.text for chunk in recursive.chunk(text)]
    import semchunk

    return semchunk.chunkerify(tokenizer, 512)


def chunks_of(line):
    return "".join(
        json.dumps({"text": text}) + "\n" for text in chunker()(json.loads(line)["text"])
    )


if __name__ == "__main__":
    with (
        open(sys.argv[2], "rb") as lines,
        open(f"{sys.argv[3]}/chunks.jsonl", "w") as out,
        Pool(2) as pool,
    ):
        out.writelines(pool.imap(chunks_of, lines, 32))
