"""The exported text, compiled and run by XLA's own client."""

import jax
import jax.extend
import numpy as np
import pytest

import tracer
from tests.support import assert_same

TABLE = np.sin(np.arange(6000.0)).reshape(2000, 3)


def run(text, *args):
    device = jax.devices("cpu")[0]
    options = jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1)
    program = device.client.compile_and_load(text, [device], options)
    with jax.enable_x64(True):
        return [np.asarray(result) for result in program.execute([jax.device_put(x, device) for x in args])]


def test_a_gradient_with_a_loop_a_large_constant_and_an_unused_argument():
    def loss(w, unused):
        return tracer.fori_loop(0, 3, lambda _, total: 2 * total, np.sum(np.tanh(TABLE @ w)))

    w, unused = np.array([0.1, 0.2, 0.3]), np.int32(1)
    text = tracer.trace(tracer.value_and_grad(loss), w, unused).to_stablehlo()
    h = np.tanh(TABLE @ w)
    assert_same(run(text, w, unused), [8 * h.sum(), 8 * (1 - h**2) @ TABLE, np.int32(0)], atol=1e-10)


def test_the_status_tells_of_a_failed_guard_or_an_error():
    x = np.arange(3.0)
    text = tracer.trace(lambda x, i: x[i] if x.sum() > 0 else x[0], x, np.array([1])).to_stablehlo()
    assert_same(run(text, x, np.array([2])), [np.array([2.0]), np.int32(0)])
    assert run(text, -x, np.array([2]))[-1] == 1
    assert run(text, x, np.array([7]))[-1] == -1


def test_symbolic_sizes_must_be_fixed_first():
    graph = tracer.trace(np.mean, tracer.Spec(("n",)))
    with pytest.raises(tracer.TracerError, match="fixed sizes"):
        graph.to_stablehlo()
    assert run(tracer.trace(graph, tracer.Spec((4,))).to_stablehlo(), np.arange(4.0))[0] == 1.5


def test_an_op_that_runs_on_the_host_is_named():
    on_host = tracer.define_op("doubled", lambda x: 2 * x)
    with pytest.raises(tracer.TracerError, match=r"`doubled` has no form in StableHLO.*\n  test_stablehlo.py"):
        tracer.trace(lambda x: on_host(np.sin(x)), np.ones(2)).to_stablehlo()


def test_an_export_names_no_file():
    assert ".py" not in tracer.trace(np.sin, np.ones(2)).to_stablehlo()
