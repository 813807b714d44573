"""What the tables of rules share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from tracer.context import Attrs
from tracer.errors import TracerError
from tracer.grads.cotangents import added
from tracer.grads.families import Elementwise, Gradient, Parents, Rule, widened
from tracer.grads.registry import define
from tracer.op import Op
from tracer.ops.primitives.casts import cast
from tracer.spec import Array, result_type


def define_all(table: Mapping[str, Rule | tuple[Rule | None, ...]]) -> None:
    """Each key names ops, with spaces between. Its value is their rule, or one rule for each input."""
    for names, rules in table.items():
        each = [rule and widened(rule) for rule in rules] if isinstance(rules, tuple) else [rules]
        for name in names.split():
            define(name, Elementwise(*each))


class _Results(Gradient):
    """An elementwise op with several results, each of which is treated as an op of its own."""

    fragile = passes_masks = True

    def __init__(self, *slopes: Callable[..., Sequence[Array]]) -> None:
        self._slopes = slopes
        super().__init__(*self._of_result(0).rules)

    def _of_result(self, result: int) -> Elementwise:
        def rule(slopes: Callable[..., Sequence[Array]]) -> Rule:
            return lambda g, out, *inputs: g * slopes(out, *inputs)[result]

        return Elementwise(*map(rule, self._slopes))

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        live = [i for i, part in enumerate(g) if part is not None]
        pulled = [self._of_result(i).pull(g[i], slot[i], out, inputs, attrs, parents) for i in live]
        return [functools.reduce(added, terms) for terms in zip(*pulled, strict=True)]

    def carry(self, op: Op, tangents: Sequence[Any], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        return tuple(self._of_result(i).carry(op, tangents, out, inputs, attrs) for i in range(len(out)))


def define_results(name: str, *slopes: Callable[..., Sequence[Array]]) -> None:
    """For an op with several results. Each input has a function `(out, *inputs)` that gives the slopes of them all."""
    define(name, _Results(*slopes))


def refuse(function: str, parameter: str) -> NoReturn:
    path = f"scipy.special.{function}"
    raise TracerError(
        f"`{path}` has no derivative here with respect to {parameter}.",
        f"To use central differences, call tracer.substitute({path}, tracer.numerical({path})) first.",
    )


def not_provided(function: str, parameter: str) -> Rule:
    return lambda *_: refuse(function, parameter)


def in_double(formula: Callable[..., Array]) -> Callable[..., Array]:
    """For a formula of real arrays that would lose too many digits in single precision."""

    @functools.wraps(formula)
    def wide(*args: Array) -> Array:
        return cast(formula(*(cast(x, np.dtype(float)) for x in args)), result_type(*args, 1.0))

    return wide


def per_node(x: Array) -> Array:
    """`x` with one more axis, along which the terms of a sum or the nodes of a quadrature lie."""
    return np.expand_dims(x, -1)
