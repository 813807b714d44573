"""Special functions and decompositions stay on the device, and give what NumPy and SciPy give."""

import jax
import numpy as np
import pytest
from scipy import linalg, special

import tracer
from tests.support import assert_same
from tests.tracer.storage.test_stablehlo import run
from tracer.engines.xla import COMPILER_OPTIONS
from tracer.op import OPS, Checked
from tracer.ops.primitives.special_lowerings import FORMULAS

SIZES = np.concatenate([np.geomspace(1e-300, 1e300, 61), np.geomspace(1e-3, 700, 300)])
EDGES = np.array([0, -0.0, 0.5, 1, 2, -1, -2, np.inf, -np.inf, np.nan])
RANGE = np.concatenate([SIZES, -SIZES, 1 - np.geomspace(1e-15, 0.6, 30), EDGES])
COARSE = np.concatenate([RANGE[::5], EDGES])
MODEST = COARSE[~(np.isfinite(COARSE) & (abs(COARSE) > 100))]
GRIDS = {
    # SciPy's `betaln` loses digits to cancellation further out, and its `zeta` takes a step for each unit of `-q`.
    "beta": (MODEST[:, None], MODEST),
    "betaln": (MODEST[:, None], MODEST),
    "zeta": (COARSE[:, None], COARSE[~(COARSE < -100)]),
    "polygamma": (np.array([0.0, 1, 2, 3, 20, 200])[:, None], RANGE[~(RANGE < -100)]),
}
WITH_ZEROS = "gammaln loggamma digamma polygamma betaln kl_div cosm1 sici".split()


def test_special_functions_agree_with_scipy_wherever_they_do_not_defer_to_it():
    def lowered(name, *args):
        result = FORMULAS[name](*args)
        return result if isinstance(result, Checked) else Checked(result, False)

    names = [name for name in FORMULAS if name not in ("dawsn", "erfi") or hasattr(jax.scipy.special, "dawsn")]
    args = {n: GRIDS.get(n) or ([RANGE] if OPS[n].ufunc.nin == 1 else [COARSE[:, None], COARSE]) for n in names}
    with jax.enable_x64(True):
        run = jax.jit(lambda args: {n: lowered(n, *args[n]) for n in args}, compiler_options=COMPILER_OPTIONS)
        results = run(args)
    for name, (value, deferred) in results.items():
        with np.errstate(all="ignore"):
            expected = getattr(special, name)(*args[name])
        found = np.where(deferred, expected, value)
        np.testing.assert_allclose(found, expected, 1e-12, 1e-14 if name in WITH_ZEROS else 1e-300, err_msg=name)
        ordinary = np.all(np.broadcast_arrays(*((x > 1) & (x < 30) for x in args[name])), 0)
        assert not np.any(ordinary & deferred), name


def on_the_device(f, *args):
    """The results of the exported program alone. An export refuses a call to the host, and cannot rerun on NumPy."""
    *results, status = run(tracer.trace(f, *args).to_stablehlo(), *args)
    assert status == 0
    return results


def spectral(a):
    return np.sum(np.linalg.eigh(a)[0] ** 3) + np.sum(np.linalg.svd(a[..., :3])[1]) + np.sum(linalg.eigvalsh(a) ** 2)


def square_root(a):
    values, vectors = linalg.eigh(a)
    return (vectors * np.sqrt(abs(values))) @ vectors.conj().T


rng = np.random.default_rng(0)
REAL, OTHER = rng.normal(size=(2, 4, 4))
COMPLEX = REAL + 1j * OTHER
CASES = {
    "special functions": (lambda x: [special.polygamma(2, x), special.betaln(x, 2), *special.sici(x)], np.float32([3])),
    "gradient of a spectrum": (lambda a: [tracer.grad(spectral)(a)], COMPLEX),
    "function of a matrix": (lambda a: [square_root(a)], REAL),
    "polar factor": (lambda a: [np.matmul(*np.linalg.svd(a, False)[::2])], np.stack([COMPLEX[:3], COMPLEX[1:]])),
    "least squares": (lambda a, b: np.linalg.lstsq(a, b, 1e-9), COMPLEX[:, [0, 1, 1]], OTHER),
    "tridiagonal": (lambda a, b: [linalg.solve_banded((1, 1), a, b)], REAL[:3] * [[1], [0], [1]], COMPLEX),
    "exponential": (lambda a: [linalg.expm(a)], np.stack([0 * COMPLEX, 1e-9 * COMPLEX, 3 * COMPLEX])),
    "stiff exponential": (lambda a: [linalg.expm(a)], np.array([[[-1e9, 1e9], [0, -1]], [[-90, 1], [0, -0.5]]])),
    "Hessian of det": (lambda a, b: [tracer.jvp(tracer.grad(np.linalg.det), (a,), (b,))[1]], REAL, OTHER),
}


@pytest.mark.parametrize("name", CASES)
def test_these_need_no_host(name):
    f, *args = CASES[name]
    assert_same(on_the_device(f, *args), list(f(*args)))


@pytest.mark.parametrize(
    "use",
    [
        lambda u, vh: u,
        lambda u, vh: u @ u.T,  # the phases are squared
        lambda u, vh: vh @ u,
        lambda u, vh: u[:, ::-1] @ vh,
        lambda u, vh: (u[:, :1] * OTHER) @ vh,
        lambda u, vh: u @ np.linalg.svd(u @ vh)[2],
    ],
)
def test_vectors_whose_signs_show_come_from_numpy(use):
    graph = tracer.trace(lambda a: use(*np.linalg.svd(a)[::2]), COMPLEX)
    with pytest.raises(tracer.TracerError, match="`svd` has no form"):
        graph.to_stablehlo()
