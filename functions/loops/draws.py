"""Random draws in a rolled loop. One host call makes them all beforehand, in the order in which the trips would."""

from __future__ import annotations

import copy
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracer.functions.loops.capture import Capture
from tracer.functions.loops.obstacles import Mismatch, Unrollable
from tracer.functions.loops.regions import Region
from tracer.functions.state.atoms import is_atom, is_number, is_numeric_array
from tracer.functions.state.hosts import Handover, Kind, call_on_host
from tracer.functions.state.log import Site
from tracer.graph import Value
from tracer.ops.primitives.casts import item_op, known
from tracer.ops.primitives.indexing import ARRAY, getitem_op
from tracer.settings import config
from tracer.spec import Array, Shaped, shaped
from tracer.tensor import Tensor

# Bytes. A loop with few trips and large draws loses little by being unrolled, and then keeps none of them.
_LARGE, _FEW, _KEPT_IF_LARGE = 1 << 16, 2000, 4 << 20
_PYTHONS = frozenset(
    "random uniform triangular gauss normalvariate lognormvariate expovariate randint randrange".split()
)


def is_pythons_draw(function: Any) -> bool:
    return type(getattr(function, "__self__", None)) is random.Random and function.__name__ in _PYTHONS


@dataclass
class _Draw:
    generator: Any
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __post_init__(self) -> None:
        sample = getattr(copy.deepcopy(self.generator), self.name)(*self.args, **self.kwargs)
        if not (is_number(sample) or is_numeric_array(sample)):
            raise Unrollable(f"it draws a {type(sample).__name__}")
        self.specs = [shaped(sample)]

    def draws(self) -> list[_Draw]:
        return [self]

    def make(self, generators: dict[int, Any]) -> list[Any]:
        return [getattr(generators[id(self.generator)], self.name)(*self.args, **self.kwargs)]

    def at_once(self, generator: Any, counts: tuple[int, ...]) -> Any:
        """Many in one call. NumPy fills an array of floats from the same stream as it draws them one by one."""
        shape, args = self.specs[0].shape, self.args
        if self.name in ("rand", "randn"):
            return getattr(generator, self.name)(*counts, *shape)
        if (
            shape
            and "size" not in self.kwargs
            and args
            and np.array_equal(np.atleast_1d(args[-1]), shape)
            and is_atom(args[-1])
        ):
            args = args[:-1]
        return getattr(generator, self.name)(*args, **self.kwargs | {"size": (*counts, *shape)})


@dataclass
class _Repeated:
    count: int
    parts: list[Any]

    def __post_init__(self) -> None:
        self.specs = [Shaped((self.count, *x.shape), x.dtype) for part in self.parts for x in part.specs]
        self.is_one_call = len(self.draws()) == 1 and _can_draw_at_once(self.draws()[0])

    def draws(self) -> list[_Draw]:
        return [draw for part in self.parts for draw in part.draws()]

    def make(self, generators: dict[int, Any]) -> list[Any]:
        if self.is_one_call:
            (draw,), shape = self.draws(), self.specs[0].shape
            return [draw.at_once(generators[id(draw.generator)], shape[: len(shape) - draw.specs[0].ndim])]
        rows = [[x for part in self.parts for x in part.make(generators)] for _ in range(self.count)]
        return [np.array(column, spec.dtype) for column, spec in zip(zip(*rows, strict=True), self.specs, strict=True)]

    def __call__(self, *generators: Any) -> tuple[Any, ...]:
        return tuple(self.make(dict(zip(_generators(self), generators, strict=True))))


def _generators(plan: _Repeated) -> dict[int, Any]:
    return {id(draw.generator): draw.generator for draw in plan.draws()}


def _can_draw_at_once(draw: _Draw) -> bool:
    if draw.specs[0].dtype != float or type(draw.generator) is random.Random:
        return False
    one_by_one, together = copy.deepcopy(draw.generator), copy.deepcopy(draw.generator)
    try:
        return np.array_equal(
            [draw.make({id(draw.generator): one_by_one})[0] for _ in range(3)], draw.at_once(together, (3,))
        )
    except (TypeError, ValueError):
        return False


class Draws:
    """Those of one trace of a body. Each is a row of a table that the body takes as a parameter."""

    counter: Tensor

    def __init__(self, region: Region, count: Array) -> None:
        self._region, self._count = region, count
        self._parts: list[Any] = []
        self.parameters: list[Value] = []

    def take(self, part: Any) -> list[Array]:
        if type(self._count) is not int or self._count >= 2**62:
            raise Unrollable("it draws random numbers, and the number of its trips depends on the data")
        each = sum(x.size * x.dtype.itemsize for x in part.specs)
        if each * self._count > (_KEPT_IF_LARGE if each > _LARGE and self._count <= _FEW else config.loop_memory):
            raise Unrollable("its random numbers would take too much memory if they were drawn beforehand")
        self._parts.append(part)
        tables = [self._region.add_parameter(Shaped((self._count, *x.shape), x.dtype), "drawn") for x in part.specs]
        self.parameters += [table._spec for table in tables]
        rows = [getitem_op(table, self.counter, index=(ARRAY,)) for table in tables]
        return [item_op(row) if spec.weak else row for row, spec in zip(rows, part.specs, strict=True)]

    def tables(self, capture: Capture, runs_whole: bool) -> Sequence[Array]:
        if not self._parts:
            return []
        if not runs_whole:
            raise Unrollable("it draws random numbers, and may end early")
        plan = _Repeated(self._count, self._parts)
        if capture.open:
            return _open_draws(capture).take(plan)
        given = Handover(capture.journal, plan, tuple(_generators(plan).values()), {})
        return call_on_host(capture.journal, Kind.DRAWS, Site("draws"), given)  # type: ignore[no-any-return]


def _open_draws(capture: Capture) -> Draws:
    if (draws := capture.open[-1].draws) is None:
        raise Mismatch("it draws random numbers in just one arm of a branch")
    return draws  # type: ignore[no-any-return]


def drawn(capture: Capture, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Array:
    def fixed(value: Any) -> Any:
        if type(value) is Tensor or is_numeric_array(value):
            if known(value) is None:
                raise Mismatch(f"it gives `{method.__name__}` a parameter that is traced")
            return np.array(known(value))
        return list(map(fixed, capture.journal.contents(value))) if type(value) is list else value

    draw = _Draw(method.__self__, method.__name__, tuple(map(fixed, args)), {k: fixed(x) for k, x in kwargs.items()})
    return _open_draws(capture).take(draw)[0]
