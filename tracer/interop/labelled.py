"""What a traced value becomes when it meets a pandas Series or DataFrame.

pandas would give a Series, whose `std` divides by n - 1, whose sums skip NaN and whose arithmetic
aligns labels, so a bare tensor would change the answer. What is done here follows pandas. For
anything else the value leaves the trace, by the usual rules, and pandas itself does the work.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optree

from tracer.context import Attrs
from tracer.interop.exchange import is_pandas
from tracer.spec import Array
from tracer.tensor import Tensor, detach, is_traced, reveal
from tracer.values import trees

_REDUCTIONS = {name: getattr(np, f"nan{name}") for name in ("sum", "prod", "mean", "min", "max", "std", "var")}
_TAKE_ARRAYS = frozenset({np.dot, np.vdot, np.inner, np.outer, np.einsum, np.where, np.linalg.norm, np.linalg.solve})
"""Functions that see only the values of a Series."""


class _Labels:
    """A pandas object of which only the class, the labels and the name count."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Labels) and self.shell.ndim == other.shell.ndim and _fits(self.shell, other.shell)

    def __hash__(self) -> int:
        return hash(self.shell.shape)

    def around(self, values: Any) -> Any:
        """A real pandas object if the values are real."""
        if not is_traced(values) and type(values := detach(values)) is np.ndarray and values.shape == self.shell.shape:
            named = {"name": self.shell.name} if self.shell.ndim == 1 else {"columns": self.shell.columns}
            return type(self.shell)(values, index=self.shell.index, **named)
        return Labelled(values, self)


class Labelled(np.lib.mixins.NDArrayOperatorsMixin):
    """A tensor with the labels of a Series or a DataFrame."""

    __pandas_priority__ = Tensor.__pandas_priority__

    def __init__(self, values: Array, labels: _Labels) -> None:
        self.values, self._labels = values, labels

    def to_numpy(self, dtype: Any = None) -> Array:
        return self.values if dtype is None else self.values.astype(dtype)

    def abs(self) -> Any:
        return np.abs(self)

    def real_form(self) -> Any:
        """The pandas object itself, with the leave of every context that follows the values."""
        return self._labels.around(reveal(self.values, "pandas (take `.to_numpy()` of the pandas data first)"))

    def _reduce(self, name: str, *args: Any, **kwargs: Any) -> Any:
        given = {key: value for key, value in kwargs.items() if key not in ("dtype", "out") or value is not None}
        axis = given.pop("axis", 0)
        if args or given.keys() - {"ddof"} or axis not in (None, 0, 1) or not self.values.size:
            return getattr(self.real_form(), name)(*args, **kwargs)
        shell = getattr(self._labels.shell, name)(**kwargs)
        options = {"ddof": 1, **given} if name in ("std", "var") else {}
        values = _REDUCTIONS[name](self.values, axis=axis, **options)
        return _Labels(shell).around(values) if is_pandas(shell) else values

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _REDUCTIONS:
            return functools.partial(self._reduce, name)
        is_label = name in ("shape", "ndim", "size", "index", "columns", "axes", "name")
        return getattr(self._labels.shell if is_label else self.real_form(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or name not in ("values", "_labels"):
            raise AttributeError(f"cannot set `{name}` of traced pandas data; take `.to_numpy()` of the data first")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self._labels.shell)

    def __getitem__(self, key: Any) -> Any:
        return self.real_form()[_real(key)]

    def __iter__(self) -> Any:
        return iter(self.real_form())

    def __contains__(self, label: Any) -> bool:
        return label in self._labels.shell

    def __bool__(self) -> bool:
        return bool(self._labels.shell)  # raises pandas' own error

    def __repr__(self) -> str:
        return repr(self.real_form())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.values, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and kwargs.keys() == {"out"} and kwargs["out"][0] is inputs[0] is self:  # `+=`
            result = call(ufunc, inputs, {})
            if not _fits(_shell(self), _shell(result)):
                result = _real(result).reindex_like(self._labels.shell)
            vars(self)["values"] = _values(result)
            return self
        return call(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Attrs) -> Any:
        return call(function, args, kwargs)


optree.register_pytree_node(
    Labelled,
    lambda x: ((x.values,), x._labels),  # type: ignore[attr-defined]
    lambda labels, children: labels.around(*children),  # type: ignore[union-attr]
    namespace=trees.NAMESPACE,
)


def concerns(function: Any, args: Sequence[Any]) -> bool:
    """Whether a NumPy call that involves a traced value is one for `call`."""
    return Labelled in map(type, args) or (type(function) is np.ufunc and any(map(is_pandas, args)))


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: Attrs) -> Any:
    """A NumPy call as pandas would answer it."""
    name = function.__name__
    if function in _TAKE_ARRAYS:
        return function(*map(_values, args), **{key: _values(value) for key, value in kwargs.items()})
    if name in _REDUCTIONS and function is getattr(np, name) and len(args) == 1 and type(args[0]) is Labelled:
        return args[0]._reduce(name, **{"axis": None, **({"ddof": 0} if name in ("std", "var") else {}), **kwargs})
    if type(function) is np.ufunc and function.nout == 1 and not kwargs:
        shells = list(map(_shell, args))
        labelled = list(filter(is_pandas, shells))
        with np.errstate(all="ignore"):
            shell = function(*shells)
        if function is np.matmul:
            aligned = len(labelled) == 1 or labelled[0].axes[-1].equals(labelled[1].axes[0])
        else:
            aligned = is_pandas(shell) and all(_fits(x, shell) for x in labelled)
        if aligned and all(map(_is_numeric, labelled)):
            values = function(*map(_values, args))
            return _Labels(shell).around(values) if is_pandas(shell) else values
    return function(*map(_real, args), **{key: _real(value) for key, value in kwargs.items()})


def _fits(operand: Any, result: Any) -> bool:
    """Whether aligning by label is the same as broadcasting."""
    return all(a.equals(b) for a, b in zip(reversed(operand.axes), reversed(result.axes), strict=False))


def _is_numeric(data: Any) -> bool:
    dtypes = [data.dtype] if data.ndim == 1 else list(data.dtypes)
    return all(isinstance(d, np.dtype) and d.kind in "fciub" for d in dtypes) and data.to_numpy().dtype != object


def _values(x: Any) -> Any:
    return x.to_numpy() if is_pandas(x) else x


def _shell(x: Any) -> Any:
    """A stand-in on which pandas can work out the labels of a result."""
    return x._labels.shell if type(x) is Labelled else np.ones(x.shape, x.dtype)[()] if type(x) is Tensor else x


def _real(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_real, x))
    return x.real_form() if type(x) is Labelled else reveal(x, "pandas")
