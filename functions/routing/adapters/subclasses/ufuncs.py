"""Ufuncs and operators on instances, by NumPy's two protocols: `__array_ufunc__`, and else `__array_wrap__`."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.functions.routing.adapters.subclasses.instances import as_array, bared, call_method
from tracer.functions.routing.attributes import attribute
from tracer.functions.routing.routing import route
from tracer.handles.subclassed import class_of, is_subclassed, overrides_member

UFUNCS = {
    name: getattr(np, ufunc)
    for name, ufunc in (
        pair.split(":")
        for pair in """
        add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide mod:remainder pow:power matmul:matmul
        and:bitwise_and or:bitwise_or xor:bitwise_xor lshift:left_shift rshift:right_shift divmod:divmod
        lt:less le:less_equal gt:greater ge:greater_equal eq:equal ne:not_equal
        neg:negative pos:positive abs:absolute invert:invert
        """.split()
    )
}
"""By the name of each operator's method."""


def overriders(operands: Iterable[Any], protocol: str) -> list[Any]:
    """One operand of each class that has its own form of a protocol, in the order in which NumPy asks them."""
    found: list[Any] = []
    for operand in filter(is_subclassed, operands):
        kind = class_of(operand)
        if overrides_member(kind, protocol) and kind not in map(class_of, found):
            bases = (i for i, other in enumerate(found) if issubclass(kind, class_of(other)))
            found.insert(next(bases, len(found)), operand)
    return found


def call_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: Attrs) -> Any:
    inputs, kwargs = _normalised(ufunc, method, args, kwargs)
    asked = overriders((*inputs, *kwargs.get("out", ()), kwargs.get("where")), "__array_ufunc__")
    for operand in asked:
        if (result := call_method(operand, "__array_ufunc__", ufunc, method, *inputs, **kwargs)) is not NotImplemented:
            return result
    if asked:
        raise TypeError(f"operand type(s) all returned NotImplemented from __array_ufunc__({ufunc!r}, {method!r}, ...)")
    return _computed(ufunc, method, inputs, kwargs)


def inherited_ufunc(owner: Any, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
    """`ndarray.__array_ufunc__`."""
    if overriders((*inputs, *(kwargs.get("out") or ()), kwargs.get("where")), "__array_ufunc__"):
        return NotImplemented
    return _computed(ufunc, method, *_normalised(ufunc, method, inputs, kwargs))


_OPTIONS = {
    "reduce": (1, "axis dtype out keepdims initial where"),
    "accumulate": (1, "axis dtype out"),
    "reduceat": (2, "axis dtype out"),
}
"""For some methods: how many inputs they have, and the names of the arguments after those."""


def _normalised(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: Attrs) -> tuple[tuple[Any, ...], Attrs]:
    """The arguments as the protocol has them: only inputs by position, and `out` a tuple or absent."""
    count, names = _OPTIONS.get(method, (ufunc.nin if method == "__call__" else len(args), ""))
    rest = (
        {"out": tuple(args[count:])} if method == "__call__" else dict(zip(names.split(), args[count:], strict=False))
    )
    kwargs = {name: value for name, value in (rest | kwargs).items() if value is not np._NoValue}
    out = out if type(out := kwargs.pop("out", None)) is tuple else (out,)
    return tuple(args[:count]), kwargs | ({"out": out} if any(x is not None for x in out) else {})


def _computed(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: Attrs) -> Any:
    options, targets = bared(kwargs), kwargs.get("out", ())
    keeps_class = options.pop("subok", True)
    if len(targets) == 1:
        (options["out"],) = options["out"]
    results = route(ufunc if method == "__call__" else getattr(ufunc, method))(*bared(inputs), **options)
    if method == "at":
        return None
    leader = _leader(inputs if method in ("__call__", "outer") else inputs[:1]) if keeps_class else None
    wrapped = []
    for position, result in enumerate(results if ufunc.nout > 1 else (results,)):
        target = targets[position] if targets else None
        context = (ufunc, (*inputs, *targets), position) if method in ("__call__", "outer") else None
        if is_subclassed(target):
            result = call_method(target, "__array_wrap__", target, context, False)
        elif target is None and leader is not None:
            result = call_method(leader, "__array_wrap__", as_array(result), context, not np.shape(result))
        wrapped.append(result)
    return tuple(wrapped) if ufunc.nout > 1 else wrapped[0]


def _leader(inputs: Sequence[Any]) -> Any:
    """The input whose class the result takes: the first of the highest priority, unless an ndarray outranks it."""
    leader = max(filter(is_subclassed, inputs), key=_priority, default=None)
    has_bare = any(isinstance(x, np.ndarray) and not is_subclassed(x) for x in inputs)
    return None if leader is None or (has_bare and _priority(leader) < 0) else leader


def _priority(instance: Any) -> float:
    return attribute(instance, "__array_priority__")  # type: ignore[no-any-return]


def operate(owner: Any, name: str, /, *others: Any) -> Any:
    """The method of ndarray that is behind an operator."""
    name = name.strip("_")
    form = "" if name in UFUNCS else name[0]  # "r" if it is reflected, and "i" if it works in place
    ufunc, operands = UFUNCS[name.removeprefix(form)], (*others, owner) if form == "r" else (owner, *others)
    if form == "i":
        return call_ufunc(ufunc, "__call__", operands, {"out": owner})
    if others and not form and is_subclassed(owner) and _outranks(others[0], owner):
        return NotImplemented
    if ufunc in (np.equal, np.not_equal) and (others[0] is None or isinstance(others[0], str)):
        return route(getattr(operator, name))(*bared(operands))  # which has an answer where the ufunc has no loop
    return call_ufunc(ufunc, "__call__", operands, {})


def _outranks(other: Any, owner: Any) -> bool:
    """Whether an array's operator gives way to the reflected one of `other`."""
    if hasattr(kind := class_of(other), "__array_ufunc__"):
        return kind.__array_ufunc__ is None
    return bool(getattr(other, "__array_priority__", -np.inf) > _priority(owner))
