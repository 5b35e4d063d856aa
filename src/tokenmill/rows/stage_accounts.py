"""Count the tokens that each source gives to each stage of a run, and warn of surprises."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokenmill.base.errors import TokenmillError, did_you_mean
from tokenmill.packing.course import Given, StageBudget
from tokenmill.packing.timetable import Period
from tokenmill.rows.mixing import MANY_REPEATS
from tokenmill.settings.stages import Schedule


@dataclass(frozen=True)
class SourceAccount:
    """What one source gives to one stage."""

    weight: float
    """The share of the stage's tokens that was asked for."""
    share: float
    """The share of the stage's tokens that the source really gives."""
    tokens: int
    epochs: float
    """How often its documents have come by the end of this stage, through any source."""
    surplus: int
    """How many tokens the other sources gave in its place, because it reached `max_epochs`."""


@dataclass(frozen=True)
class StageAccount:
    """One stage of a run: which rows it covers, and what each source gives to it."""

    name: str
    first_row: int
    rows: int
    tokens: int
    sources: dict[str, SourceAccount]
    seq_len: int | None
    """The length of its rows, or None if it holds whole documents."""

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> "StageAccount":
        sources = {name: SourceAccount(**each) for name, each in fields["sources"].items()}
        return StageAccount(**{**fields, "sources": sources})

    def with_counts(self, tokens: Mapping[str, int]) -> "StageAccount":
        """Return the account with each source's tokens as they were counted, not estimated."""
        total = sum(tokens.values())
        sources = {
            name: replace(source, tokens=tokens[name], share=tokens[name] / max(1, total))
            for name, source in self.sources.items()
        }
        return replace(self, tokens=total, sources=sources)


def stage_account(
    budget: StageBudget,
    period: Period,
    given: Mapping[str, Given],
    first_row: int,
    seq_len: int | None,
) -> StageAccount:
    """Return the account of a stage as it was planned, in which the tokens are estimates."""
    total = sum(each.tokens for each in given.values())
    sources = {}
    for name, (tokens, epochs) in given.items():
        weight = budget.weights[name] / sum(budget.weights.values())
        surplus = max(0, round(weight * budget.tokens) - tokens) if name in period.capped else 0
        sources[name] = SourceAccount(weight, tokens / total, tokens, epochs, surplus)
    return StageAccount(budget.name, first_row, period.rows, total, sources, seq_len)


def stage_index(stages: Sequence[StageAccount], name: str) -> int:
    """Return the position of the stage with this name, or raise an error that suggests one."""
    names = [stage.name for stage in stages]
    if name not in names:
        raise TokenmillError(f"There is no stage {name!r}. {did_you_mean(str(name), names)}")
    return names.index(name)


def schedule_warnings(
    stages: Sequence[StageAccount], schedule: Schedule, unstaged: Sequence[str]
) -> Iterator[str]:
    """Yield a warning for each way in which a schedule may not do what the user meant.

    `unstaged` names the sources that are in no stage.
    """
    epochs = {}
    limits = {stage.name: stage.max_rows or 0 for stage in schedule.stages}
    for stage in stages:
        if limits.get(stage.name, 0) > stage.rows:
            yield (
                f"Stage {stage.name!r} has only {stage.rows:,} rows, so its max_rows does not end "
                f"it. That counts from the stage's first row, which is row {stage.first_row:,}."
            )
        for name, source in stage.sources.items():
            epochs[name] = source.epochs
            if source.surplus:
                yield (
                    f"In stage {stage.name!r}, {name!r} reaches max_epochs, so its share is "
                    f"{source.share:.1%} instead of {source.weight:.1%}. Its surplus of "
                    f"{source.surplus:,} tokens goes to the other sources."
                )
            elif not source.tokens:
                yield (
                    f"In stage {stage.name!r}, the weight of {name!r} is less than a row, so that "
                    "source gives nothing."
                )
    for name, times in epochs.items():
        if times > MANY_REPEATS and name not in schedule.max_epochs:
            yield (
                f"The schedule goes through {name!r} {times:,.1f} times. Set max_epochs to limit "
                "the repeats."
            )
    if unstaged:
        yield f"Source {unstaged[0]!r} is in no stage. If that is meant, give it a weight of 0."
