"""What is known of an array without its values."""

from __future__ import annotations

import math
import operator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tracer.errors import TracerTypeError, TracerValueError
from tracer.values.sizes import Size, unify

Array: TypeAlias = Any
"""An ndarray, a scalar or a tensor: anything that NumPy calls accept."""

Shape: TypeAlias = tuple[int | Any, ...]
"""Lengths are checked as ints. `Any` admits a symbolic `Size`, of which NumPy's own annotations know nothing."""

PYTHON_DTYPES: dict[type, np.dtype[Any]] = {kind: np.dtype(kind) for kind in (bool, int, float, complex)}
PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


class Shaped:
    """A shape and a dtype. Contexts subclass it to hang their own notes on a value.

    `weak` marks a Python scalar, which yields to the dtype of the arrays that it meets.
    """

    __slots__ = ("dtype", "shape", "weak")

    def __init__(self, shape: Shape, dtype: np.dtype[Any], weak: bool = False) -> None:
        self.shape, self.dtype, self.weak = shape, dtype, weak

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype, self.weak)

    def __str__(self) -> str:
        if self.weak:
            return PYTHON_TYPES[self.dtype.kind].__name__
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


class Spec(Shaped):
    """The shape and dtype of an argument, for tracing without values.

    Parameters
    ----------
    shape : tuple
        Each entry is an int, `None` for any length, or a name that equal lengths share.
    dtype : dtype-like
    weak : bool
        Whether the argument is a Python scalar.
    """

    __slots__ = ()

    def __init__(self, shape: Any, dtype: DTypeLike = float, weak: bool = False) -> None:
        if shape is None or shape is ... or (isinstance(shape, tuple | list) and any(n is ... for n in shape)):
            raise TracerTypeError(
                "the rank of a Spec must be known.", "Write None for each axis of unknown length, as in (None, None)."
            )
        if np.dtype(dtype).kind not in "fciub":
            raise TracerTypeError(f"the dtype of a Spec must be numeric, not {np.dtype(dtype)}.")
        lengths = shape if isinstance(shape, tuple | list) else (shape,)
        super().__init__(tuple(map(_length, lengths)), np.dtype(dtype).newbyteorder("="), weak)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Spec):
            return NotImplemented
        return (self.shape, self.dtype, self.weak) == (other.shape, other.dtype, other.weak)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype, self.weak))

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {str(self.dtype)!r}{', weak=True' * self.weak})"


def _length(length: Any) -> Any:
    if length is None or isinstance(length, Size):
        return length
    if isinstance(length, str):
        if not length.isidentifier():
            raise TracerValueError(f"the name of a size must be an identifier, not {length!r}.")
        return Size.unknown(length)
    if length < 0:
        raise TracerValueError(f"negative dimensions are not allowed: {length}")
    return operator.index(length)


def shaped(value: Array) -> Shaped:
    """The shape, dtype and weakness of an array, a scalar or a tensor."""
    kind = type(value)
    if kind in PYTHON_DTYPES:
        return Shaped((), PYTHON_DTYPES[kind], True)
    if kind is Size:
        return Shaped((), PYTHON_DTYPES[int], True)
    return Shaped(value.shape, value.dtype, getattr(value, "weak", False))


def shape_of(value: object) -> Shape:
    return getattr(value, "shape", ())


def is_weak(value: object) -> bool:
    return type(value) in PYTHON_DTYPES or type(value) is Size or getattr(value, "weak", False)


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc"


def result_type(*values: Array) -> np.dtype[Any]:
    """NumPy's promotion, for arrays, scalars, tensors and specs."""
    specs = map(shaped, values)
    return np.result_type(*(PYTHON_TYPES[s.dtype.kind](0) if s.weak else s.dtype for s in specs))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """`np.broadcast_shapes`, for symbolic sizes too."""
    result: list[Any] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, length in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = length
            elif length != 1 and not unify(result[axis], length):
                listed = " ".join(str(s).replace(" ", "") for s in shapes)
                raise ValueError(f"operands could not be broadcast together with shapes {listed}")
    return tuple(result)
