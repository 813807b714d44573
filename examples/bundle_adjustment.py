"""Bundle adjustment: find cameras and points in space from where the points appear in the pictures.

`least_squares` needs the Jacobian of the residuals in thousands of unknowns, nearly all zeros. Without help it is found
by differences, from a pattern that you must write out. `tracer.jacobian(..., sparse=True)` needs neither.
"""

import time

import numpy as np
import scipy.sparse
from scipy.optimize import least_squares

from tracer import jacobian


class Scene:
    """A made-up one, in which each point is seen by four cameras. A camera is a rotation vector, a translation, a focal
    length and two coefficients of distortion."""

    def __init__(self, cameras, points):
        rng = np.random.default_rng(0)
        self.cameras, self.point_of = cameras, np.repeat(np.arange(points), 4)
        self.camera_of = np.argsort(rng.random((points, cameras)))[:, :4].ravel()
        usual, spread = [0, 0, 0, 0, 0, 8, 500, 0, 0], [0.5, 0.5, 0.5, 1, 1, 0.5, 20, 0.01, 0.001]
        truth = np.append(rng.normal(usual, spread, (cameras, 9)), rng.normal(size=(points, 3)))
        self.seen = self.projected(truth) + rng.normal(0, 0.5, (4 * points, 2))
        self.guess = truth + np.append(0.05 * rng.normal(0, spread, (cameras, 9)), rng.normal(0, 0.05, (points, 3)))

    def projected(self, unknowns):
        camera = unknowns[: 9 * self.cameras].reshape(-1, 9)[self.camera_of]
        point = unknowns[9 * self.cameras :].reshape(-1, 3)[self.point_of]
        angle = np.linalg.norm(camera[:, :3], axis=1, keepdims=True)
        axis = camera[:, :3] / angle
        along = np.sum(axis * point, 1, keepdims=True) * axis
        moved = along + np.cos(angle) * (point - along) + np.sin(angle) * np.cross(axis, point) + camera[:, 3:6]
        flat = moved[:, :2] / moved[:, 2:]
        radius = np.sum(flat**2, 1, keepdims=True)
        return flat * camera[:, 6:7] * (1 + camera[:, 7:8] * radius + camera[:, 8:] * radius**2)

    def residuals(self, unknowns):
        return (self.projected(unknowns) - self.seen).ravel()

    def pattern(self):
        """What SciPy's differences need to be told."""
        of_camera = 9 * self.camera_of[:, None] + np.arange(9)
        of_point = 9 * self.cameras + 3 * self.point_of[:, None] + np.arange(3)
        columns = np.repeat(np.hstack([of_camera, of_point]), 2, axis=0)
        return scipy.sparse.csr_array((np.ones(columns.size), columns.ravel(), np.arange(0, columns.size + 1, 12)))


def fit(scene, **derivative):
    return least_squares(scene.residuals, scene.guess, x_scale="jac", ftol=1e-6, **derivative)


def compare(scene):
    print(f"{scene.seen.size:,} residuals, {scene.guess.size:,} unknowns")
    ways = {
        "tracer": lambda: {"jac": jacobian(scene.residuals, sparse=True)},
        "differences": lambda: {"jac_sparsity": scene.pattern()},
    }
    for name, derivative in ways.items():
        start = time.perf_counter()
        found = fit(scene, **derivative())
        error = np.sqrt(np.mean(found.fun**2))
        print(f"  {name:12}{time.perf_counter() - start:6.2f} s, {found.njev} Jacobians, {error:.4f} pixels off")


if __name__ == "__main__":
    for points in (8_000, 40_000, 2_000):
        compare(Scene(50, points))
