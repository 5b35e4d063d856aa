"""The functions that match a command: `build`, `annotate`, `export` and `train_tokenizer`.

Each finds any `Corpus` or data in memory among its arguments, and calls the package that does the
work. Those are imported on first use, as each has heavy libraries of its own.
"""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tokenmill.api.corpus import Corpus, corpus_of, opened_view
from tokenmill.base.errors import TokenmillError
from tokenmill.documents.view import ViewAsPath
from tokenmill.settings.annotation import AnnotationCall
from tokenmill.settings.build import BuildCall
from tokenmill.settings.export import ExportCall
from tokenmill.settings.in_memory import check_is_no_text, wrap_data
from tokenmill.settings.inputs import Inputs
from tokenmill.settings.setting import with_parameters_of
from tokenmill.settings.source import KEYS, Source
from tokenmill.settings.training import TrainingCall

if TYPE_CHECKING:
    from tokenmill.exports.export import Exported
    from tokenmill.tokenizer.tokenizer import Tokenizer

Path = str | os.PathLike[str]


def _with_objects_as_paths(inputs: Any) -> Any:
    """Let each `Corpus`, table or list of records among the inputs be the path of a source."""
    if isinstance(inputs, Corpus):
        return {"path": ViewAsPath(opened_view(inputs))}
    inputs = wrap_data(inputs, KEYS)
    if isinstance(inputs, list | tuple):
        return list(map(_with_objects_as_paths, inputs))
    if isinstance(inputs, str):
        check_is_no_text(inputs)
    elif isinstance(inputs, Source) and isinstance(inputs.path, list | tuple):
        _with_objects_as_paths(inputs.path[:1])  # refuses a list of texts
    elif isinstance(inputs, Mapping) and "path" in inputs:
        return {**inputs, "path": wrap_data(inputs["path"])}
    elif isinstance(inputs, Mapping) and inputs.keys().isdisjoint(KEYS):
        raise TokenmillError(
            "A dict by itself holds a source's settings, and this one has no `path`. To pass data, "
            "give a list of records, or for a dict of columns, pyarrow.table(columns)."
        )
    return inputs


@with_parameters_of(BuildCall)
def build(
    inputs: Inputs,
    output: Path | None = None,
    tokenizer: Any = None,
    *,
    progress: bool = False,
    **options: Any,
) -> Corpus:
    """Tokenize the inputs into a corpus at `output`, and make the columns that its filters need.

    `inputs` are paths, globs, corpora, `Source` objects or dicts of a source's settings, or one
    recipe. A source's setting given here is every source's default. docs/settings.md describes
    each. Running it again resumes. The result is `Corpus(output)`, so the filters apply to it. With
    `part_of` there is no corpus yet, and None is returned.

    An input may also be in memory: a `datasets.Dataset`, a pandas or polars frame, an Arrow table,
    or a list or generator of dicts. The corpus then keeps a compressed copy of it.

        corpus = tokenmill.build("data/*.jsonl.zst", "corpus", "openai-community/gpt2")
        notes = tokenmill.build([{"text": "A note."}], "notes", "openai-community/gpt2")
    """
    from tokenmill.building.build import User, run_build

    options |= {"output": output, "tokenizer": tokenizer}
    report = run_build(_with_objects_as_paths(inputs), options, User(progress))
    return Corpus(report.output) if report.committed else None  # type: ignore[return-value]


@with_parameters_of(AnnotationCall)
def annotate(corpus: Corpus | Path, *, progress: bool = False, **options: Any) -> Corpus:
    """Store facts about every document as columns, to select on. No shard is changed.

    Running it again resumes, and after more data is built it reads only the new shards. Given a
    selection, it annotates the whole stored corpus.

        tokenmill.annotate(corpus, language=True, against=[Source("gsm8k.jsonl", field="question")])
        clean = corpus.select(where="language.code==en", decontaminate=True)

        tokenmill.annotate(corpus, columns={"lines": lambda texts: [t.count("\\n") for t in texts]})
        long = corpus.select(where="lines>=3")

        tokenmill.annotate(corpus, columns={"hq": "fasttext:quality.bin#__label__hq"})
    """
    from tokenmill.annotating.annotate import run_annotation

    if "against" in options:
        options["against"] = _with_objects_as_paths(options["against"])
    run_annotation(opened_view(corpus) if isinstance(corpus, Corpus) else corpus, options, progress)
    if not isinstance(corpus, Corpus):
        return corpus_of(opened_view(corpus))
    vars(corpus).pop("_view", None)  # the recipe's filters may read a column that has changed
    return corpus


@with_parameters_of(ExportCall)
def export(
    corpora: Corpus | Path | Sequence[Corpus | Path],
    output: Path,
    format: str,
    *,
    progress: bool | str = False,
    **options: Any,
) -> "Exported":
    """Write corpora into the folder `output`, in the format that a trainer reads.

    The recipe's filters, weights and stages all apply, unless `filters` or `weights` is False.
    Running it again resumes. docs/settings.md describes each keyword.

        done = tokenmill.export("corpus", "out", "parquet", seq_len=2048, validation=0.01)
        print(*done.load, sep="\\n")  # the lines that open it
    """
    from tokenmill.exports.export import run_export

    given = [corpora] if isinstance(corpora, Corpus | str | os.PathLike) else corpora
    unwrapped = [opened_view(each) if isinstance(each, Corpus) else each for each in given]
    return run_export(unwrapped, output, format, options, progress)


@with_parameters_of(TrainingCall)
def train_tokenizer(
    sources: Inputs,
    output: Path,
    kind: str | None = None,
    size: int | None = None,
    *,
    progress: bool = False,
    **options: Any,
) -> "Tokenizer":
    """Train a tokenizer into the folder `output`, or into one file if it ends in `.json`.

    It reads whatever `build` reads, and takes the settings of a `Source` too. Of a recipe or a
    corpus, it reads the documents that pass the filters.

        tokenizer = tokenmill.train_tokenizer("books/", "tok", kind="bpe", size=32_000)
        tokenmill.train_tokenizer("hindi/", "extended", extend="Qwen/Qwen3-0.6B", add=8000)
    """
    from tokenmill.tokenizer.load import load_tokenizer
    from tokenmill.tokenizer_training.train import run_training

    options |= {"output": output, "kind": kind, "size": size}
    run_training(_with_objects_as_paths(sources), options, progress)
    return load_tokenizer(output)
