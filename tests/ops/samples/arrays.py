"""Creation, manipulation and selection."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.ops.table import booleans, complexes, integers, normal, positive, sample

v, m, t = normal(4), normal(3, 4), normal(2, 3, 4)
a = positive()
picks, mask = integers(0, 3, 3, 4), booleans(3, 4)


def row(names, call, *args, **options):
    sample(" ".join(f"numpy.{name}" for name in names.split()), call, *args, **options)


def filled_in(v):
    results = [np.zeros_like(v), np.ones_like(v, shape=(2, 4)), np.full_like(v, v[0]), np.empty_like(v)]
    results[3][:] = 2
    for result in results:
        result[..., 1:3] = v[:2] * v[2:]
    return results


def sized(n, a):
    blank = np.empty((2, n))
    blank[:] = a
    return [
        [a * np.zeros(n), a * np.ones((n, 2), int), blank, np.eye(n, 4, 1), np.identity(n), np.tri(n, k=-1)],
        [np.arange(n), np.arange(a, 4, 0.7), np.arange(0, 4, a), np.indices((n, 2))],
        [np.mgrid[0:a:3j, 0:n], np.ogrid[0:a:3j, 0:n], np.r_[a:4, 0:a:3j]],
    ]


def written(write):
    """The array that a call leaves behind in its first argument."""

    def call(x, *args):
        target = x.copy()
        write(target, *args)
        return target

    return call


row("zeros_like ones_like full_like empty_like", filled_in, v)
row("zeros ones empty eye identity tri arange indices mgrid ogrid", sized, np.int64(3), a, fixed_sizes=False)
row(
    "full fromiter asarray_chkfinite require",
    lambda v: [np.full((2, 4), v), np.fromiter(v, float, 3), np.asarray_chkfinite(v), np.require(v, complex, "C")],
    v,
)
row(
    "linspace logspace geomspace",
    lambda a, v: [np.linspace(a, v, 3, retstep=True, axis=1), np.logspace(0, a, 3, base=a), np.geomspace(-a, -3, 4)],
    a,
    v,
)
row("meshgrid vander", lambda v: [np.meshgrid(v, v[:2], [1, 2]), np.vander(v), np.vander(v, 3, increasing=True)], v)
row("r_ c_", lambda v, m: [np.r_[v, 0, v[0], 1:3], np.c_[v, m.T], np.r_["0,2", v, m]], v, m)
row(
    "diag diagflat diagonal",
    lambda t: [np.diag(t[0, 0], -1), np.diag(t[1], 2), np.diagflat(t[:, 0, :2]), t.diagonal(1, 2, 0)],
    t,
)
row(
    "tril triu linalg.diagonal",
    lambda t, k: [np.linalg.diagonal(t, offset=1), np.tril(t), np.triu(t, k), np.triu(t[0, 0], 1)],
    t,
    np.int64(-1),
)
row(
    "diag_indices_from tril_indices_from triu_indices_from ix_",
    lambda m, i: [
        [m[np.diag_indices_from(m[:, 1:])], m[np.tril_indices_from(m, 1)], m[np.triu_indices_from(m)]],
        m[np.ix_(i, [3, 0])],
    ],
    m,
    picks[0],
)
row(
    "atleast_1d atleast_2d atleast_3d broadcast_arrays",
    lambda v, m: [np.atleast_1d(v[0]), np.atleast_2d(v, m, 1), np.atleast_3d(v, m), np.broadcast_arrays(v, m, 2)],
    v,
    m,
)
row(
    "hstack vstack dstack column_stack",
    lambda v, m: [np.hstack([v, 1, m[0, 0]]), np.vstack((m, v)), np.dstack([m, m]), np.column_stack([v, m.T])],
    v,
    m,
)
row("block append", lambda v, m: [np.block([[m, m[:, :1]], [v, 1]]), np.append(m, v), np.append(m, [v], 0)], v, m)
row(
    "insert delete",
    lambda v, m, i: [
        np.insert(m, 1, v, 0),
        np.insert(v, [3, 0, 3], m[0, :3]),
        np.delete(m, i, 1),
        np.delete(m, [0, 5]),
    ],
    v,
    m,
    np.int64(-2),
)
row(
    "split array_split hsplit vsplit dsplit unstack",
    lambda t: [
        np.split(t, 2),
        np.array_split(t, 3, -1),
        np.hsplit(t, [1]),
        np.vsplit(t, 2),
        np.dsplit(t, 2),
        np.unstack(t),
    ],
    t,
)
row(
    "tile repeat resize",
    lambda m: [np.tile(m, (2, 1, 2)), m.repeat(2, 1), m.repeat([2, 0, 1], 0), np.resize(m, (5, 3))],
    m,
)
row("roll", lambda m, k: [np.roll(m, 5), np.roll(m, (1, -1), (0, 1)), np.roll(m, k, 1)], m, np.int64(3))
row(
    "flip fliplr flipud rot90 rollaxis",
    lambda t: [np.flip(t), np.fliplr(t), np.flipud(t), np.rot90(t, 3, (2, 0)), np.rollaxis(t, 2, 1)],
    t,
)
row(
    "lib.stride_tricks.sliding_window_view", lambda m: [sliding_window_view(m, (2, 3)), sliding_window_view(m, 2, 1)], m
)
row("pad", lambda m, a: [np.pad(m, 1, constant_values=a), np.pad(m, (1, 2), "linear_ramp", end_values=(a, 1))], m, a)
row("pad", lambda v: [np.pad(v, (2, 5), mode) for mode in ("edge", "wrap", "reflect", "mean", "maximum")], v)
row(
    "take take_along_axis",
    lambda m, i: [
        m.take(i),
        np.take(m, 3 * i - 2, 1, mode="wrap"),
        m.take(5 * i, 0, mode="clip"),
        np.take_along_axis(m, i, 0),
    ],
    m,
    picks,
)
row("choose select", lambda m, i: [i.choose([m, m[0], 2]), np.select([m > 1, i == 1], [m * m, i], m[0, 0])], m, picks)
row(
    "compress extract argwhere piecewise",
    lambda m: [
        [m.compress(m[0] > 0, 1), np.extract(m > 0, m), np.argwhere(m > 0)],
        np.piecewise(m, [m > 0, m < -1], [np.sqrt, 2, lambda x: x - x.mean()]),
    ],
    m,
    fixed_sizes=False,
)
row(
    "put put_along_axis fill_diagonal",
    lambda m, v, i: [
        written(np.put)(m, 3 * i[:2], v),
        written(np.put_along_axis)(m, i, v, 1),
        written(np.fill_diagonal)(m, v[:2]),
    ],
    m,
    v,
    picks,
)
row(
    "putmask place copyto",
    lambda m, v, mask: [
        written(np.putmask)(m, mask, v[:3]),
        written(np.place)(m, mask, v[:3]),
        written(np.copyto)(m, v, "safe", mask),
    ],
    m,
    v,
    mask,
)
row(
    "apply_along_axis apply_over_axes",
    lambda t: [np.apply_along_axis(lambda x: x[:, None] * x, 1, t[..., 0]), np.apply_over_axes(np.sum, t, [0, -1])],
    t,
)
row(
    "ravel_multi_index unravel_index packbits unpackbits",
    lambda i: [
        [np.ravel_multi_index(i, (3, 2, 2), ("raise", "wrap", "clip"), "F"), np.unravel_index(5 * i, (2, 3, 2))],
        [np.packbits(i), np.packbits(i, 0, "little"), np.unpackbits(i.astype(np.uint8), 1, -3)],
    ],
    picks,
)
row(
    "round around fix nan_to_num real_if_close",
    lambda m: [
        m.round(2),
        np.around(99 * m, -1),
        np.fix(m),
        np.nan_to_num(np.where(m > 0, np.nan, m), nan=m[0, 0]),
        np.real_if_close(m),
    ],
    m,
)
row(
    "isclose allclose array_equal array_equiv isposinf isneginf isreal iscomplex",
    lambda m, z: [
        [np.isclose(m, z, 0.5, 1), np.allclose(m, m + 1e-12), np.array_equal(m, z), np.array_equiv(z[:1], z[0])],
        [np.isposinf(m * np.inf), np.isneginf(m * np.inf), np.isreal(z * (m > 0)), np.iscomplex(z), np.iscomplex(m)],
    ],
    m,
    complexes(3, 4),
)
row(
    "result_type common_type min_scalar_type can_cast iscomplexobj isrealobj",
    lambda v: [
        [v.astype(np.result_type(v, 1j)), v.astype(np.common_type(v)), v.astype(np.min_scalar_type(v))],
        v * np.can_cast(v, np.float32) + np.iscomplexobj(v) + 2 * np.isrealobj([v]),
    ],
    v,
)
row("fromfunction", lambda v: np.fromfunction(lambda i, j: v[i] * j, (4, 2), dtype=int), v)
