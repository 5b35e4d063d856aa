"""Reading a recipe file, which is the arguments of a build written down in TOML."""

import os
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import xxhash

from tokenmill import fs
from tokenmill.base.errors import TokenmillError, check_at_least
from tokenmill.settings.amounts import check_temperature
from tokenmill.settings.annotation import ColumnSettings
from tokenmill.settings.build import BuildSettings
from tokenmill.settings.checks import check_keys, check_type
from tokenmill.settings.conditions import with_absolute_lists
from tokenmill.settings.export import ExportSettings
from tokenmill.settings.filters import SourceFilters, add_conditions, conditions_in
from tokenmill.settings.inputs import Inputs, as_sources
from tokenmill.settings.recipe import RUN_KEYS, Recipe, RecipeSource
from tokenmill.settings.scores import parse_scores
from tokenmill.settings.setting import Changes, flag, pick_settings, settings_in
from tokenmill.settings.source import KEYS, Source
from tokenmill.settings.stages import SCHEDULE_KEYS, Schedule, read_caps
from tokenmill.settings.subsets import parents_first

Options = dict[str, Any]
_BUILD_SETTINGS = settings_in(BuildSettings) | settings_in(Source)
_SHARED_KEYS = [key for key in _BUILD_SETTINGS if key not in ("name", "from_")]
_TOP_LEVEL_KEYS = ["sources", "annotate", "schedule", *_SHARED_KEYS]
_STORED_DATA_KEYS = {"path"} | {
    key for key, declared in _BUILD_SETTINGS.items() if declared.setting.changes != Changes.NOTHING
}
"""The keys that decide what a build stores. Any other can change without a new build."""


@dataclass(frozen=True)
class RecipeFile:
    """The tables of a recipe file. Its paths have been made relative to the working folder."""

    path: str
    options: Options
    """The settings at the top level."""
    sources: list[Options]
    annotate: Options
    schedule_table: Options
    run_settings: Options
    """Those of the top level's `RUN_KEYS` that the stages have not taken."""
    stamps: list[dict[str, str]]
    """For each stored source, a hash of each key that decides its documents, as the file has it.

    The manifest keeps these, so that an edit of the file after the build is noticed.
    """

    @property
    def own_columns(self) -> list[str]:
        """The groups of columns that its [annotate] makes from scorers and benchmarks."""
        return [
            *self.annotate.get("columns", ()),
            *(["overlap"] if self.annotate.get("against") else []),
        ]

    def schedule(self, sources: Collection[str]) -> Schedule | None:
        """Return its stages, checked against the names of the sources that can be trained on."""
        if not self.schedule_table:
            return None
        table = dict(self.schedule_table)
        caps = read_caps(table.pop("default_cap", None), sources) | table.get("max_epochs", {})
        return Schedule.from_table(table | {"max_epochs": caps}, sources)


class Arguments(NamedTuple):
    """What a command was asked to read, once a recipe file and the options have been merged."""

    sources: list[Source]
    settings: BuildSettings
    recipe_file: RecipeFile | None
    subsets: list[Source]
    """The sources that have `from`, and so nothing to read."""
    run_settings: Options

    def recipe(self, stored: Sequence[RecipeSource]) -> Recipe:
        """Return the whole recipe, given the sources that the inputs are stored as."""
        subsets = parents_first(self.subsets, [source.name for source in stored])
        file = self.recipe_file
        recipe = Recipe((*stored, *map(RecipeSource.of, subsets)), **self.run_settings)
        if not any(source.validation < 1 for source in stored):
            raise TokenmillError(
                "Every source is for validation only, so nothing could be trained."
            )
        return replace(recipe, schedule=file.schedule(recipe.trained_names)) if file else recipe


def resolve(inputs: Inputs, given: Mapping[str, Any], also: Iterable[str] = ()) -> Arguments:
    """Merge the inputs, which may be one recipe file, with the options that were given.

    An option wins over the recipe's top level, and a source's own key wins over both. Conditions
    are the exception: those of all three add up. `also` are the names of the caller's own options,
    which are suggested for a misspelt one. A build allows `RUN_KEYS` there.
    """
    given = {key: value for key, value in given.items() if value is not None}
    check_keys(given, [*_BUILD_SETTINGS, *also], "the options")
    run_settings = _take_run_settings(given, "the options")
    recipe_file = None
    if path := recipe_in(inputs):
        if run_settings:
            raise TokenmillError(f"Set `{min(run_settings)}` in {fs.redact_url(path)} instead.")
        recipe_file = read_recipe(path)
        run_settings = recipe_file.run_settings
        tables = [recipe_file.options, *recipe_file.sources]
        if given.get("filters") is False:
            filters = ["sample", *settings_in(SourceFilters)]
            tables = [table if "from" in table else _without(filters, table) for table in tables]
        given = add_conditions(tables[0], given)
        inputs = tables[1:]
    sources = as_sources(inputs, pick_settings(Source, given))
    subsets = [source for source in sources if source.from_ is not None]
    stored = [source for source in sources if source.from_ is None]
    if not stored:
        parents_first(subsets, ())  # raises, as they have nothing to be from
    settings = BuildSettings(**pick_settings(BuildSettings, given))
    return Arguments(stored, settings, recipe_file, subsets, run_settings)


def _without(keys: Collection[str], table: Options) -> Options:
    return {key: value for key, value in table.items() if key not in keys}


def names_recipe(path: str | os.PathLike[str]) -> bool:
    """Tell whether a path that may also be a corpus's folder is a recipe file."""
    return recipe_in(path) is not None and not os.path.isdir(path)


def recipe_in(inputs: Inputs) -> str | None:
    """Return the recipe's path if the inputs are a recipe file."""
    items = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    paths = [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]
    recipes = [path for path in paths if path.lower().endswith(".toml")]
    if recipes and len(items) > 1:
        raise TokenmillError(
            f"The recipe {recipes[0]} must be the only input. List the others in it."
        )
    return fs.location(recipes[0]) if recipes else None


def read_recipe(path: str) -> RecipeFile:
    name = fs.redact_url(path)
    try:
        options = _with_underscores(tomllib.loads(fs.read(path).decode("utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise TokenmillError(f"{name} is not valid TOML: {error}.") from None
    run_settings = _take_run_settings(options, name)
    schedule = _take_schedule(options, run_settings, path)
    if misplaced := [
        key for key in pick_settings(ExportSettings, options) if key not in _TOP_LEVEL_KEYS
    ]:
        raise TokenmillError(
            f"{misplaced[0]!r} in {name} is not a setting of the build. Pass "
            f"{flag(misplaced[0])} to `tokenmill export`."
        )
    check_keys(options, [*_TOP_LEVEL_KEYS, "stages", "max_epochs", *RUN_KEYS], name)
    tables = options.pop("sources", None)
    if not tables or not isinstance(tables, list) or not all(isinstance(t, dict) for t in tables):
        raise TokenmillError(f"{name} needs at least one [[sources]] table.")
    sources = [_with_underscores(table) for table in tables]
    _take_caps(sources, schedule)
    for number, source in enumerate(sources, 1):
        where = f"source {source.get('name', number)!r} of {name}"
        known = [*(key.rstrip("_") for key in KEYS), "max_epochs"]
        if misplaced := [k for k in (*_TOP_LEVEL_KEYS, *RUN_KEYS) if k in source.keys() - known]:
            raise TokenmillError(
                f"{misplaced[0]!r} in {where} applies to the whole recipe. Move it to the top of "
                "the file, above the first table."
            )
        check_keys(source, known, where)
        for key in ("near", "unique_by", "sample", "cut_repeats", "group_by"):
            if source.get(key) is False:  # TOML has no None to overrule the top level with
                source[key] = None
    annotate = _read_annotate(options.pop("annotate", {}), path)
    stamps = [_stamps(options | source) for source in sources if "from" not in source]
    _resolve_paths(os.path.dirname(path), options, sources)
    stages = schedule.get("stages")
    for stage in stages if isinstance(stages, list) else ():
        _resolve_lists(os.path.dirname(path), stage if isinstance(stage, dict) else {})
    options.setdefault("config", "")  # so that a dataset's `name` is only a name
    return RecipeFile(path, options, sources, annotate, schedule, run_settings, stamps)


def _stamps(table: Options) -> dict[str, str]:
    """Hash each value, which keeps a URL's secrets out of the manifest."""
    return {
        key: xxhash.xxh3_64_hexdigest(fs.redact_url(ascii(value)).encode())
        for key, value in sorted(table.items())
        if key in _STORED_DATA_KEYS
    }


def _resolve_paths(folder: str, options: Options, sources: list[Options]) -> None:
    """Rewrite the paths in the tables, which are relative to the recipe's folder."""
    for source in sources:
        paths = source.get("path")
        if isinstance(paths, str):
            source["path"] = _beside(folder, paths)
        elif isinstance(paths, list):
            source["path"] = [_beside(folder, p) if isinstance(p, str) else p for p in paths]
    for table in (options, *sources):
        if isinstance(table.get("transform"), str):
            table["transform"] = _beside(folder, table["transform"])
        if isinstance(edits := table.get("edits"), str | list):
            edits = [edits] if isinstance(edits, str) else edits
            table["edits"] = [_beside(folder, e) if ".py" in str(e) else e for e in edits]
        _resolve_lists(folder, table)
    if isinstance(options.get("output"), str):
        options["output"] = _beside(folder, options["output"])
    for key in ("tokenizer", "chat_template"):  # a path if there is one, and otherwise a name
        if isinstance(options.get(key), str) and os.path.exists(_beside(folder, options[key])):
            options[key] = _beside(folder, options[key])


def _resolve_lists(folder: str, table: Options) -> None:
    """Rewrite the paths of the lists in a table's conditions."""
    if "where" in table:
        table["where"] = [with_absolute_lists(c, folder) for c in conditions_in(table["where"])]
    if isinstance(copies := table.get("copies"), dict):
        table["copies"] = {with_absolute_lists(c, folder): count for c, count in copies.items()}


def _take_run_settings(options: Options, name: str) -> Options:
    """Remove and return the top level's `RUN_KEYS`. `name` is the recipe's."""
    settings = {key: options.pop(key) for key in RUN_KEYS if key in options}
    check_at_least(f"`seq_len` in {name}", settings.get("seq_len", 1), 1)
    check_at_least(f"`seed` in {name}", settings.get("seed", 0), 0)
    check_temperature(settings.get("temperature", 1), name)
    check_type("split_by", settings.get("split_by", ""), (str,))
    return settings


def _take_schedule(options: Options, run_settings: Options, path: str) -> Options:
    """Remove and return the [schedule], with the top level's keys for the stages in it."""
    if isinstance(options.get("stage"), list):
        raise TokenmillError(f"In {fs.redact_url(path)}, write [[stages]] for [[stage]].")
    table = options.pop("schedule", {})
    if not isinstance(table, dict):
        raise TokenmillError(f"`schedule` in {fs.redact_url(path)} must be a [schedule] table.")
    schedule = _with_underscores(table)
    shared: Options = {key: options.pop(key) for key in ("stages", "max_epochs") if key in options}
    if stages := shared.get("stages", schedule.get("stages")):
        shared |= {key: run_settings[key] for key in ("seq_len", "seed") if key in run_settings}
        run_settings.pop("seq_len", None)
        temperature = run_settings.pop("temperature", None)
        if temperature is not None and isinstance(stages, list):
            unweighted = [s for s in stages if isinstance(s, dict) and "weights" not in s]
            if not unweighted:
                raise TokenmillError("Every stage has `weights`, so leave out the `temperature`.")
            for stage in unweighted:
                stage.setdefault("temperature", temperature)
    if twice := shared.keys() & schedule.keys():
        raise TokenmillError(f"{fs.redact_url(path)} gives `{min(twice)}` twice.")
    schedule |= shared
    if "stages" in schedule and (misplaced := [key for key in SCHEDULE_KEYS if key in options]):
        raise TokenmillError(f"In {fs.redact_url(path)}, put `{misplaced[0]}` under [schedule].")
    if not isinstance(schedule.get("max_epochs", {}), dict):
        schedule["default_cap"] = schedule.pop("max_epochs")
    return schedule


def _take_caps(sources: list[Options], schedule: Options) -> None:
    """Move each source's `max_epochs` into the schedule."""
    for source in (source for source in sources if "max_epochs" in source):
        if not isinstance(source.get("name"), str):
            raise TokenmillError("A source with `max_epochs` needs a `name`.")
        schedule.setdefault("max_epochs", {})[source["name"]] = source.pop("max_epochs")


def _read_annotate(table: Any, path: str) -> Options:
    if not isinstance(table, dict):
        raise TokenmillError(f"`annotate` in {fs.redact_url(path)} must be an [annotate] table.")
    options = _with_underscores(table)
    check_keys(options, settings_in(ColumnSettings), f"[annotate] of {fs.redact_url(path)}")
    folder = os.path.dirname(path)

    def beside(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(beside, value))
        return _beside(folder, value) if isinstance(value, str) else value

    if against := options.get("against"):
        given = against if isinstance(against, list) else [against]
        tables = [each if isinstance(each, dict) else {"path": each} for each in given]
        options["against"] = [
            {**t, "path": beside(t["path"])} if "path" in t else t for t in tables
        ]
    if isinstance(columns := options.get("columns"), dict):
        options["columns"] = {
            name: (isinstance(value, str) and parse_scores(value, folder)) or beside(value)
            for name, value in columns.items()
        }
    return options


def _with_underscores(table: Mapping[str, Any]) -> Options:
    """Keys are the flags' names, so `on-error` and `on_error` are one key."""
    return {key.replace("-", "_"): value for key, value in table.items()}


def _beside(folder: str, path: str) -> str:
    """Return a path that the recipe gives relative to its own folder."""
    if not path.strip():
        raise TokenmillError("A path in the recipe is empty.")
    if fs.is_url(path):
        return path
    if path.startswith("hf:"):
        local = _beside(folder, path.removeprefix("hf:"))
        return f"hf:{local}" if os.path.exists(local) else path
    return os.path.join(folder, os.path.expanduser(path))
