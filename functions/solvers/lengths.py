"""Arrays with a column for each step that a solver took.

Their length changes from call to call, and each length needs a trace of its own. But most programs read only the last
column. So the array is made, and its length guarded, only when something else is asked of it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tracer.context import Context, Handle
from tracer.handles.views import rebind
from tracer.ops.primitives.casts import asarray
from tracer.ops.tensor.subscripts import Postponed
from tracer.spec import Array, Shape
from tracer.tensor import Tensor


class _Columns(Postponed):
    def __init__(self, make: Callable[[], Array], last: Array) -> None:
        self.whole, self._last = functools.cache(make), last
        self.dtype, self.weak = last.dtype, False

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return self.whole().shape  # type: ignore[no-any-return]

    def part(self, index: Any) -> Array:
        index = index if type(index) is tuple else (index,)
        if not all(type(part) in (int, slice, list) or part is ... for part in index):
            return None
        if len(index) <= self._last.ndim and ... not in index:
            return deferred(lambda: self.whole()[index], self._last[index]) if list not in map(type, index) else None
        is_last = type(index[-1]) is int and index[-1] == -1 and (len(index) > self._last.ndim or ... in index)
        return asarray(self._last)[index[:-1]] if is_last and self._last.ndim else self._last if is_last else None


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
