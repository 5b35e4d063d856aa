"""Format a corpus's findings as lines of text for a terminal.

The findings are the plain data that `statistics.py` collects. Names and messages may come from the
user's data, so their control characters are escaped before they are printed.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokenmill.base.errors import plural
from tokenmill.fs import first_few_names
from tokenmill.inputs.accounts import is_warning
from tokenmill.inputs.phrases import NOTES, REASONS

_CHART_WIDTH = 48
_BARS = " ▁▂▃▄▅▆▇█"
_MAX_FILTERS_LISTED = 4  # with more filters than this, the "Selected" lines give only their total
OPEN = "⟦"
CLOSE = "⟧"
# Escape codes, and the marks that reorder text, would act on the terminal instead of showing.
_CONTROL_CHARACTERS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def escape_controls(text: str) -> str:
    """Replace each character that could act on a terminal with its Python escape sequence."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def table(header: Sequence[str], rows: Sequence[Sequence[Any]], indent: str = "  ") -> list[str]:
    """Return the lines of a table, with the first column aligned left and the others right."""
    cells = [
        list(header),
        *([f"{c:,}" if isinstance(c, int) else escape_controls(c) for c in row] for row in rows),
    ]
    widths = [max(len(row[i]) for row in cells) for i in range(len(header))]
    return [
        indent
        + "  ".join(
            c.rjust(w) if i else c.ljust(w)
            for i, (c, w) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def format_bytes(count: float) -> str:
    """Format a number of bytes in decimal units: 1_500_000 gives "1.5 MB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def figure(number: float, digits: int = 3) -> str:
    """Format a number to `digits` significant digits, but never round away whole units."""
    return f"{number:,.0f}" if abs(number) >= 10**digits else f"{number:,.{digits}g}"


def labelled(label: str, values: Sequence[str]) -> list[str]:
    """Return one indented line for each value, with the label beside the first."""
    return [f"  {'' if i else label:<11}{escape_controls(value)}" for i, value in enumerate(values)]


def left_out(counts: Mapping[str, int]) -> list[str]:
    """Return the "Left out" lines, which count the records dropped for each reason."""
    reasons = [f"{count:,} {REASONS.get(reason, reason)}" for reason, count in counts.items()]
    return labelled("Left out", reasons or ["nothing"])


def summary(found: dict[str, Any]) -> list[str]:
    """Return the lines that say what went into a build, what came out and what was left out."""
    tokenizer = found["tokenizer"]
    engine = found["engine"]
    build = found["build"]
    read = f"{plural(found['records'], 'record')} from {plural(build['files'], 'file')}"
    out = f"{plural(build['documents'], 'document')}, {plural(build['tokens'], 'token')}"
    out += f" ({found['dtype']})"
    if build["chats"]:
        trained = build["trained_tokens"] / build["tokens"]
        kinds = {
            "pair": build["pairs"],
            "good answer": build["good_answers"],
            "bad answer": build["bad_answers"],
        }
        kinds = {"chat": build["chats"] - sum(kinds.values())} | kinds
        counts = ", ".join(plural(count, noun) for noun, count in kinds.items() if count)
        out += f"; {counts}; {trained:.1%} of tokens trained"
    inputs = [f"{read}, {format_bytes(build['bytes'])}"]
    if count := found["passed_over"]["count"]:
        names = first_few_names(found["passed_over"]["first"], count)
        inputs.append(f"{plural(count, 'file')} passed over: {names}")
    return [
        *labelled("In", inputs),
        *labelled("Out", [out]),
        *labelled("Edited", list(_edit_totals(found["edits"]))),
        *left_out(found["left_out"]),
        *labelled(
            "Noted",
            [
                plural(n, NOTES[note]) if note in NOTES else f"{n:,} {note}"
                for note, n in found["notes"].items()
                if not is_warning(note)
            ],
        ),
        *labelled("Tokenizer", _tokenizer_lines(tokenizer, build)),
        *labelled("Engine", [f"{engine['name']}: {engine['why']}"]),
    ]


def _edit_totals(edits: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Yield a line for each edit, with its counts added up over the sources."""
    for name in dict.fromkeys(each["edit"] for each in edits):
        own = [each for each in edits if each["edit"] == name]
        changed, dropped, removed = (
            sum(e[key] for e in own) for key in ("changed", "dropped", "removed")
        )
        also = f" and dropped {dropped:,}" if dropped else ""
        yield f"{name} changed {plural(changed, 'record')}{also}, removing {format_bytes(removed)}"


def _tokenizer_lines(tokenizer: Mapping[str, Any], build: Mapping[str, int]) -> list[str]:
    """Name the tokenizer, and the BOS and EOS that the build put around each text."""

    def named(role: str, ids: list[int]) -> str:
        spellings = tokenizer.get("spellings", {})
        tokens = [f"{spellings.get(str(id_), '')} (id {id_})".lstrip() for id_ in ids]
        return f"{role} {' '.join(tokens)}" if ids else f"no {role}"

    framing = f"{named('BOS', tokenizer['prefix'])}, {named('EOS', tokenizer['suffix'])}"
    if build["chats"]:
        framing += " for plain text; a chat has what its template prints"
    return [f"{tokenizer['name']}, {plural(tokenizer['vocab_size'], 'id')}", framing]


def unused_token_lines(shares: Mapping[str, Any]) -> list[str]:
    """Return a line that counts the tokens that a mix does not use, or no line if it uses all."""
    unused = sum(max(0, s["available"] - s["tokens"]) for s in shares.values())
    return [f"{unused:,} tokens: more than the mix needs"] if unused else []


def mixture(shares: Mapping[str, Any]) -> list[str]:
    """Return the table of each source's share of a mix, and a note if any tokens are repeated."""
    rows = [
        (name, f"{s['weight']:.1%}", s["tokens"], s["available"], f"{s['repeats']:.2f}")
        for name, s in shares.items()
    ]
    lines = ["", *table(("mix", "share", "tokens", "of", "times through"), rows)] if rows else []
    if repeated := sum(max(0, s["tokens"] - s["available"]) for s in shares.values()):
        max_without_repeats = int(
            min(s["available"] / s["asked"] for s in shares.values() if s["asked"])
        )
        lines.append(
            f"  {repeated:,} tokens are repeats. Up to --tokens {max_without_repeats}, "
            "nothing is repeated."
        )
    return lines


def _shares_of_the_loss(found: Mapping[str, Any]) -> list[str]:
    """Return a line with each source's share of a mix's trained tokens, which its weight is not."""
    shares, sources = found["mixture"], found["sources"]
    if not shares.keys() <= sources.keys():  # a mix of subsets or of whole corpora
        return []
    trained = {name: shares[name]["tokens"] * sources[name]["trained_share"] for name in shares}
    if not (total := sum(trained.values())):
        return []
    listed = ", ".join(f"{name} {tokens / total:.0%}" for name, tokens in trained.items())
    return [escape_controls(f"  Shares of the trained tokens, roughly: {listed}")]


def stages(accounts: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the table of a schedule: a row for each stage, followed by one for each source."""
    rows: list[Sequence[Any]] = []
    for stage in accounts:
        span = ""
        if stage["rows"]:
            span = f", rows {stage['first_row']:,} to {stage['first_row'] + stage['rows'] - 1:,}"
        if len({each["seq_len"] for each in accounts}) > 1:
            span += f", of {stage['seq_len']:,} tokens"
        rows.append((stage["name"] + span, stage["tokens"], "", "", ""))
        for name, source in stage["sources"].items():
            shares = f"{source['weight']:.1%}", f"{source['share']:.1%}"
            rows.append((f"  {name}", source["tokens"], *shares, f"{source['epochs']:.2f}"))
    header = "stage", "tokens", "weight", "share", "epochs so far"
    return ["", *table(header, rows)] if rows else []


def run_chart(accounts: Sequence[Mapping[str, Any]]) -> list[str]:
    """Draw each source's share along the tokens of a run, with its epochs at the end.

             main                 anneal
    web      ▇▇▇▇▇▇▇▇▇▇▇▇▇▇▇▇▇▇▇▇ ▄▄▄▄▄▄   0.81 epochs
    books    ▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁ ▄▄▄▄▄▄   3.20 epochs
    """
    if not accounts:
        return []
    total = max(1, sum(stage["tokens"] for stage in accounts))
    widths = [max(1, round(_CHART_WIDTH * stage["tokens"] / total)) for stage in accounts]
    epochs = {name: s["epochs"] for stage in accounts for name, s in stage["sources"].items()}
    tallest = max(source["share"] for stage in accounts for source in stage["sources"].values())
    labels = {name: escape_controls(name) for name in epochs}
    margin = max(map(len, labels.values()))
    titles = [escape_controls(stage["name"]) for stage in accounts]
    titles = [
        t if len(t) <= w else str(n) for n, (t, w) in enumerate(zip(titles, widths, strict=True), 1)
    ]
    lines = ["", f"The run from left to right, where {_BARS[-1]} is a share of {tallest:.0%}:"]
    lines.append(f"  {'':{margin}}  {' '.join(map(str.ljust, titles, widths))}".rstrip())
    for name, times in epochs.items():
        shares = [stage["sources"].get(name, {}).get("share", 0) for stage in accounts]
        bars = [_BARS[math.ceil(8 * share / (tallest or 1))] for share in shares]
        drawn = " ".join(bar * width for bar, width in zip(bars, widths, strict=True))
        lines.append(f"  {labels[name]:{margin}}  {drawn}  {times:.2f} epochs")
    return lines


def findings(found: dict[str, Any]) -> list[str]:
    """Return the brief report that `tokenmill inspect` prints."""
    lengths = found["lengths"]
    quantiles = ", ".join(
        f"{name} {lengths[name]:,}" for name in ("min", "median", "p90", "p99", "max")
    )
    lines = [*labelled("Warnings", found["warnings"]), *summary(found)]
    if (found["documents"], found["tokens"]) != (
        found["build"]["documents"],
        found["build"]["tokens"],
    ):
        selected = [f"{plural(found['documents'], 'document')}, {plural(found['tokens'], 'token')}"]
        filter_reasons = {step["reason"] for step in found["curation"]["filters"]}
        reasons = found["not_selected"].items()
        if len(filter_reasons) > _MAX_FILTERS_LISTED:
            filtered = sum(count for reason, count in reasons if reason in filter_reasons)
            reasons = [
                *((reason, count) for reason, count in reasons if reason not in filter_reasons),
                ("filtered out", filtered),
            ]
        selected += [f"without {count:,} {reason}" for reason, count in reasons]
        if validation := found.get("validation"):
            selected.append(
                f"without {validation['documents']:,} for validation "
                f"({validation['tokens']:,} tokens)"
            )
        lines += labelled("Selected", selected)
        lines += validation_lines(validation) if validation else []
    lines += labelled("Duplicates", [f"{found['duplicates']:,} ({found['duplicate_rate']:.1%})"])
    lines += labelled("Lengths", [f"{quantiles}; mean {lengths['mean']:,.1f}"])
    sources = [
        [
            name,
            source["documents"],
            source["tokens"],
            f"{source['tokens'] / max(found['tokens'], 1):.1%}",
            sum(source["left_out"].values()),
        ]
        for name, source in found["sources"].items()
    ]
    columns = ["source", "documents", "tokens", "share", "left out"]
    if found["build"]["chats"]:  # a weight counts prompts too, which differ greatly by source
        columns.append("trained")
        for row, source in zip(sources, found["sources"].values(), strict=True):
            row.append(f"{source['trained_share']:.1%}")
    lines += ["", *table(columns, sources)]
    lines += mixture(found["mixture"])
    lines += _shares_of_the_loss(found) if found["build"]["chats"] else []
    lines += stages(found["stages"])
    lines += run_chart(found["stages"])
    if found["packing"]:
        plans = [
            (
                plan["method"],
                plan["seq_len"],
                plan["rows"],
                f"{plan['padding'] / max(plan['rows'] * plan['seq_len'], 1):.2%}",
                plan["documents_cut"],
                sum(plan["documents_left_out"].values()),
                sum(plan["tokens_left_out"].values()),
            )
            for plan in found["packing"]
        ]
        header = "packing", "length", "rows", "padding", "documents cut", "dropped", "tokens lost"
        lines += ["", *table(header, plans)]
    return lines


def validation_lines(counts: Mapping[str, Any]) -> list[str]:
    """Return a line for what each source holds out, from the result of `validation_counts`."""
    lines = [
        f"{name}: {plural(each['documents'], 'document')}, {plural(each['tokens'], 'token')}"
        for name, each in counts["sources"].items()
    ]
    return labelled("Validation", lines)
