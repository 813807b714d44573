"""Views: tensors that follow their base when it changes, and change it when written to.

Values are immutable, so a view remembers how it was made from its root. It is made again when the
root has been rebound, and a write undoes the steps to give the root its new value.
"""

from __future__ import annotations

from typing import Any, Protocol

from tracer.context import Alias, Handle, floor
from tracer.handles.layouts import layout_of, with_layout
from tracer.spec import Array
from tracer.tensor import peek


class Step(Protocol):
    """One way to look at a base."""

    def read(self, base: Array) -> Array: ...

    def write(self, base: Array, value: Array) -> Array:
        """A new base, in which this step reads `value`."""


class View:
    __slots__ = ("parent", "root", "seen", "step")

    def __init__(self, base: Handle, step: Step) -> None:
        self.parent, self.step = base._view, step
        self.root: Handle = base._view.root if base._view else base
        self.seen: Any = self.root._spec  # every value has its own spec, so this is a version

    def refresh(self, tensor: Handle) -> None:
        if self.seen is not self.root._spec:
            value: Array = self.root
            body = floor.set(None)  # the view may outlive a body that is the first to read it
            try:
                for step in _steps(self):
                    value = step.read(value)
            finally:
                floor.reset(body)
            rebind(tensor, value)
            self.seen = self.root._spec


def _steps(view: Alias | None) -> list[Step]:
    steps = []
    while view is not None:
        steps.append(view.step)
        view = view.parent
    return steps[::-1]


def rebind(tensor: Handle, value: Handle) -> None:
    tensor._context, tensor._data, tensor._spec = value._context, value._data, value._spec


def assign(tensor: Handle, value: Handle) -> None:
    """Make `tensor`, and all that aliases it, hold `value`, which has its shape and dtype."""
    view = tensor._view
    root = view.root if view else tensor
    root._context.before_write(root)
    if view is not None:
        steps = _steps(view)
        bases: list[Array] = [root]
        for step in steps[:-1]:
            bases.append(step.read(bases[-1]))
        for step, base in zip(reversed(steps), reversed(bases), strict=True):
            value = step.write(base, value)
    old, new = peek(root), peek(value)
    if old is not None and new is not None and old.strides != new.strides and 0 not in old.strides:
        value = with_layout(value, layout_of(old))  # a write leaves an array where it lies
    rebind(root, value)
