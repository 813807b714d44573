"""Programs with loops, whose graphs the first release wrote to `samples/loops-v1/`.

To write them again, check out commit 799eaa6 and run this file with that checkout as `PYTHONPATH`.
Each program takes its control flow from `flow`, which is either `tracer` or `Plain`.
"""

import functools
from pathlib import Path

import numpy as np

import tracer

FOLDER = Path(__file__).with_name("samples") / "loops-v1"
X = np.linspace(0.1, 1.2, 10).reshape(5, 2)


class Plain:
    """The same control flow, in Python."""

    @staticmethod
    def scan(f, init, xs=None, length=None, reverse=False, **_):
        ys = []
        for x in [None] * length if xs is None else xs[:: -1 if reverse else 1]:
            init, y = f(init, x)
            ys.append(y)
        return init, np.array(ys[:: -1 if reverse else 1])

    @staticmethod
    def while_loop(test, step, state):
        while test(state):
            state = step(state)
        return state

    @staticmethod
    def fori_loop(lower, upper, step, state):
        return functools.reduce(lambda state, i: step(i, state), range(lower, upper), state)

    @staticmethod
    def cond(holds, on_true, on_false, *args):
        return (on_true if holds else on_false)(*args)

    @staticmethod
    def remat(f):
        return f

    @staticmethod
    def parallel(f):
        return lambda xs: np.array([f(x) for x in xs])


def scans(flow, x):
    """Backwards, unrolled, with a Python scalar in the carry and in the outputs, and with no sequence."""
    w = x[0] * x[1]
    (total, _), ys = flow.scan(lambda s, row: ((s[0] * w + row, s[1] / 2), s[0] * s[1]), (w, 1.0), x, reverse=True)
    (last, power), counts = flow.scan(lambda s, _: ((s[0] + 1, s[1] * w), s[0]), (0, w), length=3, unroll=2)
    return np.sum(total) + np.sum(np.sin(ys) * x) + last * np.sum(counts) * np.sum(power)


def edges(flow, x):
    """No trips, no carry, and a scan that was cut into blocks."""
    same, nothing = flow.scan(lambda s, row: (s + row, s), x[0], x[:0])
    _, squares = flow.scan(lambda _, row: (None, row @ row), None, x)
    blocks, _ = flow.scan(lambda s, row: (np.sin(s) + row, s), x[1], x, checkpoint=True)
    never = flow.while_loop(lambda s: s[0] < 0, np.cos, x[2])
    return np.sum(same * blocks * never) + np.sum(nothing) + np.sum(squares)


def whiles(flow, x):
    """With a capture that only the test reads, a Python scalar, a counter and a complex carry."""
    limit, gain = 9 + x[0, 0], x[-1]

    def step(state):
        count, scale, z = state
        return count + 1, scale * 0.9, z * (1.5 + 0.3j * gain) + scale

    count, scale, z = flow.while_loop(lambda s: np.sum(abs(s[2])) < limit, step, (0, 1.0, x[0] + 1j * x[1]))
    return np.sum(z.real * z.imag) * scale / count


def nested(flow, x):
    """Loops within a scan, a cond, a call, and the body and the test of a while."""

    def grown(v):
        def tested(s):
            return flow.fori_loop(0, 2, lambda i, t: t + i, np.sum(s)) < 6

        return flow.while_loop(tested, lambda s: flow.fori_loop(0, 2, lambda i, t: t * 1.2 + v / (i + 4), s), v)

    def step(state, row):
        return flow.cond(row[0] > 0.5, lambda: state * grown(row) / 4, lambda: state + row), row

    return np.sum(np.sin(flow.remat(lambda x: flow.scan(step, x[0], x)[0])(x)))


def replicas(flow, x):
    def replica(row):
        row = flow.while_loop(lambda s: s @ s < 9, lambda s: s * 1.5 + row, row)
        return flow.scan(lambda s, item: (np.sin(s) + item, s), row[0], row)[0]

    return np.sum(flow.parallel(replica)(x[:1]))


def trapping(flow, x):
    """Divides by zero if `x[0, 0]` is 0 (in the test), `x[0, 1]` is (in its body) or `x[1, 0]` is (in the scan)."""
    with np.errstate(divide="raise"):
        s = flow.while_loop(lambda s: s < np.minimum(1 / x[0, 0], 20), lambda s: s + 1 / x[0, 1], x[2, 0] + 1)

    def step(s, row):
        with np.errstate(divide="raise"):
            return s + 1 / row[0], s

    return flow.scan(step, s, x[1:])[0]


def sums(flow, x):
    """Takes any number of rows, even none."""
    total, ys = flow.scan(lambda s, row: (s + row, s * row), np.ones(2), x, reverse=True)
    return np.sum(total) + np.sum(ys)


PROGRAMS = {f.__name__: f for f in (scans, edges, whiles, nested, replicas, trapping, sums)}
SYMBOLIC = ("scans", "whiles", "sums")
GRADIENTS = ("whiles", "nested")
"""The programs whose gradient is saved too."""


def traced(name):
    """The graph of a program, or for `"name-grad"` that of its gradient."""
    program, _, gradient = name.partition("-")

    def f(x):
        return PROGRAMS[program](tracer, x)

    return tracer.trace(tracer.grad(f) if gradient else f, tracer.Spec(("n", 2) if program in SYMBOLIC else X.shape))


NAMES = (*PROGRAMS, *(f"{name}-grad" for name in GRADIENTS))

if __name__ == "__main__":
    for name in NAMES:
        traced(name).save(FOLDER / f"{name}.safetensors")
