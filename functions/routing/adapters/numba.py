"""Functions that Numba compiles. Without a derivative one is a host call. With one, its Python source is followed.

Numba does not always mean by that source what Python does. Where that is known beforehand it is allowed for, and the
answer is then checked against that of the compiled code.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
import random
import re
import types
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.functions.routing.calls import Callee
from tracer.functions.routing.routing import ADAPTERS, read, route
from tracer.functions.routing.users_code import route_function
from tracer.functions.state.accesses import ANSWER, CELL, MISSING
from tracer.functions.state.hosts import Handover
from tracer.functions.state.libraries import package_of
from tracer.functions.state.names import names_in
from tracer.functions.state.scope import scopes
from tracer.handles.plain import call_on_values
from tracer.interop.naming import dotted_name
from tracer.interop.overrides import write
from tracer.ops.primitives.casts import asarray, item_op
from tracer.tensor import Tensor, is_scalar, peek
from tracer.values import trees


@dataclasses.dataclass
class _Following:
    """What is known while the source of one call from Python is followed, with that of the calls within it."""

    sources: dict[Any, types.FunctionType] = dataclasses.field(default_factory=dict)
    has_effects: bool = False
    """Whether it prints or draws, so that the compiled code cannot be run as well."""


_following: ContextVar[_Following | None] = ContextVar("following", default=None)


_CLASSES = {"prange": range, "List": list, "Dict": dict}


def _compilations(dispatcher: Any) -> tuple[Any, ...]:
    return tuple(getattr(dispatcher, "overloads", {}).values())


def _first_compilation(dispatcher: Any) -> Any:
    """`recompile` replaces it."""
    return next((x.fndesc.mangled_name for x in _compilations(dispatcher)), None)


def _frozen(dispatcher: Any) -> Iterator[tuple[str, Any]]:
    """The outer variables as they were when Numba compiled them in. Code from its cache on disk does not tell."""
    for compilation in _compilations(dispatcher)[-1:]:
        for block in getattr(compilation.type_annotation, "blocks", {}).values():
            for value in (vars(statement).get("value") for statement in block.body):
                if type(value).__name__ in ("Global", "FreeVar"):
                    yield value.name, value.value


def _in_pythons_terms(value: Any) -> Any:
    """What a name of Numba's own means in a function that it compiles."""
    if type(value) is types.ModuleType and package_of(value.__name__) == "numba":
        return _translated_module(value)
    if not _is_translated(value):
        return value
    return _CLASSES[value.__name__] if isinstance(value, type) else np.dtype(value.name).type


@functools.cache
def _translated_module(module: types.ModuleType) -> types.ModuleType:
    translated = types.ModuleType(module.__name__)
    vars(translated)["__getattr__"] = lambda name: _in_pythons_terms(getattr(module, name))
    return translated


def _is_translated(value: Any) -> bool:
    kind = value if isinstance(value, type) else type(value)
    names = _CLASSES if kind is value else ("Boolean", "Integer", "Float", "Complex")
    return kind.__name__ in names and package_of(kind.__module__) == "numba"


def _source_of(dispatcher: Any, following: _Following) -> types.FunctionType:
    """The Python function, with outer variables of its own, which no later assignment changes."""
    if dispatcher not in following.sources:
        function = read(dispatcher, "py_func")
        code, names = function.__code__, names_in(function.__code__).globals
        cells = dict(zip(code.co_freevars, (CELL.get(x, None) for x in function.__closure__ or ()), strict=True))
        outer = {name: function.__globals__.get(name, MISSING) for name in names} | cells
        # Numba's passes add names of their own, and put other callables in place of some.
        outer |= {name: x for name, x in _frozen(dispatcher) if name in outer and not callable(outer[name])}
        outer = {name: _in_pythons_terms(x) for name, x in outer.items() if x is not MISSING}
        closure = tuple(types.CellType(outer.get(name)) for name in cells)
        made = types.FunctionType(code, function.__globals__ | outer, None, function.__defaults__, closure)
        made.__kwdefaults__ = function.__kwdefaults__
        following.sources[dispatcher] = made
        following.has_effects |= "print" in names
    return following.sources[dispatcher]


def _draws(dispatcher: Any, args: tuple[Any, ...]) -> bool:
    """Whether it uses Numba's own random stream. A `Generator` that it is given is NumPy's."""
    names = names_in(dispatcher.py_func.__code__)
    named = [dispatcher.py_func.__globals__.get(name) for name in names.globals]
    streams = [getattr(x, "__self__", x) for x in named]
    if any(x is random or x is np.random or isinstance(x, random.Random | np.random.RandomState) for x in streams):
        return True
    return "random" in names.attributes and not any(isinstance(x, np.random.Generator) for x in args)


def _follow(compiled: Any, dispatcher: Any, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`run` makes the call, given the source."""
    if _draws(dispatcher, args):
        raise TracerError(
            f"`{dotted_name(compiled)}` draws from Numba's own random stream, which its Python source would not.",
            "Pass it a np.random.Generator or the numbers themselves, or draw in a compiled function of its own.",
        )
    if (following := _following.get()) is not None:
        return run(_source_of(dispatcher, following), *args, **kwargs)
    before = _real_copy(args, kwargs)
    token = _following.set(following := _Following())
    try:
        result = run(_source_of(dispatcher, following), *args, **kwargs)
    except TracerError:
        raise
    except Exception as error:
        if before is None or following.has_effects:
            raise
        compiled(*before[0], **before[1])  # if the fault is the arguments', this raises Numba's own error
        raise _differs(compiled) from error
    finally:
        _following.reset(token)
    if before is not None and not following.has_effects:
        _compare(compiled, _real_copy(result, args, kwargs), [compiled(*before[0], **before[1]), *before])
    scopes.get().read(dispatcher, ANSWER, _first_compilation, _first_compilation(dispatcher))
    return trees.map_leaves(_boxed, result) if compiled is dispatcher else result


def _boxed(leaf: Any) -> Any:
    """Numba returns Python's numbers, where the source gives NumPy's."""
    if type(leaf) is Tensor:
        return item_op(leaf) if is_scalar(leaf) and not leaf.weak else leaf
    return leaf.item() if isinstance(leaf, np.number | np.bool_) else leaf


def _real_copy(*values: Any) -> Any:
    """Their present values, if they have any and are only arrays, numbers and compiled functions."""
    scope = scopes.get()
    values = scope.memory.live(values)
    if not Handover(scope, None, [x for x in trees.leaves(values) if type(x) is Tensor]).has_values():
        return None
    leaves, structure = trees.flatten(values)
    if any(package_of(type(x).__module__) not in ("builtins", "numpy", "tracer") and not callable(x) for x in leaves):
        return None
    return structure.unflatten(x if callable(x) else copy.deepcopy(peek(x)) for x in leaves)


def _compare(compiled: Any, found: Any, expected: Any) -> None:
    """Refuse unless the result and the arguments are left as the compiled code leaves them."""

    def numbers(tree: Any) -> list[Any]:
        return [x for x in map(np.asarray, trees.leaves(tree)) if x.dtype.kind in "fciub"]

    if found is None:
        return
    found, expected = numbers(found), numbers(expected)
    rounding = max((np.finfo(x.dtype).eps for x in expected if x.dtype.kind in "fc"), default=0.0)
    tolerance = 10 * float(rounding) ** 0.5

    def agree(a: Any, b: Any) -> bool:
        scale = np.max(np.abs(b + 0.0), initial=0, where=np.isfinite(b))
        return a.shape == b.shape and np.allclose(a, b, tolerance, tolerance * scale + rounding, equal_nan=True)

    if len(found) != len(expected) or not all(map(agree, found, expected)):
        raise _differs(compiled)


def _differs(compiled: Any) -> TracerError:
    name = dotted_name(compiled)
    return TracerError(
        f"`{name}` gives another answer from its Python source than from Numba's code.",
        f"If a global that it reads has changed since Numba compiled it in, call {name}.recompile(). Otherwise "
        f"differentiate Numba's code by differences, with tracer.substitute({name}, tracer.numerical({name})).",
    )


def _called(source: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    return route(source)(*args, **kwargs)


def _fill(result: Any, kernel: Any, operands: list[Any]) -> None:
    for i in range(len(result)):
        result[i] = kernel(*[operand[i] for operand in operands])


def _elementwise(ufunc: Any, source: types.FunctionType, /, *args: Any, out: Any = None) -> Any:
    """The loop that `vectorize` puts around a kernel. It is routed, so that it rolls."""
    args, targets = args[: ufunc.nin], [*args[ufunc.nin :], *trees.leaves(out)]
    operands = np.broadcast_arrays(*map(asarray, args))
    dtype = ufunc(*(np.empty(0, x.dtype) for x in operands)).dtype
    result = route(np.empty)(operands[0].size, dtype)
    route_function(_fill)(result, source, [np.ravel(x) for x in operands])  # type: ignore[arg-type]
    if targets:
        write(targets[0], ..., result.reshape(operands[0].shape))
    return targets[0] if targets else result.reshape(operands[0].shape)[()]


def _fill_rows(kernel: Any, count: int, operands: list[Any]) -> None:
    for i in range(count):
        kernel(*[operand[i] for operand in operands])


def _by_cores(ufunc: Any, source: types.FunctionType, /, *args: Any) -> Any:
    """The loop that `guvectorize` puts around a kernel, which writes its results into its last arguments."""
    takes, gives = (
        [re.findall(r"\w+", x) for x in re.findall(r"\((.*?)\)", side)] for side in ufunc.signature.split("->")
    )
    inputs, targets = list(map(asarray, args[: len(takes)])), args[len(takes) :]
    outer = [x.shape[: x.ndim - len(core)] for x, core in zip(inputs, takes, strict=True)]
    cores = [x.shape[len(shape) :] for x, shape in zip(inputs, outer, strict=True)]
    shape = np.broadcast_shapes(*outer)
    count = math.prod(shape)
    # No rows cost nothing, and give the lengths and dtypes of the results.
    blanks = targets or trees.leaves(ufunc(*(np.empty((0, *c), x.dtype) for x, c in zip(inputs, cores, strict=True))))
    ends = [x.shape[x.ndim - len(core) :] for x, core in zip(blanks, gives, strict=True)]
    results = [route(np.zeros)((count, *(end or (1,))), x.dtype) for x, end in zip(blanks, ends, strict=True)]
    rows = [np.broadcast_to(x, (*shape, *c)).reshape(count, *c) for x, c in zip(inputs, cores, strict=True)]
    route_function(_fill_rows)(source, count, [*rows, *results])  # type: ignore[arg-type]
    results = [x.reshape((*shape, *end))[()] for x, end in zip(results, ends, strict=True)]
    for target, result in zip(targets, results, strict=False):
        write(target, ..., result)
    return tuple(targets or results) if len(gives) > 1 else (targets or results)[0]


def _call(host: Callee, dispatcher: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Within compiled code all is followed, so that its loops can roll, except for what draws."""
    assert host.follow is not None
    if (following := _following.get()) is not None:
        if not _draws(dispatcher, args):
            return host.follow()(*args, **kwargs)
        following.has_effects = True
    return host(*args, **kwargs)


def _adapt(function: Any) -> Any:
    if isinstance(function, type) and function.__name__ == "prange":
        return route(range)
    name, kind = f"`{dotted_name(function)}`", type(function).__name__
    host = Callee(function, lambda *args, **kwargs: call_on_values(function, args, kwargs, name))
    run: Callable[..., Any]
    if kind == "DUFunc":
        dispatcher, run = function._dispatcher, functools.partial(_elementwise, function)
    elif kind == "GUFunc":
        dispatcher, run = function.gufunc_builder.nb_func, functools.partial(_by_cores, function)
    elif kind == "CPUDispatcher":
        dispatcher, run = function, _called
    else:
        return host if kind == "method" else None  # one of a `jitclass` must not be given a tensor
    host.follow = lambda: functools.partial(_follow, function, dispatcher, run)
    return functools.partial(_call, host, dispatcher)


ADAPTERS["numba"] = _adapt
