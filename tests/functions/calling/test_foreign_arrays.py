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
    "a new Series": lambda w, frame, y: (pd.Series(np.sin(frame.values @ w), y.index, name="s") * y).std(),
    "from a list": lambda w, frame, y: (pd.Series(data=[w[0], 2, w[1] ** 2], index=y.index[1:]) * y).sum(),
    "a new frame": lambda w, frame, y: (pd.DataFrame(np.outer(w, w), columns=["p", "q"]).q ** 2).sum(),
    "from columns": lambda w, frame, y: (
        pd.DataFrame({"y": y, "p": w[0] * y, "q": frame.values @ w, "r": w[1]}).std().sum()
    ),
    "selections": lambda w, frame, y: (frame * w).loc["w", "a"] * (frame * w).T.iloc[1, ::2].sum() + (y * w[1])["z"],
    "masks": lambda w, frame, y: (fit := frame @ w)[fit > fit.mean()].sum() + fit[y.notna()].prod(),
    "alignment": lambda w, frame, y: (w[0] * y + y[::-1]).std() + y[1:].subtract(frame @ w).rename("r").mul(y).sum(),
    "new places": lambda w, frame, y: (
        (y * w[0]).reindex(["z", "new", "w"], fill_value=1.0).shift(1, fill_value=0).var()
    ),
    "joining": lambda w, frame, y: (
        pd.concat([y * w[0], y, frame @ w]).std() + pd.concat([y, y * w[1]], axis=1).std().sum()
    ),
    "along the rows": lambda w, frame, y: (y * w[0]).cumsum().diff().sum() + (y * w[1]).dropna().cumprod().values.sum(),
    "questions": lambda w, frame, y: w[0] * isinstance(fit := y * w[1], pd.Series) + w[1] * fit.hasnans,
}


@pytest.mark.parametrize("name", PANDAS_LOSSES)
def test_pandas_data_keeps_its_meaning(name):
    loss = PANDAS_LOSSES[name]
    expected = loss(W, FRAME, TARGET), numeric_gradient(lambda w: loss(w, FRAME, TARGET), W)
    assert_same(tracer.value_and_grad(loss)(W, FRAME, TARGET), expected, 1e-6)
    assert_same(replayed(tracer.value_and_grad(loss), "graph")(W, FRAME, TARGET), expected, 1e-6)


def test_a_gradient_follows_the_data_and_the_labels_that_it_meets():
    y, other = TARGET.copy(), TARGET.copy()
    given = {"rows": ["w", "z"], "index": y.index, "since": pd.Timestamp("2020-01-02")}
    days = pd.date_range("2020-01-01", periods=2)

    def loss(w):
        made = pd.Series(w[1] * np.arange(4), given["index"])
        recent = pd.Series(w, days).loc[given["since"] : min(pd.Timestamp.max, days[-1])]
        return ((w[0] * y - other) ** 2).sum() + (w[0] * y).loc[given["rows"]].sum() + made["w"] + recent.sum()

    f = tracer.function(tracer.value_and_grad(loss), engine="graph")
    for change in (
        lambda: other.update(2 * y),
        lambda: given["rows"].pop(),
        lambda: given.update(index=y.index[::-1]),
        lambda: given.update(since=days[0]),
    ):
        f(W), f(W), change()
        assert_same(f(W), (loss(W), numeric_gradient(loss, W)), 1e-6)
    assert not f.explain().eager_calls


def test_traced_pandas_data_is_not_changed_in_place():
    def loss(w):
        fit = FRAME * w
        fit["c"] = 1.0
        return fit.sum().sum()

    with pytest.raises(tracer.TracerError, match="cannot be changed in place"):
        tracer.grad(loss)(W)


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
        lambda w, y: (w[0] * y)[lambda fit: fit > 0.5].sum(),
        lambda w, y: (w[0] * y).sort_values().iloc[0],
        lambda w, y: (w[0] * y).set_axis(w[1] * y).index[0],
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
