"""Views: tensors that follow their base when it changes, and change it when written to.

Values are immutable, so a view remembers how it was made from its root. It is made again when the
root has been rebound, and a write undoes the steps to give the root its new value.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import numpy as np

from tracer.context import Alias, Handle, floor
from tracer.errors import TracerError
from tracer.handles.layouts import layout_of, repeats, with_layout
from tracer.spec import Array, Shaped, shaped
from tracer.tensor import Tensor, peek
from tracer.values.strictness import is_strict, leniently


class Step(Protocol):
    """One way to look at a base."""

    def read(self, base: Array) -> Array: ...

    def write(self, base: Array, value: Array) -> Array:
        """A new base, in which this step reads `value`."""


class Watcher(Protocol):
    """What hears of each write on behalf of the loops that are rolled."""

    def before_write(self, root: Handle) -> None: ...

    def before_real_use(self, arrays: Iterable[Array]) -> None: ...


watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


class View:
    __slots__ = ("parent", "root", "seen", "step")

    def __init__(self, base: Handle, step: Step) -> None:
        self.parent, self.step = base._view, step
        self.root: Handle = base._view.root if base._view else base
        self.seen: Any = self.root._spec  # every value has its own spec, so this is a version

    def refresh(self, tensor: Handle) -> None:
        if self.root._view is not None:  # it has since been found to lie within a larger array
            self.root._view.refresh(self.root)
        if self.seen is not self.root._spec:
            value: Array = self.root
            body = floor.set(None)  # the view may outlive a body that is the first to read it
            try:
                for step in steps_of(self):
                    value = leniently(step.read, value) if is_strict() else step.read(value)
            finally:
                floor.reset(body)
            if not isinstance(value, Handle):  # the root's context has closed
                value = Tensor(self.root._context, value, shaped(value))
            rebind(tensor, value)
            self.seen = self.root._spec


def root_of(tensor: Handle) -> Handle:
    while tensor._view is not None:
        tensor = tensor._view.root
    return tensor


def steps_of(view: Alias | None) -> list[Step]:
    steps = []
    while view is not None:
        steps.append(view.step)
        view = view.parent
    return steps[::-1]


def rebind(tensor: Handle, value: Handle) -> None:
    tensor._context, tensor._data, tensor._spec = value._context, value._data, value._spec


def assign(tensor: Handle, value: Handle) -> None:
    """Make `tensor`, and all that aliases it, hold `value`, which has its shape and dtype."""
    root = root_of(tensor)
    root._context.before_write(root)
    if (watching := watcher.get()) is not None:
        watching.before_write(root)
    view = tensor._view
    root = view.root if view else tensor
    if view is not None:
        steps = steps_of(view)
        bases: list[Array] = [root]
        for step in steps[:-1]:
            bases.append(step.read(bases[-1]))
        for step, base in zip(reversed(steps), reversed(bases), strict=True):
            value = step.write(base, value)
    if root._view is not None:
        return assign(root, value)
    old, new = (None, None) if value._context.closed else (peek(root), peek(value))
    if old is not None and new is not None and old.strides != new.strides and not repeats(old):
        value = with_layout(value, layout_of(old))  # a write leaves an array where it lies
    return rebind(root, value)


class Row(NamedTuple):
    """One element of a list that a rolled loop has filled, which is a row of one array."""

    position: int
    weak: bool

    @staticmethod
    def handles(array: Tensor, positions: range, weak: bool) -> list[Tensor]:
        """They cost no op until they are used."""
        spec = Shaped(array.shape[1:], array.dtype, weak)
        rows = [Tensor(array._context, None, spec) for _ in positions]
        for row, position in zip(rows, positions, strict=True):
            row._view = view = View(array, Row(position, weak))
            view.seen = None
        return rows

    @staticmethod
    def block(first: Any, count: int) -> Array:
        """So many rows, from this one on."""
        return first._view.root[(start := first._view.step.position) : start + count]

    def read(self, base: Array) -> Array:
        return base[self.position].item() if self.weak else base[self.position]

    def write(self, base: Array, value: Array) -> Array:
        (new := base.copy())[self.position] = value
        return new


def runs_of_rows(parts: Sequence[Any]) -> list[tuple[int, int]]:
    """The start and stop of each run of rows that follow each other in one array. Any other part is a run by itself."""
    starts, last = [], None
    for i, part in enumerate(parts):
        view = part._view if type(part) is Tensor else None
        place = (id(view.root), view.step.position - i) if view is not None and type(view.step) is Row else None
        starts += [i] if place is None or place != last else []
        last = place
    return list(zip(starts, [*starts[1:], len(parts)], strict=False))


class Window:
    """Any view that NumPy made of a real array, described by where it lies in that array's memory."""

    def __init__(self, base: Array, view: Array) -> None:
        self.base, self.view = geometry(base, base), geometry(view, base)
        self.writeable, self.layout = view.flags.writeable, None if repeats(view) else layout_of(view)

    def positions(self) -> Array:
        """The index into the flattened base of each element of the view."""
        if self.base.dtype != self.view.dtype:
            raise TracerError(
                "a traced value was written into an array that is also viewed with another dtype.",
                "Build the new array from its parts, as in `re + 1j * im`.",
            )
        addresses = self.base.addresses().ravel()
        order = np.argsort(addresses)
        return order[np.searchsorted(addresses, self.view.addresses(), sorter=order)]

    def read(self, base: Array) -> Array:
        if type(base) is not np.ndarray or not self.base.fits(base):
            return with_layout(base.reshape(-1)[self.positions()], self.layout)
        offset, shape, strides, dtype = self.view
        memory = {"data": (base.ctypes.data + offset, not self.writeable), "typestr": dtype.str, "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=memory | {"shape": shape, "strides": strides}, base=base))

    def write(self, base: Array, value: Array) -> Array:
        if not self.writeable:
            raise ValueError("assignment destination is read-only")
        flat = base.flatten()
        flat[self.positions()] = value
        return flat.reshape(base.shape)


class Geometry(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    def fits(self, array: Array) -> bool:
        return all(n < 2 or a == b for n, a, b in zip(self.shape, self.strides, array.strides, strict=True))

    def addresses(self) -> Array:
        return np.asarray(self.offset + sum(map(np.multiply, np.indices(self.shape, sparse=True), self.strides)))


def geometry(view: Array, base: Array) -> Geometry:
    return Geometry(view.ctypes.data - base.ctypes.data, view.shape, view.strides, view.dtype)
