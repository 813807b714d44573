"""A robust fit of spectral lines on a polynomial baseline, with a shifted wavelength axis."""

import numpy as np


class Peak:
    __slots__ = ("centre", "height", "width")

    def __init__(self, centre, width, height):
        self.centre, self.width, self.height = centre, width, height

    def __call__(self, x):
        return self.height * self.profile((x - self.centre) / self.width)


class Gaussian(Peak):
    @staticmethod
    def profile(u):
        return np.exp(-u * u / 2)


class Lorentzian(Peak):
    def profile(self, u):
        return np.reciprocal(1 + u**2)


SHAPES = {"g": Gaussian, "l": Lorentzian}


def make_args():
    x = np.linspace(0, 10, 50)
    y = np.exp(-((x - 3) ** 2)) + np.random.default_rng(8).normal(0, 0.2, 50)
    return np.array([3.1, 0.8, 1.1, 7.0, 0.5, 0.4, 0.01, -0.1, 0.2, 0.03]), x, y, "gl"


def loss(theta, x, y, kinds):
    lines, baseline, (shift,) = np.split(theta, [6, 9])
    model = np.polyval(baseline, x)
    for kind, row in zip(kinds, lines.reshape(-1, 3), strict=True):
        model += SHAPES[kind](*row)(x)
    r = np.abs(np.interp(x + shift, x, model) - y)
    outliers = r > 1.5 * np.median(r)
    r[~outliers] **= 2
    return r.mean()
