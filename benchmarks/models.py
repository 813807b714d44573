"""Ten models of different kinds, each written once against a namespace that is NumPy's or JAX's.

A model takes that namespace and a size. It returns `(f, theta, data)`, where `f(theta, *data)` gives residuals.
"""

import numpy

MODELS = {}


def model(small, large):
    def register(build):
        MODELS[build.__name__] = build, (small, large)
        return build

    return register


def normal(*shape, seed=0):
    return numpy.random.default_rng(seed).standard_normal(shape)


@model(8, 400)
def gravity(lib, n):
    """Forces between all pairs of bodies: a short last axis."""
    np = lib.np

    def f(theta, mass):
        x = theta.reshape(n, 3)
        apart = x[:, None, :] - x[None, :, :]
        distance = np.sqrt(np.sum(apart**2, axis=-1) + 0.1)
        return np.sum(apart * (mass / distance**3)[:, :, None], axis=1).ravel()

    return f, normal(3 * n), (1 + normal(n, seed=1) ** 2,)


@model(12, 400)
def diffusion(lib, n):
    """Six steps of a nonlinear heat equation on a square: stencils."""
    np = lib.np

    def f(theta, source):
        u = theta.reshape(n, n)
        for _ in range(6):
            mid = u[1:-1, 1:-1]
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
            u = np.pad(mid + 0.1 * (around - 4 * mid) - 0.01 * mid * mid + source, 1)
        return u.ravel()

    return f, normal(n * n), (0.1 * normal(n - 2, n - 2, seed=1),)


@model((20, 4), (400, 48))
def recurrent(lib, size):
    """A recurrent network in a `scan`."""
    np, (steps, n) = lib.np, size

    def f(theta, inputs):
        w = theta.reshape(n, n)

        def step(h, x):
            h = np.tanh(w @ h + x)
            return h, np.sum(h)

        return lib.scan(step, np.zeros(n), inputs)[1]

    return f, 0.8 * normal(n * n) / n**0.5, (normal(steps, n, seed=1),)


@model(10, 2000)
def kalman(lib, steps):
    """A filter with four states and two sensors: small products and solves in a `scan`."""
    np = lib.np

    def f(theta, sensors, readings):
        move = 0.9 * np.eye(4) + 0.05 * theta.reshape(4, 4)

        def step(state, reading):
            mean, spread = move @ state[0], move @ state[1] @ move.T + 0.1 * np.eye(4)
            surprise = reading - sensors @ mean
            gain = np.linalg.solve(sensors @ spread @ sensors.T + np.eye(2), sensors @ spread).T
            return (mean + gain @ surprise, spread - gain @ sensors @ spread), surprise

        return lib.scan(step, (np.zeros(4), np.eye(4)), readings)[1].ravel()

    return f, 0.3 * normal(16), (normal(2, 4, seed=1), normal(steps, 2, seed=2))


@model(40, 50_000)
def ratings(lib, n):
    """A recommender: gathers, and scatters in its gradient."""
    np, people = lib.np, n // 10

    def f(theta, who, what, score):
        factors = theta.reshape(2, people, 12)
        return np.sum(factors[0][who] * factors[1][what], axis=1) - score

    who, what = numpy.random.default_rng(0).integers(people, size=(2, n))
    return f, normal(24 * people), (who, what, normal(n, seed=1))


@model(50, 100_000)
def ringdown(lib, n):
    """Fitting three damped waves: few parameters, and many elementary functions."""
    np = lib.np

    def f(theta, t, y):
        waves = [
            theta[i] * np.exp(-(theta[i + 1] ** 2) * t) * np.cos(theta[i + 2] * t + theta[i + 3]) for i in (0, 4, 8)
        ]
        return sum(waves) - y

    return f, normal(12), (numpy.linspace(0, 5, n), normal(n, seed=1))


@model(30, 30_000)
def survival(lib, n):
    """Proportional hazards with a count likelihood: running sums and SciPy's `gammaln`."""
    np = lib.np

    def f(theta, x, counts):
        risk = np.exp(x @ theta)
        return np.log(risk / np.cumsum(risk)) + lib.special.gammaln(counts + risk) - lib.special.gammaln(risk)

    return f, 0.1 * normal(10), (normal(n, 10, seed=1), numpy.arange(n) % 5.0)


@model(6, 2000)
def elasticity(lib, n):
    """Stresses in a mesh of rubber: a stack of 3 x 3 matrices."""
    np = lib.np

    def f(theta, rest):
        strain = (np.eye(3) + theta.reshape(n, 3, 3)) @ rest
        volume = np.log(np.linalg.det(strain))[:, None, None]
        return (strain + (volume - 1) * np.swapaxes(np.linalg.inv(strain), 1, 2)).ravel()

    return f, 0.05 * normal(9 * n), (numpy.eye(3) + 0.05 * normal(n, 3, 3, seed=1),)


@model(20, 20_000)
def coating(lib, n):
    """The reflectance of eight thin films at many wavelengths: complex numbers."""
    np = lib.np

    def f(theta, wavenumber):
        reflected = 0.2 + 0j * wavenumber
        for layer in range(8):
            face, behind = 0.25 * (-1) ** layer, reflected * np.exp(2j * theta[layer] * wavenumber)
            reflected = (face + behind) / (1 + face * behind)
        return np.abs(reflected) ** 2

    return f, 1 + 0.1 * normal(8), (numpy.linspace(1, 3, n),)


@model((16, 8), (4000, 64))
def options(lib, size):
    """Pricing barrier options on simulated paths: kinks, choices and extremes."""
    np, (paths, steps) = lib.np, size

    def f(theta, noise, strikes):
        volatility = 0.2 + 0.02 * np.repeat(theta, steps // 8)
        price = np.exp(np.cumsum(volatility * noise / steps**0.5 - 0.5 * volatility**2 / steps, axis=1))
        payoff = np.maximum(np.mean(price, axis=1)[:, None] - strikes, 0.0)
        return np.mean(np.where(np.max(price, axis=1)[:, None] < 1.4, payoff, 0.0), axis=0)

    return f, normal(8), (normal(paths, steps, seed=1), numpy.linspace(0.8, 1.1, 10))
