"""Plain handles: tensors that wrap a real ndarray, so that traced values can be written into it.

Until that happens NumPy itself does all their work, in their own memory.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from tracer.context import Attrs, Context, Handle, active
from tracer.errors import TracerError
from tracer.handles.subclassed import Subclassed, any_subclassed, real_instance
from tracer.handles.views import View, Window, runs_of_rows, watcher
from tracer.op import Op
from tracer.spec import Array, Shaped
from tracer.tensor import Tensor, is_plain, reveal


class PlainContext(Context):
    """The context below all others, which just runs the kernel."""

    def __init__(self, owner: bool) -> None:
        super().__init__()
        self.level, self.owner = 0, owner

    def process(self, op: Op, args: Sequence[Array], attrs: Attrs) -> Any:
        values = [arg._data if type(arg) is Tensor else arg for arg in args]
        result = op.kernel(*values, **attrs)
        return adopt(result) if op.fresh is True else _relate(result, list(args))

    def reveal(self, tensor: Handle, escape: str | None) -> Array:
        return tensor._data

    def before_write(self, tensor: Handle) -> None:
        if not tensor._data.flags.writeable:
            raise ValueError("assignment destination is read-only")
        if not self.owner:
            if (memory := outer_memory.get()) is None:
                raise foreign_write()
            memory.before_write(tensor)


_OWNED, BORROWED = PlainContext(owner=True), PlainContext(owner=False)


class OuterMemory(Protocol):
    """What keeps the handles on arrays from outside a transform, and passes on what is written into them."""

    def handle(self, array: Array) -> Tensor: ...

    def live_array(self, value: Any) -> Any: ...

    def before_write(self, root: Handle) -> None: ...


outer_memory: ContextVar[OuterMemory | None] = ContextVar("outer_memory", default=None)
"""Set only while routed code runs: other code would go on reading the array itself."""


def foreign_write() -> TracerError:
    return TracerError(
        "here a traced value cannot be written into an array that was made outside the traced code.",
        "Write into a copy made inside the function (`out = out.copy()`), or use `a = a + b` for `a += b`.",
    )


def adopt(value: Any) -> Any:
    """A handle on a numeric array that nothing else refers to, if any transform is running."""
    if type(value) is np.ndarray and value.dtype.kind in "fciub" and active.get():
        return Tensor(_OWNED, value, Shaped(value.shape, value.dtype))
    return value


def borrow(array: Array) -> Tensor:
    """A handle on someone else's array."""
    memory = outer_memory.get()
    return Tensor(BORROWED, array, Shaped(array.shape, array.dtype)) if memory is None else memory.handle(array)


def arrays_in(value: Any) -> Iterator[Array]:
    """The tensors and ndarrays in an argument of a NumPy call."""
    if type(value) is Subclassed:
        yield value._bare_
    elif type(value) is Tensor or isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, list | tuple):
        if not _NUMBERS.issuperset(map(type, value)):
            for part in value if len(value) < _LONG else [value[start] for start, _ in runs_of_rows(value)]:
                yield from arrays_in(part)
    elif type(value) is slice:
        yield from arrays_in((value.start, value.stop, value.step))


_LONG = 16  # from which one row stands for its run, whose other rows would each become an op if looked at
_NUMBERS = frozenset({int, float, bool, complex, np.float64})


def _revealed(value: Any, escape: str) -> Any:
    if type(value) is Tensor:
        return value._data if is_plain(value) else lent(reveal(value, escape))
    if type(value) is Subclassed:
        return real_instance(value, lambda part: _revealed(part, escape))
    if type(value) in (list, tuple) and (Tensor in map(type, arrays_in(value)) or any_subclassed(value)):
        return type(value)(_revealed(part, escape) for part in value)
    if type(value) is slice:
        return slice(*_revealed((value.start, value.stop, value.step), escape))
    return value


def lent(value: Any) -> Any:
    """An immutable value's array must not be written to, by anyone."""
    if type(value) is np.ndarray:
        value = value.view()
        value.flags.writeable = False
    return value


def call_on_values(function: Callable[..., Any], args: Sequence[Any], kwargs: Attrs, escape: str) -> Any:
    """Call `function` on real arrays. Arrays that it makes, and views of handles, become handles."""
    sources = list(arrays_in([*args, *kwargs.values(), getattr(function, "__self__", None)]))
    if (watching := watcher.get()) is not None and function is not operator.getitem:
        watching.before_real_use(sources)
    result = function(*_revealed(tuple(args), escape), **{k: _revealed(v, escape) for k, v in kwargs.items()})
    return _relate(result, sources)


def _relate(result: Any, sources: list[Array]) -> Any:
    if type(result) in (list, tuple) and np.ndarray in map(type, result):
        return type(result)(_relate(part, sources) for part in result)
    if hasattr(type(result), "_make") and type(result).__module__.startswith("numpy."):
        return result._make(_relate(part, sources) for part in result)
    if type(result) is not np.ndarray:
        return result
    for source in sources:
        if type(source) is not Tensor:
            if isinstance(source, np.ndarray) and (result is source or np.may_share_memory(result, source)):
                return result
        elif is_plain(source):
            if result is source._data:
                return source
            if result.base is not None and np.may_share_memory(result, source._data):
                root = source._view.root if source._view else source
                view = Tensor(root._context, result, Shaped(result.shape, result.dtype))
                view._view = View(root, Window(root._data, result))
                return view
    return adopt(result)
