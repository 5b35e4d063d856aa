"""Declaring a setting.

A setting is a field of a dataclass:

    overlap: int = setting(0, "repeat whole sentences, up to N tokens", Changes.TOKENS)

That line gives the flag `--overlap N` and its help (`cli/flags.py`), the check of its type
(`checks.py`), the recipe's key (`recipe.py`), its place in a part's key (`keys.py`), the keyword
that editors show, and its row in docs/settings.md (`reference.py`).
"""

import dataclasses
import enum
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import (
    Any,
    NamedTuple,
    ParamSpec,
    TypeVar,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

P = ParamSpec("P")
R = TypeVar("R")


class Changes(enum.Enum):
    """What a setting can do to a build, and so which parts a new value has built again."""

    TOKENS = "every part"
    CHATS = "parts with chats"
    BAD_RECORDS = "parts with bad records"
    """But a lower limit builds every part again, as any may have a record that is over it."""
    PARTS = "parts whose files differ"
    """It chooses, reads or divides files, all of which shows in the part itself."""
    NOTHING = "nothing"


@dataclasses.dataclass(frozen=True)
class Setting:
    help: str
    changes: Changes | None
    """None for the setting of a command that builds no parts."""
    _: dataclasses.KW_ONLY
    otherwise: str = ""
    """The default in words, where its value does not say."""
    choices: Sequence[str] = ()
    least: int | None = None
    applies_to: str = ""
    """What it needs to have any effect: a key of `building.unused.NEEDS`."""

    flags: Sequence[str] | None = None
    """By default its name with dashes. Empty for a setting that only Python can give."""
    off_flag: tuple[str, str] | None = None
    """A further flag that sets it to False, and that flag's help."""
    metavar: str | None = None
    parse: Callable[[str], Any] | None = None
    """From the flag's text to the value. By default its type decides."""
    repeats: bool = False
    gather: Callable[[Any, Any], Any] | None = None
    """From the value so far and the flag's text to the new value. It raises ValueError."""
    argparse: Mapping[str, Any] | None = None
    """Further arguments for `add_argument`."""


def setting(default: Any, help: str, changes: Changes, **details: Any) -> Any:
    """A setting of a build or a source. `changes` has no default: a wrong one gives stale parts."""
    declaration = Setting(help, changes, **details)
    return dataclasses.field(default=default, metadata={"setting": declaration})


def option(default: Any, help: str, **details: Any) -> Any:
    """A setting of a command that builds no parts."""
    declaration = Setting(help, None, **details)
    return dataclasses.field(default=default, metadata={"setting": declaration})


@dataclass_transform(kw_only_default=True, frozen_default=True)
def group(cls: type[R]) -> type[R]:
    """Settings that a command offers together, under the title that the docstring gives.

    It is a dataclass to inherit from. It gets no methods, as making them would slow every start.
    """
    return dataclasses.dataclass(cls, frozen=True, kw_only=True, init=False, repr=False, eq=False)


class Declared(NamedTuple):
    """A setting, with what its field says of it."""

    name: str
    default: Any
    types: tuple[Any, ...]
    """`int | None` gives `(int, NoneType)`, and `Sequence[str]` gives `(Sequence,)`."""
    setting: Setting

    @property
    def flags(self) -> Sequence[str]:
        return [flag(self.name)] if self.setting.flags is None else self.setting.flags

    @property
    def is_required(self) -> bool:
        return self.default is dataclasses.MISSING

    @property
    def is_switch(self) -> bool:
        """Whether its flag takes no value."""
        return set(self.types) <= {bool, type(None)}

    @property
    def has_negation(self) -> bool:
        """Whether it has a flag such as `--no-eos`."""
        return self.is_switch and self.default is not False and not self.setting.off_flag

    @property
    def metavar(self) -> str:
        if self.setting.metavar:
            return self.setting.metavar
        if self.setting.choices:
            return "{" + ",".join(self.setting.choices) + "}"
        return "N" if int in self.types else self.name.upper()

    @property
    def description(self) -> str:
        text = self.setting.help
        if self.setting.choices and self.setting.metavar:
            text += ": " + ", ".join(self.setting.choices)
        return f"{text}; repeatable" if self.setting.repeats else text

    @property
    def default_in_words(self) -> str:
        if self.setting.otherwise or self.is_required or not self.default:
            return self.setting.otherwise
        return "yes" if self.default is True else str(self.default)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def settings_in(cls: type) -> dict[str, Declared]:
    """A dataclass's settings, in the order of its fields."""
    return _settings_in(cls)


@cache
def _settings_in(cls: type) -> dict[str, Declared]:
    hints = get_type_hints(cls)
    return {
        field.name: Declared(
            field.name, field.default, types_of(hints[field.name]), field.metadata["setting"]
        )
        for field in dataclasses.fields(cls)
        if "setting" in field.metadata
    }


def types_of(hint: Any) -> tuple[Any, ...]:
    members = get_args(hint) if get_origin(hint) in (Union, types.UnionType) else [hint]
    return tuple(get_origin(member) or member for member in members)


def changed(values: Any) -> dict[str, Any]:
    """The settings of a dataclass's instance that differ from their defaults."""
    return {
        name: value
        for name, declared in settings_in(type(values)).items()
        if (value := getattr(values, name)) != declared.default
    }


def only(cls: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the given settings that belong to the class."""
    return {name: value for name, value in given.items() if name in settings_in(cls)}


def with_parameters_of(call: Callable[P, Any]) -> Callable[[Callable[..., R]], Callable[P, R]]:
    """Has `help()`, editors and type checkers show a dataclass's fields in place of `**settings`.

    The function still gets only what its caller gave, and so can tell that from a default.
    """

    def decorate(function: Callable[..., R]) -> Callable[P, R]:
        returns = inspect.signature(function).return_annotation
        signature = inspect.signature(call).replace(return_annotation=returns)
        function.__signature__ = signature  # type: ignore[attr-defined]
        return function

    return decorate
