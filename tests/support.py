"""What many tests share."""

import os

import numpy as np
import optree

import tracer

SWEEP = int(os.environ.get("TRACER_SWEEP", "0"))
"""Under `make sweep`, how many random programs of each kind to run. The tables then run whole on every engine."""


def replayed(f, engine=None):
    """`f` through `function`, answered by a replay so that the engine gives the result."""
    traced = tracer.function(f, engine=engine)

    def call(*args, **kwargs):
        traced(*args, **kwargs)
        before = traced.explain()
        result = traced(*args, **kwargs)
        assert before.engine == "eager" or traced.explain().replays == before.replays + 1, traced.explain()
        return result

    return call


def assert_same(found, expected, rtol=None, atol=None):
    """The same structure, shapes and dtypes, and the same values to rounding."""
    assert optree.tree_structure(found) == optree.tree_structure(expected)
    for a, b in zip(optree.tree_leaves(found), optree.tree_leaves(expected), strict=True):
        assert not isinstance(a, tracer.Tensor)
        a, b = np.asarray(a), np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype.newbyteorder("="))
        if b.dtype.kind in "fc":
            rounding = float(np.finfo(b.dtype).eps) ** 0.7
            scale = np.max(np.abs(b), initial=0, where=np.isfinite(b))
            np.testing.assert_allclose(
                a, b, rounding if rtol is None else rtol, rounding * scale if atol is None else atol
            )
        else:
            np.testing.assert_array_equal(a, b)


def central_difference(f, args, directions, step=1e-6):
    """The slope of `f` along one direction for each argument."""

    def at(h):
        return f(*optree.tree_map(lambda x, d: x + h * d, tuple(args), tuple(directions)))

    return optree.tree_map(lambda a, b: (a - b) / (2 * step), at(step), at(-step))


def assert_derivatives(f, *args):
    """The first and second derivatives of `f` along one direction, against central differences."""
    directions = tuple(np.cos(np.arange(np.size(x)) + i).reshape(np.shape(x)) for i, x in enumerate(args))

    def loss(*args):
        return sum(np.sum(np.sin(np.real(y))) for y in optree.tree_leaves(f(*args)))

    def slope(*args):
        gradients = tracer.grad(loss, range(len(args)))(*args)
        return sum(np.sum(np.real(g) * d) for g, d in zip(gradients, directions, strict=True))

    expected = tuple(central_difference(g, args, directions) for g in (loss, slope))
    assert_same(tracer.jvp(slope, args, directions), expected, rtol=2e-5, atol=1e-7)


def numeric_gradient(f, x, step=1e-6):
    x = np.asarray(x, float)
    units = np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape([central_difference(f, [x], [unit], step) for unit in units], x.shape)
