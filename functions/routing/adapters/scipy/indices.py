"""The calls that find indices: neighbours, triangles, components, assignments and peaks.

An index has no derivative to lose, so they are host calls on the values. What else they give is computed again from the
indices, with its derivative, or refused.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.functions.routing.adapters.scipy.sparse.calls import on_host, without_derivative
from tracer.functions.routing.adapters.scipy.sparse.matrices import mapped
from tracer.functions.routing.attributes import attribute
from tracer.functions.routing.containers import iterated
from tracer.functions.routing.routing import route
from tracer.functions.state.hosts import Handover
from tracer.functions.state.libraries import module_of
from tracer.functions.state.scope import scopes
from tracer.interop.naming import dotted_name
from tracer.interop.surrogates import Surrogate
from tracer.ops.numpy.linalg import vector_norm
from tracer.ops.primitives.casts import as_inexact, cast
from tracer.ops.tensor.subscripts import getitem
from tracer.spec import Array
from tracer.tensor import detach, has_derivative

ONLY_INDICES = {
    "scipy.sparse.csgraph": """
        breadth_first_order connected_components depth_first_order maximum_bipartite_matching
        min_weight_full_bipartite_matching reverse_cuthill_mckee structural_rank
        """,
    "scipy.optimize": "linear_sum_assignment",
    "scipy.signal": "argrelextrema argrelmax argrelmin find_peaks_cwt",
    "scipy.ndimage": "find_objects maximum_position minimum_position",
    "scipy.cluster": "fclusterdata",
    "scipy.spatial": "count_neighbors find_simplex query_ball_point query_ball_tree query_pairs",
}
"""By subpackage, the functions and methods that give nothing else."""
STRUCTURES = frozenset({"cKDTree", "KDTree", "Delaunay", "ConvexHull", "Voronoi"})
_OF_STRUCTURES = frozenset(
    """
    boxsize indices leafsize m n size convex_hull coplanar furthest_site ndim neighbors npoints nsimplex simplices
    vertex_neighbor_vertices vertex_to_simplex point_region regions ridge_dict ridge_points ridge_vertices
    """.split()
)
"""Their attributes that do not move with the points."""


def _has_derivative(*values: Any) -> bool:
    return Handover(scopes.get(), None, values).has_derivative


def _on_values(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = mapped(lambda x: x.found if type(x) is _Structure else without_derivative(x), (args, kwargs))
    return on_host(function)(*args, **kwargs)


def _arguments(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    return inspect.signature(function).bind(*args, **kwargs).arguments


class _Structure(Surrogate):
    """A tree or a triangulation of points that have a derivative. `found` is SciPy's own, of their values."""

    def __init__(self, found: Any, points: Array) -> None:
        self.kind, self.found, self._points = type(found), found, points

    def recipe(self) -> tuple[Any, ...]:
        return _structure, self.found, self._points

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.found, name):
            raise AttributeError(f"'{self.kind.__name__}' object has no attribute {name!r}")
        if name in ("data", "points"):
            return self._points
        if name == "query":
            return functools.partial(_query, self.found, self._points)
        is_of_hull = name == "vertices" and self.kind.__name__ == "ConvexHull"
        if name in _OF_STRUCTURES or is_of_hull or name in ONLY_INDICES["scipy.spatial"].split():
            return attribute(self.found, name)
        raise _no_derivative(f"{dotted_name(self.kind)}.{name}")


def _structure(found: Any, points: Array) -> Any:
    return _Structure(found, points) if has_derivative(points) else found


def _construct(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    points = args[0] if args else kwargs.get("data", kwargs.get("points"))
    found = _on_values(kind, *args, **kwargs)
    return (
        _Structure(found, detach(cast(as_inexact(route(np.asarray)(points)), float)))
        if _has_derivative(points)
        else found
    )


def _query(
    tree: Any, points: Array, /, x: Any, k: Any = 1, eps: Any = 0.0, p: Any = 2.0, *args: Any, **kwargs: Any
) -> Any:
    """`points` are the tree's, if they have a derivative."""
    distances, nearest = iterated(_on_values(attribute(tree, "query"), x, k, eps, p, *args, **kwargs))
    if points is None and not _has_derivative(x):
        return distances, nearest
    points, x = attribute(tree, "data") if points is None else points, as_inexact(route(np.asarray)(x))
    positions = route(np.asarray)(nearest)
    is_found = positions < len(points)
    gaps = getitem(points, np.where(is_found, positions, 0)) - (x if x.ndim > positions.ndim else x[..., None, :])
    if (box := attribute(tree, "boxsize")) is not None:
        gaps = gaps - box * np.rint(gaps / np.where(box > 0, box, 1))
    return np.where(is_found, vector_norm(gaps, p, (gaps.ndim - 1,)), np.inf)[()], nearest


def _balls_as_tuples(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    found = method(*args, **kwargs)
    if type(found) is list:
        return None, (tuple(found),)
    return (found.shape, tuple(map(tuple, found.flat))) if np.asarray(found).dtype == object else (found, None)


def _query_ball_point(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Its array of lists would be guarded by their identities, which differ on each call. Tuples are compared."""
    shape, balls = iterated(_on_values(functools.partial(_balls_as_tuples, method), *args, **kwargs))
    if balls is None:  # only their lengths were asked for
        return shape
    lists = np.fromiter(map(list, balls), object, len(balls))
    return lists[0] if shape is None else lists.reshape(scopes.get().pin(list(shape)))


def _of_values_only(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _has_derivative(args, kwargs):
        raise _no_derivative(dotted_name(method))
    return on_host(method)(*args, **kwargs)


def _no_derivative(name: str) -> TracerError:
    return TracerError(
        f"`{name}` has no derivative with respect to the points.",
        "Compute it from the points and the indices, or wrap the function that needs it in tracer.numerical.",
    )


def _find_peaks(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    peaks, found = iterated(_on_values(function, *args, **kwargs))
    given = _arguments(function, args, kwargs)
    if not _has_derivative(given["x"], given.get("rel_height")):
        return peaks, found
    x, found = cast(as_inexact(route(np.asarray)(given["x"])), float), dict(iterated(found))
    heights = getitem(x, peaks)
    measured = {"peak_heights": heights}
    if "left_thresholds" in found:
        measured |= {
            "left_thresholds": heights - getitem(x, peaks - 1),
            "right_thresholds": heights - getitem(x, peaks + 1),
        }
    if "prominences" in found:
        measured["prominences"] = heights - np.maximum(
            getitem(x, found["left_bases"]), getitem(x, found["right_bases"])
        )
    if "widths" in found:
        level = heights - measured["prominences"] * given.get("rel_height", 0.5)
        left, right = (
            _crossing(x, level, np.floor(found["left_ips"]), 1),
            _crossing(x, level, np.ceil(found["right_ips"]), -1),
        )
        measured |= {"width_heights": level, "left_ips": left, "right_ips": right, "widths": right - left}
    return peaks, {name: measured.get(name, value) for name, value in found.items()}


def _crossing(x: Array, level: Array, outside: Array, inwards: int) -> Array:
    """Where a peak's flank reaches `level`, given the first sample beyond that."""
    position = cast(outside, int)
    below, above = getitem(x, position), getitem(x, np.clip(position + inwards, 0, len(x) - 1))
    return outside + inwards * np.where(below < level, (level - below) / np.where(above > below, above - below, 1), 0)


_OF_TREES: dict[str, Callable[..., Any]] = {
    "query": lambda method, /, *args, **kwargs: _query(method.__self__, None, *args, **kwargs),
    "query_ball_point": _query_ball_point,
    "sparse_distance_matrix": _of_values_only,
}


def adapt(function: Any) -> Callable[..., Any] | None:
    module, name = module_of(function), getattr(function, "__name__", "")
    if module.startswith("scipy.spatial") and name in _OF_TREES and hasattr(function, "__self__"):
        return functools.partial(_OF_TREES[name], function)
    if any(module.startswith(package) and name in names.split() for package, names in ONLY_INDICES.items()):
        return functools.partial(_on_values, function)
    if module.startswith("scipy.spatial") and name in STRUCTURES:
        return functools.partial(_construct, function)
    return (
        functools.partial(_find_peaks, function) if module.startswith("scipy.signal") and name == "find_peaks" else None
    )
