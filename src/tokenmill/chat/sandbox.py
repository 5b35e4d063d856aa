"""Run a chat template in Jinja's sandbox, giving the same text as transformers does.

A template is code that comes with a tokenizer, so it is not trusted. The sandbox's checks are slow,
so the most common harmless operations take a shortcut.
"""

import json
import marshal
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from types import BuiltinMethodType
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from tokenmill.base.errors import TokenmillError

_LONGEST_KEY = 8192  # bytes of a value whose JSON is remembered
_usual_json = json.JSONEncoder(ensure_ascii=False).encode
_PLAIN_TYPES = frozenset({str, int, bool, list, dict, type(None)})
_DICT_ATTRIBUTES = frozenset(dir(dict))
# The sandbox always allows these attributes, so its checks are skipped for them. Those checks
# would otherwise take most of a rendering's time.
_HARMLESS_ATTRIBUTES = {
    dict: {"get", "items", "keys", "values"},
    str: {"strip", "lstrip", "rstrip", "split", "startswith", "endswith", "replace"},
    LoopContext: {"index", "index0", "first", "last", "length"},
}


class TemplateRefused(Exception):
    """The template raised an error on this conversation."""


class _Generation(Extension):
    """A Jinja extension that accepts `{% generation %}` blocks and just prints their body.

    transformers builds its mask from these blocks. They are not needed for that here.
    """

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.Scope(body).set_lineno(line)


class PlainNamespace(Namespace):
    """A version of Jinja's `namespace` that has plain attributes, which are quicker to read."""

    __getattribute__ = object.__getattribute__

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self.__dict__.update(*args, **kwargs)

    def __setitem__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value

    def __repr__(self) -> str:
        return f"<Namespace {self.__dict__!r}>"


class Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, with shortcuts that give the same results for common reads and calls."""

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        self.filters["tojson"] = to_json

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if kind is PlainNamespace and attribute[0] != "_":
            value = obj.__dict__.get(attribute, self)  # if it is missing, `self` fails the test
            if type(value) in _PLAIN_TYPES:
                return value
        elif kind in _HARMLESS_ATTRIBUTES and attribute in _HARMLESS_ATTRIBUTES[kind]:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_method = type(function) is BuiltinMethodType
        if function is PlainNamespace or (
            is_method and function.__name__ in _HARMLESS_ATTRIBUTES.get(type(function.__self__), ())
        ):
            kwargs.pop("_loop_vars", None)
            kwargs.pop("_block_vars", None)
            return function(*args, **kwargs)
        return super().call(context, function, *args, **kwargs)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateRefused(message)


def to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Serialize a value for the `tojson` filter, as transformers does.

    Jinja's own filter escapes HTML and sorts keys, and no model was trained on such text.
    """
    options = (ensure_ascii, indent, separators, sort_keys)
    # The same tools come in chat after chat. `marshal` is several times as fast as `json`, and
    # gives a key that tells apart all that JSON does, such as 1, 1.0 and true.
    if type(value) is dict and ("function" in value or "parameters" in value):
        try:
            if len(key := marshal.dumps((value, options), 2)) < _LONGEST_KEY:
                return _remembered_json(key)
        except (ValueError, TypeError):
            pass  # it holds an object of some other class, which `json` is left to judge
    return _dump_json(value, *options)


def _dump_json(
    value: Any, ensure_ascii: bool, indent: Any, separators: Any, sort_keys: bool
) -> str:
    if indent is None and separators is None and not (ensure_ascii or sort_keys):
        return _usual_json(value)
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


@lru_cache(1024)
def _remembered_json(key: bytes) -> str:
    value, options = marshal.loads(key)
    return _dump_json(value, *options)


def run_template(compiled: jinja2.Template, variables: dict[str, Any]) -> str:
    """Return what a template prints. Any error inside it is raised as TemplateRefused."""
    context = Context(compiled.environment, variables, None, compiled.blocks)
    try:
        return "".join(compiled.root_render_func(context))
    except TemplateRefused:
        raise
    except Exception as error:  # a template can raise whatever Python can
        raise TemplateRefused(f"{type(error).__name__}: {error}") from None


class SandboxedTemplate:
    """A compiled chat template, with the variables that every rendering gets."""

    def __init__(self, source: str, variables: Mapping[str, Any], date: str) -> None:
        """Compile `source`. `date` stands for today, so a resumed build gives the same text."""
        sandbox = Sandbox()
        try:
            self._compiled = sandbox.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise TokenmillError(
                f"The chat template is not valid Jinja: line {error.lineno}: {error}"
            ) from None
        tree = sandbox.parse(source)
        self._keys = {node.attr for node in tree.find_all(jinja2.nodes.Getattr)}
        self._keys |= {
            n.value for n in tree.find_all(jinja2.nodes.Const) if isinstance(n.value, str)
        }
        self._names = {node.name for node in tree.find_all(jinja2.nodes.Name)}
        self._variables = {
            **sandbox.globals,
            "namespace": PlainNamespace,
            "raise_exception": _raise_exception,
            "strftime_now": datetime.fromisoformat(date).strftime,
            "documents": None,
            **variables,
        }

    def mentions(self, key: str) -> bool:
        """Return whether the template names `key`, and so could read it from a message."""
        return key in self._keys

    def reads_variable(self, name: str) -> bool:
        return name in self._names

    def render(
        self,
        messages: Sequence[Any],
        tools: Any = None,
        prompt: bool = False,
        more_variables: Mapping[str, Any] | None = None,
    ) -> str:
        """Return the rendering, which ends with the generation prompt if `prompt` is true.

        Any error inside the template is raised as TemplateRefused.
        """
        variables = self._variables | {
            "messages": messages,
            "tools": tools,
            "add_generation_prompt": prompt,
        }
        if more_variables:
            variables.update(more_variables)
        return run_template(self._compiled, variables)
