"""`vmap`, against a Python loop."""

import numpy as np
import pytest

import tracer
from tests.support import assert_same, replayed
from tracer import TracerError, vmap

A, B = np.arange(6.0).reshape(2, 3), np.arange(6.0).reshape(3, 2) - 2


@pytest.mark.parametrize(
    ("in_axes", "out_axes", "args", "expected"),
    [
        (0, 0, (A, A), A * A),
        (1, 0, (A, A), (A * A).T),
        (-1, -1, (A, A), A * A),
        ((0, 1), 1, (A, B), A.T * B),
        ([0, None], 0, (A, A[0]), A * A[0]),
        ((None, 0), 0, (A, B[:, 0]), B[:, 0, None, None] * A),
        ((0, None), 0, (np.float32(A), 2.0), np.float32(2 * A)),
        (0, 0, (A[:0], A[:0]), A[:0]),
    ],
)
def test_axes(in_axes, out_axes, args, expected):
    assert_same(vmap(np.multiply, in_axes, out_axes)(*args), expected)


def test_axes_are_pytree_prefixes(engine):
    def f(params, pair):
        return {"y": params["w"] * pair[0] + pair[1], "shared": [params["b"], params["b"] * 2]}

    mapped = vmap(f, ({"w": 1, "b": None}, 0), {"y": 1, "shared": None})
    assert_same(replayed(mapped)({"w": B, "b": 3.0}, (A, -A)), {"y": B * A.T - A.T, "shared": [3.0, 6.0]})


def test_keywords_are_mapped_and_unmapped_arguments_can_be_anything():
    assert_same(vmap(lambda x, how, *, y: getattr(np, how)(x, y), (0, None))(A, "add", y=A), A + A)


def test_a_shared_result_is_repeated_into_an_array_of_its_own():
    same, ones, scalar = vmap(lambda x: (x, np.ones(3), 2))(A)
    ones[0] = 0
    assert_same((same, ones, scalar), (A, np.array([[0.0] * 3, [1.0] * 3]), np.array([2, 2])))
    assert not np.shares_memory(same, A)
    assert_same(vmap(lambda: 1.0, axis_size=3)(), np.ones(3))


def test_nested_maps_keep_their_axes_apart():
    assert_same(vmap(vmap(np.matmul, (None, 1)), (0, None))(A, B), A @ B)
    assert_same(vmap(lambda a: vmap(lambda b: a - b)(B[:, 0]))(A[0]), A[0][:, None] - B[:, 0])


def test_the_graph_does_not_grow_with_the_batch():
    f = vmap(tracer.grad(lambda w, x: np.tanh(w @ x).max()), (None, 0))
    sizes = [len(tracer.trace(f, A, tracer.Spec((n, 3))).nodes) for n in (2, 50)]
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vmap(np.add)(A, B), "different lengths: 2 and 3"),
        (lambda: vmap(np.sin, axis_size=5)(A), "different lengths: 5 and 2"),
        (lambda: vmap(np.sin, 2)(A), "cannot map axis 2"),
        (lambda: vmap(np.add)(A, 1.0), "None in in_axes"),
        (lambda: vmap(np.sin, None)(A), "no axis to map"),
        (lambda: vmap(np.add, (0,))(A, A), "in_axes"),
        (lambda: vmap(np.sin, 0, (0, 0))(A), "out_axes"),
        (lambda: vmap(np.sin, 0, None)(A), "differs between the examples"),
        (lambda: vmap(lambda x: x[x > 0])(A), "under vmap"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(TracerError, match=message):
        call()


def test_an_out_axis_beyond_the_result_is_numpys_axis_error():
    with pytest.raises(np.exceptions.AxisError, match="axis 2"):
        vmap(np.sin, out_axes=2)(A)


@pytest.mark.parametrize(
    "pick",
    [
        lambda table, i: table[i],
        lambda table, i: table[:, i],
        lambda table, i: table[None, 1:, i, [0, 2]],
        lambda table, i: table[i, :, [[0], [1]]],
        lambda table, i: table[1, :, i + np.arange(2)],
        lambda table, i: table[..., i],
    ],
)
def test_examples_share_a_table_and_its_gradient(pick):
    table, places = np.arange(512.0).reshape(8, 8, 8), np.arange(100) % 7

    def loss(table):
        return np.sum(vmap(lambda i: pick(table, i))(places) ** 2)

    assert_same(vmap(pick, (None, 0))(table, places), np.stack([pick(table, i) for i in places]))
    assert_same(
        tracer.grad(loss)(table), sum(tracer.grad(lambda t, i: np.sum(pick(t, i) ** 2))(table, i) for i in places)
    )
    graph = tracer.trace(tracer.grad(loss), table)
    assert max(value.size for node in graph.nodes for value in node.outputs) < places.size * table.size
