"""Placement and replicas on four CPU devices. The checks share one subprocess."""

import contextlib
import functools
import pickle
import traceback
import warnings

import numpy as np
import pytest

import tracer
from tests.functions.replicas import replica_cases
from tests.functions.replicas.processes import output_of, started
from tests.support import assert_same
from tracer import TracerError, function, parallel, psum, to_device

X = np.arange(12.0).reshape(4, 3)


def where(array):
    return sorted(tracer.devices().index(device) for device in array.devices())


def devices_are_listed_and_named():
    assert len(tracer.devices()) == len(tracer.devices("cpu", local=True)) == 4
    assert [where(to_device(X, name)) for name in (1, "cpu:2", tracer.devices()[3], "cpu")] == [[1], [2], [3], [0]]
    for name in (4, -1, "cpu:4", "gpu", "gpu:0", 1.5):
        for choose in (lambda d: function(np.sin, device=d), lambda d: setattr(tracer.config, "device", d)):
            with pytest.raises(TracerError, match="(?s)no device.*cpu:0, cpu:1, cpu:2, cpu:3"):
                choose(name)


def results_stay_on_the_chosen_device():
    for engine in ("eager", "graph", "xla"):
        f = function(lambda x, y: x * 2 + y, engine=engine, device=2)
        result = f(f(to_device(X, 1), 1.0), to_device(X, 3))
        assert where(result) == [2]
        assert_same([result, f(X, 1.0)], [5 * X + 2, 2 * X + 1])
        assert type(f(X, 1.0)) is np.ndarray
    assert pickle.loads(pickle.dumps(function(np.sin, device=2))).device == tracer.devices()[2]


def numpy_arguments_run_on_the_chosen_device():
    from tracer.engines.xla.program import XlaProgram

    seen, original = [], XlaProgram.__call__

    def spy(program, *args):
        seen.append(where((results := original(program, *map(to_device, args)))[0]))
        return results

    f = function(lambda x: x + 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(XlaProgram, "__call__", spy)
        function(lambda x: x + 1, device=2)(X)
        patch.setattr(tracer.config, "device", "cpu:3")
        assert_same(f(X), X + 1)
    assert seen == [[2], [3]]
    assert where(f(to_device(X, 1))) == [1]


def rerun(x):
    """XLA flags the infinity, and NumPy finds that nothing raised."""
    with np.errstate(divide="raise"):
        return x + np.inf


def results_lie_where_the_arguments_do():
    calls = {
        rerun: [to_device(X, 2)],
        lambda free, x: rerun(free + x): [to_device(X), to_device(X, 2)],
        lambda x, stray: x + stray: [to_device(X, 2), to_device(X, 1)],
        lambda ignored, x: x + 1: [to_device(X, 2), X],
        lambda x: (x.astype(np.longdouble) / 4).astype(float): [to_device(X, 2)],
    }
    for engine in ("eager", "graph", "xla"):
        for f, args in calls.items():
            traced = function(f, engine=engine)
            for result in (traced(*args), traced(*args)):
                assert (where(result), result.committed) == ([2], True)
                assert_same(result, f(*map(np.asarray, args)))
        assert not function(rerun, engine=engine)(to_device(X)).committed
    assert where(parallel(rerun, devices=[3, 1])(to_device(X[:2]))) == [1, 3]
    with tracer.use_engine("graph"):
        assert where(parallel(np.sin)(to_device(X, 2))) == [2]


def explicitly_sharded_arrays_stay_on_their_mesh():
    import jax

    mesh = jax.make_mesh((4,), ("rows",), axis_types=(jax.sharding.AxisType.Explicit,))
    plain = X.astype(np.float32)
    x = jax.device_put(plain, jax.NamedSharding(mesh, jax.P("rows")))

    def mixing(x):
        return np.sum(np.sort(x.T @ x + x[1:]).ravel()[2:] * x.ravel()[:7])

    for context in (contextlib.nullcontext, lambda: jax.set_mesh(mesh)):
        with context():
            for engine in ("graph", "xla"):
                for f in (mixing, tracer.grad(mixing), rerun, parallel(psum)):
                    assert_same(result := function(f, engine=engine)(x), f(plain))
                    assert result.sharding.mesh == mesh
            assert function(np.sin)(x).sharding.is_equivalent_to(x.sharding, 2)
            assert_same(result := function(mixing, device=1)(x), mixing(plain))
            assert where(result) == [1]
            assert_same(jax.jit(jax.grad(function(mixing)))(x), tracer.grad(mixing)(plain))


def a_donated_array_is_reused_and_gone():
    f = function(lambda x, y: x + y, donate_argnums=0)
    state, kept = f(to_device(X), X), to_device(X)
    state = f(state, kept)
    address, result = state.unsafe_buffer_pointer(), f(state, kept)
    assert (result.unsafe_buffer_pointer(), state.is_deleted(), kept.is_deleted()) == (address, True, False)
    assert_same([result, f(X, X), X], [4 * X, 2 * X, np.arange(12.0).reshape(4, 3)])
    with pytest.raises(TracerError, match="both as a donated argument and as another"):
        f(kept, kept)


def a_donated_array_survives_a_call_that_fails():
    f = function(lambda x, i: x + x[i], donate_argnums=[0])
    state = f(to_device(X), np.int64(0))
    with pytest.raises(IndexError):
        f(state, np.int64(4))
    assert_same(f(state, np.int64(0)), X + 3 * X[0])
    assert state.is_deleted()


def each_slice_stays_on_its_device():
    f = parallel(lambda x: x + psum(x), devices=[3, 1])
    result = f(f(to_device(X[:2], 0)))
    assert {tracer.devices().index(s.device): s.index[0].start for s in result.addressable_shards} == {3: 0, 1: 1}
    assert_same(result, X[:2] + 4 * X[:2].sum(0))
    assert where(parallel(np.sin, 1, 1)(to_device(X))) == [0, 1, 2]


def device_arrays_pass_through_an_enclosing_function():
    f = function(lambda x: parallel(psum)(x) + 1)
    assert_same(result := f(f(to_device(X))), np.broadcast_to(4 * X.sum(0) + 5, X.shape))
    assert (where(result), f.explain().replays) == ([0, 1, 2, 3], 1)


def replicas_run_under_jax_jit():
    import jax

    x = X.astype(np.float32)
    assert_same(jax.jit(parallel(psum, out_axes=None))(parallel(np.negative)(to_device(x))), -x.sum(0))


def an_axis_longer_than_the_devices_is_refused():
    for f in (parallel(np.sin), function(parallel(np.sin))):
        with pytest.raises(TracerError, match="length 5 and this process has 4 devices"):
            f(np.ones(5))


def auto_uses_the_devices_that_it_has():
    with tracer.use_engine("auto"):
        assert where(parallel(psum)(to_device(X))) == [0, 1, 2, 3]
        assert_same(parallel(psum, out_axes=None)(np.ones(9)), 9.0)


def digits_match_a_single_device():
    import digits
    import digits_parallel

    data = digits.load_data()[0]
    with tracer.use_engine("graph"):
        params, losses = digits.train(data, epochs=3, batch_size=40)
    _, trained, found = zip(*digits_parallel.train(data, epochs=3), strict=True)
    assert_same([trained[-1], np.array(found)], [params, losses])


CHECKS = {case.__name__: functools.partial(replica_cases.check, case, 4) for case in replica_cases.CASES} | {
    check.__name__: check
    for check in (
        *replica_cases.FAILURES,
        devices_are_listed_and_named,
        results_stay_on_the_chosen_device,
        numpy_arguments_run_on_the_chosen_device,
        results_lie_where_the_arguments_do,
        explicitly_sharded_arrays_stay_on_their_mesh,
        a_donated_array_is_reused_and_gone,
        a_donated_array_survives_a_call_that_fails,
        each_slice_stays_on_its_device,
        device_arrays_pass_through_an_enclosing_function,
        replicas_run_under_jax_jit,
        an_axis_longer_than_the_devices_is_refused,
        auto_uses_the_devices_that_it_has,
        digits_match_a_single_device,
    )
}


def run_checks():
    warnings.simplefilter("error", tracer.FallbackWarning)
    for name, check in CHECKS.items():
        try:
            check()
        except (Exception, pytest.fail.Exception):
            print(f"{name} failed:\n{traceback.format_exc()}")
        else:
            print(f"{name} passed")


def test_placement_and_replicas_on_four_devices():
    with started("tests.functions.replicas.test_devices", "run_checks", devices=4, TRACER_ENGINE="xla") as process:
        output = output_of(process)
    assert all(f"{name} passed" in output.splitlines() for name in CHECKS), output
