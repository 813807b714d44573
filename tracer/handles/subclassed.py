"""What stands in for an instance of a subclass of ndarray, such as a masked array or an array with units.

A real instance has its values in its own memory, where no derivative can be. The stand-in holds them as a *bare* array,
which may be a tensor, beside the class and the instance's attributes. The class's own Python code then runs on it.
That takes routing, so `tracer.functions.routing` says what its members do.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tracer.errors import LIBRARIES
from tracer.spec import Array
from tracer.tensor import Tensor

NUMPYS_SUBCLASSES = frozenset({"numpy.ma.core", "numpy.ma.extras", "numpy.matrixlib.defmatrix"})
"""The modules of NumPy that are followed like the user's code."""
SUBCLASS_HOOKS: dict[str, Callable[..., Any]] = {}
"""By name, what routing offers to the layers below it."""

ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
_SPECIAL_METHODS = (
    *(f"{prefix}{name}" for name in ARITHMETIC for prefix in ("", "r", "i")),
    *"lt le gt ge eq ne neg pos abs invert divmod rdivmod getitem setitem contains len iter".split(),
    *"copy deepcopy repr str format".split(),
)
_CONVERSIONS: dict[str, Any] = {"bool": bool, "int": int, "float": float, "complex": complex, "index": operator.index}
_BARE = frozenset({Tensor, np.ndarray, float, int, bool, complex, np.float64, str, type(None)})


def _special_method(name: str) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: SUBCLASS_HOOKS["method"](self, name, *args, **kwargs)


def _conversion(name: str, convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda self: convert(SUBCLASS_HOOKS["method"](self, name))


def _numpy_function(self: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return SUBCLASS_HOOKS["function"](function, args, kwargs)


def _ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    return SUBCLASS_HOOKS["ufunc"](ufunc, method, inputs, kwargs)


_Declared: Any = type(
    "Declared",
    (),
    {f"__{name}__": _special_method(f"__{name}__") for name in _SPECIAL_METHODS}
    | {f"__{name}__": _conversion(f"__{name}__", convert) for name, convert in _CONVERSIONS.items()}
    | {"__array_function__": _numpy_function, "__array_ufunc__": _ufunc, "__slots__": ()},
)


class Subclassed(_Declared):  # type: ignore[misc]
    """Its `__dict__` is the instance's, so its own fields have names that no class would choose."""

    __slots__ = ("__dict__", "__weakref__", "_bare_", "_kind_", "_outer_")

    def __init__(self, kind: type, bare: Array, outer: Any = None) -> None:
        """`outer` is the real instance that it stands for, if there is one."""
        for name, value in (("_kind_", kind), ("_bare_", bare), ("_outer_", outer)):
            object.__setattr__(self, name, value)
        if hasattr(outer, "__dict__"):
            object.__setattr__(self, "__dict__", vars(outer))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind_  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        if name in ("__array_interface__", "__array_struct__"):  # NumPy would read the memory that they describe
            raise AttributeError(name)
        return SUBCLASS_HOOKS["attribute"](self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        SUBCLASS_HOOKS["set_attribute"](self, name, value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(real_instance(self, np.asarray), dtype, copy=copy, subok=True)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return real_instance(self, np.asarray).__reduce_ex__(protocol)


@functools.lru_cache(maxsize=1024)
def is_followed_subclass(kind: type) -> bool:
    """Whether `kind` derives from ndarray, by classes whose code is followed and whose state is all in `__dict__`."""

    def is_followed(base: type) -> bool:
        is_librarys = base.__module__.partition(".")[0] in LIBRARIES and base is not np.matrix
        return (not is_librarys or base.__module__.startswith("numpy.ma")) and not vars(base).get("__slots__")

    return issubclass(kind, np.ndarray) and kind is not np.ndarray and all(map(is_followed, _own_bases(kind)))


def _own_bases(kind: type) -> Iterable[type]:
    return (base for base in kind.__mro__ if base not in np.ndarray.__mro__)


def is_subclassed(value: Any) -> bool:
    """Whether `value` is an instance of such a class, or stands in for one."""
    kind: Any = type(value)
    return kind is Subclassed or (kind not in _BARE and issubclass(kind, np.ndarray) and is_followed_subclass(kind))


def any_subclassed(values: Iterable[Any]) -> bool:
    """Whether there is one among the arguments of a call, or in their lists."""
    for value in values:
        if (kind := type(value)) is list or kind is tuple:
            if not _BARE.issuperset(map(type, value)) and any_subclassed(value):
                return True
        elif kind not in _BARE and is_subclassed(value):
            return True
    return False


def names_a_class(args: Iterable[Any], kwargs: dict[str, Any]) -> bool:
    """Whether the arguments of `view` say which class the view is to have."""
    return any(isinstance(x, type) and issubclass(x, np.ndarray) for x in (*args, *kwargs.values()))


def class_of(value: Any) -> type:
    return value._kind_ if type(value) is Subclassed else type(value)


def overrides_member(kind: type, name: str) -> bool:
    """Whether a subclass has its own form of a member of ndarray."""
    return getattr(kind, name, None) is not getattr(np.ndarray, name, None)


def has_own_arithmetic(kind: type) -> bool:
    """Whether sums or products of its instances may differ from those of their bare arrays."""
    return any(overrides_member(kind, name) for name in ("__array_ufunc__", "__add__", "__mul__"))


def bare_view(instance: Array) -> Array:
    """The memory of a real instance, as an ndarray."""
    return np.ndarray.view(instance, np.ndarray)


def real_instance(stand_in: Subclassed, value_of: Callable[[Tensor], Any]) -> Any:
    """The instance itself, with the value of each tensor in it."""

    def real(part: Any) -> Any:
        if type(part) is Subclassed:
            return real_instance(part, value_of)
        return value_of(part) if type(part) is Tensor else part

    return assembled(stand_in._kind_, real(stand_in._bare_), {name: real(x) for name, x in vars(stand_in).items()})


def assembled(kind: type, bare: Array, attributes: dict[str, Any]) -> Any:
    """An instance from its parts, which is real if they are."""
    is_real = issubclass(type(bare), np.ndarray | np.generic)
    if is_real and not any(type(x) in (Tensor, Subclassed) for x in attributes.values()):
        made: Any = np.asarray(bare).view(kind)
        getattr(made, "__dict__", {}).clear()
    else:
        made = Subclassed(kind, bare)
    getattr(made, "__dict__", {}).update(attributes)
    return made
