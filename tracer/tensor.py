"""The tensor that stands in for an array, and the ways in which a value gets out of one.

Its operators and ndarray methods are attached by `tracer.ops`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.context import Handle, active
from tracer.errors import TracerError, library_caller
from tracer.spec import PYTHON_TYPES, Array, Shape, shape_of


class Tensor(Handle):
    """An array whose ops are seen by a context. NumPy calls, operators and methods work on it."""

    __slots__ = ()
    __array_priority__ = 1000

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What it stands for, so that `isinstance` takes the same branch in any code. Ours asks `type`."""
        if self._spec.weak:
            return PYTHON_TYPES[self._spec.dtype.kind]
        return self._spec.dtype.type if is_scalar(self) else np.ndarray

    @property
    def shape(self) -> Shape:
        return self._spec.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> Any:
        return self._spec.dtype

    @property
    def weak(self) -> bool:
        return self._spec.weak  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self._spec.shape)

    @property
    def size(self) -> Any:
        return math.prod(self._spec.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Array]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        if self.size != 1:
            return bool(np.broadcast_to(False, self.shape))  # raises NumPy's own error
        return bool(reveal(self if self.dtype == bool else np.not_equal(self, 0)))

    def __index__(self) -> int:
        if self.dtype.kind not in "iub" or self.shape:
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return operator.index(reveal(self))

    def __int__(self) -> int:
        return int(reveal(np.trunc(self) if self.dtype.kind == "f" else self))

    def __float__(self) -> float:
        return float(reveal(self, library_caller() or "a Python float"))

    def __complex__(self) -> complex:
        return complex(reveal(self, "a Python complex"))

    def __hash__(self) -> int:
        if not is_scalar(self):
            raise TypeError("unhashable type: 'numpy.ndarray'")
        return hash(reveal(self, "a dict, a set or a cache"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if is_plain(self):
            return np.asarray(self._data, dtype, copy=copy)
        array = np.asarray(reveal(self, library_caller() or "a plain NumPy array"), dtype)
        # Read-only, because a write to it would be lost.
        return array.copy() if copy else np.broadcast_to(array, array.shape)

    def __reduce__(self) -> Any:
        return np.asarray(reveal(self, "a pickle")).__reduce__()

    def _shown(self, show: Callable[[Any], str]) -> str:
        for context in contexts_of(self):
            context.on_print()
        value = peek(self)
        return f"Tensor({self._spec})" if value is None else show(value)

    def __repr__(self) -> str:
        return self._shown(repr)

    def __str__(self) -> str:
        return self._shown(str)

    def __format__(self, spec: str) -> str:
        return self._shown(lambda value: format(value, spec))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

        def __getitem__(self, index: Any) -> Any: ...


def current(value: Array) -> Array:
    """`value` brought up to date, and freed from contexts that have closed."""
    while type(value) is Tensor:
        if value._view is not None:
            value._view.refresh(value)
        if not value._context.closed:
            break
        value = value._context.release(value)
    return value


def is_plain(tensor: Tensor) -> bool:
    """Whether a tensor is a handle on a real ndarray, whose memory writes go straight to."""
    if tensor._view is not None:
        tensor._view.refresh(tensor)
    return tensor._context.level == 0


def is_traced(value: Array) -> bool:
    """Whether some open context is following `value`."""
    value = current(value)
    return type(value) is Tensor and value._context.level > 0


def detach(value: Array) -> Array:
    """The same value under a new handle, which later writes to the old one do not reach.
    The memory of a plain handle is not copied."""
    value = current(value)
    if type(value) is not Tensor:
        return value
    return value._data if value._context.level == 0 else Tensor(value._context, value._data, value._spec)


def reveal(value: Array, escape: str | None = None) -> Any:
    """The NumPy value of a tensor, with the leave of every context that follows it.

    `escape` names where the value is going, if a derivative would be lost there.
    """
    while type(value := current(value)) is Tensor:
        try:
            value = value._context.reveal(value, escape if value.dtype.kind in "fc" or value.shape else None)
        except TracerError as refusal:
            if value._context not in active.get():  # a worker thread does not know of the transform
                value._context.refusals.append(refusal)
            raise
    return value


def contexts_of(value: Array) -> Iterator[Any]:
    """The contexts that wrap a value, innermost first."""
    while type(value) is Tensor:
        if value._view is not None:
            value._view.refresh(value)
        yield value._context
        value = value._data


def peek(value: Array) -> Any:
    """The NumPy value of a tensor, or `None`. Nothing is guarded, so no result may depend on it."""
    while type(value) is Tensor:
        if value._view is not None:
            value._view.refresh(value)
        if value._data is None or len(shape_of(value._data)) != len(value._spec.shape):  # a batch is not one value
            return None
        value = value._data
    return value


def is_scalar(tensor: Tensor) -> bool:
    """Whether a tensor stands for an immutable scalar, as opposed to an array."""
    return not tensor.shape and type(peek(tensor)) is not np.ndarray
