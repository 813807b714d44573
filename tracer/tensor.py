"""The tensor that stands in for an array, and the ways in which a value gets out of one.

The core knows no particular op, so `tracer.ops` says what its operators and ndarray methods do.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tracer.context import Context, Handle, active
from tracer.errors import TracerError, library_caller
from tracer.spec import PYTHON_TYPES, Array, Shape, shape_of
from tracer.values.strictness import is_strict, lenient, leniently
from tracer.values.text import Text

TENSOR_MEMBERS: dict[str, Any] = {}
"""By name, the function or property behind each member that `Tensor` only declares. `tracer.ops` fills it."""


def _member(name: str) -> Any:
    return functools.partial(leniently, TENSOR_MEMBERS[name]) if is_strict() else TENSOR_MEMBERS[name]


def _methods(names: str) -> Iterator[Callable[..., Array]]:
    def method(name: str) -> Callable[..., Array]:
        return lambda self, /, *args, **kwargs: _member(name)(self, *args, **kwargs)

    return map(method, names.split())


def _binary(name: str) -> Callable[[Any, Any], Array]:
    """Operators are the hottest path of eager gradients, so they do without `*args` and a call of `_member`."""
    return lambda self, other: (_member(name) if is_strict() else TENSOR_MEMBERS[name])(self, other)


def _unary(name: str) -> Callable[[Any], Array]:
    return lambda self: _member(name)(self)


def _arithmetic(name: str) -> Iterator[Callable[[Any, Any], Array]]:
    return map(_binary, (f"__{name}__", f"__r{name}__", f"__i{name}__"))


def _attribute(name: str) -> Any:
    return property(
        lenient(lambda self: TENSOR_MEMBERS[name].fget(self)),
        lenient(lambda self, x: TENSOR_MEMBERS[name].__set__(self, x)),
    )


class Tensor(Handle):
    """An array whose ops are seen by a context. NumPy calls, operators and methods work on it."""

    __slots__ = ()
    __array_priority__ = 1000
    __pandas_priority__ = 5000  # above a DataFrame's, so that its operators give way
    device = "cpu"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What it stands for, so that `isinstance` takes the same branch in any code. Ours asks `type`."""
        if self._spec.weak:
            return PYTHON_TYPES[self._spec.dtype.kind]
        return self._spec.dtype.type if is_scalar(self) else np.ndarray

    @property
    def shape(self) -> Shape:
        return self._spec.shape  # type: ignore[no-any-return]

    @shape.setter
    @lenient
    def shape(self, shape: Shape) -> None:
        TENSOR_MEMBERS["shape"].fset(self, shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._spec.dtype  # type: ignore[no-any-return]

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

    @lenient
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

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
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
        if value is None:
            return f"Tensor({self._spec})"
        return Text(show(value), lost_derivative=True) if has_derivative(self) else show(value)

    def __repr__(self) -> str:
        return self._shown(repr)

    def __str__(self) -> str:
        return self._shown(str)

    def __format__(self, spec: str) -> str:
        return self._shown(lambda value: format(value, spec))

    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("sub")
    __mul__, __rmul__, __imul__ = _arithmetic("mul")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floordiv")
    __mod__, __rmod__, __imod__ = _arithmetic("mod")
    __pow__, __rpow__, __ipow__ = _arithmetic("pow")
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic("matmul")
    __and__, __rand__, __iand__ = _arithmetic("and")
    __or__, __ror__, __ior__ = _arithmetic("or")
    __xor__, __rxor__, __ixor__ = _arithmetic("xor")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("lshift")
    __rshift__, __rrshift__, __irshift__ = _arithmetic("rshift")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_binary, "__lt__ __le__ __gt__ __ge__ __eq__ __ne__".split())
    __divmod__, __rdivmod__, __contains__ = map(_binary, "__divmod__ __rdivmod__ __contains__".split())
    __neg__, __pos__, __abs__, __invert__ = map(_unary, "__neg__ __pos__ __abs__ __invert__".split())
    __floor__, __ceil__, __trunc__, __copy__ = map(_unary, "__floor__ __ceil__ __trunc__ __copy__".split())
    __round__, __deepcopy__, __array_namespace__ = _methods("__round__ __deepcopy__ __array_namespace__")

    all, any, max, min, sum, prod, mean, std, var = _methods("all any max min sum prod mean std var")
    argmax, argmin, argsort, argpartition, nonzero = _methods("argmax argmin argsort argpartition nonzero")
    cumsum, cumprod, dot, round, clip, conj, conjugate = _methods("cumsum cumprod dot round clip conj conjugate")
    reshape, ravel, flatten, squeeze, swapaxes, transpose = _methods("reshape ravel flatten squeeze swapaxes transpose")
    take, choose, compress, repeat, diagonal, trace = _methods("take choose compress repeat diagonal trace")
    put, fill, sort, partition, searchsorted = _methods("put fill sort partition searchsorted")
    astype, copy, view, item, tolist, to_device = _methods("astype copy view item tolist to_device")
    T, mT, real, imag, flat, itemsize, nbytes = map(_attribute, "T mT real imag flat itemsize nbytes".split())

    def __getattr__(self, name: str) -> Any:
        return _member("__getattr__")(self, name)

    def __getitem__(self, index: Any) -> Array:
        return _member("__getitem__")(self, index)

    def __setitem__(self, index: Any, value: Array) -> None:
        _member("__setitem__")(self, index, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return _member("__array_ufunc__")(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return _member("__array_function__")(function, args, kwargs)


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


def is_traced(value: object) -> bool:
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


def contexts_of(value: object) -> Iterator[Context]:
    """The contexts that wrap a value, innermost first."""
    while type(value) is Tensor:
        if value._view is not None:
            value._view.refresh(value)
        yield value._context
        value = value._data


def has_derivative(value: Array) -> bool:
    return any(context.differentiates and not context.closed for context in contexts_of(value))


def peek(value: Array) -> Any:
    """The NumPy value of a tensor, or `None`. Nothing is guarded, so no result may depend on it."""
    while type(value) is Tensor:
        if value._view is not None:
            value._view.refresh(value)
        if value._data is None:
            value._data = value._context.example(value)
        if value._data is None or len(shape_of(value._data)) != len(value._spec.shape):  # a batch is not one value
            return None
        value = value._data
    return value


def is_scalar(tensor: Tensor) -> bool:
    """Whether a tensor stands for an immutable scalar, as opposed to an array."""
    return not tensor.shape and type(peek(tensor)) is not np.ndarray
