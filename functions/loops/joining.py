"""Making one value out of those that two arms, or all trips, leave in one place."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from tracer.functions.loops.aliases import is_spoilt
from tracer.functions.loops.obstacles import Mismatch
from tracer.functions.loops.regions import Contents, Location, Surroundings
from tracer.functions.state import accesses
from tracer.functions.state.accesses import MISSING
from tracer.functions.state.atoms import is_atom, is_number, is_numeric_array, same_atom
from tracer.functions.state.handing import blank_like, filled
from tracer.functions.state.libraries import (
    compiled_base,
    container_type,
    is_fixed,
    is_librarys_class,
    is_own,
    slots_of,
)
from tracer.handles.subclassed import Subclassed
from tracer.handles.views import root_of
from tracer.ops.primitives.shapes import filled as filled_array
from tracer.ops.primitives.subgraphs import cast_like
from tracer.spec import Array, Shaped, Spec, result_type, shaped
from tracer.tensor import Tensor, detach, is_scalar
from tracer.values.sizes import bound_on, names_in
from tracer.values.snapshots import same_bytes

_LONGEST, _DEEPEST = 256, 6


@dataclass(eq=False)
class Picture:
    """An object as it is at one moment. It has a `value` if it is a number or an array, and may have `parts`."""

    thing: Any
    is_old: bool
    value: Array = None
    root: Tensor | None = None
    parts: dict[Any, Picture] | None = None


ANYTHING = Picture(None, False)
"""On a path where no one will look at it."""


def picture(thing: Any, around: Surroundings, depth: int = _DEEPEST) -> Picture:
    kind, journal = type(thing), around.journal
    if kind is Tensor:
        if is_spoilt(root_of(thing)):
            return Picture(thing, thing in around)
        if is_scalar(thing):
            return Picture(thing, not _is_made_in(thing, around), detach(thing))
        return Picture(thing, thing in around, _private(detach(thing)) if thing.shape else None, root_of(thing))  # type: ignore[arg-type]
    if is_number(thing) or kind in (bool, np.bool_):
        return Picture(thing, True, thing)
    if is_numeric_array(thing) and thing.ndim:
        return Picture(thing, True, _private(detach(handle := journal.memory.handle(thing))), root_of(handle))  # type: ignore[arg-type]
    is_old = thing is MISSING or is_atom(thing) or is_fixed(thing) or thing in around
    parts = _parts(thing) if depth and (not journal.is_outer(thing) or issubclass(kind, tuple)) else None
    if parts is None or len(parts) > _LONGEST:
        return Picture(thing, is_old)
    return Picture(thing, is_old, parts={key: picture(part, around, depth - 1) for key, part in parts.items()})


def picture_at(location: Location, around: Surroundings) -> Picture:
    thing = location.get(around.journal)
    if not isinstance(location, Contents):
        return picture(thing, around)
    return Picture(thing, False, None if is_spoilt(thing) else _private(detach(thing)))


def _is_made_in(tensor: Tensor, around: Surroundings) -> bool:
    return tensor._context.level > around.level


def _private(value: Array) -> Array:
    """Real memory may yet be overwritten. A work array often holds one value throughout, and then needs no copy."""
    if type(value) is not np.ndarray:
        return value
    uniform = np.broadcast_to(value.flat[0], value.shape) if value.size else value
    return uniform if not value.flags.fnc and same_bytes(uniform, value) else value.copy("K")


def _parts(thing: Any) -> dict[Any, Any] | None:
    kind = type(thing)
    if kind is dict or kind is list or container_type(thing) is tuple:
        return dict(thing) if kind is dict else dict(enumerate(accesses.members(thing)))
    if kind is Subclassed:
        return {0: thing._kind_, 1: thing._bare_, **vars(thing)} if thing._outer_ is None else None
    is_users = compiled_base(kind) is object and (dataclasses.is_dataclass(kind) or not is_librarys_class(kind))
    if not (is_users or kind is SimpleNamespace) or thing is MISSING or is_fixed(thing) or is_own(thing):
        return None
    names = (*getattr(thing, "__dict__", ()), *slots_of(thing))
    return {name: part for name in names if (part := accesses.STORED.get(thing, name)) is not MISSING}


def _remade(like: Any, parts: dict[Any, Any]) -> Any:
    if type(like) is dict or type(like) is list:
        return parts if type(like) is dict else list(parts.values())
    if type(like) is Subclassed:
        made: Any = Subclassed(parts.pop(0), parts.pop(1))
        vars(made).update(parts)
        return made
    return tuple.__new__(type(like), parts.values()) if isinstance(like, tuple) else filled(blank_like(like), parts)


@dataclass(eq=False)
class Joint:
    """What some pictures have in common: the very same thing, a `spec`, or `parts` that are joined in turn."""

    sides: Sequence[Picture]
    thing: Any
    spec: Spec | None = None
    parts: dict[Any, Joint] | None = None
    made: Any = field(default=None)
    """The object that `make` gave last."""

    @property
    def form(self) -> Any:
        if self.parts is not None:
            return type(self.thing), tuple((key, part.form) for key, part in self.parts.items())
        return self.spec or is_spoilt(self.thing)

    @property
    def is_blurred(self) -> bool:
        """Whether a number on one side has taken the type of another's."""
        specs = [shaped(side.value) for side in self.sides if side is not ANYTHING] if self.spec else []
        return len({(spec.dtype, spec.weak) for spec in specs}) > 1

    @property
    def is_mutable(self) -> bool:
        return self.parts is not None and not isinstance(self.thing, tuple)

    def walk(self) -> Iterator[Joint]:
        yield self
        for part in (self.parts or {}).values():
            yield from part.walk()

    def leaves(self) -> list[Joint]:
        return [joint for joint in self.walk() if joint.spec is not None]

    def value_on(self, side: int) -> Array:
        assert self.spec is not None
        if self.sides[side] is ANYTHING:
            zero = filled_array(self.spec.shape, 0, self.spec.dtype)
            return zero.item() if self.spec.weak else zero
        return cast_like(self.sides[side].value, self.spec)

    def make(self, leaf: Callable[[Joint], Array]) -> Any:
        if self.parts is not None:
            self.made = _remade(self.thing, {key: part.make(leaf) for key, part in self.parts.items()})
        else:
            self.made = self.thing if self.spec is None else leaf(self)
        return self.made


def join(sides: Sequence[Picture], label: str) -> Joint:
    first, *others = present = [side for side in sides if side is not ANYTHING] or [Picture(MISSING, True)]
    if all(x.is_old for x in present) and all(
        x.thing is first.thing or same_atom(x.thing, first.thing) for x in others
    ):
        return Joint(sides, first.thing)
    if spoilt := next((side for side in present if is_spoilt(side.thing)), None):
        return Joint(sides, spoilt.thing)
    if all(side.value is not None for side in present) and (spec := _common([shaped(x.value) for x in present])):
        if spec.dtype.kind not in "fc" or not any(is_inexact_as_float(side.value) for side in present):
            return Joint(sides, None, spec)
    is_alike = all(type(x.thing) is type(first.thing) and x.parts is not None for x in present)
    if is_alike and first.parts is not None and all(list(x.parts or ()) == list(first.parts) for x in others):
        inner = {key: [(x.parts or {}).get(key, ANYTHING) for x in sides] for key in first.parts}
        return Joint(sides, first.thing, parts={key: join(parts, label) for key, parts in inner.items()})
    kinds = list(dict.fromkeys(map(_described, present)))
    raise Mismatch(
        f"`{label}` is {' and then '.join(kinds)}" if len(kinds) > 1 else f"`{label}` is another {kinds[0]} each time"
    )


def is_inexact_as_float(value: Any) -> bool:
    return issubclass(type(value), int | np.integer) and abs(int(value)) > 2**53


def _common(specs: Sequence[Shaped]) -> Spec | None:
    """Python's own numbers give way to NumPy's, and ints to floats. A narrow integer could not hold them."""
    dtype = result_type(*specs)
    firm = {spec.dtype for spec in specs if not spec.weak and (spec.shape or spec.dtype != int)}
    is_narrow = dtype.kind in "iu" and dtype != np.int64 and any(spec.weak for spec in specs)
    is_alike = len({(spec.shape, spec.dtype == bool) for spec in specs}) == 1 and firm <= {dtype}
    if is_narrow or not is_alike or any(map(bound_on, names_in(specs[0].shape))):
        return None
    return Spec(specs[0].shape, dtype, all(spec.weak for spec in specs))


def _described(side: Picture) -> str:
    if side.thing is MISSING or side.thing is None:
        return "unbound" if side.thing is MISSING else "None"
    if side.value is not None:
        return str(shaped(side.value))
    return type(side.thing).__name__ + (f" of {len(side.parts)}" if side.parts else "")
