"""Following the private formulas of a family of distributions, such as `_logpdf` and `_cdf`."""

from __future__ import annotations

import functools
import math
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.functions.routing.attributes import attribute
from tracer.functions.routing.routing import read, route
from tracer.functions.routing.users_code import route_function
from tracer.functions.state.names import nested_code
from tracer.functions.state.purity import has_form
from tracer.handles.plain import adopt
from tracer.ops.primitives.casts import asarray, cast, known, operand, stop_gradient_op
from tracer.ops.primitives.distributions import FORMULAS, MOST_INPUTS, distribution_op, shapes_among, stats
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.shapes import broadcast, reshape
from tracer.ops.scipy.distributions import REPLACEMENTS, held
from tracer.spec import Array, broadcast_shapes, shape_of
from tracer.tensor import detach, is_traced, peek

# A formula that mentions one of these runs compiled code, integrates or searches.
_OPAQUE_NAMES = frozenset(
    """scu _stats integrate optimize vectorize frompyfunc kolmogn kolmognp kolmogni
    _cdfvec _ppfvec generic_moment _expect _integrate_pdf""".split()
)
# These pick elements by a mask or one at a time, so their sizes would depend on the data.
_OPAQUE_FORMULAS = frozenset(
    """betaprime_gen._ppf truncnorm_gen._ppf truncnorm_gen._isf pearson3_gen._ppf kappa3_gen._sf
    hypergeom_gen._logcdf hypergeom_gen._logsf rv_sample._cdf rv_sample._ppf""".split()
)


def is_discrete(family: Any) -> bool:
    return isinstance(family, stats.rv_discrete)


def scipys_name(family: Any) -> str | None:
    """The name of the member of `scipy.stats` that `family` is, or is a copy of, as in a frozen distribution."""
    if not type(family).__module__.startswith("scipy."):
        return None
    original = getattr(stats, name := str(read(family, "name")), None)
    is_copy = type(original) is type(family) and all(read(family, end) == getattr(original, end) for end in "ab")
    return name if is_copy else None


def choose(condition: Array, x: Array, y: Array) -> Array:
    """`select`, which leaves nothing in the trace if the condition is a constant that always holds."""
    if always(condition):
        return broadcast(x, broadcast_shapes(shape_of(x), shape_of(condition)))
    return select(condition, x, y)


def always(condition: Array) -> bool:
    return (value := known(condition)) is not None and bool(np.all(value))


def own_handle(x: Array) -> Array:
    """The same value, in a form that may be written into."""
    return detach(x) if is_traced(x) else adopt(np.array(detach(x)))


def call(family: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    return route(attribute(family, name))(*args, **kwargs)


def evaluate(family: Any, name: str, x: Array, *shapes: Array) -> Array:
    """A formula at points inside the support. SciPy passes flat arrays of one length, which a user's may count on."""
    shape = broadcast_shapes(*map(shape_of, (x, *shapes)))
    x = own_handle(broadcast(x, shape or (1,)))
    if scipys_name(family) is None:
        x, *shapes = (np.ravel(broadcast(part, x.shape)) for part in (x, *shapes))  # type: ignore[assignment]
    return reshape(broadcast(cast(asarray(call(family, name, x, *shapes)), float), x.shape), shape)


def support(family: Any, *shapes: Array) -> tuple[Array, Array]:
    low, high = map(asarray, call(family, "_get_support", *shapes))
    return low, high


def inner_point(family: Any, low: Array, high: Array) -> Array:
    """A point at which any formula can be evaluated, to stand in for those outside the support."""
    low, high = held(low), held(high)
    if is_discrete(family):
        return select(np.isinf(low), np.minimum(high - 1, 0), low)
    return select(np.isinf(high), np.maximum(low + 1.0, 0), select(np.isinf(low), high - 1.0, (low + high) / 2))


# SciPy's helpers, with masks in place of subsets


def _apply_where(cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None) -> Array:
    cond, args = asarray(cond), tuple(map(asarray, args if isinstance(args, tuple) else (args,)))
    shape = broadcast_shapes(cond.shape, *map(shape_of, args))
    if always(cond):
        result = route(f1)(*args)
    else:
        result = operand(fill_value) if f2 is None else route(f2)(*args)
        if not always(~cond):
            result = select(cond, operand(route(f1)(*args)), operand(result))
    return own_handle(broadcast(asarray(result), shape))


def _lazyselect(condlist: Any, choicelist: Any, arrays: Any, default: Any = 0) -> Array:
    shape, result = broadcast_shapes(*map(np.shape, arrays)), np.float64(default)
    arrays = tuple(map(np.atleast_1d, arrays))
    for cond, choice in zip(condlist, choicelist, strict=True):
        result = _apply_where(cond, arrays, choice, fill_value=result)
    return reshape(result, shape)


def _promote(*args: Any, broadcast: bool = False, force_floating: bool = False, xp: Any = None) -> Any:
    given = [operand(x) for x in args if x is not None]
    arrays = [cast(asarray(x), np.result_type(*given, *[0.0] * force_floating)) for x in given]
    promoted = iter(np.broadcast_arrays(*arrays) if broadcast else arrays)
    results = tuple(None if x is None else next(promoted) for x in args)
    return results[0] if len(results) == 1 else results


def _log_tail(near: str, far: str, family: Any, x: Array, *shapes: Array) -> Array:
    """SciPy compares `x` with the median to choose, which may take a search."""
    area = call(family, near, x, *shapes)
    return select(held(area) < 0.5, np.log(area), np.log1p(-call(family, far, x, *shapes)))


def _log_of_rest(logarithm: Array) -> Array:
    return select(held(logarithm) < -math.log(2), np.log1p(-np.exp(logarithm)), np.log(-np.expm1(logarithm)))


def _running_total(family: Any, k: Array, *shapes: Array) -> Array:
    """A discrete CDF, from one table of probabilities for each set of shapes."""
    low, high = support(family, *shapes)
    steps = stop_gradient_op(np.floor(k) - low)
    steps = select(steps >= 0, steps, 0)  # a NaN has no place in the table
    if known(steps) is not None:
        length = int(np.max(known(steps), initial=0)) + 1
    elif always(high - low < 1024):
        length = int(np.max(known(high - low))) + 1
    else:  # a power of two, so that the trace seldom has to change with the data
        length = 2 ** int(np.ceil(np.log2(np.max(steps, initial=63) + 1.0)))
    low, high, *shapes = (x[..., None] for x in map(asarray, (low, high, *shapes)))  # type: ignore[assignment]
    counts = stop_gradient_op(np.minimum(low + np.arange(float(length)), high))
    table = np.cumsum(evaluate(family, "_pmf", counts, *shapes), axis=-1)
    starts = np.arange(math.prod(table.shape[:-1])).reshape(table.shape[:-1]) * length
    return np.take(table, starts + cast(np.minimum(steps, length - 1), np.intp))


_HELPERS: dict[str, Callable[..., Any]] = {
    "apply_where": _apply_where,
    "_lazyselect": _lazyselect,
    "xp_promote": _promote,
}
_GENERIC: dict[str, Callable[..., Any]] = {
    "rv_continuous._logcdf": functools.partial(_log_tail, "_cdf", "_sf"),
    "rv_continuous._logsf": functools.partial(_log_tail, "_sf", "_cdf"),
    "nbinom_gen._logcdf": functools.partial(_log_tail, "_cdf", "_sf"),
    "dpareto_lognorm_gen._logsf": lambda family, *args: _log_of_rest(call(family, "_logcdf", *args)),
    "rv_discrete._cdf": _running_total,
    "poisson_binom_gen._cdf": _running_total,
}


# What cannot be followed


@functools.cache
def is_opaque(function: types.FunctionType) -> bool:
    """Whether one of SciPy's formulas has to be computed by SciPy."""
    if function.__name__ not in FORMULAS or function.__qualname__ in REPLACEMENTS | _GENERIC:
        return False
    names = {name for code in nested_code(function.__code__) for name in code.co_names}
    specials = map(vars(sys.modules["scipy.special"]).get, names - vars(np).keys())
    ufuncs = (x for x in specials if type(x) is np.ufunc)
    return function.__qualname__ in _OPAQUE_FORMULAS or bool(names & _OPAQUE_NAMES) or not all(map(has_form, ufuncs))


def _by_scipy(formula: str, family: Any, *args: Any) -> Array:
    arrays, name = list(map(asarray, args)), scipys_name(family)
    if len(arrays) > MOST_INPUTS:
        raise TracerError(
            f"`{family.name}` has too many parameters for SciPy's `{formula}` to be traced.",
            "Wrap the call in tracer.numerical.",
        )
    if name is None and type(family).__name__ == "rv_sample":
        return _from_table(formula.partition(".")[2], family, *arrays)
    if name is None:
        _refuse_hidden_inputs(family, formula, shapes_among(arrays, formula))
    if not arrays:  # the entropy of a family without shapes
        return asarray(family.vecentropy())
    if is_discrete(family) and not formula.endswith("_entropy"):  # counts and their quantiles move in steps
        flat = len(arrays) if formula.endswith(("_ppf", "_isf")) else 1
        arrays[:flat] = map(stop_gradient_op, arrays[:flat])
    return distribution_op(*arrays, family=name or family, formula=formula)


def _from_table(name: str, family: Any, x: Array) -> Array:
    """The formulas of `rv_discrete(values=...)`, whose places and probabilities may be traced."""
    places, masses, totals = (asarray(read(family, part)) for part in ("xk", "pk", "qvals"))
    if name == "_munp":
        return np.sum(places ** x[..., None] * masses, -1)
    if name == "_cdf":
        return np.take(totals, np.argmax(places > x[..., None], -1) - 1)
    return np.take(places, np.argmax(totals >= x[..., None], -1))


def _refuse_hidden_inputs(family: Any, formula: str, shapes: Sequence[Array]) -> None:
    """SciPy will call the user's formulas unseen. One call that is seen finds what else they read, and guards it."""
    examples = [np.ravel(x)[0] if (x := peek(shape)) is not None and np.size(x) else np.float64(1) for shape in shapes]
    point = inner_point(family, *support(family, *examples))[()]
    names = ("_pmf" if is_discrete(family) else "_pdf", "_cdf")
    own = [name for name in names if not getattr(type(family), name).__module__.startswith("scipy.")]
    if is_traced(point) or any(is_traced(call(family, name, point, *examples)) for name in own):
        raise TracerError(
            f"`{type(family).__name__}` reads a traced value that is not one of its shape parameters, "
            f"and SciPy finds its `{formula.partition('._')[2]}` numerically.",
            "Make that value a shape parameter, or give the class a formula for this method.",
        )


def followed(function: types.FunctionType) -> Callable[..., Any]:
    """What to call in place of one of the private functions or methods of SciPy's families."""
    name = function.__qualname__
    if (replacement := REPLACEMENTS.get(name)) is not None:
        skipped = name.count(".")  # the family
        return lambda *args: replacement(*args[:skipped], *map(asarray, args[skipped:]))
    if name in _GENERIC:
        return _GENERIC[name]
    if is_opaque(function):
        return functools.partial(_by_scipy, name)
    return lambda *args, **kwargs: route_function(function)(*args, **kwargs)


def helper(function: types.FunctionType) -> Callable[..., Any] | None:
    """The stand-in for a helper from elsewhere in SciPy."""
    return _HELPERS.get(function.__name__)
