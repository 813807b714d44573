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


def many(names, *args, given=()):
    """A large row of SciPy's functions. Their first arguments may be `given`, and are then not differentiated."""
    functions = [getattr(special, name) for name in names.split()]
    dotted = " ".join(f"scipy.special.{name}" for name in names.split())
    sample(dotted, lambda *a: [f(*given, *a) for f in functions], *args, is_large=True)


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
each(cmath, "exp log log10 sqrt sin cos tan sinh cosh tanh phase polar isnan isinf isfinite", z[0], is_large=True)
each(cmath, "asin acos atan asinh acosh atanh", z[1], is_large=True)
each(cmath, "rect isclose log", q[0], u[0], is_large=True)

each(special, "erf erfc erfcx ndtr log_ndtr", x)
each(special, "erfinv erfcinv ndtri logit entr log1p expm1", u)
each(special, "gamma gammaln loggamma rgamma digamma psi factorial", p)
each(special, "expit log_expit exprel", x)
each(special, "beta betaln binom", p + 2, q)
each(special, "xlogy xlog1py rel_entr kl_div", p, q)
each(special, "i0 i1 i0e i1e j0 j1", x)
each(special, "y0 y1 k0 k1 k0e k1e", p)
each(special, "gammaincinv", q, u)

many("erf erfcx ndtr gamma loggamma digamma wofz dawsn erfi exp1 expi spence wrightomega airy sici lambertw", z)
many("gammainc gammaincc gammainccinv chdtr chdtrc chdtri stdtr stdtrit", q, u)
many("betainc betaincc betaincinv betainccinv gdtr gdtrc gdtrix fdtr fdtrc fdtri", p[0], q, u)
many("bdtr bdtrc bdtri nbdtr nbdtrc nbdtri", np.arange(3), np.int64(4), u)
many("pdtr pdtrc pdtri yn kn expn struve modstruve", np.arange(3), u)
many("boxcox boxcox1p inv_boxcox inv_boxcox1p owens_t poch powm1 huber pseudo_huber", q, u - 0.4)
many("zeta zetac cosm1 gammasgn exp10 exp2 cbrt sindg cosdg tandg cotdg ndtri_exp", -q)
many("zeta elliprc agm ive kv", 1 + q, u)
many("jv jve yv yve iv ive kv kve hankel1 hankel1e hankel2 hankel2e", np.int64(2), z)
many("spherical_jn spherical_yn spherical_in spherical_kn", np.arange(3), x[0])
many("ber bei ker kei berp beip kerp keip airye shichi fresnel ellipk ellipkm1 ellipe", u)
many("ellipkinc ellipeinc ellipj", x[0], u)
many("elliprf elliprg elliprd voigt_profile", q, u, p[0])
many("elliprj", q, given=(0, 1, 2))
many("sph_harm_y", x[0], u, given=(2, np.arange(-1, 2)))
many(
    "hyp0f1 legendre_p eval_legendre eval_laguerre eval_hermite eval_hermitenorm eval_sh_legendre",
    u,
    given=([1, 2, 3],),
)
many("eval_chebyt eval_chebyu eval_chebyc eval_chebys eval_sh_chebyt eval_sh_chebyu", u, given=([-3, 0, 3],))
many("hyp1f1 hyperu lpmv eval_gegenbauer eval_genlaguerre", u, given=([0, 1, 2], 2.5))
many("hyp2f1 eval_jacobi eval_sh_jacobi", u, given=([0, 1, 2], 2.5, 1.5))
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
each(
    np.emath, "sqrt log log2 log10 arcsin arccos arctanh", x, path="numpy.lib.scimath", fixed_sizes=False, is_large=True
)
each(np.emath, "logn power", x, q, path="numpy.lib.scimath", fixed_sizes=False, is_large=True)

sample("tracer.ops.relu", lambda a: [ops.relu(a), ops.sigmoid(a), ops.softplus(a), ops.gelu(a), ops.gelu(a, False)], x)
sample(
    "tracer.ops.softmax",
    lambda a, mask: [ops.softmax(a, where=mask), ops.log_softmax(a), ops.logsumexp(a, 0, where=mask)],
    x,
    booleans(2, 3) | [[True], [False]],
)
