"""Which library calls do more than compute a result from their arguments."""

from __future__ import annotations

import builtins
import inspect
import sys
import types
from typing import Any, NamedTuple

from tracer.errors import Source
from tracer.functions.state.comparing import read_cell
from tracer.functions.state.libraries import is_users_class, is_users_function, is_users_module, module_of, package_of
from tracer.functions.state.names import Names
from tracer.functions.state.observing import observers


class Obstacle(NamedTuple):
    """Why a function cannot be replayed, in words that follow "because"."""

    cause: str
    source: Source | None


# A call into any other library is taken to have an effect.
PURE_PACKAGES = frozenset(
    """
    tracer numpy scipy pandas sklearn xarray sympy mpmath optree
    abc array bisect builtins cmath collections contextlib copy dataclasses decimal enum fractions functools heapq
    itertools json math numbers operator re statistics string struct textwrap types typing
    """.split()
)
_IMPURE_MODULES = ("scipy.io", "scipy.datasets", "scipy.stats._qmc", "pandas.io", "pandas.plotting", "tracer.storage")
_IMPURE_NAMES = frozenset(
    """
    print input open exec eval breakpoint globals id
    load loadtxt genfromtxt fromfile fromregex memmap save savetxt savez savez_compressed tofile dump
    seterr seterrcall set_printoptions to_csv to_json to_pickle to_parquet to_excel to_hdf now today
    """.split()
)
_DATA_PACKAGES = frozenset({"argparse", "pathlib", "jax", "jaxlib"})
_HARMLESS = frozenset({"catch_warnings", "simplefilter", "filterwarnings", "getLogger"})
_LOG_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40}


def is_pure_module(name: str) -> bool:
    return package_of(name).lstrip("_") in PURE_PACKAGES and not name.startswith(_IMPURE_MODULES)


def has_effect(function: Any) -> bool:
    """Whether a library callable reads or changes the world outside its arguments."""
    name, module = getattr(function, "__name__", ""), module_of(function)
    if module.startswith("numpy.random"):
        shared = sys.modules["numpy.random"].mtrand._rand
        return name == "seed" or getattr(function, "__self__", None) is shared
    if isinstance(function, type) and issubclass(function, BaseException):
        return False
    return name not in _HARMLESS and (name in _IMPURE_NAMES or not is_pure_module(module))


def is_silent(function: Any) -> bool:
    """Whether a function of `logging` does nothing at the present level. Running traces then watch that level."""
    logger, name = getattr(function, "__self__", sys.modules["logging"].root), getattr(function, "__name__", "")
    if name != "isEnabledFor" and (name not in _LOG_LEVELS or logger.isEnabledFor(_LOG_LEVELS[name])):
        return False
    for observer in observers.get():
        observer.on_assumption(_threshold, logger, "the level of a logger")
    return True


def _threshold(logger: Any) -> tuple[int, int, bool]:
    logger = getattr(logger, "logger", logger)  # behind an adapter
    return logger.getEffectiveLevel(), logger.manager.disable, logger.disabled


def makes_generator(function: Any) -> bool:
    """Whether a callable makes a random generator, which reads the system's entropy unless it is seeded."""
    is_factory = isinstance(function, type) or getattr(function, "__name__", "") == "default_rng"
    return is_factory and module_of(function).startswith("numpy.random")


def possible_effect(function: types.FunctionType, names: Names) -> str | None:
    """A name through which a function could have an effect. For code that is not routed, and so reports nothing."""
    used = {name: function.__globals__.get(name, vars(builtins).get(name)) for name in names.globals}
    used |= {name: read_cell(function, i) for i, name in enumerate(function.__code__.co_freevars)}
    used |= {name: sys.modules.get(name) for name in names.imports}
    suspects = [name for name, value in used.items() if _leads_outside(value)]
    return next(iter(suspects or sorted(names.attributes & (_IMPURE_NAMES - {"id", "input"} | {"random"}))), None)


def _leads_outside(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return value.__name__ == "numpy.random" or not (
            is_users_module(value.__name__) or is_pure_module(value.__name__)
        )
    if not callable(value):
        kind = type(value)
        return not (
            is_users_class(kind) or is_pure_module(kind.__module__) or package_of(kind.__module__) in _DATA_PACKAGES
        )
    function = inspect.unwrap(value)
    users = (
        is_users_function(function) if type(function) is types.FunctionType else is_users_module(module_of(function))
    )
    return not users and (has_effect(function) or makes_generator(function))


def random_state() -> Any:
    """The state of NumPy's global generator, which libraries draw from too."""
    module = sys.modules.get("numpy.random")
    if module is None:
        return None
    state = module.get_state(legacy=False)
    return repr({**state, "state": None}), [getattr(x, "tobytes", x.__repr__)() for x in state["state"].values()]
