"""Pytrees, as optree defines them, with dicts kept in their own order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import optree

from tracer.errors import TracerTypeError

NAMESPACE = "tracer"
"""Register a class with optree under this namespace to make it a container."""

Structure = optree.PyTreeSpec

# Code can see the order of a dict's keys, so the order is part of a structure. The mode is set
# for our namespace alone, and held for the life of the process.
_ordered_dicts = optree.dict_insertion_ordered(True, namespace=NAMESPACE)
_ordered_dicts.__enter__()


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    return optree.tree_flatten(tree, namespace=NAMESPACE)


def leaves(tree: Any) -> list[Any]:
    return optree.tree_leaves(tree, namespace=NAMESPACE)


def labels(tree: Any, name: str) -> list[str]:
    """The expression for each leaf of a tree called `name`."""
    return [accessor.codify(name) for accessor in optree.tree_accessors(tree, namespace=NAMESPACE)]


def map_leaves(function: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    return optree.tree_map(function, tree, *rest, namespace=NAMESPACE)


def flatten_like(structure: Structure, tree: Any, what: str) -> list[Any]:
    """The parts of `tree` that lie at the leaves of `structure`."""
    try:
        return list(structure.flatten_up_to(tree))
    except ValueError:
        raise TracerTypeError(
            f"{what} should have the structure {outline(structure)}, not {outline(flatten(tree)[1])}."
        ) from None


def spread(prefix: Any, tree: Any, what: str) -> list[Any]:
    """One entry of `prefix` for each leaf of `tree`. `None` in the prefix counts as an entry."""
    entries, structure = optree.tree_flatten(prefix, none_is_leaf=True, namespace=NAMESPACE)
    parts = flatten_like(structure, tree, what)
    return [entry for entry, part in zip(entries, parts, strict=True) for _ in leaves(part)]


class _Text(str):
    def __repr__(self) -> str:
        return str(self)


def outline(structure: Structure, labels: Sequence[str] | None = None) -> str:
    """A structure as its user would write it, with a label or `*` for each leaf."""
    return repr(structure.unflatten(map(_Text, labels or "*" * structure.num_leaves)))
