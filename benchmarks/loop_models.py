"""Ten loop-heavy models, each in the habits of its own field, for `loops.py` to time.

They were written without regard to what tracer handles well, and they measure how it fares on code that it was not
designed around. Do not rewrite one to make it roll or run faster.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from models import normal


class Model(NamedTuple):
    """`loss(*args)` is a scalar, and its gradient is taken with respect to `args[0]`.

    Numba compiles `translation`, or `loss` itself when there is none, along with the `helpers` that it calls.
    """

    loss: Callable
    args: tuple
    helpers: tuple[Callable, ...] = ()
    translation: Callable | None = None


HELD_OUT = {}


def held_out(build):
    HELD_OUT[build.__name__] = build
    return build


@held_out
def bond():
    """A callable bond, priced backwards through a binomial tree of short rates."""

    def price(drift, sigma, coupon, call_price):
        n = len(drift)
        dt = 10.0 / n
        values = [100.0] * (n + 1)
        for step in reversed(range(n)):
            for node in range(step + 1):
                rate = drift[step] + sigma * math.sqrt(dt) * (2 * node - step)
                hold = math.exp(-rate * dt) * (0.5 * (values[node] + values[node + 1]) + coupon * dt)
                values[node] = min(hold, call_price) if step * dt >= 3.0 else hold
        return values[0]

    def translation(drift, sigma, coupon, call_price):
        n = len(drift)
        dt = 10.0 / n
        values = [100.0] * (n + 1)
        for step in range(n - 1, -1, -1):
            for node in range(step + 1):
                rate = drift[step] + sigma * math.sqrt(dt) * (2 * node - step)
                hold = math.exp(-rate * dt) * (0.5 * (values[node] + values[node + 1]) + coupon * dt)
                values[node] = min(hold, call_price) if step * dt >= 3.0 else hold
        return values[0]

    return Model(price, (np.linspace(0.03, 0.05, 360), 0.01, 4.5, 102.0), translation=translation)


@held_out
def neuron():
    """An adaptive exponential neuron that resets when it spikes, as an object with state and methods."""

    class Neuron:
        rest, threshold, reset = -70.0, -50.0, -58.0

        def __init__(self, tau_m, tau_w, a, b):
            self.tau_m, self.tau_w, self.a, self.b = tau_m, tau_w, a, b
            self.v = self.rest
            self.w = 0.0
            self.spikes = 0

        def fire(self):
            self.v = self.reset
            self.w += self.b
            self.spikes += 1

        def advance(self, current, dt):
            dv = self.rest - self.v + 2.0 * math.exp((self.v - self.threshold) / 2.0) - self.w + current
            dw = self.a * (self.v - self.rest) - self.w
            self.v += dt * dv / self.tau_m
            self.w += dt * dw / self.tau_w
            if self.v > -45.0:
                self.fire()

    def misfit(params, stimulus, recording):
        cell = Neuron(*params)
        error = 0.0
        for current, voltage in zip(stimulus, recording, strict=True):
            cell.advance(current, dt=0.1)
            error += (cell.v - voltage) ** 2
        return error / len(recording)

    def translation(params, stimulus, recording):
        tau_m, tau_w, a, b = params
        v, w, error = -70.0, 0.0, 0.0
        for t in range(len(stimulus)):
            dv = -70.0 - v + 2.0 * math.exp((v + 50.0) / 2.0) - w + stimulus[t]
            dw = a * (v + 70.0) - w
            v += 0.1 * dv / tau_m
            w += 0.1 * dw / tau_w
            if v > -45.0:
                v = -58.0
                w += b
            error += (v - recording[t]) ** 2
        return error / len(recording)

    n = 30_000
    stimulus = 20 + 12 * np.sin(np.arange(n) / 400) + 3 * normal(n)
    args = np.array([10.0, 100.0, 0.2, 4.0]), stimulus, -58 + 2 * normal(n, seed=1)
    return Model(misfit, args, translation=translation)


@held_out
def dosing():
    """An oral drug with saturable clearance, integrated from dose to dose with an adaptive step."""

    def slopes(gut, plasma, ka, vmax, km):
        absorbed = ka * gut
        return -absorbed, absorbed - vmax * plasma / (km + plasma)

    def objective(theta, doses, troughs):
        ka, vmax, km, volume = np.exp(theta)
        gut = plasma = 0.0
        predicted = []
        for dose in doses:
            gut += dose / volume
            t, h = 0.0, 0.01
            while t < 12.0:
                h = min(h, 12.0 - t)
                g1, p1 = slopes(gut, plasma, ka, vmax, km)
                g2, p2 = slopes(gut + h * g1, plasma + h * p1, ka, vmax, km)
                error = 0.5 * h * max(abs(g2 - g1), abs(p2 - p1))
                if error > 1e-4:
                    h *= 0.5
                    continue
                gut += 0.5 * h * (g1 + g2)
                plasma += 0.5 * h * (p1 + p2)
                t += h
                if error < 2e-5:
                    h *= 2.0
            predicted.append(plasma)
        residuals = np.log(np.array(predicted)) - np.log(troughs)
        return np.sum(residuals**2)

    args = np.log([1.1, 0.9, 4.0, 40.0]), 200 + 50.0 * (np.arange(90) % 3), np.exp(1 + 0.2 * normal(90))
    return Model(objective, args, helpers=(slopes,))


@held_out
def orbits():
    """Planets around a star by kick-drift-kick leapfrog, with the forces summed pair by pair."""

    def accelerations(pos, mass):
        acc = np.zeros_like(pos)
        for i in range(len(mass)):
            for j in range(i + 1, len(mass)):
                d = pos[j] - pos[i]
                pull = d / np.linalg.norm(d) ** 3
                acc[i] += mass[j] * pull
                acc[j] -= mass[i] * pull
        return acc

    def miss(v0, x0, mass, target):
        pos, vel = x0.copy(), v0.copy()
        dt = 0.01
        acc = accelerations(pos, mass)
        for _ in range(800):
            vel += 0.5 * dt * acc
            pos += dt * vel
            acc = accelerations(pos, mass)
            vel += 0.5 * dt * acc
        return ((pos - target) ** 2).sum()

    radius, phase = np.array([1.0, 1.6, 2.4, 3.5, 5.0]), 2.0 * np.arange(5)
    x0, v0 = np.zeros((6, 3)), 0.005 * normal(6, 3)
    x0[1:, 0], x0[1:, 1] = radius * np.cos(phase), radius * np.sin(phase)
    v0[1:, 0], v0[1:, 1] = -np.sin(phase) / radius**0.5, np.cos(phase) / radius**0.5
    mass = np.array([1.0, 1e-4, 3e-4, 1e-3, 5e-4, 1e-4])
    return Model(miss, (v0, x0, mass, -x0), helpers=(accelerations,))


@held_out
def consolidation():
    """Pore pressure draining from layered clay: implicit steps, each a tridiagonal solve ported from Fortran."""

    def thomas(a, b, c, d):
        n = d.shape[0]
        cp = np.zeros(n)
        dp = np.zeros(n)
        x = np.zeros(n)
        cp[0] = c[0] / b[0]
        dp[0] = d[0] / b[0]
        for i in range(1, n):
            den = b[i] - a[i] * cp[i - 1]
            cp[i] = c[i] / den
            dp[i] = (d[i] - a[i] * dp[i - 1]) / den
        x[n - 1] = dp[n - 1]
        for i in range(n - 2, -1, -1):
            x[i] = dp[i] - cp[i] * x[i + 1]
        return x

    def settlement_error(cv, load, surveyed):
        lower, upper = -cv[:-1], -cv[1:]
        diag = 1.0 - lower - upper
        u = np.zeros(cv.size - 1)
        sse = 0.0
        for it in range(load.size):
            u = thomas(lower, diag, upper, u + load[it])
            settlement = load[: it + 1].sum() - u.mean()
            sse = sse + (settlement - surveyed[it]) ** 2
        return sse

    load = np.where(np.arange(300) < 50, 0.02, 0.0)
    return Model(settlement_error, (8 * np.exp(0.3 * normal(201)), load, np.linspace(0, 0.6, 300)), helpers=(thomas,))


@held_out
def demand():
    """Holt-Winters smoothing of hourly demand in growing lists, which skips the hours with no reading."""

    def forecast_error(weights, series, period):
        alpha, beta, gamma = weights
        level = sum(series[:period]) / period
        trend = 0.0
        seasonal = [y - level for y in series[:period]]
        errors = []
        for t, y in enumerate(series[period:]):
            season = seasonal[t]
            if math.isnan(y):
                level += trend
                seasonal.append(season)
                continue
            errors.append(y - (level + trend + season))
            previous = level
            level = alpha * (y - season) + (1 - alpha) * (level + trend)
            trend = beta * (level - previous) + (1 - beta) * trend
            seasonal.append(gamma * (y - level) + (1 - gamma) * season)
        return math.sqrt(sum(e * e for e in errors) / len(errors))

    def translation(weights, series, period):
        alpha, beta, gamma = weights
        level = sum(series[:period]) / period
        trend = 0.0
        seasonal = [y - level for y in series[:period]]
        errors = []
        for t, y in enumerate(series[period:]):
            season = seasonal[t]
            if math.isnan(y):
                level += trend
                seasonal.append(season)
                continue
            errors.append(y - (level + trend + season))
            previous = level
            level = alpha * (y - season) + (1 - alpha) * (level + trend)
            trend = beta * (level - previous) + (1 - beta) * trend
            seasonal.append(gamma * (y - level) + (1 - gamma) * season)
        return math.sqrt(sum([e * e for e in errors]) / len(errors))

    hours = np.arange(3 * 8760)
    series = 50 + 1e-4 * hours + 10 * np.sin(2 * np.pi * hours / 24) + normal(len(hours))
    series[100::211] = np.nan
    return Model(forecast_error, (np.array([0.3, 0.02, 0.1]), series, 24), translation=translation)


@held_out
def traffic():
    """The cell transmission model of a motorway, with a queue at its entrance and two buffers that swap."""

    def delay(capacity, arrivals):
        cells = len(capacity)
        density, updated = np.full(cells, 0.1), np.empty(cells)
        flux = np.empty(cells + 1)
        queue = waiting = 0.0
        for cars in arrivals:
            sending = np.minimum(0.9 * density, capacity)
            receiving = np.minimum(capacity, 0.3 * (1.0 - density))
            queue += cars
            flux[0] = min(queue, receiving[0])
            flux[1:-1] = np.minimum(sending[:-1], receiving[1:])
            flux[-1] = sending[-1]
            queue -= flux[0]
            updated[:] = density + flux[:-1] - flux[1:]
            density, updated = updated, density
            waiting += queue + density.sum()
        return waiting / len(arrivals)

    capacity = 0.21 + 0.003 * normal(120)
    capacity[80:85] -= 0.06
    return Model(delay, (capacity, 0.13 + 0.06 * np.sin(np.arange(3000) / 250)))


@held_out
def equaliser():
    """A cascade of four biquad filters, run sample by sample, with a hard clip at the output."""

    def distortion(sos, audio, reference):
        state = np.zeros((len(sos), 2))
        out = np.empty_like(audio)
        for n, x in enumerate(audio):
            for k, (b0, b1, b2, a1, a2) in enumerate(sos):
                y = b0 * x + state[k, 0]
                state[k, 0] = b1 * x - a1 * y + state[k, 1]
                state[k, 1] = b2 * x - a2 * y
                x = y
            out[n] = max(-1.0, min(1.0, x))
        return 10 * math.log10(np.mean((out - reference) ** 2))

    sos = np.array([0.6, 0.3, 0.1, -0.5, 0.25]) + 0.05 * normal(4, 5)
    audio = 0.3 * normal(22_050, seed=1)
    return Model(distortion, (sos, audio, np.roll(audio, 2)))


@held_out
def lens():
    """A fan of rays through three spherical lenses. A ray that misses a surface or its aperture is dropped."""

    def refract(dy, dz, ny, nz, ratio):
        cos_in = dy * ny + dz * nz
        bend = math.sqrt(1 - ratio**2 * (1 - cos_in**2)) - ratio * cos_in
        return ratio * dy + bend * ny, ratio * dz + bend * nz

    def spot_size(curvatures, gaps, indices, heights):
        hits = []
        for y in heights:
            z, dy, dz, n = 0.0, 0.0, 1.0, 1.0
            for surface, c in enumerate(curvatures):
                f = c * (y * y + z * z) - 2 * z
                g = dz - c * (y * dy + z * dz)
                if g * g < c * f:
                    break
                path = f / (g + math.sqrt(g * g - c * f))
                y, z = y + path * dy, z + path * dz
                if abs(y) > 9.0:
                    break
                dy, dz = refract(dy, dz, -c * y, 1 - c * z, n / indices[surface])
                n = indices[surface]
                z -= gaps[surface]
            else:
                hits.append(y - z * dy / dz)
        return np.std(np.array(hits))

    curvatures = 1 / np.array([22.0, -436.0, -22.2, 20.3, 79.7, -18.4])
    gaps, indices = np.array([3.3, 6.0, 1.0, 4.8, 3.0, 42.0]), np.array([1.62, 1.0, 1.62, 1.0, 1.62, 1.0])
    return Model(spot_size, (curvatures, gaps, indices, np.linspace(-10, 10, 5000)), helpers=(refract,))


@held_out
def annuities():
    """The reserve for a book of pensions, from a life table built with comprehensions."""

    def reserve(log_hazard, ages, pensions, interest):
        qx = [1 - math.exp(-math.exp(h)) for h in log_hazard]
        lx = [100_000.0]
        for q in qx:
            lx.append(lx[-1] * (1 - q))
        v = 1 / (1 + interest)
        total = 0.0
        for age, pension in zip(ages, pensions, strict=True):
            start = max(age, 65)
            total += pension * sum(v ** (x - age) * lx[x] for x in range(start, len(lx))) / lx[age]
        return total

    def translation(log_hazard, ages, pensions, interest):
        qx = [1 - math.exp(-math.exp(h)) for h in log_hazard]
        lx = [100_000.0]
        for q in qx:
            lx.append(lx[-1] * (1 - q))
        v = 1 / (1 + interest)
        total = 0.0
        for member, age in enumerate(ages):
            annuity = 0.0
            for x in range(max(age, 65), len(lx)):
                annuity += v ** (x - age) * lx[x]
            total += pensions[member] * annuity / lx[age]
        return total

    ages = np.random.default_rng(0).integers(30, 95, 1500)
    args = -10 + 0.09 * np.arange(110), ages, np.exp(0.4 * normal(1500, seed=1)), 0.03
    return Model(reserve, args, translation=translation)
