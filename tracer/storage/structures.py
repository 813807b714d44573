"""The containers of a pytree as JSON, with `"*"` for each leaf.

A file names a user's class but never imports it: the class comes from a tree given as `like`.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import optree

from tracer.errors import TracerTypeError
from tracer.storage.errors import Malformed, brief
from tracer.storage.values import MAX_DEPTH, check_depth, decode_value, encode_value, too_deep
from tracer.values import trees

LEAF = "*"
_FACTORIES = {"None": None, **{kind.__name__: kind for kind in (list, dict, set, int, float)}}


def encode_structure(structure: trees.Structure, depth: int = 0) -> Any:
    if structure.is_leaf():
        return LEAF
    kind: Any = structure.type
    if kind is type(None):
        return None
    if depth >= MAX_DEPTH:
        raise too_deep()
    encoded = {"type": kind.__name__, "children": [encode_structure(part, depth + 1) for part in structure.children()]}
    if kind in (list, tuple):
        return encoded
    if kind is collections.deque:
        return {**encoded, "maxlen": _hollow(structure).maxlen}
    encoded["keys"] = [encode_value(key, f"a key of a {kind.__name__}") for key in keys_of(structure)]
    if kind in (dict, collections.OrderedDict):
        return encoded
    if kind is collections.defaultdict and (factory := _hollow(structure).default_factory) in _FACTORIES.values():
        return {**encoded, "factory": getattr(factory, "__name__", "None")}
    return {**encoded, "type": "namedtuple" if issubclass(kind, tuple) else "class", "name": kind.__name__}


def _hollow(structure: Any) -> Any:
    return structure.one_level().unflatten([None] * structure.num_children)


def keys_of(structure: trees.Structure) -> Sequence[Any]:
    """What a container calls its children: keys, field names or positions."""
    kind: Any = structure.type
    if optree.is_namedtuple_class(kind):
        return optree.namedtuple_fields(kind)
    return optree.structseq_fields(kind) if optree.is_structseq_class(kind) else structure.entries()


def leaf_paths(structure: trees.Structure, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    if structure.is_leaf():
        yield path
    for key, child in zip(keys_of(structure), structure.children(), strict=True):
        yield from leaf_paths(child, (*path, key))


def dotted(path: Sequence[Any]) -> str:
    return ".".join(map(str, path))


def count_leaves(encoded: Any, depth: int = 0) -> int:
    check_depth(depth)
    if encoded is None or encoded == LEAF:
        return int(encoded == LEAF)
    return sum(count_leaves(child, depth + 1) for child in _children(encoded))


def rebuild(encoded: Any, leaves: Sequence[Any], like: Any = None) -> Any:
    """The tree with these leaves. Where `like` has `None` or a leaf, it asks for nothing."""
    if count_leaves(encoded) != len(leaves):
        raise Malformed("it is corrupt: its containers do not fit its leaves")
    return _rebuild(encoded, iter(leaves), trees.flatten(like)[1], ())


def _children(encoded: Any) -> list[Any]:
    match encoded:
        case {"type": str(), "children": list(children)}:
            return children
    raise Malformed(f"it is corrupt: {brief(encoded)} is not a container")


def _keys(encoded: Any) -> Sequence[Any]:
    count = len(encoded["children"])
    if "keys" not in encoded:
        return range(count)
    keys = list(map(decode_value, encoded["keys"])) if type(encoded["keys"]) is list else []
    try:
        if len(set(keys)) == len(keys) == count:
            return keys
    except TypeError:  # a slice is no key
        pass
    raise Malformed(f"it is corrupt: {brief(encoded['keys'])} are not the keys of {count} values")


def _rebuild(encoded: Any, leaves: Iterator[Any], like: Any, path: tuple[Any, ...]) -> Any:
    guided = like is not None and not like.is_leaf() and like.type is not type(None)
    if encoded is None or encoded == LEAF:
        if guided:
            raise _unlike(path, "None" if encoded is None else "a single value", like)
        return None if encoded is None else next(leaves)
    keys = _keys(encoded)
    likes = dict(zip(keys_of(like), like.children(), strict=True)) if guided else {}
    name = encoded.get("name", encoded["type"])
    if guided and (set(keys) != likes.keys() or name != like.type.__name__):
        raise _unlike(path, f"a {name} of {brief(list(keys))}", like)
    children = {
        key: _rebuild(child, leaves, likes.get(key), (*path, key))
        for key, child in zip(keys, encoded["children"], strict=True)
    }
    if guided and "name" in encoded:
        return like.one_level().unflatten([children[key] for key in likes])
    return _container(encoded, children)


def _container(encoded: Any, children: dict[Any, Any]) -> Any:
    match encoded:
        case {"type": "list"}:
            return list(children.values())
        case {"type": "tuple" | "namedtuple"}:
            return tuple(children.values())
        case {"type": "dict" | "class"}:
            return children
        case {"type": "OrderedDict"}:
            return collections.OrderedDict(children)
        case {"type": "defaultdict", "factory": str(factory)} if factory in _FACTORIES:
            return collections.defaultdict(_FACTORIES[factory], children)
        case {"type": "deque", "maxlen": None | int() as most} if most is None or len(children) <= most < 2**63:
            return collections.deque(children.values(), most)
    raise Malformed(f"it is corrupt: {brief(encoded)} is not a container")


def _unlike(path: Sequence[Any], found: str, like: Any) -> TracerTypeError:
    return TracerTypeError(
        f"`like` does not fit the file{f' at `{dotted(path)}`' if path else ''}: the file has {found}, "
        f"but `like` has a {like.type.__name__} of {brief(list(keys_of(like)))}.",
        "Put None in `like` for a part that should come back as it is.",
    )
