import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tracer
from tests.support import assert_same

X = np.array([1.0, 2.0])


def cubes(x, scale=1.0):
    """Sum the cubes."""
    return scale * np.sum(x**3)


@tracer.grad
def slope(x):
    return np.sum(x**3)


class Model:
    @tracer.value_and_grad
    def unbound(x):
        return np.sum(x**3)

    @tracer.remat
    def loss(self, x):
        return np.sum(x**3)


TRANSFORMS = [
    tracer.function,
    tracer.grad,
    tracer.value_and_grad,
    tracer.jacobian,
    tracer.hessian,
    tracer.remat,
    tracer.custom_vjp,
    tracer.parallel,
    lambda f: tracer.vmap(f, axis_size=2),
    lambda f: tracer.function(tracer.vmap(tracer.grad(f))),
]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transformed_function_pickles_and_keeps_its_signature(transform):
    made = transform(cubes)
    copy = pickle.loads(pickle.dumps(made))
    with tracer.use_engine("graph"):
        assert_same(copy(X), made(X))
    assert (copy.__name__, copy.__doc__) == ("cubes", "Sum the cubes.")
    assert inspect.signature(copy) == inspect.signature(cubes)


def test_hvp_has_a_signature_of_its_own():
    product = pickle.loads(pickle.dumps(tracer.function(tracer.hvp(cubes), engine="graph")))
    assert str(inspect.signature(product)) == "(x, v, *args, **kwargs)"
    assert_same(product(X, X), 6 * X**2)


def test_a_decorated_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(slope)) is slope
    assert pickle.loads(pickle.dumps(Model.unbound)) is Model.unbound
    assert pickle.loads(pickle.dumps(Model().loss))(X) == 9


SCRIPT = """
import cloudpickle, numpy as np, pickle, tracer

@tracer.function
@tracer.grad
def slope(x):
    return np.sum(np.array([x[0] ** 3, x[1]]))

assert pickle.loads(pickle.dumps(slope)) is slope
sent = cloudpickle.dumps(slope)
del slope
assert pickle.loads(sent)(np.array([2.0, 2.0])).tolist() == [12, 1]
"""


def test_cloudpickle_sends_a_scripts_function_whole(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    run = f"import runpy; runpy.run_path({str(tmp_path / 'script.py')!r}, run_name='__main__')"
    subprocess.run([sys.executable, "-c", run], check=True, cwd=Path(__file__).parents[3])


def test_a_hot_function_sees_every_change():
    state = {"scale": 2.0}

    def plain(x, power=1, *, shift=0.0):
        y = state["scale"] * x**power + shift
        return y if y.sum() < 100 else -y

    cached = tracer.function(plain, engine="graph")

    def check(*args, **keywords):
        for _ in range(12):
            assert_same(cached(*args, **keywords), plain(*args, **keywords))

    for args in [(X,), (100 * X,), (X, 2), (X[:1],), (X.astype(np.float32),), (X,)]:
        check(*args)
    state["scale"] = 3.0
    check(X)
    check(X, shift=1.0)
