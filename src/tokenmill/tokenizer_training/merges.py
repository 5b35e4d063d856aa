"""Learn BPE merges with any split pattern, starting from any tokenizer's tokens.

The trainer, gigabpe, is quick, but it knows only its own ways to split text, and it always starts
from characters. So the text is split here, and each starting token is written as one character:

    text      "the hats"
    words     "the", " hats"            by the tokenizer's patterns
    tokens    [7], [31, 4]              by its merges so far, which may be none
    symbols   "H fE"                    a character for each token, and a space between words

The merge that gigabpe then learns, `f E`, is that of tokens 31 and 4. Ties go to the lowest ids.

Only the counts of the words matter to gigabpe, and not their order. So each distinct snippet of the
text (see `snippets.py`) is split once, and its symbols are written as often as it occurs.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from operator import mul
from typing import Any, NamedTuple

import regex
import tokenizers

from tokenmill import fs
from tokenmill.base.errors import require_posix
from tokenmill.jobs.local import cores
from tokenmill.jobs.start import open_pool
from tokenmill.jobs.task import Advance, Task
from tokenmill.tokenizer.engines.gigatoken_config import byte_letters
from tokenmill.tokenizer_training.snippets import CUTTABLE_PATTERNS, CountedTexts, count_snippets

Merge = tuple[str, str]
_SMALLEST_BATCH = 1 << 20  # bytes
# The most text that all the workers hold at once. A larger batch has more repeated snippets, but
# the driver may receive every worker's symbols at the same moment.
_ROUND_BYTES = 48 << 20
_LARGE_SAMPLE = 100 << 20  # from this size, the driver has memory only for half as much
_CACHED_WORDS = 500_000  # for each worker
# The characters that serve as symbols, in rising order. gigabpe splits only at whitespace.
# The first set takes fewer bytes in UTF-8, and is used if it is big enough.
_FEW_SYMBOLS = [*range(0x21, 0x7F), *range(0x100, 0x240)]
_MANY_SYMBOLS = range(0x40000, 0xE0000)


def run_gigabpe(
    lines: Iterable[bytes | bytearray],
    size: Callable[[], int],
    min_frequency: int,
    pre_tokenizer: str,
) -> list[Merge]:
    """Train gigabpe on `lines`, and return its merges in order.

    `size` returns the vocabulary size to reach, which includes the lines' distinct characters. It
    is called after the lines have been read. A pair must occur `min_frequency` times to be merged.
    """
    import gigabpe

    require_posix()
    with (
        fs.failing_as("write", tempfile.gettempdir()),
        tempfile.TemporaryFile(prefix="tokenmill-") as file,
    ):
        file.writelines(lines)
        file.seek(0)
        _, learned = gigabpe.train_bpe(
            [f"/dev/fd/{file.fileno()}"],  # an unnamed file, so a killed run leaves nothing
            size(),
            min_frequency=min_frequency,
            pretokenizer=pre_tokenizer,
            threads=cores(),
        )
    return list(map(tuple, learned))


class _Batch(NamedTuple):
    pieces: Sequence[bytes]
    size: int


@dataclass
class StartingTokenizer:
    """The tokenizer that training continues from."""

    patterns: Sequence[str]
    """The split patterns. Each in turn cuts the text before and after its matches."""
    tokens: Sequence[str]
    """The tokens that may be merged, in the order of their ids."""
    is_byte_level: bool = True
    json: str | None = None
    """A `tokenizer.json` with the normalizer and model. If None, a word starts as its bytes."""

    @property
    def splits_by_snippet(self) -> bool:
        """Whether each snippet of a text may be split into words by itself."""
        return bool(self.patterns) and self.patterns[0] in CUTTABLE_PATTERNS


def _splitter(pattern: str) -> Callable[[str], list[str]]:
    """Return a function that gives the matches of `pattern` in a text, and the text between them.

    It uses `regex`, because `tokenizers` is slower at this.
    """
    findall = regex.compile(rf"(?:{pattern})|(?:(?!{pattern})[\s\S])+").findall
    # The last argument is `concurrent`, which is slow on short texts, as a keyword is too.
    return lambda text: findall(text, None, None, False, False)


@dataclass
class _WriteSymbols(Task[_Batch, tuple[bytearray, set[str]]]):
    """A task that writes a batch of text as symbols, and returns the characters used too."""

    start: StartingTokenizer
    symbols: Mapping[str, str]

    def run(self, batch: _Batch, advance: Advance) -> tuple[bytearray, set[str]]:
        to_symbols, words = self._word_to_symbols, self._words
        lines = bytearray()
        used = {"\n"}
        for texts, counts in self._counted_texts(batch.pieces):
            symbols = [" ".join(map(to_symbols, words(text))) + " " for text in texts]
            used.update("".join(symbols))
            lines += b"\n".join(map(mul, map(str.encode, symbols), counts)) + b"\n"
        return lines, used

    def _counted_texts(self, pieces: Sequence[bytes]) -> Iterable[CountedTexts]:
        if self.start.splits_by_snippet:
            return count_snippets(pieces)
        return [([piece.decode() for piece in pieces], [1] * len(pieces))]

    @cached_property
    def _words(self) -> Callable[[str], list[str]]:
        """A function that splits a text by each pattern in turn."""
        splits = list(map(_splitter, self.start.patterns))
        if len(splits) == 1:
            return splits[0]

        def words(text: str) -> list[str]:
            found = [text]
            for split in splits:
                found = list(chain.from_iterable(map(split, found)))
            return found

        return words

    @cached_property
    def _word_to_symbols(self) -> Callable[[str], str]:
        """A function that writes one word as symbols.

        A token that may not be merged becomes a space, so that no merge crosses it.
        """
        letters = byte_letters()
        symbol = self.symbols.get
        if self.start.json is None:
            of_byte = [symbol(letter, " ") for letter in letters]
            return lambda word: word.encode().decode("latin-1").translate(of_byte)
        tokenizer: Any = tokenizers.Tokenizer.from_str(self.start.json)
        normalizer = tokenizer.normalizer

        @lru_cache(_CACHED_WORDS)
        def to_symbols(word: str) -> str:
            word = normalizer.normalize_str(word) if normalizer else word
            if self.start.is_byte_level:
                word = word.encode().decode("latin-1").translate(letters)
            return "".join([symbol(token.value, " ") for token in tokenizer.model.tokenize(word)])

        return to_symbols


def _batch_bytes(pieces: Sequence[bytes], start: StartingTokenizer) -> int:
    """Return the size of a batch. For snippets, it gives each core one batch in each round."""
    if not start.splits_by_snippet:
        return _SMALLEST_BATCH
    total = sum(map(len, pieces))
    round_bytes = _ROUND_BYTES if total < _LARGE_SAMPLE else _ROUND_BYTES // 2
    rounds = total // round_bytes + 1
    return max(_SMALLEST_BATCH, total // (rounds * max(2, cores())) + 1)


def _batches(pieces: Sequence[bytes], batch_bytes: int) -> Iterator[_Batch]:
    first = 0
    size = 0
    for index, piece in enumerate(pieces, 1):
        size += len(piece)
        if size >= batch_bytes or index == len(pieces):
            yield _Batch(pieces[first:index], size)
            first = index
            size = 0


def learn(
    pieces: Sequence[bytes], start: StartingTokenizer, count: int, min_frequency: int = 0
) -> list[Merge]:
    """Return at least `count` new merges, if the text has that many.

    Several merges may spell the same token. A pair must occur `min_frequency` times to be merged.
    """
    tokens = start.tokens
    codes = _FEW_SYMBOLS if len(tokens) <= len(_FEW_SYMBOLS) else _MANY_SYMBOLS
    symbols = dict(zip(tokens, map(chr, codes), strict=False))
    task = _WriteSymbols(start, symbols)
    batches = list(_batches(pieces, _batch_bytes(pieces, start)))
    used: set[str] = set()

    def lines() -> Iterator[bytearray]:
        with open_pool(task, batches) as pool:
            for _, (text, characters) in pool.map(batches, lambda _: None):
                used.update(characters)
                yield text

    learned = run_gigabpe(lines(), lambda: len(used) + count, min_frequency, "whitespace")
    spellings = {ord(symbol): token for token, symbol in symbols.items()}
    return [(left.translate(spellings), right.translate(spellings)) for left, right in learned]
