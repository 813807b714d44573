"""What a traced value becomes when it meets a pandas Series or DataFrame.

pandas would give a Series, whose `std` divides by n - 1, whose sums skip NaN and whose arithmetic
aligns labels, so a bare tensor would change the answer. What is done here follows pandas. To learn
where a selection or an alignment moves values, pandas performs it on their positions. For
anything else the value leaves the trace, by the usual rules, and pandas itself does the work.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optree

from tracer.context import Attrs
from tracer.errors import TracerError
from tracer.interop.exchange import is_pandas
from tracer.spec import Array
from tracer.tensor import Tensor, detach, is_traced, reveal
from tracer.values import trees

_REDUCTIONS = {name: getattr(np, f"nan{name}") for name in ("sum", "prod", "mean", "min", "max", "std", "var")}
_TAKE_ARRAYS = frozenset({np.dot, np.vdot, np.inner, np.outer, np.einsum, np.where, np.linalg.norm, np.linalg.solve})
"""Functions that see only the values of a Series."""
_MOVES = frozenset(
    """
    copy drop droplevel head reindex rename rename_axis reset_index set_axis shift sort_index squeeze tail take
    to_frame transpose truncate unstack xs
    """.split()
)
"""The methods that only move values, to places that depend on the labels alone."""
ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    **dict.fromkeys(("sub", "subtract"), np.subtract),
    **dict.fromkeys(("mul", "multiply"), np.multiply),
    **dict.fromkeys(("div", "divide", "truediv"), np.divide),
    "pow": np.power,
}
"""The methods that are operators, when they are given nothing but the other operand."""
_OF_LABELS = frozenset({"shape", "ndim", "size", "empty", "index", "columns", "axes", "name"})

LABELLED_HOOKS: dict[str, Callable[[Any], Any]] = {"inspected": lambda value: value}
"""Routing puts here what guards the arguments that pandas is about to look into."""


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

    def isna(self) -> Any:
        return np.isnan(self)

    def notna(self) -> Any:
        return ~np.isnan(self)

    @property
    def hasnans(self) -> bool:
        return bool(np.any(np.isnan(self.values)))

    @property
    def dtype(self) -> Any:
        return self.values.dtype if self.ndim == 1 else self._labels.shell.dtype  # which a frame lacks

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def loc(self) -> _Indexer:
        return _Indexer(self, "loc")

    @property
    def iloc(self) -> _Indexer:
        return _Indexer(self, "iloc")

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

    def _move(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("inplace"):
            raise _changed_in_place()
        return moved(lambda data, *args, **kwargs: getattr(data, name)(*args, **kwargs), self, *args, **kwargs)

    def _compute(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if name in ARITHMETIC and len(args) == 1 and not kwargs:
            return call(ARITHMETIC[name], (self, *args), {})
        if name in _COMPOSED and not args and not kwargs and self.values.dtype.kind == "f":
            return _COMPOSED[name](self)
        return getattr(self.real_form(), name)(*_real(_inspected(args)), **_real(_inspected(kwargs)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _REDUCTIONS:
            return functools.partial(self._reduce, name)
        if name in _MOVES:
            return functools.partial(self._move, name)
        if name in ARITHMETIC or name in _COMPOSED:
            return functools.partial(self._compute, name)
        if name in _OF_LABELS:
            return getattr(self._labels.shell, name)
        if not hasattr(type(self._labels.shell), name):
            getattr(self._labels.shell, name)  # raises pandas' own error, unless it is a label
            return self[name]
        return getattr(self.real_form(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or name not in ("values", "_labels"):
            raise AttributeError(f"cannot set `{name}` of traced pandas data; take `.to_numpy()` of the data first")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self._labels.shell)

    def __getitem__(self, key: Any) -> Any:
        return _select(self, lambda data: data, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise _changed_in_place()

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
            if not _fits(shell_of(self), shell_of(result)):
                result = _real(result).reindex_like(self._labels.shell)
            vars(self)["values"] = _values(result)
            return self
        return call(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Attrs) -> Any:
        return call(function, args, kwargs)


class _Indexer:
    """`loc` or `iloc`."""

    def __init__(self, data: Labelled, name: str) -> None:
        self._data, self._name = data, name

    def __getitem__(self, key: Any) -> Any:
        return _select(self._data, operator.attrgetter(self._name), key)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise _changed_in_place()


def _select(data: Labelled, indexer: Callable[[Any], Any], key: Any) -> Any:
    key = _real(_inspected(key))
    if any(map(callable, key if type(key) is tuple else [key])):  # it would be shown positions
        return indexer(data.real_form())[key]
    return moved(lambda positions: indexer(positions)[key], data)


def _changed_in_place() -> TracerError:
    return TracerError(
        "traced pandas data cannot be changed in place.",
        "Make a new one, from a dict or with pandas.concat, or take `.to_numpy()` of the data first.",
    )


def _without_missing(data: Labelled) -> Any:
    is_missing = np.isnan(data.values)
    return data.loc[~(np.any(is_missing, 1) if data.ndim == 2 else is_missing)]


_COMPOSED: dict[str, Callable[[Labelled], Any]] = {
    "cumsum": lambda x: x._labels.around(np.where(np.isnan(x.values), np.nan, np.nancumsum(x.values, 0))),
    "cumprod": lambda x: x._labels.around(np.where(np.isnan(x.values), np.nan, np.nancumprod(x.values, 0))),
    "diff": lambda x: x - x.shift(),
    "dropna": _without_missing,
}
"""The methods that are traced when they are given no arguments."""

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
    name, args = function.__name__, _inspected(tuple(args))
    if function in _TAKE_ARRAYS:
        return function(*map(_values, args), **{key: _values(value) for key, value in kwargs.items()})
    if name in _REDUCTIONS and function is getattr(np, name) and len(args) == 1 and type(args[0]) is Labelled:
        return args[0]._reduce(name, **{"axis": None, **({"ddof": 0} if name in ("std", "var") else {}), **kwargs})
    if type(function) is np.ufunc and function.nout == 1 and not kwargs:
        shells = list(map(shell_of, args))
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
        if function is not np.matmul and len(args) == len(labelled) == 2 and labelled[0].ndim == labelled[1].ndim:
            pair = moved(lambda both: both[0].align(both[1]), args)
            if all(_fits(shell_of(x), shell) and _is_numeric(shell_of(x)) for x in pair):
                return _Labels(shell).around(function(*map(_values, pair)))
    return function(*_real(args), **_real(kwargs))


def with_labels(shell: Any, values: Array) -> Any:
    """`values` under the labels of a pandas object of the same shape."""
    return _Labels(shell).around(values)


def moved(function: Callable[..., Any], data: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call that only moves the traced values that `data` is or holds, and may put others beside them.

    pandas makes it twice, on positions that are counted from different starts. What differs has been moved.
    """
    data, (args, kwargs) = _inspected(data), _real(_inspected((args, kwargs)))
    sources: list[Labelled] = []
    _with_each_labelled(data, sources.append)
    if {x.values.dtype for x in sources} == {np.dtype(float)} and all(x.size for x in sources):
        numbered = (_with_each_labelled(data, functools.partial(_positions, [start])) for start in (0, 1))
        answers = [function(_real(positions), *args, **kwargs) for positions in numbered]
        first, second = (x if type(x) is tuple else (x,) for x in answers)
        if all(type(x) is np.float64 or (is_pandas(x) and _holds_floats(x)) for x in first):
            values = np.concatenate([np.ravel(x.values) for x in sources])
            parts = tuple(map(functools.partial(_gathered, values), first, second))
            return parts if type(answers[0]) is tuple else parts[0]
    return function(_real(data), *args, **kwargs)


def _positions(count: list[int], data: Labelled) -> Any:
    start, count[0] = count[0], count[0] + data.size
    return data._labels.around(np.arange(start, count[0], dtype=float).reshape(data.shape))


def _gathered(values: Array, first: Any, second: Any) -> Any:
    positions = np.array(first)
    is_moved = np.asarray(second) == positions + 1
    is_moved &= positions != positions + 1  # as an infinity does not
    taken = values[np.where(is_moved, positions, 0).astype(int)[()]]
    taken = taken if is_moved.all() else np.where(is_moved, taken, positions)
    return _Labels(first).around(taken) if is_pandas(first) else taken


def _with_each_labelled(given: Any, change: Callable[[Labelled], Any]) -> Any:
    if type(given) in (list, tuple):
        return type(given)(_with_each_labelled(part, change) for part in given)
    if type(given) is dict:
        return {key: _with_each_labelled(part, change) for key, part in given.items()}
    return change(given) if type(given) is Labelled else given


def _inspected(value: Any) -> Any:
    return LABELLED_HOOKS["inspected"](value)


def _holds_floats(data: Any) -> bool:
    return all(dtype == np.dtype(float) for dtype in ([data.dtype] if data.ndim == 1 else data.dtypes))


def _fits(operand: Any, result: Any) -> bool:
    """Whether aligning by label is the same as broadcasting."""
    return all(a.equals(b) for a, b in zip(reversed(operand.axes), reversed(result.axes), strict=False))


def _is_numeric(data: Any) -> bool:
    dtypes = [data.dtype] if data.ndim == 1 else list(data.dtypes)
    return all(isinstance(d, np.dtype) and d.kind in "fciub" for d in dtypes) and data.to_numpy().dtype != object


def _values(x: Any) -> Any:
    return x.to_numpy() if is_pandas(x) else x


def shell_of(x: Any) -> Any:
    """A stand-in on which pandas can work out the labels of a result."""
    return x._labels.shell if type(x) is Labelled else np.ones(x.shape, x.dtype)[()] if type(x) is Tensor else x


def _real(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_real, x))
    if type(x) is dict:
        return {key: _real(part) for key, part in x.items()}
    return x.real_form() if type(x) is Labelled else reveal(x, "pandas")
