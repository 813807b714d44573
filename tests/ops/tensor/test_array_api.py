"""Libraries written for the array API standard are differentiated as they are."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tracer
from tests.ops.table import normal
from tests.support import assert_same, replayed

# SciPy reads the switch when it is imported.
SCIPY_PROGRAM = """
import numpy as np
from scipy import cluster, integrate, stats

import tracer
from tests.support import numeric_gradient
from tracer.interop.lazy import scipy_is_before
from tracer.interop.overrides import override_for

x = np.random.default_rng(0).uniform(0.5, 2, (7, 3))
functions = [stats.gmean, stats.skew, stats.zscore, stats.variation, cluster.vq.whiten]
if not scipy_is_before("1.17.0"):  # which moved it to the standard
    functions.append(integrate.cumulative_simpson)
for f in functions:
    assert override_for(f) is None
    loss = lambda x: np.sum(np.sin(f(x)))
    for gradient in (tracer.grad(loss), tracer.function(tracer.grad(loss), engine="graph")):
        for point in (x, x + 1):
            np.testing.assert_allclose(gradient(point), numeric_gradient(loss, point), 1e-5, 1e-8, err_msg=f.__name__)
"""


def test_scipy_functions_that_have_no_traced_form():
    pytest.importorskip("scipy")
    environment = os.environ | {"SCIPY_ARRAY_API": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run([sys.executable, "-c", SCIPY_PROGRAM], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def portable(x):
    xp = x.__array_namespace__()
    result = xp.zeros((2, 3), dtype=x.dtype, device=x.device)
    result[0, :] = xp.asarray([1.0, 2.0, 3.0]) * xp.linalg.vector_norm(x.to_device("cpu"))
    return xp.concat([result, xp.pow(x, 2) + xp.finfo(x.dtype).eps])


def test_portable_code_gives_numpys_answer():
    x = normal(2, 3)
    assert_same(replayed(portable, "graph")(x), portable(x))


def test_descending_sorts_are_stable():
    def ranked(x):
        xp = x.__array_namespace__()
        return xp.sort(x, descending=True), xp.argsort(x, descending=True)

    found = replayed(ranked, "graph")(np.array([1.0, 3.0, 1.0, 3.0]))
    assert_same(found, (np.array([3.0, 3.0, 1.0, 1.0]), np.array([1, 3, 0, 2])))


@pytest.mark.parametrize(
    "call",
    [lambda x: x.__array_namespace__(api_version="1999.12"), lambda x: x.__array_namespace__().ones(2, device="tpu")],
)
def test_unknown_versions_and_devices_are_refused(call):
    with pytest.raises(ValueError, match="1999|tpu"):
        tracer.grad(call)(1.0)
