"""DLPack, JAX and pandas data as arguments."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import tracer
from tests.support import assert_same, numeric_gradient, replayed

X = np.linspace(0.1, 1.2, 12, dtype=np.float32).reshape(4, 3)


class OnlyDLPack:
    """An array of a library that offers nothing else but a name for its dtype."""

    def __init__(self, array):
        self.array, self.dtype = array, f"library.{array.dtype}"

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def energy(x, y):
    return np.sum(np.sin(x.T @ y))


CALLS = {
    "function": lambda x: replayed(energy)(x, y=x),
    "value_and_grad": lambda x: tracer.value_and_grad(energy)(x, x),
    "jacobian": lambda x: tracer.jacobian(energy, 1)(x, x),
    "jvp": lambda x: tracer.jvp(energy, (x, x), (x, x)),
    "vjp": lambda x: tracer.vjp(np.sin, x)[1](x),
    "vmap": lambda x: tracer.vmap(energy)(x, x),
    "graph": lambda x: tracer.trace(energy, x, x)(x, x),
}


@pytest.mark.parametrize("name", CALLS)
def test_dlpack_arrays_act_as_numpy_arrays(name, engine):
    assert_same(CALLS[name](OnlyDLPack(X)), CALLS[name](X))


@pytest.mark.parametrize("name", CALLS)
def test_jax_arrays_in_give_jax_arrays_out(name, engine):
    found = CALLS[name](jnp.asarray(X))
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(found))
    assert_same(found, CALLS[name](X))


def test_a_dlpack_array_is_traced_once_and_not_copied():
    x, f = X.copy(), tracer.function(energy, engine="graph")
    for _ in range(3):
        x += 1
        assert_same(f(OnlyDLPack(x), X), energy(x, X))
    assert f.explain().replays == 2
    assert tracer.function(np.shares_memory, engine="eager")(OnlyDLPack(x), x)


@pytest.mark.parametrize("wrap", [OnlyDLPack, jnp.asarray])
def test_a_foreign_array_is_never_written_to(wrap, engine):
    def overwrite(x):
        x[0] = 0
        return x

    x = X.copy()
    with pytest.raises(ValueError, match="read-only"):
        tracer.function(overwrite)(wrap(x))
    assert_same(x, X)


def test_changes_to_a_list_of_foreign_arrays_reach_its_owner():
    log = [first := OnlyDLPack(X)]
    tracer.function(lambda log: log.append(log[0].sum()), engine="eager")(log)
    assert log == [first, X.sum()]


def test_an_array_that_will_not_export_gets_a_clear_error():
    with pytest.raises(tracer.TracerError, match="OnlyDLPack cannot be read by DLPack"):
        tracer.grad(np.sum)(OnlyDLPack(np.array(["a"])))


def test_results_leave_by_dlpack(engine):
    assert_same(jnp.from_dlpack(replayed(np.sin)(X)), np.sin(X))


def test_a_dlpack_array_can_be_saved(tmp_path):
    tracer.save(tmp_path / "x", [OnlyDLPack(X.T), OnlyDLPack(jnp.asarray(X, jnp.bfloat16))])
    transposed, narrow = tracer.load(tmp_path / "x")
    assert_same(transposed, X.T)
    assert narrow.tobytes() == X.astype(jnp.bfloat16).tobytes()


class WithGaps(OnlyDLPack):
    """As a slice of a PyTorch tensor is."""

    def __dlpack__(self, **options):
        raise BufferError("only compact strides are supported")

    def contiguous(self):
        return OnlyDLPack(self.array)


@pytest.mark.parametrize("kind", [OnlyDLPack, WithGaps])
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e8m0fnu"])
def test_narrow_floats_can_be_saved(kind, dtype, tmp_path):
    narrow = X.astype(getattr(jnp, dtype))
    tracer.save(tmp_path / "x", kind(jnp.asarray(narrow)))
    loaded = tracer.load(tmp_path / "x")
    assert (loaded.dtype, loaded.tobytes()) == (narrow.dtype, narrow.tobytes())


FRAME = pd.DataFrame({"a": [1.0, 2.0, 3.0, 0.5], "b": [0, 1, 5, 2]}, index=list("wxyz"))
TARGET = pd.Series([1.0, 4.0, np.nan, 2.0], FRAME.index, name="target")
W = np.array([0.3, -0.2])


def in_place(w, frame, y):
    residual = alias = frame @ w
    residual -= y
    return np.sum(alias**2)


PANDAS_LOSSES = {
    "values": lambda w, frame, y: np.nansum((frame.values @ w - y.to_numpy()) ** 2),
    "missing targets are skipped": lambda w, frame, y: np.mean((frame @ w - y) ** 2),
    "columns": lambda w, frame, y: (y - frame["a"] * w[0] - w[1] * frame.b).abs().sum(),
    "the two kinds of std": lambda w, frame, y: (w[0] * y).std() + 2 * np.std(w[1] * y) + (y / w[0]).var(ddof=2),
    "ufuncs": lambda w, frame, y: np.log(np.add(y, w[0])).max() + np.maximum(y * w[1], w[1] - 0.1).min(),
    "frames": lambda w, frame, y: np.sin(frame * w).sum(axis=1).std() + (frame * w).mean().prod() + np.mean(frame * w),
    "products": lambda w, frame, y: np.dot(frame @ w, frame @ w) + frame["a"] @ (frame @ w) + np.linalg.norm(frame * w),
    "in place": in_place,
}


@pytest.mark.parametrize("name", PANDAS_LOSSES)
def test_pandas_data_keeps_its_meaning(name):
    loss = PANDAS_LOSSES[name]
    expected = loss(W, FRAME, TARGET), numeric_gradient(lambda w: loss(w, FRAME, TARGET), W)
    assert_same(tracer.value_and_grad(loss)(W, FRAME, TARGET), expected, 1e-6)
    assert_same(replayed(tracer.value_and_grad(loss), "graph")(W, FRAME, TARGET), expected, 1e-6)


@pytest.mark.parametrize("engine", ["eager", "graph", "native", "xla", "auto"])
def test_a_pandas_result_is_a_pandas_object_and_follows_its_data(engine):
    def fit(w, frame, y):
        return w[0] * y, frame * w

    f, frame = tracer.function(fit, engine=engine), FRAME.copy()
    for step in range(4):
        frame.loc["w", "a"] = step // 2
        found, expected = f(W + step, frame, TARGET), fit(W + step, frame, TARGET)
        pd.testing.assert_series_equal(found[0], expected[0])
        pd.testing.assert_frame_equal(found[1], expected[1])


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
@pytest.mark.parametrize(
    "loss",
    [
        lambda w, y: (w[0] * y + y[::-1]).sum(),
        lambda w, y: (w[0] * y).rolling(2).mean().sum(),
        lambda w, y: np.cumsum(w[0] * y)["z"],
    ],
)
def test_the_rest_of_pandas_gives_its_own_answer_or_refuses_a_gradient(loss):
    f = tracer.function(loss)
    for step in range(4):
        assert_same(f(W + step, TARGET), loss(W + step, TARGET))
    with pytest.raises(tracer.TracerError, match=r"cannot leave for pandas \(take `.to_numpy"):
        tracer.grad(loss)(W, TARGET)
