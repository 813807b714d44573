"""Random programs with nested loops, branches, views and writes, against plain Python and the op-by-op gradient.

`make sweep` runs thousands of them.
"""

import random

import numpy as np
import pytest

import tracer
from tests.programs import load
from tests.support import SWEEP, assert_same

ONCE_WRONG = {83}
START = np.cos(np.arange(12.0) * 1.7)

PREAMBLE = """
import math, types
import numpy as np
DATA = np.sin(np.arange(48.0) * 2.3)
def limited(y, top):
    if y > top:
        return top + 0.1 * (y - top)
    return y
def program(x):
    a, b, m = x.copy(), np.zeros(12), np.ones((4, 12))
    tail, row, column = a[3:], m[1], m[:, 2]
    s, t, n, v = x[0], 0.0, 0, x[:3] * 1
    o, kept = types.SimpleNamespace(u=1, w=np.zeros(3), d={"k": 0.5}), [0.25]
"""
ENDING = """
    return s, t, n, a, b, m, v, o.u, o.w, o.d["k"], kept[-1]
def loss(x): return sum(np.sum(np.sin(part * k / 5)) for k, part in enumerate(program(x), 1))
"""


class Writer:
    def __init__(self, seed):
        self.r, self.counters, self.lines = random.Random(seed), [], []

    def position(self, length):
        if not self.counters or self.r.random() < 0.2:
            return str(self.r.randrange(-length, length))
        i = self.r.choice(self.counters)
        return self.r.choice([f"{i} % {length}", f"({i} + n) % {length}", f"-1 - {i} % {length}"])

    def number(self, depth=2):
        r, at = self.r, self.position
        if not depth:
            return r.choice(
                ["s", "t", "o.u", "o.d['k']", "kept[-1]", f"v[{at(3)}]", f"x[{at(12)}]", f"DATA[{at(48)}]", "0.3", "1"]
                + [f"a[{at(12)}]", f"b[{at(12)}]", f"tail[{at(9)}]", f"m[{at(4)}, {at(12)}]", f"column[{at(4)}]"]
            )
        y, z = self.number(depth - 1), self.number(depth - 1)
        return r.choice(
            [f"np.sin({y} + {z})", f"math.cos({y} * {z})", f"0.4 * ({y} - {z})", f"min({y}, {z} + 0.01)", y]
            + [f"limited({y}, 0.41)", f"({y} if {self.test(0)} else {z})", f"np.tanh(a[: {at(12)}].sum() + {y})"]
        )

    def vector(self):
        start = f"({self.r.choice(self.counters)} % 9)" if self.counters else "2"
        other = self.r.choice(["v", "o.w", "b[:3]", "row[::4]", "tail[-3:]", f"a[{start} : {start} + 3]"])
        return f"np.sin({other} + {self.number(1)})"

    def test(self, depth=1):
        r = self.r
        if depth and r.random() < 0.3:
            return f"({self.test(0)} {r.choice(['and', 'or', 'and not'])} {self.test(0)})"
        if self.counters and r.random() < 0.3:
            return f"{r.choice(self.counters)} % {r.randint(2, 5)} == 1"
        return f"{self.number(0)} {r.choice('<>')} {r.uniform(-0.5, 0.9):.6f}"

    def simple(self):
        at, y = self.position, self.number()
        return self.r.choice(
            [f"s = {y}", f"t = 0.5 * t + {y}", "n += 1", f"o.u = {y}", f"o.d['k'] = {y}", f"v = {self.vector()}"]
            + [f"a[{at(12)}] = {y}", f"b[{at(12)}] += 0.1 * {y}", f"tail[{at(9)}] = {y}", f"row[{at(12)}] = {y}"]
            + [f"m[{at(4)}] = np.cos(a + {y})", f"column *= np.sin({y})", f"o.w[:] = {self.vector()}", "b[0] = 0.5"]
            + [f"v[{at(3)}] = {y}", f"b[1:] = np.sin(b[:-1] + {y})", f"a[{at(12)} :] *= 0.9", f"o.w = {self.vector()}"]
            + [self.r.choice(["a, b = b, a", f"kept.append({y})", "v, o.w = o.w, v", f"v = m[{at(4)}, :3]"])]
        )

    def block(self, indent, depth):
        for _ in range(self.r.randint(1, 3)):
            kind = self.r.random()
            if kind < 0.25 and depth:
                self.lines.append(f"{indent}if {self.test()}:")
                self.block(indent + "    ", depth - 1)
                if self.r.random() < 0.5:
                    self.lines.append(f"{indent}else:")
                    self.block(indent + "    ", depth - 1)
            elif kind < 0.35:
                jump = self.r.choice(["continue", "continue", "break", "break", "return s, a, o.w, n"])
                rarely = f" and {self.counters[-1]} > 7" * (jump != "continue")
                self.lines.append(f"{indent}if {self.test()}{rarely}: {jump}")
            elif kind < 0.47 and depth and len(self.counters) < 2:
                self.loop(indent, depth - 1)
            else:
                self.lines.append(indent + self.simple())

    def loop(self, indent, depth):
        r, i = self.r, "ijk"[len(self.counters)]
        count = r.choice(["3", "10", f"{self.counters[-1]} % 5", "n % 4"]) if self.counters else r.choice(["33", "36"])
        if r.random() < 0.25:
            self.lines += [
                f"{indent}{i} = 0",
                f"{indent}while {i} < {count} + {self.number(0)}:",
                f"{indent}    {i} += 1",
            ]
        else:
            header = [
                f"{i} in range({count})",
                f"{i} in reversed(range({count}))",
                f"{i}, t in enumerate(DATA[:{count}])",
            ]
            self.lines.append(f"{indent}for {r.choice(header)}:")
        self.counters.append(i)
        self.block(indent + "    ", depth)
        self.lines.append(f"{indent}    {self.simple()}")
        self.counters.pop()
        if r.random() < 0.2:
            self.lines += [f"{indent}else:", f"{indent}    {self.simple()}"]


class AliasWriter(Writer):
    """Few arrays, which keep changing names. None is returned, since that would show a mix-up to the tracer too."""

    def number(self, depth=0):
        return self.r.choice(["s", f"x[{self.position(12)}]", *(f"{y}[{self.position(2)}]" for y in "abv")])

    def simple(self):
        (y, z), at, number = self.r.sample(["a", "b", "a", "b", "v", "o.w"], 2), self.position(2), self.number()
        changes = [f"{y}[{at}] = np.sin({number} + 1)", f"{y}[{at}] += 0.1", f"s = np.cos(s + {y}[{at}])", "n += 1"]
        return self.r.choice([*changes, *changes, *[f"{y}, {z} = {z}, {y}"] * 3, f"{y} = {z}", f"{y} = np.sin({z})"])


def source_of(seed):
    if seed < 0:
        (writer := AliasWriter(seed)).loop("    ", 3)
        return PREAMBLE + "    v, o.w = x * 2, x * 3\n" + "\n".join(writer.lines) + "\n    return s, n" + ENDING
    writer = Writer(seed)
    for _ in range(writer.r.randint(1, 2)):
        writer.loop("    ", 3)
        writer.lines.append(f"    {writer.simple()}")
    return PREAMBLE + "\n".join(writer.lines) + ENDING


SEEDS = range(-SWEEP // 2, SWEEP) or [seed for seed in range(-12, 36) if len(source_of(seed)) < 1250]


def as_floats(parts):
    """A Python number that only some paths replace comes back as the NumPy float that the others give."""
    return [np.asarray(part, float) for part in parts]


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning", "ignore:(?s).*long run of comparisons")
@pytest.mark.parametrize("seed", sorted({*SEEDS, *ONCE_WRONG}))
def test_random_loops(seed):
    is_for_xla = seed % 20 == 7 and len(source_of(seed)) < 1500  # it can take minutes to compile a long one
    module, engine = load(source_of(seed)), "xla" if is_for_xla else ("graph", "native")[seed % 2]
    traced = tracer.function(module.program, engine=engine)
    step = tracer.function(tracer.value_and_grad(module.loss), engine=engine)
    for call in range(3):
        x = START + call / 7
        assert_same(as_floats(traced(x)), as_floats(module.program(x)), rtol=1e-7, atol=1e-9)
        assert_same(step(x), tracer.value_and_grad(module.loss)(x), rtol=1e-6, atol=1e-8)
