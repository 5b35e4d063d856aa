"""Run a template on stand-ins, and prove for which chats it would print the same around the words.

Each blank of a shape (`shapes.py`) is replaced by one private character, its mark. A template can
move marks about and join them to other text, and the same would happen to the real words. Every
operation that could look *into* a string is watched, and if a mark reaches it there are four cases:

    content | trim             gives a new blank, which is worked out for each chat
    tool | tojson              likewise
    '</think>' in content      is the same for any blank that lacks `</think>`, so that is required
    content | length           like all that is not listed here, raises Untraceable

So a chat that meets the requirements takes the same path through the template as the stand-ins did,
and its rendering is theirs with the blanks filled in. Testing a value for truth needs no watching,
as neither a mark nor a blank is empty.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial, wraps
from types import BuiltinMethodType
from typing import Any, TypeGuard

from jinja2 import Undefined, nodes
from jinja2.runtime import Context, Macro

from tokenmill.chat.sandbox import PlainNamespace, Sandbox, run_template, to_json
from tokenmill.chat.shapes import (
    MARK,
    Sealed,
    Shape,
    Untraceable,
    filled,
    mark_of,
    number_of,
    stand_ins,
)
from tokenmill.chat.trace import DerivedBlank, Trace

_WORDLESS_TYPES = (type(None), bool, int, float, range, Undefined)
_TESTS_OF_TYPE = {
    "boolean", "defined", "false", "float", "integer", "iterable", "mapping", "none", "number",
    "sequence", "string", "true", "undefined",
}  # fmt: skip
# These filters count or rearrange a collection. They see its items only through other filters,
# tests and lookups, which are watched.
_FILTERS_OF_COLLECTIONS = {
    "count", "first", "items", "last", "length", "list", "map", "reject", "rejectattr", "reverse",
    "select", "selectattr",
}  # fmt: skip
_STRIPS = {"strip", "lstrip", "rstrip"}
_SEARCHES = {"startswith", "endswith", "split", "rsplit", "replace"}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "in": lambda item, whole: item in whole,
    "notin": lambda item, whole: item not in whole,
}
# These nodes only pass values on, test them for truth, or call on the sandbox.
_HARMLESS_NODES = (
    nodes.And, nodes.BinExpr, nodes.Break, nodes.CondExpr, nodes.Const, nodes.Continue, nodes.Dict,
    nodes.FilterBlock, nodes.Getattr, nodes.If, nodes.Keyword, nodes.List, nodes.Macro, nodes.Name,
    nodes.NSRef, nodes.Operand, nodes.Scope, nodes.Slice, nodes.Template, nodes.TemplateData,
    nodes.Tuple, nodes.UnaryExpr,
)  # fmt: skip


class Tracer(Sandbox):
    """A sandbox for one template, which watches what the template does with marks."""

    intercepted_binops = frozenset(Sandbox.default_binop_table)

    def __init__(self, source: str, variables: Mapping[str, Any]) -> None:
        """Compile `source`. Raise Untraceable if it uses a part of Jinja that is not watched."""
        super().__init__()
        self._variables = variables
        self._trace = Trace(0)
        tests: dict[str, Any] = self.tests
        self.tests = {
            name: test if name in _TESTS_OF_TYPE else _watched(test, _on_no_marks)
            for name, test in tests.items()
        }
        self.filters = {
            name: _watched(function, partial(self._filter, name))
            for name, function in self.filters.items()
        }
        checks = (_any_word, _collection, _collections, _printable, _unmarked, self._compare)
        self.filters |= {check.__name__: check for check in checks}
        tree = self.parse(source)
        constants = [node.value for node in tree.find_all(nodes.Const)]
        if MARK.search(source) or any(map(_may_have_marks, constants)):
            raise Untraceable
        _unmarked([value for value in variables.values() if not callable(value)])
        self._compiled = self.from_string(_with_checks(tree).set_environment(self))

    def trace(self, shape: Shape, blanks: int, prompt: bool) -> Trace:
        """Trace a shape with this many blanks, or raise Untraceable or TemplateRefused."""
        messages, tools = stand_ins(shape)
        self._trace = trace = Trace(blanks)
        given = {"messages": messages, "tools": tools, "add_generation_prompt": prompt}
        trace.pieces = MARK.split(run_template(self._compiled, {**self._variables, **given}))
        trace.order = list(map(number_of, trace.pieces[1::2]))
        trace.absent = sorted(set(trace.absent))
        for index, message in enumerate(messages):
            if type(content := message.get("content")) is str and (mark := MARK.search(content)):
                trace.contents[index] = number_of(mark[0])
        return trace

    def getattr(self, obj: Any, attribute: str) -> Any:
        is_watched_method = type(obj) is str and (attribute in _STRIPS or attribute in _SEARCHES)
        return super().getattr(obj if is_watched_method else _collection(obj), attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return super().getitem(_collection(obj), _unmarked(argument))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "+" and type(left) is type(right) and type(left) in (str, list):
            return left + right
        return _on_no_marks(partial(super().call_binop, context), operator, left, right)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = partial(super().call, context, function)
        kwargs = {k: v for k, v in kwargs.items() if k not in ("_loop_vars", "_block_vars")}
        owner = function.__self__ if type(function) is BuiltinMethodType else None
        if isinstance(function, Macro) or (function is PlainNamespace and not args):
            return run(*args, **kwargs)
        if type(owner) is dict and function.__name__ in ("get", "items", "keys", "values"):
            _unmarked(args[:1])
            return run(*args, **kwargs)
        if type(owner) is str and MARK.search(owner):
            _unmarked(args)
            if function.__name__ in _STRIPS:
                return self._strip(owner, function.__name__, *args, **kwargs)
            if not args or (function.__name__.endswith("with") and len(args) > 1):  # a position
                raise Untraceable
            self._require_absent(args[0], owner)
            return run(*args, **_unmarked(kwargs))
        is_a_time = function is self._variables["strftime_now"]
        if function is self.globals["lipsum"] or (_may_have_marks(owner) and not is_a_time):
            raise Untraceable
        return _on_no_marks(run, *args, **kwargs)

    def _filter(
        self, name: str, run: Callable[..., Any], value: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        if name == "random":
            raise Untraceable
        if name in ("default", "d"):
            return run(value, *args, **kwargs)
        if not _may_have_marks(value):
            return _on_no_marks(run, value, *args, **kwargs)
        _unmarked([args, kwargs])
        if name == "tojson":
            to_json(value, *args, **kwargs)  # which raises for a generator, say
            dump: Callable[[Any], str]
            dump = (lambda real: to_json(real, *args, **kwargs)) if args or kwargs else to_json
            if type(value) is Sealed:
                return self._derive(DerivedBlank(dump, number_of(value["mark"]), is_of_object=True))
            return self._derive(DerivedBlank(lambda blanks: dump(filled(value, blanks)), None))
        if name == "trim" and type(value) is str:
            return self._strip(value, "strip", *args, **kwargs)
        if name == "join" and type(value) is list and len(args) < 2 and not kwargs:
            return run(list(map(_printable, value)), *args)
        if name in _FILTERS_OF_COLLECTIONS:
            _collection(value)
        elif name != "string" or type(value) is not str:
            raise Untraceable
        return run(value, *args, **kwargs)

    def _derive(self, derived: DerivedBlank) -> str:
        """Add a blank that is made from earlier ones, and return its mark."""
        self._trace.derived.append(derived)
        return mark_of(self._trace.blanks + len(self._trace.derived) - 1)

    def _strip(self, string: str, method: str, characters: str | None = None, /) -> str:
        """Strip whitespace, which may go on into a blank at either end, but never through it."""
        if characters is not None and characters.strip():
            raise Untraceable

        def stripped(mark: str, how: str) -> str:
            return self._derive(
                DerivedBlank(operator.methodcaller(how, characters), number_of(mark))
            )

        rest: str = getattr(string, method)(characters)
        if len(rest) == 1:
            return stripped(rest, method)
        if method != "rstrip" and MARK.match(rest[0]):
            rest = stripped(rest[0], "lstrip") + rest[1:]
        if method != "lstrip" and MARK.match(rest[-1]):
            rest = rest[:-1] + stripped(rest[-1], "rstrip")
        return rest

    def _compare(self, left: Any, name: str, right: Any) -> Any:
        if name in ("eq", "ne"):
            if not (_cannot_equal_words(left) or _cannot_equal_words(right)):
                _unmarked([left, right])
        elif type(right) is str and MARK.search(right):
            self._require_absent(_unmarked(left), right)
        else:
            _unmarked([left] if type(right) is dict else [left, right])  # no key has a mark
        return _COMPARISONS[name](left, right)

    def _require_absent(self, sought: Any, string: str) -> None:
        """Make sure that no match of `sought` in `string` could overlap a blank.

        A match inside a blank is ruled out for each chat. One across a blank's edge would include
        the character next to it, and is ruled out here.
        """
        if type(sought) is not str or not sought:
            raise Untraceable
        for mark in MARK.finditer(string):
            at = mark.start()
            before, after = string[max(at - 1, 0) : at], string[at + 1 : at + 2]
            may_cross = (before and before in sought[:-1]) or (after and after in sought[1:])
            if may_cross or MARK.match(after):
                raise Untraceable
            self._trace.absent.append((number_of(mark[0]), sought))


def _may_have_marks(value: Any) -> bool:
    """Tell whether a value may hold a mark, as any does whose inside cannot be seen."""
    if isinstance(value, str):
        return MARK.search(value) is not None
    if isinstance(value, dict):
        return any(map(_may_have_marks, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_may_have_marks, value))
    return not isinstance(value, _WORDLESS_TYPES)


def _unmarked(value: Any) -> Any:
    if _may_have_marks(value):
        raise Untraceable
    return value


def _collection(value: Any) -> Any:
    """Return a value that is about to be indexed or looped over, unless that would show a blank."""
    return _unmarked(value) if isinstance(value, str | Sealed) else value


def _collections(values: Iterable[Any]) -> Iterator[Any]:
    return map(_collection, values)


def _printable(value: Any) -> Any:
    """Return a value that is about to be printed, unless a blank would be escaped by `repr`."""
    return value if type(value) is str else _unmarked(value)


def _any_word(value: Any) -> Any:
    """Return a value whose length compares with 0 as this one's does, whatever its blanks are."""
    return "word" if type(value) is str and MARK.search(value) else value


def _cannot_equal_words(value: Any) -> bool:
    """Tell whether a value differs from all that has a blank in it, whatever the blank is."""
    if isinstance(value, str):
        return not value.strip()
    return isinstance(value, _WORDLESS_TYPES) or (isinstance(value, list | dict) and not value)


def _on_no_marks(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run an operation that nothing is known about. It may neither take a mark nor make one."""
    _unmarked([args, kwargs])
    result = run(*args, **kwargs)
    return _unmarked(result) if isinstance(result, str) else result


def _watched(function: Callable[..., Any], watcher: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a filter or test, so that `watcher` is called with it and the template's arguments."""
    own = int(hasattr(function, "jinja_pass_arg"))  # Jinja puts its context before the others

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return watcher(partial(function, *args[:own]), *args[own:], **kwargs)

    return wrapper


def _checked(node: Any, check: str, *args: Any) -> nodes.Filter:
    return nodes.Filter(node, check, list(args), [], None, None, lineno=node.lineno)


def _with_checks(node: Any) -> Any:
    """Rewrite a template's tree, with a check wherever Jinja would bypass the sandbox."""
    for name, child in node.iter_fields():
        if isinstance(child, nodes.Node):
            setattr(node, name, _with_checks(child))
        elif isinstance(child, list) and not isinstance(node, nodes.Const):
            setattr(node, name, list(map(_with_checks, child)))
    if isinstance(node, nodes.Output | nodes.Concat):
        literals = (nodes.Const, nodes.TemplateData)
        node.nodes = [n if type(n) in literals else _checked(n, "_printable") for n in node.nodes]
    elif isinstance(node, nodes.Compare):
        first, *others = node.ops
        if _is_length(node.expr) and first.expr == nodes.Const(0):
            node.expr.node = _checked(node.expr.node, "_any_word")
        if first.op in _COMPARISONS and not others:
            return _checked(node.expr, "_compare", nodes.Const(first.op), first.expr)
        node.expr = _checked(node.expr, "_unmarked")
        for operand in node.ops:
            operand.expr = _checked(operand.expr, "_unmarked")
    elif isinstance(node, nodes.Getitem):
        if isinstance(node.arg, nodes.Slice):
            node.node = _checked(node.node, "_collection")
    elif isinstance(node, nodes.Pair):
        node.key = _checked(node.key, "_unmarked")
    elif isinstance(node, nodes.For) and not node.recursive:
        node.iter = _checked(node.iter, "_collection")
        if _unpacks(node.target):
            node.iter = _checked(node.iter, "_collections")
    elif isinstance(node, nodes.Assign):
        if _unpacks(node.target):
            node.node = _checked(node.node, "_collection")
    elif isinstance(node, nodes.AssignBlock):
        if _unpacks(node.target):
            raise Untraceable
    elif isinstance(node, nodes.Call | nodes.Filter | nodes.Test):
        if node.dyn_args or node.dyn_kwargs:
            raise Untraceable
    elif not isinstance(node, _HARMLESS_NODES):
        raise Untraceable
    return node


def _is_length(node: nodes.Node) -> TypeGuard[nodes.Filter]:
    return isinstance(node, nodes.Filter) and node.name == "length" and node.node is not None


def _unpacks(target: nodes.Node) -> bool:
    """Tell whether a target is like `a, b`. Raise Untraceable if it is like `a, (b, c)`."""
    if target.find(nodes.Tuple):
        raise Untraceable
    return isinstance(target, nodes.Tuple)
