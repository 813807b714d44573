"""The functions of `scipy.special` that are not one op."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.activations import log_softmax, logsumexp, softmax
from tracer.ops.numpy.ufuncs import implements_ufunc
from tracer.ops.primitives.casts import asarray, cast, operand
from tracer.ops.primitives.elementwise import call_ufunc, select
from tracer.ops.primitives.shapes import reshape
from tracer.ops.primitives.special import digamma, gamma, gammaln, polygamma, riemann_zeta, special, zeta
from tracer.ops.primitives.validity import insist
from tracer.spec import Array, shape_of, shaped

implements_ufunc("scipy.special.psi")(digamma)
implements("scipy.special.polygamma")(lambda n, x: polygamma(asarray(n), asarray(x)))


@implements("scipy.special.zeta")
def _zeta(x: Any, q: Any = None) -> Array:
    return call_ufunc(riemann_zeta, [operand(x)]) if q is None else call_ufunc(zeta, [operand(x), operand(q)])


def _as_in_numpy(name: str) -> Callable[[Array], Array]:
    return lambda x: getattr(np, name)(cast(x, getattr(special, name).resolve_dtypes((shaped(x).dtype, None))[0]))


for _name in ("log1p", "expm1"):
    implements_ufunc(f"scipy.special.{_name}")(_as_in_numpy(_name))


@implements("scipy.special.factorial")
def _factorial(n: Any) -> Array:
    x = asarray(n)
    x = cast(x, special.factorial(np.ones(x.ndim * (1,), x.dtype)).dtype)
    return select(x < 0, 0, gamma(np.maximum(x, -0.5) + 1))[()]


@implements("scipy.special.multigammaln")
def _multigammaln(a: Any, d: Any) -> Array:
    x = asarray(a)
    if shape_of(d) or d != math.floor(d):
        raise ValueError("d should be a positive integer (dimension)")
    insist(~(x <= 0.5 * (d - 1)), f"condition a > 0.5 * (d-1) ({0.5 * (d - 1)}) not met")
    shifted = x[..., None] - cast(np.arange(d) / 2, np.result_type(x.dtype, 1.0))
    return d * (d - 1) * 0.25 * np.log(np.pi) + np.sum(gammaln(shifted), axis=-1)


@implements("scipy.special.logsumexp")
def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    a = operand(a)
    if keepdims and not np.ndim(a):  # SciPy makes a vector of a scalar
        a = reshape(asarray(a), (1,))
    return logsumexp(a, axis, b, keepdims, return_sign)


def _as_exponent(x: Any) -> Array:
    x = asarray(x)
    return cast(x, np.promote_types(x.dtype, np.float16))


implements("scipy.special.softmax")(lambda x, axis=None: softmax(_as_exponent(x), axis))
implements("scipy.special.log_softmax")(lambda x, axis=None: log_softmax(_as_exponent(x), axis))
