"""Expected shortfall, drawdown and turnover of a portfolio with shrunk covariance."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve


def make_args():
    rng = np.random.default_rng(12)
    prices = 100 * np.exp(np.cumsum(rng.normal(0, 0.02, (30, 4)), axis=0))
    return {"view": rng.normal(size=4), "shrinkage": 0.3}, np.asfortranarray(prices)


def loss(params, prices, level=0.2, verbose=False):
    returns = np.diff(np.log(prices), axis=0)
    cov = (1 - params["shrinkage"]) * np.cov(returns.T)
    np.fill_diagonal(cov, returns.var(axis=0, ddof=1))
    weights = cho_solve(cho_factor(cov), params["view"])
    weights /= np.abs(weights).sum()
    daily = returns @ weights
    if verbose:
        print("weights", weights)
    shortfall = -daily[daily <= np.percentile(daily, 100 * level)].mean()
    wealth = np.cumprod(1 + daily)
    drawdown = np.max(1 - wealth / np.maximum.accumulate(wealth))
    return shortfall + drawdown + sum(sorted(abs(weights), reverse=True)[:2])
