"""Area and normal smoothness of a triangle mesh, with scatter-adds over its faces."""

import itertools

import numpy as np


def make_args():
    n = 4
    u, v = np.meshgrid(*[np.linspace(0, 1, n)] * 2)
    vertices = np.c_[u.ravel(), v.ravel(), np.random.default_rng(6).normal(0, 0.1, n * n)]
    corners = [i * n + j for i, j in itertools.product(range(n - 1), repeat=2)]
    return vertices, np.array([f for k in corners for f in ([k, k + 1, k + n], [k + 1, k + n + 1, k + n])], np.int32)


def loss(vertices, faces):
    a, b, c = vertices[faces].transpose(1, 0, 2)
    normals = np.cross(b - a, c - a)
    at_vertices = np.zeros(vertices.shape)
    for corner in faces.T:
        np.add.at(at_vertices, corner, normals)
    at_vertices /= np.linalg.norm(at_vertices, axis=-1)[..., np.newaxis]
    areas = 0.5 * np.sqrt(np.einsum("ij,ij->i", normals, normals))
    return areas.sum() + np.bincount(faces[:, 0], weights=areas).std() + at_vertices[:, 2].var()
