"""A call's arguments as routed code gets them: with tensors for the traced leaves, in copies of their containers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optree

from tracer.context import Attrs
from tracer.functions.state.contents import content_of
from tracer.functions.state.journal import Journal
from tracer.functions.state.libraries import container_type
from tracer.functions.state.signatures import Fixed, Signature, Watched
from tracer.tensor import Tensor
from tracer.values import trees


def leaf_names(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> list[str]:
    """For each leaf of a call's arguments, how code would name it, as in `params['w']`."""
    return [label for name, tree in _named(function, args, kwargs) for label in trees.labels(tree, name)]


def _named(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        parameters = {}.values()
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [(names[i] if i < len(names) else "arg", arg) for i, arg in enumerate(args)] + list(kwargs.items())


def parameter_of(leaf_name: str) -> str:
    return leaf_name.partition("[")[0].partition(".")[0]


def _children(node: Any) -> list[Any]:
    return optree.tree_flatten_one_level(node, namespace=trees.NAMESPACE).children


def stand_ins(journal: Journal, function: Any, args: tuple[Any, ...], kwargs: Attrs, signature: Signature) -> Any:
    """Give each argument its place in the journal. Returns the positional and the keyword arguments for the call."""
    script, roles = journal.script, iter(signature.key)
    positional, named = script.parameter(), script.parameter()

    def visit(node: Any, path: str, label: str) -> Any:
        if optree.tree_is_leaf(node, namespace=trees.NAMESPACE):
            return leaf(node, path, label)
        if node is None:
            return None
        known, flat = journal.places.get(id(node)), optree.tree_flatten_one_level(node, namespace=trees.NAMESPACE)
        is_builtin, parts = container_type(node) is not None, []
        for position, (entry, child) in enumerate(zip(flat.entries, flat.children, strict=True)):
            inner = f"{path}[{script.bind(entry)}]" if is_builtin else f"{script.call(_children, path)}[{position}]"
            parts.append(visit(child, inner, f"{label}[{entry!r}]"))
        if known is not None and type(node) is not tuple:
            script.require(f"{path} is {known.variable}", label)
            return known.stand_in
        copy = flat.unflatten_func(flat.metadata, parts)
        if type(node) is not tuple:
            journal.copies.append((journal.add_place(path, node, label, copy, complete=is_builtin), content_of(copy)))
        if not is_builtin and hasattr(copy, "__dict__"):
            place = journal.add_place(f"{path}.__dict__", vars(node), f"{label}.__dict__", vars(copy), complete=True)
            journal.copies.append((place, content_of(vars(copy))))
        return copy

    def leaf(value: Any, path: str, label: str) -> Any:
        role = type(next(roles))
        if role is Fixed or (journal.habits is None and type(value) is Tensor):
            return value
        if role is Watched or journal.habits is None:
            return journal.admit(path, value, label)
        name, tensor = script.parameter(), journal.context.add_parameter(value, parameter_of(label))
        is_array = isinstance(value, np.ndarray)
        if is_array and (known := journal.places.get(id(value))) is not None:
            script.require(f"{name} is {known.variable}", label)
            return known.stand_in
        journal.add_place(name, value, label, tensor)
        if is_array or tensor.shape:
            journal.memory.add(value, tensor)
        return tensor

    names = _named(function, args, kwargs)
    paths = [*(f"{positional}[{i}]" for i in range(len(args))), *(f"{named}[{script.bind(key)}]" for key in kwargs)]
    given = [visit(arg, path, label) for (label, arg), path in zip(names, paths, strict=True)]
    return given[: len(args)], dict(zip(kwargs, given[len(args) :], strict=True))
