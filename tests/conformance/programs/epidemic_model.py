"""Poisson likelihood of an age-structured epidemic, stepped by a generator with a dict for its state."""

import copy
import itertools
from functools import lru_cache

import numpy as np
from scipy.special import gammaln

CONFIG = {"dt": 0.5, "groups": ("young", "old"), "population": [900, 400]}


@lru_cache
def contacts(groups):
    return np.ones((groups, groups)) + 2 * np.eye(groups)


def trajectory(state, beta, gamma, *, dt, population, **_):
    while True:
        state = copy.deepcopy(state)
        new = dt * beta * state["S"] * (contacts(2) @ (state["I"] / population))
        state["S"] -= new
        state["I"] += new - dt * gamma * state["I"]
        yield new


def make_args():
    return (0.3, np.array([0.2, 0.25]), 4.0), np.random.default_rng(10).poisson(5, (8, 2))


def loss(params, cases):
    beta, gamma, seed = params
    state = {"S": np.array(CONFIG["population"], dtype=float), "I": np.zeros(len(CONFIG["groups"]))}
    state["I"][CONFIG["groups"].index("young")] = seed
    expected = np.vstack(list(itertools.islice(trajectory(state, beta, gamma, **CONFIG), len(cases))))
    return np.sum(expected - cases * np.log(expected) + gammaln(cases + 1))
