"""The ops of special functions and activations. `scipy.special` is imported on use."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.engines.xla.lowering import LOWERINGS
from tracer.interop.lazy import LazyModule, jnp
from tracer.op import Checked, Op
from tracer.ops.primitives.casts import known
from tracer.ops.primitives.elementwise import select, ufunc_op
from tracer.ops.primitives.families import LazyUfunc, elementwise
from tracer.ops.primitives.special_lowerings import horner, lowering_of
from tracer.spec import Array, shape_of

special = LazyModule("scipy.special")


def _special(name: str, **traits: Any) -> Op:
    return ufunc_op(f"scipy.special.{name}", xla=lowering_of(name), **traits)


def _specials(names: str) -> list[Op]:
    return [_special(name) for name in names.split()]


def _behind(name: str) -> Op:
    """The op for the ufunc behind a function that only arranges its arguments."""
    ufunc = LazyUfunc(f"scipy.special._ufuncs._{name}")
    return elementwise(name, ufunc, ufunc=ufunc, xla=lowering_of(name))


erf, erfc, erfcx, erfinv, erfcinv = _specials("erf erfc erfcx erfinv erfcinv")
ndtr, log_ndtr, ndtri = _specials("ndtr log_ndtr ndtri")

gamma, gammaln, digamma = _specials("gamma gammaln digamma")
betaln, betainc, binom, rgamma = _specials("betaln betainc binom rgamma")
_specials("loggamma gammasgn beta poch powm1 cosm1 zetac")
zeta, riemann_zeta = _behind("zeta"), _behind("riemann_zeta")

_specials("gammainc gammaincc gammaincinv gammainccinv betaincc betaincinv betainccinv")
_specials("chdtr chdtrc chdtri gdtr gdtrc gdtrix fdtr fdtrc fdtri stdtr stdtrit")
_specials("pdtr pdtrc pdtri bdtr bdtrc bdtri nbdtr nbdtrc nbdtri")
_specials("boxcox boxcox1p inv_boxcox inv_boxcox1p ndtri_exp owens_t")

expit, exprel, xlogy, xlog1py, entr, rel_entr = _specials("expit exprel xlogy xlog1py entr rel_entr")
_specials("logit log_expit kl_div")

i0, i1, i0e, i1e = _specials("i0 i1 i0e i1e")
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
    _special(_name, multiple=True)

hyp0f1, hyp1f1, hyp2f1, hyperu, lpmv = _specials("hyp0f1 hyp1f1 hyp2f1 hyperu lpmv")
eval_jacobi, eval_gegenbauer, eval_chebyu = _specials("eval_jacobi eval_gegenbauer eval_chebyu")
eval_genlaguerre, eval_hermite, eval_hermitenorm = _specials("eval_genlaguerre eval_hermite eval_hermitenorm")
eval_legendre = _special("eval_legendre")
_specials("eval_laguerre eval_chebyt eval_chebyc eval_chebys")
_specials("eval_sh_legendre eval_sh_chebyt eval_sh_chebyu eval_sh_jacobi")

sph_harm_y = elementwise("sph_harm_y", lambda *args: special.sph_harm_y(*args))
polygamma = elementwise("polygamma", lambda n, x: special.polygamma(n, x)[()], xla=lowering_of("polygamma"))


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


power_series = elementwise("power_series", horner, xla=horner)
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
