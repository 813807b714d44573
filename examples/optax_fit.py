"""Fit a damped oscillator with optax. The model is NumPy code, and JAX gets its gradient from tracer."""

import jax
import numpy as np
import optax

import tracer

TRUTH = {"stiffness": 4.0, "damping": 0.3}


def simulate(params, steps=30, dt=0.1):
    """The positions of a mass on a spring that is let go from 1."""
    positions, x, v = np.zeros(steps), 1.0, 0.0
    for i in range(steps):
        v = v - dt * (params["stiffness"] * x + params["damping"] * v)
        x = x + dt * v
        positions[i] = x
    return positions


@tracer.function
def misfit(params, observed):
    return np.mean((simulate(params) - observed) ** 2)


def fit(observed, steps=200):
    optimiser = optax.adam(0.05)

    @jax.jit
    def step(params, state):
        updates, state = optimiser.update(jax.grad(misfit)(params, observed), state)
        return optax.apply_updates(params, updates), state

    params = {"stiffness": np.float32(3), "damping": np.float32(1)}
    state = optimiser.init(params)
    for _ in range(steps):
        params, state = step(params, state)
    return params, state


if __name__ == "__main__":
    found, _ = fit(simulate(TRUTH))
    for name, value in TRUTH.items():
        print(f"{name:10} {found[name]:.4f}   (true: {value})")
