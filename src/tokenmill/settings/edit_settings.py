"""The settings of a source that change its text before it is tokenized."""

from collections.abc import Callable, Sequence
from typing import Any

from tokenmill.base.errors import TokenmillError, check_choice, did_you_mean
from tokenmill.settings.functions import load_function
from tokenmill.settings.setting import Changes, group, setting

LINE_EDITS = ("c4-lines", "dclm-lines")
BUILT_IN_EDITS = (*LINE_EDITS, "pii")
FIM_ORDERS = ("psm", "spm1", "spm2")
TOP_FOLDER = "folder"
"""The `group_by` that takes each folder of a source of text files for one repository."""
Edit = str | Callable[[str], str]


@group
class EditSettings:
    """Editing text"""

    edits: Any = setting(
        (),
        f"edit each record's text, in the order given: {', '.join(BUILT_IN_EDITS)}, or "
        "FILE.py:FUNCTION",
        Changes.TOKENS,
        flags=["--edit", "--edits"],
        metavar="NAME",
        repeats=True,
    )


@group
class BuildEditSettings:
    """Editing text"""

    measure_unedited: bool = setting(
        False,
        "measure Gopher's and C4's quality signals before the line edits, for later use",
        Changes.TOKENS,
        otherwise="yes if the build has --rules",
        applies_to="line edits",
    )
    cut_repeats: int | None = setting(
        None,
        "remove the later copies of every passage of this many bytes or more, across the source",
        Changes.TOKENS,
        least=16,
        flags=(),
    )
    group_by: str | None = setting(
        None,
        "join the records that have the same value of this field, as the files of a repository; "
        f"`{TOP_FOLDER}` joins the text files of each top-level folder",
        Changes.TOKENS,
        flags=(),
    )
    path_field: str | bool = setting(
        "path",
        "the field that has the path of each file of a group, or false if there is none",
        Changes.TOKENS,
        flags=(),
        applies_to="groups",
    )
    fim: float = setting(
        0,
        "the share of files to rearrange for fill-in-the-middle",
        Changes.TOKENS,
        flags=(),
        otherwise="none",
    )
    fim_order: str | Sequence[str] = setting(
        ("psm",),
        f"the order of prefix, suffix and middle: {', '.join(FIM_ORDERS)}, or a list of these to "
        "use equally often",
        Changes.TOKENS,
        flags=(),
        otherwise="psm",
        applies_to="infilling",
    )
    fim_tokens: int | None = setting(
        None,
        "the most tokens in a document with a middle, which must fit in one row",
        Changes.TOKENS,
        least=1,
        flags=(),
        otherwise="the recipe's seq_len",
        applies_to="infilling",
    )


def loaded_edits(given: Any) -> tuple[Edit, ...]:
    """Return the value of `edits` as built-in names and functions. A string may name several."""
    edits: list[Edit] = []
    for edit in given if isinstance(given, list | tuple) else [given]:
        if callable(edit):
            edits.append(edit)
        elif not isinstance(edit, str):
            raise TokenmillError(f"`edits` takes a list of names and functions, not {given!r}.")
        elif ".py" in edit:
            edits.append(load_function(edit, "--edit"))
        else:
            edits += map(_built_in_name, edit.split(","))
    return tuple(edits)


def _built_in_name(spelling: str) -> str:
    name = spelling.strip().lower().replace("_", "-")
    if name not in BUILT_IN_EDITS:
        raise TokenmillError(
            f"There is no edit {spelling!r}. {did_you_mean(name, BUILT_IN_EDITS)} Name your own as "
            "FILE.py:FUNCTION."
        )
    return name


def has_line_edit(edits: Sequence[Any]) -> bool:
    return any(edit in LINE_EDITS for edit in edits if isinstance(edit, str))


def is_built_whole(settings: BuildEditSettings) -> bool:
    """Tell whether a source's documents depend on records that are anywhere in it."""
    return bool(settings.cut_repeats or settings.group_by)


def check_build_edits(settings: BuildEditSettings) -> None:
    """Refuse a value that cannot be right, and make `fim_order` a tuple."""
    given = settings.fim_order
    orders = tuple(str(order).lower() for order in ([given] if isinstance(given, str) else given))
    for order in orders or [""]:
        check_choice("fim_order", order, FIM_ORDERS)
    object.__setattr__(settings, "fim_order", orders)
    if not 0 <= settings.fim <= 1:
        raise TokenmillError(f"fim is a share from 0 to 1, such as 0.5, not {settings.fim}.")
    if settings.group_by == "" or settings.path_field in ("", True):
        raise TokenmillError("`group_by` and `path_field` each take the name of a field.")
