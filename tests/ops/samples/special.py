import cmath
import math

import numpy as np
from scipy import special

from tests.ops.table import booleans, complexes, normal, positive, sample, uniform
from tracer import ops

x, p, q, u, z = 2 * normal(2, 3), positive(2, 3), positive(3, seed=1), uniform(0.1, 0.9, 3), complexes(3)


def each(module, names, *args, path=None, **options):
    """One row for several functions, whose results are each checked."""
    functions = [getattr(module, name) for name in names.split()]
    dotted = " ".join(f"{path or module.__name__}.{name}" for name in names.split())
    sample(dotted, lambda *a: [f(*a) for f in functions], *args, **options)


def given(names, *parameters):
    """For functions that have a derivative only in their last argument."""
    functions = [getattr(special, name) for name in names.split()]
    sample(
        " ".join(f"scipy.special.{name}" for name in names.split()), lambda a: [f(*parameters, a) for f in functions], u
    )


each(math, "exp exp2 expm1 log log2 log10 log1p sqrt cbrt fabs sin cos tan asin acos atan", u[0])
each(math, "sinh cosh tanh asinh atanh degrees radians erf erfc gamma lgamma modf frexp isnan isinf isfinite", u[1])
each(math, "pow fmod remainder atan2 copysign nextafter log hypot isclose", q[0], u[0])
sample(
    "math.fsum math.dist math.acosh math.ldexp",
    lambda a, b: [
        math.fsum(a),
        math.fsum(v * v for v in b),
        math.dist(a, b),
        math.acosh(1 + a[0]),
        math.ldexp(b[0], 3),
    ],
    q,
    u,
)
each(cmath, "exp log log10 sqrt sin cos tan sinh cosh tanh phase polar isnan isinf isfinite", z[0], order=1)
each(cmath, "asin acos atan asinh acosh atanh", z[1], order=1)
each(cmath, "rect isclose log", q[0], u[0], order=1)

each(special, "erf erfc erfcx ndtr log_ndtr", x)
each(special, "erfinv erfcinv ndtri logit entr log1p expm1", u)
each(special, "gamma gammaln loggamma rgamma digamma psi factorial", p)
each(special, "erf erfcx ndtr gamma loggamma digamma wofz dawsn erfi exp1 expi spence wrightomega airy sici", z)
each(special, "expit log_expit exprel", x)
each(special, "beta betaln binom", p + 2, q)
each(special, "xlogy xlog1py rel_entr kl_div", p, q)
each(special, "jv jve yv yve iv ive kv kve hankel1 hankel1e hankel2 hankel2e", np.int64(2), z)
each(special, "yn kn struve modstruve expn", np.arange(3), q)
each(special, "ive kv", u, q)
each(special, "spherical_jn spherical_yn spherical_in spherical_kn", np.arange(3), x[0])
each(special, "ber bei ker kei berp beip kerp keip airye shichi fresnel exp10 exp2 cbrt sindg cosdg tandg cotdg", q)
each(special, "ellipk ellipkm1 ellipe lambertw", u)
each(special, "ellipkinc ellipeinc ellipj", x[0], u)
each(special, "elliprc agm huber pseudo_huber", q, u)
each(special, "elliprf elliprg voigt_profile", q, u, q[::-1])
sample(
    "scipy.special.elliprd scipy.special.elliprj", lambda a: [special.elliprd(a, 1, 2), special.elliprj(0, 1, 2, a)], q
)
given("hyp0f1 eval_legendre eval_laguerre eval_hermite eval_hermitenorm eval_sh_legendre", np.arange(1, 4))
given("eval_chebyt eval_chebyu eval_chebyc eval_chebys eval_sh_chebyt eval_sh_chebyu", np.arange(-3, 4)[:, None])
given("hyp1f1 hyperu lpmv eval_gegenbauer eval_genlaguerre", np.arange(3), 2.5)
given("hyp2f1 eval_jacobi eval_sh_jacobi", np.arange(3), 2.5, 1.5)
each(special, "i0 i1 i0e i1e j0 j1", x)
each(special, "y0 y1 k0 k1 k0e k1e", p)
each(special, "gammainc gammaincc gammaincinv gammainccinv chdtr chdtrc chdtri stdtr stdtrit", p, u)
each(special, "betainc betaincc betaincinv betainccinv", p, q, u)
each(special, "gdtr gdtrc gdtrix fdtr fdtrc fdtri", q[0], q, u)
each(special, "pdtr pdtrc pdtri", np.arange(3), u)
each(special, "bdtr bdtrc bdtri nbdtr nbdtrc nbdtri", np.arange(3), np.int64(4), u)
each(special, "boxcox boxcox1p inv_boxcox inv_boxcox1p owens_t poch powm1", p, u - 0.4)
sample(
    "scipy.special.zeta scipy.special.zetac scipy.special.ndtri_exp scipy.special.cosm1 scipy.special.gammasgn",
    lambda a, b: [
        special.zeta(a),
        special.zeta(1 + b, q=b),
        special.zetac(a),
        special.ndtri_exp(-b),
        special.cosm1(a),
        special.gammasgn(a),
    ],
    x,
    q,
)
sample(
    "scipy.special.polygamma scipy.special.multigammaln",
    lambda a: [special.polygamma([0, 1, 2], a), special.multigammaln(a + 1, 3)],
    p,
)
sample(
    "scipy.special.logsumexp scipy.special.softmax scipy.special.log_softmax",
    lambda a, b: [
        special.logsumexp(a),
        special.logsumexp(a, 1, b - 1, keepdims=True, return_sign=True),
        special.softmax(a),
        special.log_softmax(a, axis=0),
    ],
    x,
    q,
)
each(np, "sinc i0", x)
each(np.emath, "sqrt log log2 log10 arcsin arccos arctanh", x, path="numpy.lib.scimath", fixed_sizes=False, order=1)
each(np.emath, "logn power", x, q, path="numpy.lib.scimath", fixed_sizes=False, order=1)

sample("tracer.ops.relu", lambda a: [ops.relu(a), ops.sigmoid(a), ops.softplus(a), ops.gelu(a), ops.gelu(a, False)], x)
sample(
    "tracer.ops.softmax",
    lambda a, mask: [ops.softmax(a, where=mask), ops.log_softmax(a), ops.logsumexp(a, 0, where=mask)],
    x,
    booleans(2, 3) | [[True], [False]],
)
