"""`einsum` and the other products, over many shapes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracer
from tests.ops.sweeps import assert_like_numpy
from tests.ops.table import integers, normal
from tests.support import assert_same, replayed


@st.composite
def contractions(draw):
    lengths = {label: draw(st.integers(0, 3)) for label in "abcD"}
    terms, shapes = [], []
    for _ in range(draw(st.integers(1, 4))):
        labels = draw(st.text("abcD", max_size=3))
        stretched = draw(st.sampled_from("abcD----"))
        hidden = draw(st.sampled_from([None, None, (), (2,), (3, 1)]))
        terms.append(labels if hidden is None else "..." + labels)
        shapes.append((*(hidden or ()), *(1 if label == stretched else lengths[label] for label in labels)))
    used = draw(st.permutations(sorted(set("".join(terms)) - {"."})))
    output = draw(st.sampled_from(["", "->" + "".join(used[: draw(st.integers(0, 4))]) + "..."]))
    dtypes = st.sampled_from([float, np.float32, complex, np.int8, bool])
    return ",".join(terms) + output, [np.asarray(integers(-3, 4, *shape)).astype(draw(dtypes)) for shape in shapes]


@given(contractions())
def test_einsum_matches_numpy(contraction):
    subscripts, arrays = contraction
    graph = tracer.trace(lambda *xs: np.einsum(subscripts, *xs), *arrays)
    assert_same(graph(*arrays), np.einsum(subscripts, *arrays))


def test_einsum_never_builds_a_large_intermediate():
    matrix, vector = tracer.Spec((50, 50)), tracer.Spec((50,))
    graph = tracer.trace(lambda a, b, v: np.einsum("ij,jk,k->i", a, b, v), matrix, matrix, vector)
    assert [node.outputs[0].size for node in graph.nodes if node.op.name == "matmul"] == [50, 50]


def test_einsum_of_one_operand_is_a_writable_view():
    def f(x):
        y = x * 2
        np.einsum("ii->i", y)[:] = x[0]
        np.einsum("ij->ji", y)[0] += 1
        return y

    assert_same(replayed(f, "graph")(normal(3, 3)), f(normal(3, 3)))


@pytest.mark.parametrize("subscripts", ["ij,ij", "ii,ij", "ij,jk->ii", "ij,jk->z", "i,jk", "ij", "i$,jk", "...i,ij->j"])
def test_bad_subscripts_are_value_errors(subscripts):
    a, b = normal(2, 3), normal(3, 4)
    with pytest.raises(ValueError):
        np.einsum(subscripts, a, b)
    with pytest.raises(ValueError):
        tracer.trace(lambda a, b: np.einsum(subscripts, a, b), a, b)


def test_products_take_symbolic_sizes():
    def f(x):
        return np.einsum("ni,nj,n->ij", x, x, x[:, 0]), np.trace(np.inner(x, x)), np.kron(x, x), np.linalg.norm(x)

    assert_same(tracer.trace(f, tracer.Spec(("n", 3)))(normal(4, 3)), f(normal(4, 3)))


@pytest.mark.parametrize(("m", "n"), [(2, 2), (2, 3), (3, 2), (3, 4), (1, 1)])
def test_cross_outside_three_dimensions(m, n):
    assert_like_numpy(np.cross, normal(4, m), normal(n))
