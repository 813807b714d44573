"""Arrays with a column for each step that a solver took.

Their length changes from call to call, and each length needs a trace of its own. But most programs read only the last
column. So the array is made, and its length guarded, only when something else is asked of it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from tracer.context import Context, Handle
from tracer.handles.views import rebind
from tracer.ops.primitives.indexing import setitem_op
from tracer.ops.tensor.subscripts import Postponed
from tracer.ops.tensor.views import linked
from tracer.spec import Array, Shape
from tracer.tensor import Tensor, detach


class _Columns(Postponed):
    def __init__(self, make: Callable[[], Array], last: Array) -> None:
        self.whole, self.last = functools.cache(make), last
        self.dtype, self.weak = last.dtype, False

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return self.whole().shape  # type: ignore[no-any-return]

    def part(self, array: Tensor, index: Any) -> Array:
        index = index if type(index) is tuple else (index,)
        if not all(type(part) in (int, slice) or part is ... for part in index):
            return None
        if len(index) <= self.last.ndim and ... not in index:
            rows = deferred(lambda: detach(self.whole()[index]), detach(self.last[index]))
            return linked(rows, array, _Part(index))
        if not (type(index[-1]) is int and index[-1] == -1 and (len(index) > self.last.ndim or ... in index)):
            return None
        found = detach(self.last[index[:-1]] if self.last.ndim else self.last)
        return linked(found, array, _Part(index, is_last=True)) if found.ndim else found


class _Part(NamedTuple):
    """A view of some rows, or of the last column."""

    key: tuple[Any, ...]
    is_last: bool = False

    def read(self, base: Array) -> Array:
        return base[self.key]

    def write(self, base: Array, value: Array) -> Array:
        if not (self.is_last and _is_unmade(base)):
            return setitem_op(base, value, index=self.key)
        old, value = base._spec, detach(value)
        last = setitem_op(old.last, value, index=self.key[:-1])
        return deferred(lambda: setitem_op(old.whole(), value, index=self.key), last)


def _is_unmade(array: Tensor) -> bool:
    return type(array._context) is _Unmade


class _Unmade(Context):
    """It is closed, so whatever meets one of its tensors asks what that stands for."""

    def __init__(self) -> None:
        super().__init__()
        self.close()

    def release(self, tensor: Handle) -> Array:
        whole = tensor._spec.whole()
        if type(whole) is Tensor:
            rebind(tensor, whole)
        return whole

    def example(self, tensor: Handle) -> Array:
        return tensor._spec.whole()


def deferred(make: Callable[[], Array], last: Array) -> Tensor:
    """The array that `make` gives, whose last column is `last`."""
    return Tensor(_Unmade(), None, _Columns(make, last))
