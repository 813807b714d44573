"""Thermocouple misfit for a rod with unknown conductivity profile and heater power, stepped explicitly."""

import numpy as np

SEED = 115

SENSORS = [4, 11, 19, 26]


def make_args():
    rng = np.random.default_rng(SEED)
    x = np.linspace(0, 1, 31)
    u0 = np.sin(np.pi * x / 2) ** 2
    readings = u0[SENSORS] + 0.1 * rng.standard_normal((6, 4))
    return {"log_kappa": rng.normal(-1.0, 0.15, 30), "power": 3.0}, x, u0, readings


def loss(params, x, u0, readings, dt=6e-4, steps_per_reading=2):
    dx = x[1] - x[0]
    kappa = np.exp(params["log_kappa"])
    source = params["power"] * np.exp(-(((x - 0.4) / 0.1) ** 2))
    u = u0.copy()
    misfit = 0.0
    for reading in readings:
        for _ in range(steps_per_reading):
            flux = -kappa * np.diff(u) / dx
            u[1:-1] += dt * (source[1:-1] - (flux[1:] - flux[:-1]) / dx)
            u[0] = 0.0  # ice bath
            u[-1] = u[-2]  # insulated end
        misfit += np.sum((u[SENSORS] - reading) ** 2)
    return misfit + 0.1 * np.trapezoid(u**2, x) + 0.01 * np.sum(np.diff(params["log_kappa"], n=2) ** 2)
