"""Factorisations, linear operators and the iterative solvers."""

from __future__ import annotations

import copy
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from tracer.context import active
from tracer.functions.routing.adapters.scipy.sparse.calls import Arguments, call, may_leave, on_host
from tracer.functions.routing.adapters.scipy.sparse.matrices import closed, mapped
from tracer.functions.routing.attributes import attribute
from tracer.functions.routing.routing import construct, route
from tracer.functions.routing.users_code import route_function
from tracer.functions.state.hosts import Handover, Kind
from tracer.functions.state.scope import scopes
from tracer.handles.plain import call_on_values
from tracer.interop.surrogates import Surrogate
from tracer.ops.primitives.krylov import iterate_on_values
from tracer.ops.primitives.sparse_factors import Settings, factors_of, sparse_linalg
from tracer.ops.scipy.sparse import Triplets, static
from tracer.ops.scipy.sparse_linalg import Factors, Operator, solve_factored
from tracer.tensor import detach, is_traced, peek, reveal
from tracer.values.strictness import lenient


@lenient
def solve(factors: Any, rhs: Any, trans: str = "N") -> Any:
    """`SuperLU.solve`. The bound method may outlive the trace, and then belongs to either kind of object."""
    scopes.get().pin(factors)  # neither kind ever changes
    given, is_ours = Arguments((rhs,), {}), type(factors) is Factorisation
    if given.has_traced or (is_ours and active.get()):
        return closed(solve_factored(factors._factors if is_ours else factors, given.args[0], trans))
    real = factors._real(peek) if is_ours else factors  # as in a host call, where nothing is traced
    return call_on_values(real.solve, (*given.args, trans), {}, "")


class Factorisation(Surrogate):
    """Stands for a `SuperLU` object, whose solves are traced in the matrix's entries too."""

    solve = solve

    def __init__(self, factors: Factors) -> None:
        self._factors, self.kind, self.shape = factors, sparse_linalg.SuperLU, (factors.size, factors.size)

    def recipe(self) -> tuple[Any, ...]:
        return _factorised, *self._factors.matrix, self._factors.size, self._factors.settings

    def _real(self, value_of: Callable[[Any], Any]) -> Any:
        entries, rows, columns = self._factors.matrix
        return factors_of(value_of(entries), rows, columns, self._factors.size, self._factors.settings)

    def __getattr__(self, name: str) -> Any:
        if name not in ("L", "U", "nnz", "perm_c", "perm_r"):
            raise AttributeError(f"'SuperLU' object has no attribute {name!r}")
        scopes.get().pin(self)
        return copy.deepcopy(getattr(self._real(lambda entries: reveal(entries, f"`SuperLU.{name}`")), name))


def _factorised(entries: Any, rows: Any, columns: Any, size: int, settings: Settings) -> Any:
    if is_traced(entries):
        return Factorisation(Factors(Triplets(entries, rows, columns), size, settings))
    return factors_of(detach(entries), rows, columns, size, settings)


def factorise(function: Any, form: Callable[..., Factors], /, *args: Any, **kwargs: Any) -> Any:
    """`splu`, `spilu` and `factorized`. A constant matrix is kept too, for right-hand sides that are traced."""
    if not active.get():
        return function(*args, **kwargs)
    made = Factorisation(Arguments(args, kwargs).given_to(form))
    return made.solve if function.__name__ == "factorized" else made


def is_operator(value: Any) -> bool:
    return "scipy.sparse.linalg" in sys.modules and issubclass(type(value), sparse_linalg.LinearOperator)


def followed(function: Any) -> Any:
    """The routed form of anything in the module of `LinearOperator`, which is plain Python around the user's own."""
    if isinstance(function, type):
        return functools.partial(construct, function)
    if type(function) is types.MethodType:
        return types.MethodType(route_function(function.__func__), function.__self__)  # type: ignore[arg-type]
    return lambda *args, **kwargs: route_function(function)(*args, **kwargs)


def iterate(function: Any, form: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """An iterative solver."""
    if not active.get():
        return function(*args, **kwargs)
    if kwargs.get("callback") is None and not any(map(is_operator, (*args, *kwargs.values()))):
        return call(function, form, *args, **kwargs)
    if may_leave(args, kwargs) or not Handover(scopes.get(), function, args, kwargs).stand_ins:
        return on_host(function, Kind.UNKNOWN)(*args, **kwargs)  # the user's code need not be traceable then
    if kwargs.get("callback") is not None:
        watch = functools.partial(on_host(iterate_on_values, Kind.UNKNOWN), callback=kwargs["callback"])
        form = functools.partial(form, watch=watch)
    x, info = Arguments(*mapped(_as_operator, (args, kwargs))).given_to(form)
    return closed(x), info


def _as_operator(value: Any) -> Any:
    if not is_operator(value):
        return value
    return Operator(route(attribute(value, "matvec")), static(attribute(value, "shape")), attribute(value, "dtype"))
