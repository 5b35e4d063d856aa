"""`tokenmill inspect` and `tokenmill verify`."""

import json
from typing import Any

from tokenmill.cli.parsing import Options, command, in_colour, say
from tokenmill.errors import TokenmillError
from tokenmill.report import terminal


def add_to(commands: Any) -> None:
    parser = command(
        commands,
        "inspect",
        inspect,
        "DIR",
        "show what a corpus holds",
        "tokenmill inspect corpus --seq-len 2048\ntokenmill inspect corpus --show 3",
    )
    add = parser.add_argument
    add("corpus", metavar="DIR")
    add("--json", action="store_true", help="print the findings for a script")
    add(
        "--show",
        metavar="N",
        type=int,
        nargs="?",
        const=3,
        help="print the first N documents, decoded",
    )
    add(
        "--seq-len",
        metavar="N",
        type=int,
        action="append",
        help="work out packing at this length; repeatable",
    )
    add("--ctx-len", metavar="N", type=int, help="cut documents into segments of at most N first")
    parser = command(
        commands,
        "verify",
        verify,
        "DIR",
        "check every file of a corpus against its checksum",
        "tokenmill verify corpus",
    )
    parser.add_argument("corpus", metavar="DIR")


def inspect(options: Options) -> None:
    from tokenmill.corpus.corpus import Corpus
    from tokenmill.report.samples import shown
    from tokenmill.report.statistics import statistics

    corpus = Corpus(options["corpus"])
    if "show" in options:
        for index in range(min(options["show"], len(corpus))):
            say(shown(corpus[index], corpus.tokenizer, in_colour()))
        return
    found = statistics(corpus, options.get("seq_len", ()), options.get("ctx_len"))
    if options.get("json"):
        print(json.dumps(found, indent=2))
    else:
        say([options["corpus"], *terminal.summary(found), *terminal.details(found)])


def verify(options: Options) -> None:
    from tokenmill.storage import location
    from tokenmill.store.stored import MEND, Stored

    stored = Stored(location(options["corpus"]), check=False)
    if problems := stored.problems():
        raise TokenmillError(
            "\n  ".join([f"The corpus in {stored.name} is damaged:", *problems]) + f"\n{MEND}"
        )
    print(
        f"{terminal.inert(stored.name)} is sound: {terminal.plural(len(stored.shards), 'shard')} "
        "and the tokenizer match their checksums."
    )
