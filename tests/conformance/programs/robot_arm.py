"""Reach error of a serial robot arm, from Denavit-Hartenberg matrices built with `math`."""

import functools
from collections import namedtuple
from math import atan2, cos, hypot, pi, radians, sin

import numpy as np

Link = namedtuple("Link", "a alpha d")
LINKS = [Link(0.0, pi / 2, 0.3), Link(0.4, 0.0, 0.0), Link(0.3, radians(-90), 0.1)]


def transform(link, theta):
    c, s = cos(theta), sin(theta)
    T = np.eye(4)
    T[:3, :3] = np.array([[c, -s, 0], [s, c, 0], [0, 0, 1]]) @ [
        [1, 0, 0],
        [0, cos(link.alpha), -sin(link.alpha)],
        [0, sin(link.alpha), cos(link.alpha)],
    ]
    T[:3, 3] = link.a * c, link.a * s, link.d
    return T


def make_args():
    return np.array([0.3, -0.7, 1.9]), (0.35, 0.2, 0.25)


def loss(angles, target):
    pose = functools.reduce(np.matmul, map(transform, LINKS, angles))
    x, y, z = pose[:3, -1] - target
    over_limit = sum(max(0, abs(angle) - 1.5) ** 2 for angle in angles)
    return hypot(x, y, z) + 0.1 * atan2(pose[1, 0], pose[0, 0]) ** 2 + over_limit
