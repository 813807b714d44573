"""The ops of special functions and activations. `scipy.special` is imported on use."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.engines.xla.lowering import LOWERINGS
from tracer.interop.lazy import LazyModule, jnp, lax
from tracer.op import Checked, Op
from tracer.ops.primitives.casts import known
from tracer.ops.primitives.elementwise import select, ufunc_op
from tracer.ops.primitives.families import LazyUfunc, elementwise
from tracer.spec import Array, shape_of

special = LazyModule("scipy.special")
_jax_special = LazyModule("jax.scipy.special")


def _special(name: str, lowering: Callable[..., Any] | None = None) -> Op:
    """Without a lowering that agrees with SciPy to rounding, XLA calls SciPy back."""

    def xla(*args: Array) -> Any:
        if lowering is None or any(x.dtype.kind == "c" for x in args):
            return NotImplemented
        return lowering(*(jnp.asarray(x, float) for x in args))  # SciPy too works in double precision

    return ufunc_op(f"scipy.special.{name}", xla=xla)


def _specials(names: str) -> list[Op]:
    return [_special(name) for name in names.split()]


def _behind(name: str) -> Op:
    """The op for the ufunc behind a function that only arranges its arguments."""
    ufunc = LazyUfunc(f"scipy.special._ufuncs._{name}")
    return elementwise(name, ufunc, ufunc=ufunc)


def _jax(name: str) -> Callable[..., Any]:
    return lambda *args: getattr(_jax_special, name)(*args)


def _where_positive(name: str) -> Callable[[Array], Checked]:
    """JAX's reflection formulas lose digits near the poles."""
    return lambda x: Checked(getattr(_jax_special, name)(x), x <= 0)


def _lower_erfcx(x: Array) -> Array:
    far = jnp.maximum(x, 12.0)
    tail = _horner(0.5 / (far * far), coefficients=ERFCX_TAIL) / (far * math.sqrt(math.pi))
    return jnp.where(x > 12, tail, jnp.exp(x * x) * lax.erfc(x))


def _lower_ndtr(x: Array) -> Array:
    return 0.5 * lax.erfc(-x * math.sqrt(0.5))


def _lower_log_ndtr(x: Array) -> Array:
    left = jnp.log(0.5 * _lower_erfcx(-x * math.sqrt(0.5))) - 0.5 * x * x
    return jnp.where(x < -1, left, jnp.log1p(-_lower_ndtr(-x)))


def _lower_logit(x: Array) -> Array:
    return jnp.where(abs(x - 0.5) < 0.2, jnp.log1p(2 * x - 1) - jnp.log1p(1 - 2 * x), jnp.log(x / (1 - x)))


def _times_log(log: str) -> Callable[[Array, Array], Array]:
    return lambda x, y: jnp.where((x == 0) & ~jnp.isnan(y), 0, x * getattr(jnp, log)(y))


def _lower_rel_entr(x: Array, y: Array) -> Checked:
    ratio = x / y
    value = x * jnp.where((ratio > 0.5) & (ratio < 2), jnp.log1p((x - y) / y), jnp.log(ratio))
    value = jnp.where((x == 0) & (y >= 0), 0, value)
    return Checked(value, ~jnp.isfinite(value) | (x < 0) | (y < 0))


def _lower_kl_div(x: Array, y: Array) -> Checked:
    value, failed = _lower_rel_entr(x, y)
    return Checked(value - x + y, failed | jnp.isinf(y))


ERFCX_TAIL = tuple(float(math.prod(range(-1, -2 * k, -2))) for k in range(14))
"""`erfcx(x) * x * sqrt(pi)` in powers of `1 / (2 * x**2)`, right to rounding from 12 up."""

erf = _special("erf", _jax("erf"))
erfc = _special("erfc", _jax("erfc"))
erfcx = _special("erfcx", _lower_erfcx)
erfinv = _special("erfinv")
erfcinv = _special("erfcinv", lambda x: _jax_special.ndtri(0.5 * x) * -math.sqrt(0.5))
ndtr = _special("ndtr", _lower_ndtr)
log_ndtr = _special("log_ndtr", _lower_log_ndtr)
ndtri = _special("ndtri", _jax("ndtri"))

gamma = _special("gamma", _where_positive("gamma"))
gammaln = _special("gammaln", _where_positive("gammaln"))
digamma = _special("digamma", _where_positive("digamma"))
betaln, betainc, binom, rgamma = _specials("betaln betainc binom rgamma")
_specials("loggamma gammasgn beta poch powm1 cosm1 zetac")
zeta, riemann_zeta = _behind("zeta"), _behind("riemann_zeta")

_specials("gammainc gammaincc gammaincinv gammainccinv betaincc betaincinv betainccinv")
_specials("chdtr chdtrc chdtri gdtr gdtrc gdtrix fdtr fdtrc fdtri stdtr stdtrit")
_specials("pdtr pdtrc pdtri bdtr bdtrc bdtri nbdtr nbdtrc nbdtri")
_specials("boxcox boxcox1p inv_boxcox inv_boxcox1p ndtri_exp owens_t")

expit = _special("expit", lambda x: 1 / (1 + jnp.exp(-x)))
_special("logit", _lower_logit)
_special("log_expit", lambda x: -jnp.logaddexp(0, -x))
exprel = _special("exprel", lambda x: Checked(jnp.where(x == 0, 1, jnp.expm1(x) / x), x == np.inf))
xlogy = _special("xlogy", _times_log("log"))
xlog1py = _special("xlog1py", _times_log("log1p"))
entr = _special("entr", lambda x: jnp.where(x < 0, -np.inf, -_times_log("log")(x, x)))
rel_entr = _special("rel_entr", _lower_rel_entr)
_special("kl_div", _lower_kl_div)

i0e, i1e = _special("i0e", _jax("i0e")), _special("i1e", _jax("i1e"))
i0, i1 = _special("i0", _jax("i0")), _special("i1", _jax("i1"))
j0, j1, y0, y1, k0, k1, k0e, k1e = _specials("j0 j1 y0 y1 k0 k1 k0e k1e")

_specials("jv jve yv yve iv ive kv kve yn kn hankel1 hankel1e hankel2 hankel2e struve modstruve")
ber, bei, ker, kei, berp, beip, kerp, keip = _specials("ber bei ker kei berp beip kerp keip")
SPHERICAL = {kind: (_behind(f"spherical_{kind}n"), _behind(f"spherical_{kind}n_d")) for kind in "jyik"}
"""Each kind of spherical Bessel function, and its derivative."""

ellipk, ellipe, elliprd, elliprf, elliprg = _specials("ellipk ellipe elliprd elliprf elliprg")
_specials("ellipkm1 ellipkinc ellipeinc elliprc elliprj agm")

wofz, expn, sindg, cosdg = _specials("wofz expn sindg cosdg")
_specials("dawsn erfi voigt_profile exp1 expi spence wrightomega huber pseudo_huber exp10 tandg cotdg")
lambertw = _behind("lambertw")
for _name in ("airy", "airye", "ellipj", "fresnel", "sici", "shichi"):
    ufunc_op(f"scipy.special.{_name}", xla=None, multiple=True)

hyp0f1, hyp1f1, hyp2f1, hyperu, lpmv = _specials("hyp0f1 hyp1f1 hyp2f1 hyperu lpmv")
eval_jacobi, eval_gegenbauer, eval_chebyu = _specials("eval_jacobi eval_gegenbauer eval_chebyu")
eval_genlaguerre, eval_hermite, eval_hermitenorm = _specials("eval_genlaguerre eval_hermite eval_hermitenorm")
eval_legendre = _special("eval_legendre")
_specials("eval_laguerre eval_chebyt eval_chebyc eval_chebys")
_specials("eval_sh_legendre eval_sh_chebyt eval_sh_chebyu eval_sh_jacobi")

sph_harm_y = elementwise("sph_harm_y", lambda *args: special.sph_harm_y(*args))
polygamma = elementwise("polygamma", lambda n, x: special.polygamma(n, x)[()])


def split_power(base: Array, exponent: Array, plus_one: bool = False) -> tuple[Array, Array]:
    """`base ** exponent`, or `(1 + base) ** exponent`, as a logarithm and a factor for its exponential.

    The factor is 1 except where the base vanishes, since no slope can be recovered from the logarithm of zero.
    """
    times_log = xlog1py if plus_one else xlogy
    edge = np.equal(base, -1 if plus_one else 0)
    if known(edge) is not None and not np.count_nonzero(known(edge)):
        return times_log(exponent, base), 1.0
    factor = select(edge, 1 + base if plus_one else base, 1) ** exponent
    return times_log(exponent, select(edge, 0 if plus_one else 1, base)), factor


def _horner(x: Array, *, coefficients: tuple[float, ...]) -> Array:
    total = 0.0 * x
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


power_series = elementwise("power_series", _horner, xla=_horner)
"""A polynomial with fixed coefficients, lowest first. It stands in for a formula where that cancels."""

sinc_op = elementwise("sinc", np.sinc, xla=lambda x: jnp.sinc(x) if x.dtype in (np.float32, float) else NotImplemented)
numpy_i0_op = elementwise(
    "numpy.i0", lambda x: np.i0(x)[()], xla=lambda x: jnp.i0(x) if x.dtype in (np.float32, float) else NotImplemented
)


def _sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


sigmoid_op = elementwise("sigmoid", _sigmoid, xla=lambda x: 1 / (1 + jnp.exp(-x)))
relu_op = elementwise("relu", lambda x: np.maximum(x, x.dtype.type(0)), xla=lambda x: jnp.maximum(x, x.dtype.type(0)))


def _by_element(function: Callable[[float], float], like: Op) -> Op:
    """The op for a function that NumPy lacks. Python computes it, so that SciPy is not needed."""
    each = np.vectorize(function, otypes=[float])

    def lower(x: Array) -> Any:
        result = LOWERINGS[like](x)
        if result is NotImplemented:
            return result
        value, failed = result if isinstance(result, Checked) else (result, False)
        return Checked(value, failed | jnp.isinf(value))

    name = f"math.{function.__name__}"
    return elementwise(name, lambda x: each(x) if shape_of(x) else np.float64(function(x)), xla=lower, raises=True)


MATH_SPECIALS = list(map(_by_element, (math.erf, math.erfc, math.gamma, math.lgamma), (erf, erfc, gamma, gammaln)))
