"""Every sample against NumPy and finite differences: value, both modes, second order and vmap."""

import copy
import functools
import warnings

import numpy as np
import optree
import pytest

import tracer
from tests.ops import samples  # noqa: F401
from tests.ops.table import AWAITED, SAMPLES, normal
from tests.support import SWEEP, assert_same, central_difference, replayed
from tracer.functions.solvers import FORMS
from tracer.interop.overrides import OVERRIDES

every_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.id)


def is_double(x):
    return np.result_type(x) in (np.float64, np.complex128)


def like(x, seed):
    direction = normal(*np.shape(x), seed=seed)
    return direction + 1j * normal(*np.shape(x), seed=seed + 1) if np.iscomplexobj(x) else direction


def inner(xs, ys):
    return sum(np.sum(np.real(np.conjugate(x) * y)) for x, y in zip(xs, ys, strict=True))


class Trial:
    """One function that computes all that is tested of a sample, so that XLA compiles once."""

    def __init__(self, sample):
        self.sample = sample
        self.value = sample.call(*(x.copy() if isinstance(x, np.ndarray) else x for x in sample.args))
        self.varied = [i for i, x in enumerate(sample.args) if is_double(x)]
        self.point = [sample.args[i] for i in self.varied]
        self.directions = [like(x, 10 * n + 50) for n, x in enumerate(self.point)]
        self.weights = [like(y, 10 * n + 500) for n, y in enumerate(optree.tree_leaves(self.value)) if is_double(y)]
        self.order = sample.order if self.point and self.weights else 0
        self.second = [x + 1e-3 * like(x, 7) if is_double(x) and sample.order else x for x in sample.args]

    def outputs(self, args, *point):
        args = list(args)
        for i, x in zip(self.varied, point, strict=True):
            args[i] = x
        pairs = zip(optree.tree_leaves(self.sample.call(*args)), optree.tree_leaves(self.value), strict=True)
        return [y for y, known in pairs if is_double(known)]

    def gradient(self, args, *point):
        # The square gives a linear op a second derivative, which runs its rules under a transform.
        def loss(*xs):
            total = inner(self.weights, self.outputs(args, *xs))
            return total + 0.1 * total * total

        return tracer.grad(loss, range(len(point)))(*point)

    def everything(self, args, batch):
        found = {"value": self.sample.call(*args)}
        point, gradient = [args[i] for i in self.varied], functools.partial(self.gradient, args)
        if self.order >= 1:
            found["forward"] = tracer.jvp(functools.partial(self.outputs, args), point, self.directions)[1]
            found["reverse"] = gradient(*point)
        if self.order >= 2:
            found["forward of reverse"] = tracer.jvp(gradient, point, self.directions)[1]
            found["reverse of reverse"] = tracer.grad(lambda xs: inner(gradient(*xs), self.directions))(tuple(point))
        if batch:
            found["vmap"] = tracer.vmap(self.sample.call)(*batch)
        return found

    def batch(self):
        return [np.stack(pair) for pair in zip(self.sample.args, self.second, strict=True)]

    def check(self, found):
        args, call = self.sample.args, self.sample.call
        close = functools.partial(assert_same, rtol=2e-5, atol=2e-6)
        assert_same(found["value"], self.value)
        if self.order >= 1:
            slopes = central_difference(functools.partial(self.outputs, args), self.point, self.directions)
            close(found["forward"], slopes)
            factor = 1 + 0.2 * inner(self.weights, self.outputs(args, *self.point))
            close(inner(found["reverse"], self.directions), factor * inner(self.weights, slopes))
            assert [(np.shape(g), g.dtype) for g in found["reverse"]] == [
                (np.shape(x), np.result_type(x)) for x in self.point
            ]
        if self.order >= 2:
            curvature = central_difference(functools.partial(self.gradient, args), self.point, self.directions)
            scale = 1 + max(np.max(np.abs(c), initial=0) for c in curvature)
            assert_same(found["forward of reverse"], curvature, rtol=2e-5, atol=2e-6 * scale)
            assert_same(found["reverse of reverse"], curvature, rtol=2e-5, atol=2e-6 * scale)
        if "vmap" in found:
            assert_same(found["vmap"], stacked(call(*row) for row in zip(*self.batch(), strict=True)))


def stacked(results):
    return optree.tree_map(lambda *rows: np.stack(rows), *results)


@every_sample
def test_value_derivatives_and_batching(sample, engine, monkeypatch):
    trial = Trial(sample)
    if engine in ("native", "xla") and (sample.is_large or not SWEEP):
        trial.order = min(trial.order, 1)  # a second derivative is made of the same ops, and takes long to compile
    if engine in ("native", "xla") and sample.is_large:
        monkeypatch.setattr(tracer.config, "disabled_passes", {"solvers_as_loops"})  # which have tests of their own
    trial.check(replayed(trial.everything)(sample.args, trial.batch() if sample.fixed_sizes else []))
    if engine == "graph":  # not by way of a guard on a value that escaped
        assert_same(tracer.trace(sample.call, *sample.args)(*sample.args), trial.value)


@pytest.mark.parametrize("sample", [s for s in SAMPLES if not s.is_large][:: 1 if SWEEP else 2], ids=lambda s: s.id)
def test_values_on_xla(sample):
    assert_same(replayed(sample.call, "xla")(*copy.deepcopy(sample.args)), Trial(sample).value)


@pytest.mark.parametrize("sample", [s for s in SAMPLES if s.fixed_sizes and len(s.args) > 1], ids=lambda s: s.id)
def test_vmap_of_each_argument_alone(sample):
    for i, column in enumerate(Trial(sample).batch()):
        before, after = sample.args[:i], sample.args[i + 1 :]
        found = tracer.vmap(sample.call, [0 if j == i else None for j in range(len(sample.args))])(
            *before, column, *after
        )
        assert_same(found, stacked(sample.call(*before, x, *after) for x in column))


@every_sample
@pytest.mark.parametrize("precision", ["double", "single"])
def test_shapes_and_dtypes_follow_numpy(sample, precision):
    narrow = {np.dtype(float): np.float32, np.dtype(complex): np.complex64} if precision == "single" else {}
    args = [x.astype(narrow.get(x.dtype, x.dtype)) if hasattr(x, "dtype") else x for x in sample.args]
    with warnings.catch_warnings(action="ignore"):
        expected = sample.call(*args)
        examples = [tracer.Spec(x.shape, x.dtype) if sample.fixed_sizes and hasattr(x, "dtype") else x for x in args]
        graph = tracer.trace(sample.call, *examples)
        found = graph(*args)
    assert [(v.shape, v.dtype) for v in graph.results] == [
        (np.shape(y), np.result_type(y)) for y in optree.tree_leaves(expected)
    ]
    assert_same(found, expected, *([1e-3, 1e-3] if narrow else []))


def test_every_supported_name_has_a_sample():
    assert (OVERRIDES | FORMS).keys() - {name for sample in SAMPLES for name in sample.names} == AWAITED


def in_other_layouts(args):
    """The arguments as they are, with their axes in reverse order in memory, and with gaps."""
    yield args
    for laid in (np.asfortranarray, lambda x: np.repeat(x, 2, axis=-1)[..., ::2]):
        yield [laid(x) if np.ndim(x) else x for x in args]


@every_sample
def test_layouts_are_numpys(sample):
    """They decide whether a later `ravel` is a view, and so what a write to it changes."""

    def contiguity(*args):
        results = optree.tree_leaves(sample.call(*args))
        return [(y.flags.c_contiguous, y.flags.f_contiguous) for y in results if np.ndim(y) and y.size]

    for ours, theirs in zip(*(in_other_layouts(copy.deepcopy(sample.args)) for _ in range(2)), strict=True):
        assert tracer.function(contiguity, engine="graph")(*ours) == contiguity(*theirs)
