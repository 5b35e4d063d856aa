"""A user's function, named on the command line or in a recipe as `file.py:function`."""

import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any

from tokenmill.errors import TokenmillError, did_you_mean


def load_function(spelling: str, option: str) -> Callable[[Any], Any]:
    """Runs the file, as Python would on importing it. Modules beside it can be imported."""
    import cloudpickle

    path, _, name = spelling.rpartition(":")
    path = os.path.expanduser(path)
    if not path.endswith(".py") or not name.isidentifier():
        raise TokenmillError(f"{option} takes file.py:function, not {spelling!r}.")
    if not os.path.isfile(path):
        raise TokenmillError(f"{option}: there is no file {path}.")
    stem = os.path.basename(path).removesuffix(".py").replace(".", "_")
    spec = importlib.util.spec_from_file_location(f"tokenmill_user_{stem}", path)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    cloudpickle.register_pickle_by_value(module)  # a worker elsewhere may not have the file
    if (folder := os.path.dirname(os.path.abspath(path))) not in sys.path:
        sys.path.append(folder)
    try:
        with open(path, "rb") as file:  # not from its bytecode, which can miss a quick edit
            exec(compile(file.read(), path, "exec"), vars(module))
    except Exception as error:
        raise TokenmillError(f"{option}: {path} raised {type(error).__name__}: {error}") from error
    function: Callable[[Any], Any] | None = getattr(module, name, None)
    if not callable(function):
        known = [key for key, value in vars(module).items() if callable(value)]
        raise TokenmillError(
            f"{option}: {path} has no function {name!r}. {did_you_mean(name, known)}"
        )
    return function
