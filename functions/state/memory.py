"""Arrays from outside a transform that traced values are written into.

Each gets one handle, shared by its views, until the transform ends. Its memory is then given the final values.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracer.context import Attrs, Handle, active, floor
from tracer.errors import TracerError
from tracer.functions.state.accesses import values_in, with_values
from tracer.functions.state.atoms import NUMBERS, is_numeric_array
from tracer.functions.state.libraries import container_type
from tracer.handles.plain import BORROWED, foreign_write
from tracer.handles.subclassed import Subclassed, bare_view, is_subclassed
from tracer.handles.views import View, Window, assign, root_of, steps_of
from tracer.interop.overrides import write
from tracer.spec import Array, Shaped
from tracer.tensor import Tensor, contexts_of, detach, is_traced, peek


@dataclass(eq=False)
class Region:
    array: Array
    handle: Tensor
    written: bool = False

    @property
    def is_merged(self) -> bool:
        """Whether it has become a view of a larger region, which then answers for it."""
        return self.handle._view is not None


def owner_of(array: Array) -> Array:
    """The array that `array` is in the end a view of."""
    if type(array) is Subclassed:
        return owner_of(array._bare_)
    if type(array) is Tensor:  # an argument from an enclosing transform
        return root_of(array)
    owner = link = array
    while (link := getattr(link, "base", None)) is not None:
        owner = link if isinstance(link, np.ndarray) else owner
    return owner


class Memory:
    def __init__(self) -> None:
        self.written: list[Region] = []
        self._regions: dict[int, Region] = {}  # by the id of the array, and by that of the handle
        self._siblings: dict[int, list[Region]] = {}  # by the id of their owner
        self._bare: dict[int, tuple[Array, Array]] = {}  # by the id of an instance of a subclass of ndarray

    def region(self, thing: Any) -> Region | None:
        return self._regions.get(id(thing))

    def add(self, array: Array, handle: Tensor) -> Region:
        region = self._regions[id(array)] = self._regions[id(handle)] = Region(array, handle)
        self._siblings.setdefault(id(owner_of(array)), []).append(region)
        if self.written_under(array):
            self._merge(region)
        return region

    def handle(self, array: Array) -> Tensor:
        if (region := self.region(array)) is None:
            region = self.add(array, Tensor(BORROWED, np.asarray(array), Shaped(array.shape, array.dtype)))
        return region.handle

    def live(self, value: Any, within: tuple[int, ...] = ()) -> Any:
        """`value`, or a copy of its containers, with the handle on each real array whose memory is out of date."""
        if (base := container_type(value)) is None or base in (set, frozenset) or id(value) in within:
            return self.live_array(value)
        parts = values_in(value)
        if not self.written or NUMBERS.issuperset(map(type, parts)):
            return value
        return with_values(value, [self.live(part, (*within, id(value))) for part in parts])

    def live_arguments(self, args: tuple[Any, ...], kwargs: Attrs) -> tuple[tuple[Any, ...], Attrs]:
        """For a call that may change its containers, and so cannot be given copies."""
        return tuple(map(self.live_array, args)), {name: self.live_array(x) for name, x in kwargs.items()}

    def live_array(self, value: Any) -> Any:
        if self.written and is_numeric_array(value):
            return self.handle(value) if self.written_under(value) else value
        if self.written and is_subclassed(value) and type(value) is not Subclassed:
            if type(handle := self.live_array(self.bare(value))) is Tensor:
                return Subclassed(type(value), handle, value)
        return value

    def bare(self, instance: Array) -> Array:
        """The memory of a real instance of a subclass of ndarray, as one and the same ndarray for the whole call."""
        if id(instance) not in self._bare and active.get():
            self._bare[id(instance)] = instance, bare_view(instance)
        return self._bare[id(instance)][1] if id(instance) in self._bare else bare_view(instance)

    def written_under(self, array: Array) -> list[Region]:
        """The written regions that share memory with `array`."""
        siblings = self._siblings.get(id(owner_of(array)), ())
        return [x for x in siblings if x.written and (x.array is array or overlap(x.array, array))]

    def before_write(self, root: Handle) -> None:
        region = self.region(root)
        if root._context is BORROWED and (region is None or not all(c.keeps_values for c in active.get())):
            raise foreign_write()
        if region is None or region.written:
            return
        if type(region.array) is not Tensor and not getattr(getattr(region.array, "flags", None), "writeable", False):
            raise ValueError("assignment destination is read-only")
        siblings = self._siblings[id(owner_of(region.array))]
        if any(other is not region and overlap(other.array, region.array) for other in siblings):
            self._merge(region)
        else:
            self._note_written(region)

    def _note_written(self, region: Region) -> None:
        region.written = True
        self.written.append(region)

    def _merge(self, region: Region) -> None:
        """Make every region of one owner a view of the owner's."""
        owner = owner_of(region.array)
        if not is_numeric_array(owner) or not owner.flags.writeable or type(region.array) is Tensor:
            raise TracerError("this writes into an array that shares memory with another.", "Pass a copy of one.")
        siblings = self._siblings[id(owner)]
        self._siblings[id(owner)] = []  # so that adding the owner does not come back here
        whole = self.region(owner) or self._region_of_owner(owner)
        self._siblings[id(owner)] = list(dict.fromkeys([*siblings, whole]))
        if not whole.written:
            self._note_written(whole)
        parts = [(x, Window(owner, x.array)) for x in siblings if x is not whole and not x.is_merged]
        body = floor.set(None)
        try:
            for part, window in parts:
                if part.written:
                    assign(whole.handle, window.write(whole.handle, part.handle))
                    self.written.remove(part)
        finally:
            floor.reset(body)
        for part, window in parts:
            part.handle._view, part.written = View(whole.handle, window), False
            part.handle._view.seen = None
            self._on_merge(part, whole)

    def _region_of_owner(self, owner: Array) -> Region:
        return self._regions[id(self.handle(owner))]

    def _on_merge(self, part: Region, whole: Region) -> None:
        pass

    def is_outer(self, tensor: Tensor) -> bool:
        return self.region(root_of(tensor)) is not None

    def real_array(self, tensor: Tensor) -> Array:
        """The outer array, or the view of one, that a handle stands for."""
        if (region := self.region(tensor)) is not None:
            return region.array
        view: Any = tensor._view
        array = self.real_array(view.root)
        for step in steps_of(view):
            array = detach(step.read(array))
        return array

    @contextlib.contextmanager
    def exposed(self, regions: Sequence[Region]) -> Iterator[None]:
        """Let the arrays hold their present values, for code that we do not follow."""
        before, now = [x.array.copy() for x in regions], [np.array(peek(x.handle)) for x in regions]
        try:
            for region, value in zip(regions, now, strict=True):
                region.array[...] = value
            yield
        finally:
            for region, value in zip(regions, before, strict=True):
                region.array[...] = value

    def commit(self) -> None:
        for region in self.written:
            if has_one_value(region.handle):
                write(region.array, ..., detach(region.handle))
        self.written = []


def has_one_value(handle: Tensor) -> bool:
    """Under `vmap` it has many, and in a loop's body none."""
    return peek(handle) is not None and all(c.keeps_values or not c.level for c in contexts_of(handle))


def overlap(a: Any, b: Any) -> bool:
    if is_traced(a) or is_traced(b):
        return type(a) is type(b) and root_of(a) is root_of(b)
    a, b = detach(a), detach(b)
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return False
    try:
        return bool(np.shares_memory(a, b, max_work=10_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
