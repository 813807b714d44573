"""Bad input: a refusal names the user's line and a remedy, and a mistake raises what NumPy raises."""

import pickle
import traceback

import numpy as np
import pytest
import scipy.signal

import tracer
from tests.support import assert_same
from tracer import Spec, TracerError
from tracer.context import active, floor
from tracer.errors import blamed

X = np.array([1.0, 2.0, 3.0])
OUTSIDE = np.zeros(3)

RUNS = {
    "grad": lambda f: tracer.grad(f)(X),
    "jvp": lambda f: tracer.jvp(f, (X,), (X,)),
    "vmap": lambda f: tracer.vmap(f)(np.stack([X, X])),
    "trace": lambda f: tracer.trace(f, X),
    "trace from a spec": lambda f: tracer.trace(f, Spec((3,))),
    "function of grad": lambda f: tracer.function(tracer.grad(f))(X),
}
every_run = pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)

ESCAPES = {
    "unsupported call": lambda x: np.sum(scipy.signal.upfirdn([1.0, 0.5], x)),
    "python float": lambda x: x[0].__float__() * x[1],
    "plain array": lambda x: np.sum(x.__array__() * x),
    "foreign write": lambda x: np.sum(tracer.vmap(lambda v: np.add(x, v, out=OUTSIDE))(x)),
    "pickle": lambda x: np.sum(pickle.loads(pickle.dumps(x))),
}

MISTAKES = {
    "broadcast": lambda x: np.sum(x + np.ones(4)),
    "matmul": lambda x: np.sum(x @ np.ones((4, 2))),
    "reshape": lambda x: np.sum(x.reshape(2, 2)),
    "axis": lambda x: np.sum(x, axis=1),
    "index": lambda x: x[3],
    "index array": lambda x: np.sum(x[[0, 3]]),
    "too many indices": lambda x: x[0, 0],
    "float index": lambda x: x[0.5],
    "concatenate": lambda x: np.sum(np.concatenate([x, np.ones((2, 2))])),
    "empty maximum": lambda x: np.max(x[:0]),
    "ambiguous truth": lambda x: x[0] if x else x[1],
    "bits of a float": lambda x: np.sum(x & 1),
    "unknown keyword": lambda x: np.sum(x, axes=0),
    "unknown attribute": lambda x: x.summ(),
}


@every_run
@pytest.mark.parametrize("f", ESCAPES.values(), ids=ESCAPES)
def test_an_escape_is_refused_with_its_line_and_a_remedy(f, run):
    with pytest.raises(TracerError) as caught:
        run(f)
    cause, line, remedy = str(caught.value).splitlines()
    assert cause and remedy and line.startswith(f"  test_errors.py:{f.__code__.co_firstlineno} ")


@pytest.mark.parametrize("name", RUNS)
def test_a_write_into_an_outer_array_is_made_or_refused_with_its_line(name):
    outside = np.zeros(3)
    f = lambda x: np.sum(np.add(x, 1, out=outside))
    if name in ("grad", "jvp", "function of grad"):
        RUNS[name](f)
        assert outside.tolist() == [2, 3, 4]
    else:
        test_an_escape_is_refused_with_its_line_and_a_remedy(f, RUNS[name])


def test_a_refusal_names_the_call():
    with pytest.raises(TracerError, match=r"scipy\.signal\.upfirdn.*gradient would be lost"):
        tracer.grad(ESCAPES["unsupported call"])(X)


@every_run
@pytest.mark.parametrize("f", MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_raises_numpys_error_at_the_users_line(f, run):
    with pytest.raises(Exception) as expected:
        f(X)
    with pytest.raises(expected.type) as caught:
        run(f)
    assert (__file__, f.__code__.co_firstlineno) in [(t.filename, t.lineno) for t in traceback.extract_tb(caught.tb)]


def test_a_mistake_raises_on_every_call(engine):
    add = tracer.function(lambda x, y: x + y)
    for _ in range(4):
        with pytest.raises(ValueError, match="broadcast"):
            add(X, np.ones(4))
        assert_same(add(X, X), X + X)


@every_run
@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_exception_leaves_no_state_behind(run, error):
    def failing(x):
        np.sin(x)
        raise error

    floating_point = np.geterr()
    with pytest.raises(error):
        run(failing)
    assert (active.get(), floor.get(), blamed.get(), np.geterr()) == ((), None, None, floating_point)
    assert_same(tracer.function(tracer.grad(lambda x: np.sum(np.sin(x))))(X), np.cos(X))


@pytest.mark.parametrize("use", [np.sin, np.asarray, float, bool, lambda x: x + 1, tracer.grad(np.sin)])
@pytest.mark.parametrize("run", ["vmap", "trace from a spec"])
def test_a_valueless_tensor_cannot_be_used_after_its_trace(run, use):
    kept = []
    RUNS[run](lambda x: kept.append(x[0]) or x)
    with pytest.raises(TracerError, match="after it ended(?s:.*)test_errors.py(?s:.*)Return it"):
        use(kept[0])


@pytest.mark.parametrize("run", ["grad", "jvp", "trace"])
def test_a_tensor_that_outlives_its_trace_acts_as_its_value(run):
    kept = []
    RUNS[run](lambda x: kept.append(2 * x) or x.sum())
    assert_same([np.sin(kept[0]), np.asarray(kept[0]), float(kept[0][0])], [np.sin(2 * X), 2 * X, 2.0])
    assert_same(tracer.grad(lambda x: np.sum(x * kept[0]))(X), 2 * X)


@pytest.mark.parametrize("run", ["vmap", "trace from a spec"])
def test_python_cannot_branch_where_there_is_no_value(run):
    with pytest.raises(TracerError, match="tracer.cond"):
        RUNS[run](lambda x: x if x[0] > 0 else -x)


@pytest.mark.parametrize("transform", ["function", "grad", "value_and_grad", "jacobian", "vmap"])
def test_a_transform_needs_a_function(transform):
    with pytest.raises(TypeError, match=f"{transform} takes a function, not ndarray"):
        getattr(tracer, transform)(X)


def test_a_refusal_survives_pickling():
    with pytest.raises(TracerError) as caught:
        tracer.grad(np.sin)(X)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (caught.type, str(caught.value))
