"""The sparse Jacobian of a two-field reaction-diffusion system, vectorised and as a loop, beside asdex under `jit`.

Each figure comes from a process of its own, so that first calls and memory are those that a user would see.
"""

import json
import resource
import subprocess
import sys
import time

import numpy as np


def vectorised(y, xp=np):
    side = round((y.size // 2) ** 0.5)
    u, v = y.reshape(2, side, side)

    def laplacian(w):
        return sum(xp.roll(w, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * w

    reaction = u * u * v
    return xp.stack([1 + reaction - 4.4 * u + 10 * laplacian(u), 3.4 * u - reaction + 10 * laplacian(v)]).ravel()


def looped(y):
    side = round((y.size // 2) ** 0.5)
    u, v = y.reshape(2, side, side)
    rates = np.empty((2, side, side))

    def laplacian(w, i, j):
        return w[i - 1, j] + w[(i + 1) % side, j] + w[i, j - 1] + w[i, (j + 1) % side] - 4 * w[i, j]

    for i in range(side):
        for j in range(side):
            reaction = u[i, j] * u[i, j] * v[i, j]
            rates[0, i, j] = 1 + reaction - 4.4 * u[i, j] + 10 * laplacian(u, i, j)
            rates[1, i, j] = 3.4 * u[i, j] - reaction + 10 * laplacian(v, i, j)
    return rates.ravel()


def measure(name, side):
    y = np.random.default_rng(0).uniform(1, 2, 2 * side * side)
    if name == "asdex":
        import asdex
        import jax

        jax.config.update("jax_enable_x64", True)
        y, start = jax.numpy.asarray(y), time.perf_counter()
        compiled = jax.jit(asdex.jacobian(lambda y: vectorised(y, jax.numpy), y))
        jacobian = lambda y: compiled(y).block_until_ready()
    else:
        import scipy.sparse  # noqa: F401

        from tracer import jacobian

        start = time.perf_counter()
        jacobian = jacobian(globals()[name], sparse=True)
    total = float(jacobian(y).data.sum())
    first, times, until = time.perf_counter() - start, [], time.perf_counter() + 3
    while len(times) < 5 or time.perf_counter() < until:
        start = time.perf_counter()
        jacobian(y)
        times.append(time.perf_counter() - start)
    return first, 1e3 * min(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3, total


if __name__ == "__main__" and len(sys.argv) == 3:
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
elif __name__ == "__main__":
    print(f"{'':12}{'unknowns':>10}{'first, s':>10}{'warm, ms':>10}{'peak, MB':>10}{'sum of entries':>18}")
    for side, names in ((224, ("asdex", "vectorised", "looped")), (708, ("vectorised", "looped"))):
        for name in names:
            first, warm, peak, total = json.loads(subprocess.check_output([sys.executable, __file__, name, str(side)]))
            print(f"{name:12}{2 * side * side:10,}{first:10.2f}{warm:10.2f}{peak:10.0f}{total:18.4f}", flush=True)
