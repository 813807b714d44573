"""Random NumPy programs as source text, from a seed: with views, both memory orders, `out=`, masks and outer state."""

import linecache
import random
import textwrap
import types

# `a` is an earlier array and `s` a scalar made from another. No condition lies near a tie.
VIEWS = """
    a; a.T; a[::-1]; a[..., :2]; a[None]; a[0] if a.ndim > 1 else a[1:] if len(a) > 1 else a; a[..., ::2]
    a.reshape(-1); a.reshape(a.shape[::-1]); a.reshape(-1, order="F"); a.ravel(); a.ravel("F"); a.ravel("K")
    a.ravel("A"); np.swapaxes(a, 0, -1); np.flip(a, -1); np.squeeze(a[None], 0); np.atleast_2d(a); a.real; a[...]
    np.asarray(a); np.ascontiguousarray(a); np.asfortranarray(a); np.asarray(a, order="F"); np.require(a, None, "C")
    a.astype(float, copy=False); a.astype(float, "C", copy=False); np.moveaxis(a, 0, -1); np.array_split(a, 2)[0]
"""
NEW_ARRAYS = """
    np.array(a); a.flatten(); a.copy(); a.copy("K"); np.copy(a); a * 1.5; np.sin(a) + s; np.roll(a, 1); -a
    np.zeros_like(a); np.full_like(a, s); np.ones(a.shape); np.ones(a.shape, order="F"); np.cumsum(a, -1) / 3
    np.where(mask(a), a, s); np.clip(a, -9, 9); np.sort(a + ramp(a), 0); np.concatenate([a, a])[: len(a)]; a[mask(a)]
    np.tanh(a) * np.ones(a.shape); a[np.arange(len(a)) // 2]; a[..., [0]]; np.stack([a, a], -1)[..., 0]; np.tile(a, 1)
"""
WRITES = """
    a[...] = s; a[..., :1] = s; a += s; a[1:] *= np.sin(s); a[1:] = a[:-1]; a.fill(0.25); a.flat[0] = s
    a -= np.sin(a[::-1]) / 2; a[mask(a)] = s; a[mask(a)] *= s; a.T[mask(a.T)] = 0; a[:] = np.cos(a)
    np.multiply(a, s, out=a); np.sin(a, out=a); np.add(a, s, out=a, where=mask(a)); np.copyto(a, s, where=mask(a))
    np.cumsum(np.sin(a) / 3, 0, out=a); np.add.at(a, [0, 0], s); np.putmask(a, mask(a), s); a[[0]] = s
"""
# `o` is an outer object, with arrays, numbers, containers and a generator.
STATE = """
    o.t += 0.1; o.t = np.sin(s); o.n += 1; o.d["k"] = s; o.d["k"] *= 0.5; o.log.append(s); o.items[o.n % 2] = s
    o.u = np.sin(o.u) + s; o.u, o.v = o.v, o.u; o.window.append(s); o.last = a; o.d.update(j=o.t); gain = np.cos(s)
    print(f"{s:.5f}", o.n, file=o.text); o.lines.append(f"{o.t:.4f}"); a += o.rng.normal(s, 0.1, a.shape)
    a *= o.rng.random(); a += o.t * o.d["k"] + gain; a += o.items[0] + sum(o.window) / 3; a[...] = o.log[-1]
    a += o.d.get("j", 0.5); a += np.mean(o.last); a += next(o.counter) % 3; print(np.round(o.u, 5), file=o.text)
"""
CONDITIONS = "np.sin(9 * s + 1) > 0; o.n % 3 == 0; o.rng.random() < 0.5; o.flag"

PRELUDE = """
import collections, io, itertools, types
import numpy as np

def mask(a): return np.arange(a.size).reshape(a.shape) % 3 == 0
def ramp(a): return 30 * np.cos(np.arange(a.size)).reshape(a.shape)

gain, block = 1.0, np.linspace(0, 1, 12).reshape(3, 4)
o = types.SimpleNamespace(u=np.ones((2, 3)), v=np.ones((3, 2)).T / 2, corner=block[1:, 1:], row=block[1])
vars(o).update(t=0.0, n=0, flag=True, d={"k": 1.0}, log=[0.0], items=[0.1, 0.2], window=collections.deque([0.0] * 2, 2))
vars(o).update(text=io.StringIO(), lines=[], rng=np.random.default_rng(0), counter=itertools.count(), last=np.ones(1))

def seen():
    return block, o.u, o.v, o.last, o.t, o.n, o.d, o.log, o.items, list(o.window), gain, o.text.getvalue(), o.lines
"""


def _choices(text):
    return [part.strip() for line in text.splitlines() for part in line.split(";") if part.strip()]


def source_of(seed, stateful=False):
    """A module whose `program(x)` returns all of its arrays, and whose `loss(x)` makes a number of them."""
    rng = random.Random(seed)
    outer = ", o.u, o.v, o.corner, o.row" * stateful
    lines = ["global gain", f"arrays = [x, np.ones((2, 3)), np.ones((3, 2)).T{outer}]"]
    count = 3 + 4 * stateful
    for _ in range(rng.randint(3, 12)):
        recent = max(rng.randrange(count), rng.randrange(count))
        lines.append(f"a, s = arrays[{recent}], np.mean(np.cos(arrays[{rng.randrange(count)}])) * 0.7")
        kind = rng.choices([VIEWS, NEW_ARRAYS, WRITES, STATE], [3, 2, 4, 9 * stateful])[0]
        step = rng.choice(_choices(kind))
        if kind in (VIEWS, NEW_ARRAYS):
            step, count = f"arrays.append({step})", count + 1
        elif stateful and rng.random() < 0.2:
            step = f"if {rng.choice(_choices(CONDITIONS))}: {step}"
        lines.append(step)
    body = textwrap.indent("\n".join([*lines, "return arrays"]), "    ")
    loss = "def loss(x): return sum(np.sum(np.sin(a * n / 3)) for n, a in enumerate(program(x), 1))"
    return f"{PRELUDE}\ndef program(x):\n{body}\n\n{loss}\n"


def load(source):
    file = f"<random program {hash(source)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    module = types.ModuleType("program")
    exec(compile(source, file, "exec"), vars(module))
    return module
