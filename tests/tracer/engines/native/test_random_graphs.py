"""Random programs of views, updates, reductions, products and loops, at sizes that bring in every schedule.

Their values are small whole numbers, so any order of summing gives NumPy's answer exactly.
`make sweep` runs thousands of them.
"""

import random

import numpy as np
import pytest

import tracer
from tests.support import SWEEP
from tests.tracer.engines.native.support import graph_of, natively
from tracer.engines import executable
from tracer.engines.native.llvm import functions
from tracer.engines.native.scheduling import spreading
from tracer.tensor import is_traced

LENGTHS = [1, 2, 3, 4, 5, 8, 10, 17, 33, 70, 131, 600, 2500, 40_000]


def any_shape(r, most):
    shape = []
    for _ in range(r.choice([0, 1, 1, 2, 2, 2, 3, 3, 4])):
        shape.append(r.choice([n for n in LENGTHS if n * np.prod(shape, dtype=int) <= most] * 30 + [0]))
    return tuple(r.sample(shape, len(shape)))


def any_slice(r, n):
    near = lambda: r.choice([None, None, 1, 2, -1, -2, r.randint(0, n)])
    return r.choice(
        [slice(None), slice(1, None), slice(None, -1), slice(1, -1), slice(near(), near(), r.choice([1, 1, 2, 3, -1]))]
    )


def any_index(r, x, picks):
    def part(n):
        kind = r.choice("sssi" + "ad" * picks) if n else "s"
        if kind == "d":
            return (x.sum().real.astype(int) + r.choice([0, np.arange(5) ** 2])) % (2 * n) - n
        if kind == "a":
            return np.array([r.randrange(-n, n) for _ in range(5)])
        return any_slice(r, n) if kind == "s" else r.randrange(-n, n)

    return tuple(map(part, x.shape))


def like(r, shape, pool):
    """A value from the pool, cut or folded until it broadcasts to `shape`."""
    y = r.choice(pool)
    while y.ndim > len(shape):
        y = tame(y.sum(0).astype(y.dtype))
    for axis in range(-y.ndim, 0):
        if y.shape[axis] > shape[axis]:
            start = r.choice([0, y.shape[axis] - shape[axis]])
            y = y[(..., slice(start, start + shape[axis]), *[slice(None)] * (-axis - 1))]
        elif y.shape[axis] < shape[axis]:
            y = tame(y.sum(axis, keepdims=True).astype(y.dtype))
    return y


def tame(x):
    if x.dtype.kind == "c":
        return (tame(x.real) + 1j * tame(x.imag)).astype(x.dtype)
    return (x - np.floor(x / 7).astype(x.dtype) * 7 - 3 if x.dtype.kind == "f" else x % 7 - 3).astype(x.dtype)


def updated(r, x, pool):
    x = x.copy() if x.ndim else x
    for _ in range(r.randint(1, 3) * bool(x.ndim)):
        index = any_index(r, x, r.random() < 0.3)
        value = like(r, x[index].shape, [*pool, x])
        if r.random() < 0.5:
            x[index] = value
        else:
            np.add.at(x, index, value + 0)
    return x


def product(r, x, pool):
    if not x.ndim or x.shape[-1] > 600 or x.size > 20_000 or (x.dtype.kind != "f" and x.size > 100):
        return x
    shape = (x.shape[-1], *r.choice([(), (2,), (5,), (40,)]))
    y = np.broadcast_to(like(r, shape, pool), shape) + (np.arange(np.prod(shape)) % 3).reshape(shape).astype(x.dtype)
    return tame(x @ y)


def reduced(r, x, pool):
    axes = tuple(axis for axis in range(x.ndim) if r.random() < 0.5)
    name = r.choice(["sum", "sum", "max", "min", "any"] if x.size and x.dtype.kind != "c" else ["sum"])
    return tame(getattr(np, name)(x, axis=axes, keepdims=r.random() < 0.7).astype(x.dtype))


def along_an_axis(r, x, pool):
    if not x.ndim or not x.size:
        return x
    axis = r.randrange(x.ndim)
    return r.choice(
        [
            lambda: tame(np.cumsum(x, axis).astype(x.dtype)),
            lambda: tame(np.argmax(x.real, axis).astype(x.dtype)),
            lambda: np.sort(x, axis),  # on NumPy, between kernels
            lambda: np.roll(x, r.choice([1, -2]), axis),
            lambda: (
                np.concatenate([x[(*[slice(None)] * axis, any_slice(r, x.shape[axis]))], x], axis)
                if x.size < 50_000
                else x
            ),
            lambda: np.stack([x, -x], axis) if x.size < 50_000 else x,
        ]
    )()


def by_rows(r, x, pool):
    """Totals that their own rows read again, so that fused loops keep temporaries for one trip."""
    for _ in range(r.randint(1, 3) if x.ndim and x.size else 0):
        axis = r.choice([-1, -1, r.randrange(x.ndim)])
        x = tame(r.choice([x, np.flip(x, axis)]) - tame(x * x).sum(axis, keepdims=True).astype(x.dtype))
    return x


def shifted(r, x, pool):
    """A stencil, in place."""
    x = x.copy()
    for _ in range(r.randint(1, 3) * bool(x.ndim)):
        cuts = [r.choice([[np.s_[:]], [np.s_[1:], np.s_[:-1]], [np.s_[2:], np.s_[1:-1], np.s_[:-2]]]) for _ in x.shape]
        here, left, right = (tuple(map(r.choice, cuts)) for _ in range(3))
        x[here] = tame(x[left] - x[right]) if r.random() < 0.6 else x[left]
    return x


def looped(r, x, pool):
    seed, y, staged = r.random(), like(r, x.shape, pool), any(map(is_traced, pool))

    def step(state, row):
        inner, (a, b) = random.Random(seed), state
        change = inner.choice([updated, updated, arithmetic, shifted, by_rows, looped])
        new = change(inner, a, [a, b, y])
        new = tame(new + row) if change is not updated or inner.random() < 0.5 else new
        flipped = np.flip(b) if b.ndim else b
        return inner.choice([(new, a), (b, new), (new, b), (new, new), (flipped, new), (new, y + 0 * b), (b, a)]), new

    rows, state = np.arange(r.choice([0, 1, 3, 3, 6])).astype(x.dtype), (x, r.choice([x, x * 2]))
    one = x.dtype.type(1)
    kind = r.choice(["scan", "while", "cond"])
    if kind == "cond":
        arms, taken = (lambda: step(state, one)[1], lambda: -x), x.sum().real > 0
        return tracer.cond(taken, *arms) if staged else arms[not taken]()
    if staged and kind == "while":
        state = tracer.while_loop(lambda s: s[0] < len(rows), lambda s: (s[0] + 1, step(s[1], one)[0]), (0, state))[1]
    elif staged:
        state, ys = tracer.scan(step, state, rows)
    else:
        ys = []
        for row in rows:
            state, new = step(state, row if kind == "scan" else one)
            ys.append(new)
    return state[0] + state[1] + (ys[-1] if kind == "scan" and len(rows) else 0)


def arithmetic(r, x, pool):
    y = like(r, x.shape, pool)
    return r.choice(
        [lambda: tame(x * y), lambda: x + y, lambda: y - x, lambda: np.where(x.real > y.real, x, y), lambda: -x]
    )()


STEPS = [
    *[arithmetic] * 5,
    *[updated, reduced] * 2,
    product,
    along_an_axis,
    *[looped] * 2,
    by_rows,
    shifted,
    lambda r, x, pool: x[any_index(r, x, r.random() < 0.4)] if x.ndim else x,
    lambda r, x, pool: x.transpose(r.sample(range(x.ndim), x.ndim)),
    lambda r, x, pool: x.reshape(r.choice([(x.size,), x.shape[::-1], (*x.shape, 1)])),
]


@pytest.mark.parametrize("seed", range(SWEEP or 60))
def test_native_gives_numpys_answer(seed, monkeypatch):
    monkeypatch.setattr(tracer.config, "threads", 1 + 3 * (seed % 2))
    r, rng = random.Random(seed), np.random.default_rng(seed)
    dtype, most = np.dtype(r.choice(["f8", "f8", "f8", "f4", "i8", "i2", "c16"])), r.choice([30, 3000, 200_000])
    draw = lambda shape: rng.integers(-3, 4, shape) + (1j * rng.integers(-3, 4, shape) if dtype.kind == "c" else 0)
    args = [np.asarray(draw(any_shape(r, most)), dtype) for _ in range(3)]
    args[1] = np.asarray(draw(args[0].shape), dtype)

    def program(*pool):
        r, pool = random.Random(seed), list(pool)
        for _ in range(r.randint(2, 12)):
            x = r.choice(pool[-2:] * 3 + pool)
            pool.append(r.choice(STEPS)(r, x, pool))
        return [pool[-1], *r.sample(pool, 2)]

    if seed % 3 == 0:  # threads and short functions, which otherwise only large programs get
        monkeypatch.setattr(spreading, "WORTH_THREADS", 400)
        monkeypatch.setattr(functions, "_LONGEST", 60)
    expected, kept = program(*args), [x.copy() for x in args]
    found = executable(graph_of(program, *args), "native")(*args)
    for ours, theirs in zip([*found, *args], [*expected, *kept], strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shapes",
    [
        ((7, 9), (9, 5)),
        ((130, 40), (40, 77)),
        ((3, 1, 20, 300), (2, 300, 70)),
        ((600, 3, 3), (600, 3, 3)),
        ((900, 50), (50,)),
    ],
)
def test_products(shapes, dtype):
    a, b = (np.random.default_rng(0).integers(-5, 6, shape).astype(dtype) for shape in shapes)
    flipped = lambda x: x.mT.copy().mT if x.ndim > 1 else x
    np.testing.assert_array_equal(natively(np.matmul, a, b)[0], a @ b, strict=True)
    if b.ndim > 1:
        np.testing.assert_array_equal(natively(lambda a, b: a.mT @ b.mT, flipped(a).mT, flipped(b).mT)[0], a @ b)


@pytest.mark.parametrize(
    "shape", [(1, 1), (2, 2), (3, 3), (9, 9), (32, 32), (150, 150), (2, 70, 70), (4, 3, 5, 5), (3000, 3, 3)]
)
def test_small_linear_algebra(shape):
    rng, linalg = np.random.default_rng(1), np.linalg
    a, b = rng.standard_normal(shape), rng.standard_normal((shape[-1], 2))
    a[..., 0, 0] *= shape[-1] == 1  # it has to pivot
    f = lambda a, b: [
        linalg.solve(a, b),
        linalg.inv(a),
        linalg.det(a),
        *linalg.slogdet(a),
        linalg.cholesky(a[..., :20, :] @ a[..., :20, :].mT),
    ]
    for found, expected in zip(natively(f, a, b), f(a, b), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-13 * linalg.cond(a).max() ** 2, atol=1e-14)
