"""Whether a timetable still starts with the rows that an earlier one served, and if not, why."""

import numpy as np

from tokenmill.packing.timetable import Period, Timetable

_MOST_COMPARED = 1 << 18  # rows


def difference(past: Timetable, now: Timetable) -> str | None:
    served = len(past)
    periods = now.until(served)
    if len(now) >= served and _has_same_rows(past, Timetable(periods)):
        return None
    for number, (old, new) in enumerate(zip(past.periods, periods, strict=False)):
        if old.shares != new.shares:
            return _other_shares(old, new)
        if old.rows != new.rows:
            return (
                f"stage {old.name!r} served {old.rows:,} rows, and now has "
                f"{now.periods[number].rows:,}. Give it back its budget, and to end it there, add "
                f"max_rows = {old.rows}"
            )
    return f"the schedule now ends after {len(now):,} rows"


def _has_same_rows(one: Timetable, other: Timetable) -> bool:
    if [p[1:3] for p in one.periods] == [p[1:3] for p in other.periods]:
        return True
    if len(one) > _MOST_COMPARED or one.before[-1] != other.before[-1]:
        return False
    return _owners(one) == _owners(other)


def _owners(timetable: Timetable) -> list[str]:
    names = np.empty(len(timetable), object)
    for name, places, _ in timetable.turns(np.arange(len(timetable))):
        names[places] = name
    return list(names)


def _other_shares(old: Period, new: Period) -> str:
    digits = next((n for n in range(1, 15) if _in_words(old, n) != _in_words(new, n)), 1)
    words = (
        f"the rows of stage {old.name!r} were {_in_words(old, digits)}, and are now "
        f"{_in_words(new, digits)}"
    )
    if capped := [*old.capped, *new.capped]:
        words += f". max_epochs caps {capped[0]!r} there, so its budget decides its shares too"
    return (
        f"{words}. Leave that stage as it was, end it with max_rows = {old.rows} if need be, and "
        "put the change in a new one"
    )


def _in_words(period: Period, digits: int) -> str:
    total = sum(share for _, share in period.shares)
    return ", ".join(f"{share / total:.{digits}%} {name}" for name, share in period.shares)
