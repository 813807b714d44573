"""NumPy code called inside JAX's transforms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracer
from tests.support import assert_same

X = np.linspace(0.1, 1.2, 6, dtype=np.float32).reshape(2, 3)


def in_numpy(x, scale=1.0):
    out = np.zeros(3)  # in double precision, whatever JAX's mode
    out[:2] = np.sin(x[:2])
    out[np.argmax(x)] += x[2] ** 3
    return scale * out.sum()


def gradient(x):
    return np.array([np.cos(x[0]), np.cos(x[1]), 3 * x[2] ** 2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_jit_grad_and_vmap_compose_in_the_callers_precision(dtype):
    f, x = tracer.function(in_numpy), X.astype(dtype)
    with jax.enable_x64(dtype is np.float64):
        values, gradients = jax.jit(jax.vmap(jax.value_and_grad(f)))(x)
        of_batch = jax.grad(lambda x: jax.vmap(f)(x).sum())(x)
    assert_same(values, np.array([in_numpy(row) for row in x], dtype))
    assert_same([gradients, of_batch], [np.array([gradient(row) for row in x], dtype)] * 2)


def test_pytrees_keywords_and_constants_on_every_engine(engine):
    f = tracer.function(lambda p, data, *, power: {"y": (data @ p["w"]) ** power * p["gain"], "n": np.argmax(p["w"])})
    found = jax.jit(lambda p: f(p, jnp.asarray(X), power=2))({"w": X[0], "gain": 3.0})
    assert_same(found, {"n": np.int32(2), "y": 3 * (X @ X[0]) ** 2})


def test_the_gradient_is_ours():
    clipped = tracer.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    assert jax.grad(tracer.function(lambda x: 5 * clipped(x)))(2.0) == 1
    # JAX's own rules give NaN for both terms.
    careful = tracer.function(lambda x: np.linalg.norm(x) + np.where(x > 0, np.sqrt(x), 0).sum())
    assert_same(jax.grad(careful)(jnp.zeros(2)), np.zeros(2, np.float32))


def test_an_unused_result_contributes_nothing():
    assert jax.grad(lambda x: tracer.function(lambda x: (3 * x, np.sqrt(x)))(x)[0])(0.0) == 3


def test_second_derivatives_and_jaxs_complex_convention():
    assert_same(jax.grad(jax.grad(tracer.function(np.sin)))(X[0, 1]), -np.sin(X[0, 1]))
    z = np.complex64(1 + 2j)
    assert_same(jax.grad(tracer.function(lambda z: np.abs(z**2)))(z), jax.grad(lambda z: jnp.abs(z**2))(z))


def test_transforms_graphs_control_flow_and_host_ops():
    assert_same(jax.jit(tracer.grad(in_numpy))(X[0]), gradient(X[0]).astype(np.float32))
    assert_same(jax.grad(tracer.trace(np.sum, tracer.Spec(("n",), np.float32)))(X[0]), np.ones(3, np.float32))
    doubling = tracer.function(
        lambda x: tracer.while_loop(lambda y: y < 10, lambda y: np.float64(2) * y, np.float64(x))
    )
    assert_same(jax.vmap(jax.grad(doubling))(jnp.array([1.0, 3.0])), np.float32([16, 4]))
    on_host = tracer.define_op("spread", lambda x: x * np.arange(3.0))
    assert_same(jax.jit(tracer.function(on_host))(X[0]), np.float32(X[0] * np.arange(3.0)))


def test_numpy_has_the_last_word():
    pick = jax.jit(tracer.function(lambda x, i: x[i]))
    assert pick(X[0], 1) == X[0, 1]
    with pytest.raises(Exception, match="index 7 is out of bounds"):
        pick(X[0], 7).block_until_ready()
    with np.errstate(all="ignore"):
        assert_same(jax.jit(tracer.function(lambda i: i // (i - 1)))(np.int32([1, 3])), np.int32([0, 1]))


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, lambda f: lambda x: jax.vmap(f)(x[None])])
def test_a_branch_on_data_is_refused(transform):
    def branching(x):
        return x if x > 0 else -x

    f = tracer.function(branching)
    f(X[0, 0])
    for callee in (f, tracer.trace(branching, X[0, 0])):
        with pytest.raises(tracer.TracerError, match=r"(?s)test_within_jax.py.*tracer.cond"):
            transform(callee)(X[0, 0])
