"""Value of a book of Black-Scholes calls and puts plus a Monte Carlo Asian call; its gradient is the Greeks."""

import numpy as np
from scipy.special import erf, ndtr

SEED = 117


def make_args():
    rng = np.random.default_rng(SEED)
    book = {
        "strike": rng.uniform(80, 120, 12),
        "expiry": rng.uniform(0.2, 2.0, 12),
        "is_call": rng.random(12) < 0.5,
        "quantity": rng.integers(-3, 6, 12),
    }
    market = {"spot": 101.0, "rate": 0.03, "vol": 0.22, "skew": -0.15}
    return market, book, rng.standard_normal((400, 12))


def asian_call(spot, rate, vol, shocks, strike=100.0, expiry=1.0):
    shocks = np.vstack([shocks, -shocks])
    dt = expiry / shocks.shape[1]
    paths = spot * np.cumprod(np.exp((rate - vol**2 / 2) * dt + vol * np.sqrt(dt) * shocks), axis=1)
    payoff = paths.mean(axis=1) - strike
    payoff[payoff < 0] = 0.0
    return np.exp(-rate * expiry) * payoff.mean()


def loss(market, book, shocks):
    S, r = market["spot"], market["rate"]
    K, T = book["strike"], book["expiry"]
    sigma = market["vol"] + market["skew"] * np.log(K / S)
    d1 = (np.log(S / K) + (r + sigma**2 / 2) * T) / (sigma * np.sqrt(T))
    d2 = d1 - sigma * np.sqrt(T)
    discounted = K * np.exp(-r * T)
    call = S * ndtr(d1) - discounted * 0.5 * (1 + erf(d2 / np.sqrt(2)))
    price = np.where(book["is_call"], call, call - S + discounted)
    return np.dot(book["quantity"], price) + 5 * asian_call(S, r, market["vol"], shocks)
