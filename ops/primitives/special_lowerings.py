"""The special functions that XLA computes itself: those with a formula that agrees with SciPy to rounding.

Many of JAX's own do not. These were measured against SciPy with JAX 0.10, and are left to the host:

- `gammainc` and `betainc`, and so the distribution functions, are off by 1e-9 and 1e-7 for parameters near 1e6.
- `hyp1f1`, `hyp2f1` and `owens_t` have no right digit in parts of their range, and `poch` overflows from 170 on.
- `fresnel` loses half its digits for large arguments, and `wofz` its last three.
- `exp1`, on which `expi` and `expn` build, takes a second to compile, and for some arrays did not return.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.lazy import LazyModule, jnp, lax
from tracer.op import Checked
from tracer.spec import Array

_jax = LazyModule("jax.scipy.special")

ERFCX_TAIL = tuple(float(math.prod(range(-1, -2 * k, -2))) for k in range(14))
"""`erfcx(x) * x * sqrt(pi)` in powers of `1 / (2 * x**2)`, right to rounding from 12 up."""

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
"""`x` times what Stirling's formula misses of `gammaln(x)`, in powers of `1 / x**2`, right to rounding from 10 up."""


def lowering_of(name: str) -> Callable[..., Any] | None:
    """The lowering of the function that `scipy.special` has under this name, if there is one."""

    def lower(*args: Array) -> Any:
        if any(x.dtype.kind == "c" for x in args):
            return NotImplemented
        return FORMULAS[name](*(jnp.asarray(x, float) for x in args))  # SciPy too works in double precision

    return lower if name in FORMULAS else None


def horner(x: Array, *, coefficients: tuple[float, ...]) -> Array:
    total = 0.0 * x
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def _from_jax(name: str) -> Callable[..., Any]:
    """Some are missing from the oldest releases of JAX that will do."""
    return lambda *args: getattr(_jax, name)(*args) if hasattr(_jax, name) else NotImplemented


def _erfcinv(x: Array) -> Array:
    return _jax.ndtri(0.5 * x) * -math.sqrt(0.5)


def _erfinv(x: Array) -> Array:
    """XLA's own loses six digits near 1."""
    return jnp.where(abs(x) < 0.5, lax.erf_inv(x), jnp.sign(x) * _erfcinv(1 - abs(x)))


def _erfi(x: Array) -> Any:
    if (dawson := FORMULAS["dawsn"](x)) is NotImplemented:
        return NotImplemented
    return jnp.where(abs(x) > 27, x * np.inf, jnp.exp(x * x) * dawson * (2 / math.sqrt(math.pi)))


def _erfcx(x: Array) -> Array:
    far = jnp.maximum(x, 12.0)
    tail = horner(0.5 / (far * far), coefficients=ERFCX_TAIL) / (far * math.sqrt(math.pi))
    return jnp.where(x > 12, tail, jnp.exp(x * x) * lax.erfc(x))


def _ndtr(x: Array) -> Array:
    return 0.5 * lax.erfc(-x * math.sqrt(0.5))


def _log_ndtr(x: Array) -> Array:
    left = jnp.log(0.5 * _erfcx(-x * math.sqrt(0.5))) - 0.5 * x * x
    return jnp.where(x < -1, left, jnp.log1p(-_ndtr(-x)))


def _logit(x: Array) -> Array:
    return jnp.where(abs(x - 0.5) < 0.2, jnp.log1p(2 * x - 1) - jnp.log1p(1 - 2 * x), jnp.log(x / (1 - x)))


def _times_log(log: str) -> Callable[[Array, Array], Array]:
    return lambda x, y: jnp.where((x == 0) & ~jnp.isnan(y), 0, x * getattr(jnp, log)(y))


def _rel_entr(x: Array, y: Array) -> Checked:
    ratio = x / y
    value = x * jnp.where((ratio > 0.5) & (ratio < 2), jnp.log1p((x - y) / y), jnp.log(ratio))
    value = jnp.where((x == 0) & (y >= 0), 0, value)
    return Checked(value, ~jnp.isfinite(value) | (x < 0) | (y < 0))


def _kl_div(x: Array, y: Array) -> Checked:
    value, failed = _rel_entr(x, y)
    return Checked(value - x + y, failed | jnp.isinf(y))


def _is_pole(x: Array) -> Array:
    return (x <= 0) & (x == jnp.floor(x))


def _sin_pi(x: Array) -> Array:
    """`sin(pi * x)`, with all its digits near the integers."""
    nearest = jnp.rint(x)
    return jnp.sin(np.pi * (x - nearest)) * (1 - 2 * (nearest % 2))


def _reflected(name: str, on_the_left: Callable[[Array, Array], Array]) -> Callable[[Array], Checked]:
    """JAX's function right of zero, where it is accurate. `on_the_left` takes `x` and the value at `1 - x`."""

    def lower(x: Array) -> Checked:
        value = getattr(_jax, name)(jnp.where(x < 0, 1 - x, x))
        return Checked(jnp.where(x < 0, on_the_left(x, value), value), _is_pole(x))

    return lower


_gamma = _reflected("gamma", lambda x, mirrored: np.pi / _sin_pi(x) / mirrored)
_gammaln = _reflected("gammaln", lambda x, mirrored: -jnp.log(abs(_sin_pi(x)) / np.pi) - mirrored)
_digamma = _reflected("digamma", lambda x, mirrored: mirrored - np.pi / jnp.tan(np.pi * (x - jnp.trunc(x))))


def _gammasgn(x: Array) -> Checked:
    sign = jnp.where(x < 0, 1 - 2 * (jnp.floor(x) % 2), jnp.copysign(1, x))
    return Checked(jnp.where(jnp.isnan(x) | (_is_pole(x) & (x < 0)), np.nan, sign), x < -(2.0**31))


def _betaln(a: Array, b: Array) -> Checked:
    """JAX's own has six digits. Stirling's formula keeps the two large logarithms from cancelling."""

    def missed(x: Array) -> Array:
        return horner(1 / (x * x), coefficients=_STIRLING) / x

    small, large, total = jnp.minimum(a, b), jnp.maximum(a, b), a + b
    far = small * (1 - jnp.log(total)) - (large - 0.5) * jnp.log1p(small / large) + (missed(large) - missed(total))
    value = lax.lgamma(small) + jnp.where(large < 10, lax.lgamma(large) - lax.lgamma(total), far)
    return Checked(value, ~((small > 0) & (total < 1e60)))


def _beta(a: Array, b: Array) -> Checked:
    logarithm, failed = _betaln(a, b)
    return Checked(jnp.exp(logarithm), failed)


def _zeta(s: Array, q: Array) -> Checked:
    value = _jax.zeta(s, q)
    return Checked(value, (s <= 1) | (q <= 0) | ~jnp.isfinite(value) | (value < 1e-290))  # its terms underflow first


def _polygamma(n: Array, x: Array) -> Checked:
    (first, at_pole), (series, failed) = _digamma(x), _zeta(n + 1, x)
    later = (2 * (n % 2) - 1) * _jax.gamma(n + 1) * series
    return Checked(jnp.where(n == 0, first, later), jnp.where(n == 0, at_pole, failed | (n % 1 != 0)))


def _log1p(x: Array) -> Array:
    """XLA's own loses two digits near -0.4, which an exponential would magnify."""
    return jnp.where(x < -0.25, jnp.log(1 + x), jnp.log1p(x))


def _is_minute(parameter: Array) -> Array:
    """SciPy has special cases for these."""
    return (parameter != 0) & (abs(parameter) < 1e-19)


def _box_cox(logarithm: Array, power: Array) -> Checked:
    product = power * logarithm
    value = jnp.where((power == 0) | (abs(product) < 1e-19), logarithm, jnp.expm1(product) / power)
    return Checked(value, (product > 709) | _is_minute(power))


def _inverse_box_cox(exp: str) -> Callable[[Array, Array], Checked]:
    def lower(y: Array, power: Array) -> Checked:
        product = power * y
        logarithm = jnp.where((power == 0) | (abs(product) < 1e-19), y, _log1p(product) / power)
        return Checked(getattr(jnp, exp)(logarithm), ((power != 0) & ~jnp.isfinite(product)) | _is_minute(power))

    return lower


def _huber(delta: Array, r: Array) -> Array:
    return jnp.where(delta < 0, np.inf, jnp.where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta)))


def _pseudo_huber(delta: Array, r: Array) -> Checked:
    value = delta * delta * jnp.expm1(0.5 * jnp.log1p(jnp.square(r / delta)))
    vanishes = (delta == 0) | (r == 0)
    underflows = (delta > 0) & ~vanishes & ~(value > 0)
    return Checked(jnp.where(delta < 0, np.inf, jnp.where(vanishes, 0, value)), underflows)


FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: _from_jax(name) for name in "erf erfc ndtri dawsn i0 i1 i0e i1e sici".split()},
    "erfcx": _erfcx,
    "erfi": _erfi,
    "erfinv": _erfinv,
    "erfcinv": _erfcinv,
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
    "gamma": _gamma,
    "gammaln": _gammaln,
    "digamma": _digamma,
    "gammasgn": _gammasgn,
    "rgamma": lambda x: Checked(jnp.where(_is_pole(x), 0, 1 / _gamma(x).value), x < -170),
    "loggamma": lambda x: jnp.where(x < 0, np.nan, lax.lgamma(x)),
    "beta": _beta,
    "betaln": _betaln,
    "zeta": _zeta,
    "polygamma": _polygamma,
    "spence": lambda x: Checked(_jax.spence(x), x > 1e300),
    "expit": lambda x: 1 / (1 + jnp.exp(-x)),
    "logit": _logit,
    "log_expit": lambda x: -jnp.logaddexp(0, -x),
    "exprel": lambda x: Checked(jnp.where(x == 0, 1, jnp.expm1(x) / x), x == np.inf),
    "exp10": lambda x: 10.0**x,
    "cosm1": lambda x: -2 * jnp.sin(0.5 * x) ** 2,
    "xlogy": _times_log("log"),
    "xlog1py": _times_log("log1p"),
    "entr": lambda x: jnp.where(x < 0, -np.inf, -_times_log("log")(x, x)),
    "rel_entr": _rel_entr,
    "kl_div": _kl_div,
    "huber": _huber,
    "pseudo_huber": _pseudo_huber,
    "boxcox": lambda x, power: _box_cox(jnp.log(x), power),
    "boxcox1p": lambda x, power: _box_cox(_log1p(x), power),
    "inv_boxcox": _inverse_box_cox("exp"),
    "inv_boxcox1p": _inverse_box_cox("expm1"),
}
"""On real arrays of doubles. Where a formula says that it has failed, as at a pole, SciPy gives the answer."""
