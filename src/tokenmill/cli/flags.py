"""Flags, made from the settings' declarations."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

from tokenmill.settings.commands import title_of
from tokenmill.settings.setting import Declared, settings_in

_FIRST = "Most used"


def add_flags(
    parser: argparse.ArgumentParser, groups: Sequence[type], most_used: Sequence[str] = ()
) -> list[str]:
    """Returns their spellings."""
    titles = dict.fromkeys([_FIRST, *map(title_of, groups)])
    sections = {title: parser.add_argument_group(title) for title in titles}
    every = {d.name: (title_of(group), d) for group in groups for d in settings_in(group).values()}
    spellings: list[str] = []
    for name in dict.fromkeys([*most_used, *every]):
        title, declared = every[name]
        add = sections[_FIRST if name in most_used else title].add_argument
        if declared.flags:
            spellings += add(*declared.flags, **_arguments(declared)).option_strings
        if declared.setting.off_flag:
            flag, help = declared.setting.off_flag
            add(flag, dest=declared.name, action="store_false", help=help)
            spellings.append(flag)
    return spellings


def _arguments(declared: Declared) -> dict[str, Any]:
    setting = declared.setting
    help = declared.description
    if declared.default_in_words:
        help += f" (default: {declared.default_in_words})"
    arguments: dict[str, Any] = {"dest": declared.name, "help": help.replace("%", "%%")}
    if declared.is_switch:
        action = argparse.BooleanOptionalAction if declared.has_negation else "store_true"
        return arguments | {"action": action}
    arguments |= {"metavar": declared.metavar, "required": declared.is_required}
    if setting.gather:
        arguments |= {"action": _Gather, "gather": setting.gather}
    else:
        arguments["type"] = setting.parse or _parser_of(declared)
    if setting.choices:
        arguments["choices"] = setting.choices
    if setting.repeats:
        arguments["action"] = "append"
    return arguments | dict(setting.argparse or {})


def _parser_of(declared: Declared) -> Callable[[str], Any]:
    if declared.setting.choices:
        return str.lower
    return next((number for number in (int, float) if number in declared.types), str)


class _Gather(argparse.Action):
    def __init__(self, gather: Callable[[Any, Any], Any], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._gather = gather

    def __call__(self, parser: Any, namespace: Any, text: Any, flag: str | None = None) -> None:
        try:
            value = self._gather(getattr(namespace, self.dest, None), text)
        except ValueError as error:
            parser.error(f"{flag} {error}")
        setattr(namespace, self.dest, value)
