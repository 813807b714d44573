"""A bucket model of a catchment, with thresholds in plain Python, scored by Nash-Sutcliffe efficiency."""

import math
from types import SimpleNamespace

import numpy as np


def simulate(p, rain):
    store, flows = p.capacity / 2, []
    for day, depth in enumerate(rain):
        store += depth - min(store, p.evaporation * (1 + math.sin(day / 3)))
        spill = 0.0
        if store > p.capacity:
            spill, store = store - p.capacity, p.capacity
        base = p.k * math.pow(store / p.capacity, 1.5)
        store -= base
        flows.append(spill + base)
    return np.convolve(flows, [0.6, 0.3, 0.1])[: len(flows)]


def make_args():
    rng = np.random.default_rng(7)
    return {"capacity": 12.0, "evaporation": 0.7, "k": 1.3}, rng.exponential(3, 14).tolist(), rng.uniform(0, 5, 14)


def loss(params, rain, gauged):
    error = simulate(SimpleNamespace(**params), rain) - gauged
    return np.square(error).sum() / np.square(gauged - np.mean(gauged)).sum()
