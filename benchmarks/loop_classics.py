"""Twelve familiar kinds of loop for `loops.py` to time: recursions, integrators, filters, tables and grids.

These are the kinds that tracer's loop compiler was developed against. Numba compiles each from the same source.
"""

import math

import numpy as np
from loop_models import Model
from models import normal

CLASSICS = {}


def classic(build):
    CLASSICS[build.__name__] = build
    return build


@classic
def garch():
    """The deviance of GARCH(1, 1) over 100,000 price changes."""

    def deviance(theta, shocks):
        omega, alpha, beta = theta
        sigma2 = np.zeros_like(shocks)
        sigma2[0] = shocks.var()
        for k in range(shocks.size - 1):
            sigma2[k + 1] = omega + beta * sigma2[k] + alpha * shocks[k] * shocks[k]
        return (shocks * shocks / sigma2 + np.log(2 * np.pi * sigma2)).mean()

    return Model(deviance, (np.array([0.05, 0.07, 0.9]), 1.2 * normal(100_000)))


@classic
def epidemic():
    """SEIR with waning immunity, fitted to prevalence over 10,000 fourth-order Runge-Kutta steps."""

    def seir(state, theta):
        s, e, i, r = state
        exposure, onset, recovery, waning = theta[0] * s * i, theta[1] * e, theta[2] * i, theta[3] * r
        return np.array([waning - exposure, exposure - onset, onset - recovery, recovery - waning])

    def misfit(theta, prevalence, dt):
        state, squares = np.array([0.995, 0.003, 0.002, 0.0]), 0.0
        for n in range(prevalence.size):
            a = dt * seir(state, theta)
            b = dt * seir(state + a / 2, theta)
            c = dt * seir(state + b / 2, theta)
            d = dt * seir(state + c, theta)
            state = state + (a + d) / 6 + (b + c) / 3
            squares += (prevalence[n] - state[2]) ** 2
        return squares

    args = np.array([0.42, 0.25, 0.14, 0.01]), 0.05 + 0.005 * normal(10_000), 0.02
    return Model(misfit, args, helpers=(seir,))


@classic
def catchment():
    """A snowpack above a bucket that spills and leaks, over 20,000 days."""

    def misfit(theta, precipitation, celsius, discharge):
        melt_rate, depth, leak = theta
        pack, bucket = 0.0, 30.0
        runoff = np.empty_like(discharge)
        for d, fallen in enumerate(precipitation):
            if celsius[d] > 0.5:
                thaw = min(melt_rate * (celsius[d] - 0.5), pack)
                pack -= thaw
                bucket += fallen + thaw
            else:
                pack += fallen
            spill = 0.0
            if bucket > depth:
                spill, bucket = bucket - depth, depth
            runoff[d] = spill + leak * bucket
            bucket *= 1 - leak
        return np.sum((discharge - runoff) ** 2) / np.sum((discharge - discharge.mean()) ** 2)

    days = np.arange(20_000)
    celsius = 6 - 11 * np.cos(2 * np.pi * days / 365) + 2 * normal(days.size)
    rain = np.random.default_rng(1).exponential(3.0, days.size)
    return Model(misfit, (np.array([2.7, 65.0, 0.05]), rain, celsius, np.exp(1 + 0.3 * normal(days.size, seed=2))))


@classic
def pairs():
    """The truncated Lennard-Jones potential of 405 atoms, each pair taken once."""

    def potential(atoms, cutoff):
        u = 0.0
        for a in range(len(atoms) - 1):
            for b in range(a + 1, len(atoms)):
                squared = ((atoms[b] - atoms[a]) ** 2).sum()
                if squared >= cutoff**2:
                    continue
                attraction = 1 / squared**3
                u += attraction * (attraction - 1)
        return 4 * u

    sites = 1.15 * np.array(list(np.ndindex(9, 9, 5)))
    return Model(potential, (sites + 0.02 * normal(*sites.shape), 2.9))


@classic
def kalman():
    """The deviance of 5,000 position fixes of a target that moves in a plane."""

    def deviance(noise, motion, sensor, fixes):
        process, measurement = np.diag(noise[:4] ** 2), np.diag(noise[4:] ** 2)
        x, p, score = np.zeros(4), 10 * np.eye(4), 0.0
        for t in range(len(fixes)):
            innovation = fixes[t] - sensor @ x
            cross = p @ sensor.T
            spread = sensor @ cross + measurement
            weight = np.linalg.inv(spread)
            score += np.log(np.linalg.det(spread)) + innovation @ weight @ innovation
            k = cross @ weight
            x = motion @ (x + k @ innovation)
            p = motion @ (p - k @ (sensor @ p)) @ motion.T + process
        return score

    motion, sensor = np.kron(np.eye(2), [[1.0, 0.2], [0.0, 0.9]]), np.kron(np.eye(2), [[1.0, 0.0]])
    return Model(deviance, (np.array([0.2, 0.5, 0.3, 0.4, 1.0, 1.3]), motion, sensor, normal(5000, 2)))


@classic
def alignment():
    """The smoothed time-warping distance between signals of 190 and 210 samples."""

    def distance(query, template, gamma):
        table = np.full((query.size + 1, template.size + 1), 1e6)
        table[0, 0] = 0.0
        for row, q in enumerate(query):
            for col, t in enumerate(template):
                match, insert, delete = table[row, col], table[row + 1, col], table[row, col + 1]
                best = min(match, insert, delete)
                z = math.exp((best - match) / gamma)
                z += math.exp((best - insert) / gamma)
                z += math.exp((best - delete) / gamma)
                table[row + 1, col + 1] = best - gamma * math.log(z) + (q - t) ** 2
        return table[query.size, template.size]

    return Model(distance, (normal(190), normal(210, seed=1), 0.8))


@classic
def factorisation():
    """A 150 x 150 Cholesky factor, built column by column from dot products that grow longer."""

    def roughness(covariance):
        n = covariance.shape[0]
        lower = np.zeros((n, n))
        for col in range(n):
            pivot = math.sqrt(covariance[col, col] - lower[col, :col] @ lower[col, :col])
            lower[col, col] = pivot
            for row in range(col + 1, n):
                lower[row, col] = (covariance[row, col] - lower[row, :col] @ lower[col, :col]) / pivot
        return np.sum((lower[1:] - lower[:-1]) ** 2)

    return Model(roughness, (np.cov(normal(150, 500)),))


@classic
def diode():
    """A diode behind a resistor: its junction voltage is found by Newton iteration at 5,000 supply levels."""

    def misfit(theta, supply, amperes):
        saturation, thermal, ohms = math.exp(theta[0]), theta[1], theta[2]
        squares = 0.0
        for n in range(supply.size):
            junction, change = 0.7, math.inf
            while abs(change) > 1e-12:
                forward = saturation * math.exp(junction / thermal)
                imbalance = forward - saturation - (supply[n] - junction) / ohms
                change = imbalance / (forward / thermal + 1 / ohms)
                junction -= change
            squares += ((supply[n] - junction) / ohms - amperes[n]) ** 2
        return squares

    supply = np.linspace(0.8, 5, 5000)
    return Model(misfit, (np.array([-18.0, 0.045, 100.0]), supply, (supply - 0.6) / 110 + 1e-4 * normal(5000)))


@classic
def heat():
    """A plate of 128 x 128 cells with one insulated edge, cooling in place for 1,000 explicit steps."""

    def misfit(initial, photograph, steps):
        plate = np.copy(initial)
        for _ in range(steps):
            neighbours = plate[1:-1, :-2] + plate[1:-1, 2:] + plate[:-2, 1:-1] + plate[2:, 1:-1]
            plate[1:-1, 1:-1] = 0.28 * plate[1:-1, 1:-1] + 0.18 * neighbours
            plate[-1] = plate[-2]
        return np.mean((photograph - plate) ** 2)

    return Model(misfit, (1 + normal(128, 128), 0.1 * normal(128, 128, seed=1), 1000))


@classic
def seismic():
    """An acoustic shot through 100 x 100 cells, heard by a line of geophones for 1,000 steps."""

    def misfit(velocity, wavelet, survey):
        courant2 = 0.1 * velocity[1:-1, 1:-1] ** 2
        p, old = np.zeros(velocity.shape), np.zeros(velocity.shape)
        gather = np.empty(survey.shape)
        for tick, kick in enumerate(wavelet):
            centre = p[1:-1, 1:-1]
            laplacian = p[1:-1, :-2] + p[1:-1, 2:] + p[:-2, 1:-1] + p[2:, 1:-1] - 4 * centre
            old[1:-1, 1:-1] = courant2 * laplacian + 2 * centre - old[1:-1, 1:-1]
            p, old = old, p
            p[8, 40] += kick
            gather[tick] = p[2, 12:88]
        return 0.5 * ((survey - gather) ** 2).sum()

    phase = ((np.arange(1000) - 30) / 8) ** 2
    ricker = (1 - 2 * phase) * np.exp(-phase)
    velocity = np.linspace(0.9, 1.4, 100)[:, None] + 0.02 * normal(100, 100)
    return Model(misfit, (velocity, ricker, 0.02 * normal(1000, 76, seed=1)))


@classic
def markov():
    """The log-likelihood of 20,000 letters under a hidden Markov model with 12 states."""

    def log_likelihood(affinity, letter_odds, text):
        transition = affinity / np.sum(affinity, axis=0)
        alpha, evidence = np.ones(len(affinity)) / len(affinity), 0.0
        for position in range(text.size):
            joint = letter_odds[text[position]] * (transition @ alpha)
            chance = np.sum(joint)
            evidence += math.log(chance)
            alpha = joint / chance
        return evidence

    rng = np.random.default_rng(0)
    letter_odds = rng.dirichlet(np.ones(5), 12).T.copy()
    return Model(log_likelihood, (np.exp(normal(12, 12)), letter_odds, rng.integers(5, size=20_000)))


@classic
def recurrent():
    """An Elman network with 48 hidden units, whose 2,000 predictions are appended to a list."""

    def misfit(feedback, inputs, decoder, labels):
        hidden, predictions = np.zeros_like(decoder), []
        for t in range(len(inputs)):
            hidden = np.tanh(inputs[t] + np.dot(feedback, hidden))
            predictions.append(np.dot(hidden, decoder))
        errors = labels - np.array(predictions)
        return errors @ errors / errors.size

    args = 0.8 * normal(48, 48) / 48**0.5, normal(2000, 48, seed=1), normal(48, seed=2) / 7, normal(2000, seed=3)
    return Model(misfit, args)
