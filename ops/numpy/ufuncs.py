"""The traced forms of ufuncs, with the keywords that they all take: `out`, `where`, `dtype` and `casting`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tracer.interop.overrides import implements, store
from tracer.op import Op
from tracer.ops.primitives.casts import cast, operand, strong
from tracer.ops.primitives.elementwise import UFUNC_PATHS, call_ufunc, frexp_op, keep_op
from tracer.spec import PYTHON_TYPES, Array, shaped

F = TypeVar("F", bound=Callable[..., Any])


def implements_ufunc(path: str) -> Callable[[F], F]:
    """Register a function of operands as the traced form of the ufunc with this dotted name."""
    module, _, name = path.rpartition(".")

    def register(compute: F) -> F:
        @implements(path, view=True)
        def form(*args: Any, out: Any = None, where: Any = True, dtype: Any = None, casting: Any = "same_kind") -> Any:
            ufunc = getattr(sys.modules[module], name)
            inputs = [operand(x) for x in args[: ufunc.nin]]
            if dtype is not None or casting != "same_kind":
                inputs = _in_dtype(ufunc, inputs, dtype, casting)
            results = compute(*inputs)
            targets = args[ufunc.nin :] or (out if isinstance(out, tuple) else (out,) * ufunc.nout)
            stored = tuple(
                _deliver(result, target, where, casting)
                for result, target in zip(results if ufunc.nout > 1 else (results,), targets, strict=True)
            )
            return stored if ufunc.nout > 1 else stored[0]

        return compute

    return register


def _in_dtype(ufunc: np.ufunc, inputs: list[Array], dtype: Any, casting: Any) -> list[Array]:
    kinds = [PYTHON_TYPES[s.dtype.kind] if s.weak and s.dtype != bool else s.dtype for s in map(shaped, inputs)]
    signature: Any = (*[None] * ufunc.nin, *[None if dtype is None else np.dtype(dtype)] * ufunc.nout)
    loop = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), signature=signature, casting=casting)
    return list(map(cast, inputs, loop))


def _deliver(result: Array, target: Array, where: Any, casting: Any) -> Array:
    if where is not True:
        # Without `out`, NumPy leaves the other elements uninitialised, so zero is as right as anything.
        chosen = (
            result
            if target is None or not np.can_cast(result.dtype, target.dtype, casting)
            else cast(result, target.dtype)
        )
        result = np.where(where, chosen, result.dtype.type(0) if target is None else target)
    return result if target is None else store(result, target, casting)


def _calling(op: Op) -> Callable[..., Any]:
    return lambda *args: call_ufunc(op, args)


for _path, _op in UFUNC_PATHS.items():
    implements_ufunc(_path)(_calling(_op))


implements_ufunc("numpy.frexp")(frexp_op)


@implements_ufunc("numpy.divmod")
def _divmod(x: Array, y: Array) -> tuple[Array, Array]:
    return np.floor_divide(x, y), np.remainder(x, y)


@implements_ufunc("numpy.modf")
def _modf(x: Array) -> tuple[Array, Array]:
    x = cast(x, np.modf(np.ones(1, strong(x).dtype))[0].dtype)
    whole = np.trunc(x)
    finite = keep_op(x, ~np.isinf(x))
    return finite - np.trunc(finite), whole
