"""`parallel` in this process. The same cases run on four devices in test_devices.py."""

import threading
import types

import numpy as np
import pytest

import tracer
from tests.functions.replicas import replica_cases
from tests.support import assert_same
from tracer import TracerError, parallel, psum

X = np.arange(1.0, 13.0).reshape(4, 3)


@pytest.fixture(params=["eager", "graph"])
def numpy_engine(request):
    with tracer.use_engine(request.param):
        yield


@pytest.mark.parametrize("replicas", [1, 5])
@pytest.mark.parametrize("case", replica_cases.CASES, ids=lambda case: case.__name__)
def test_replicas_give_what_numpy_gives_on_the_whole_array(numpy_engine, case, replicas):
    replica_cases.check(case, replicas)


@pytest.mark.parametrize("case", replica_cases.FAILURES, ids=lambda case: case.__name__)
def test_a_failure_names_its_replica_and_leaves_nothing_behind(numpy_engine, case):
    threads = threading.active_count()
    case()
    assert threading.active_count() == threads


def test_numpy_runs_hundreds_of_replicas(numpy_engine):
    assert parallel(psum, out_axes=None)(np.arange(300)) == 299 * 150


def writes(x):
    x[0] = 0
    return x


def branches_on_own_data(x):
    return tracer.cond(x[0] > 4, psum, lambda y: y, x)


def loops_on_own_data(x):
    return tracer.while_loop(lambda y: y[0] < 9, lambda y: y + psum(y), x)


def diverges_on_a_later_trip(x):
    return tracer.scan(lambda c, y: ((c[1], y), None), (0.0, 0.0), x)[0][0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: psum(X), "outside tracer.parallel"),
        (lambda: parallel(np.add)(X, X[:3]), "different lengths: 4 and 3"),
        (lambda: parallel(np.sin, None)(X), "no axis to map"),
        (lambda: parallel(np.sin)(1.0), "cannot map axis 0"),
        (lambda: parallel(np.sin, 2)(X), "cannot map axis 2"),
        (lambda: parallel(np.sin)(X[:0]), "at least 1"),
        (lambda: parallel(np.add, (0,))(X, X), "in_axes"),
        (lambda: parallel(np.sin, out_axes=None)(X), "can differ between the replicas"),
        (lambda: parallel(diverges_on_a_later_trip, out_axes=None)(X), "can differ between the replicas"),
        (lambda: parallel(parallel(np.sin))(X), "inside parallel"),
        (lambda: parallel(writes)(X.copy()), "writes into an argument"),
        (lambda: parallel(branches_on_own_data)(X), "would wait for ever"),
        (lambda: parallel(loops_on_own_data)(X), "would wait for ever"),
        (lambda: parallel(lambda x: x if x[0] > 0 else -x)(X), "tracer.cond"),
        (lambda: parallel(np.sin, devices=[0])(X), "length 4 and it was given 1 device"),
        (lambda: parallel(np.sin, devices=[0, 0]), "twice"),
        (lambda: parallel(np.sin, devices=4), "list of one or more"),
        (lambda: parallel(np.sin, devices=[999]), "no device 999"),
        (lambda: parallel(3), "takes a function"),
    ],
)
def test_refusals_name_the_cause(numpy_engine, call, message):
    with pytest.raises(TracerError, match=message):
        call()


def test_results_follow_captured_state_and_static_arguments(numpy_engine):
    state = types.SimpleNamespace(scale=1.0, shift=np.zeros(3))
    f = parallel(lambda x, power: psum(x**power * state.scale) + state.shift, (0, None), None)
    for step in range(24):
        state.scale += 0.5
        state.shift[0] = step // 12
        assert_same(f(X, step % 3), (X ** (step % 3)).sum(0) * state.scale + state.shift)


def test_a_function_with_a_collective_serves_any_number_of_replicas(numpy_engine):
    mean = tracer.function(tracer.pmean)
    for count in (2, 4, 2):
        assert_same(parallel(mean, out_axes=None)(X[:count]), X[:count].mean(0))


def test_a_replica_is_traced_once_for_each_signature(monkeypatch):
    from tracer.functions.replicas import parallel as module

    traces, trace_body = [], module.trace_body
    monkeypatch.setattr(module, "trace_body", lambda *args: traces.append(1) or trace_body(*args))
    f = parallel(lambda w, x: psum(w * np.sum(x)), (None, 0), None)
    with tracer.use_engine("graph"):
        for w in (1.0, 2.0, 3.0):
            assert (f(w, X), f(w, X[:2])) == (78 * w, 21 * w)
    assert len(traces) == 2


def test_results_belong_to_the_caller(numpy_engine):
    w = np.ones(3)
    results = parallel(lambda w, x: (w, w, x), (None, 0), (None, None, 0))(w, X[:1])
    for result in results:
        result += 1
    assert_same([w, *results], [np.ones(3), w + 1, w + 1, X[:1] + 1])
