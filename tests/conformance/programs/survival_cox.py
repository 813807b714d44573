"""Cox partial likelihood with strata, on a structured array of patients."""

import numpy as np


def make_args():
    rng = np.random.default_rng(5)
    table = np.zeros(24, dtype=[("time", "f8"), ("event", "?"), ("site", "U1"), ("x", "f8", 3)])
    table["time"], table["event"], table["x"] = rng.exponential(size=24), rng.random(24) < 0.7, rng.normal(size=(24, 3))
    table["site"] = rng.choice(list("ab"), 24)
    return rng.normal(size=3), table


def loss(beta, patients):
    total = 0
    for site in np.unique(patients["site"]):
        rows = np.sort(patients[patients["site"] == site], order="time")[::-1]
        risk = rows["x"].dot(beta)
        risk -= risk.max()
        total -= (risk - np.log(np.cumsum(np.exp(risk))))[rows["event"]].sum()
    return total / len(patients)
