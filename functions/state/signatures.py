"""The part of a call's arguments that a trace depends on."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from tracer.engines.xla.shardings import is_device_array
from tracer.functions.state.atoms import atom_key, is_atom
from tracer.tensor import Tensor, current, is_traced, peek

_ARRAY_TYPES = (np.ndarray, np.memmap)


def is_traceable(leaf: Any) -> bool:
    """Whether a leaf becomes a parameter of the graph."""
    if type(leaf) in _ARRAY_TYPES or isinstance(leaf, np.generic) or is_device_array(leaf):
        return getattr(leaf.dtype, "kind", "V") in "fciub"  # a JAX random key has no kind
    return type(leaf) in (float, complex, Tensor)


class Signature:
    """The leaves of one call, sorted into those that are traced, fixed, and watched as objects.

    `ordinary` says that every traced leaf can go to an executable as it is.
    """

    __slots__ = ("has_objects", "inputs", "key", "ordinary")

    def __init__(self, leaves: Sequence[Any], traced_ints: Collection[int]) -> None:
        self.ordinary = True
        self.inputs: list[Any] = []
        self.has_objects = False
        parts: list[Any] = []
        for leaf in leaves:
            kind = type(leaf)
            if kind is np.ndarray and (dtype := leaf.dtype).isnative and dtype.kind in "fciub":
                parts.append((leaf.shape, dtype))
                self.inputs.append(leaf)
            elif (
                kind is float or kind is np.float64 or (kind is int and len(parts) in traced_ints and abs(leaf) < 2**62)
            ):
                parts.append(kind)
                self.inputs.append(leaf)
            elif is_traceable(leaf):
                parts.append(self._unusual(leaf))
                self.inputs.append(leaf)
            elif is_atom(leaf):
                parts.append(Fixed(atom_key(leaf)))
            else:
                parts.append(Watched((kind,)))
                self.has_objects = True
        self.key = tuple(parts)

    def _unusual(self, leaf: Any) -> Any:
        self.ordinary &= issubclass(type(leaf), np.generic | complex)
        value = current(leaf)
        if type(value) is Tensor:
            if is_traced(value):
                example = peek(value)
                # With no example, Python could not have branched on it; nor is a 0-d array told from a scalar.
                return value.shape, value.dtype, value.weak, type(example)
            value = value._data
        is_array = isinstance(value, np.ndarray) or is_device_array(value)
        return (value.shape, value.dtype.newbyteorder("=")) if is_array else type(value)


class Fixed(tuple[Any, ...]):
    """The key of a leaf that a trace holds by value."""

    __slots__ = ()


class Watched(tuple[type]):
    """The key of a leaf that is guarded like captured state."""

    __slots__ = ()


def floats_made_numpy(old: Sequence[Any], new: Sequence[Any]) -> list[int]:
    """The inputs that were Python floats and are now `np.float64`, provided nothing else differs."""
    if any(a != b and (a, b) != (float, np.float64) for a, b in zip(old, new, strict=True)):
        return []
    traced = [(a, b) for a, b in zip(old, new, strict=True) if not isinstance(a, Fixed | Watched)]
    return [position for position, (a, b) in enumerate(traced) if a != b]


def describe(part: Hashable) -> str:
    """One leaf's key, for people."""
    if isinstance(part, Fixed):
        return str(part[1]) if part[0] is not str else repr(part[1])
    if isinstance(part, Watched):
        return f"a {part[0].__name__}"
    if isinstance(part, tuple):
        return f"{part[1]}[{','.join(map(str, part[0]))}]"
    return getattr(part, "__name__", str(part))
