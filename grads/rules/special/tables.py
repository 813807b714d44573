"""What the tables of rules share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.grads.families import Elementwise, Rule, widened
from tracer.grads.registry import define
from tracer.ops.primitives.casts import cast
from tracer.spec import Array, result_type


def define_all(table: Mapping[str, Rule | tuple[Rule | None, ...]]) -> None:
    """Each key names ops, with spaces between. Its value is their rule, or one rule for each input."""
    for names, rules in table.items():
        each = [rule and widened(rule) for rule in rules] if isinstance(rules, tuple) else [rules]
        for name in names.split():
            define(name, Elementwise(*each))


def not_provided(function: str, parameter: str) -> Rule:
    def rule(*_: Any) -> Array:
        raise TracerError(
            f"`scipy.special.{function}` has no derivative here with respect to {parameter}.",
            f"For central differences, call tracer.substitute(scipy.special.{function}, "
            f"tracer.numerical(scipy.special.{function})) first.",
        )

    return rule


def in_double(formula: Callable[..., Array]) -> Callable[..., Array]:
    """For a formula of real arrays that would lose too many digits in single precision."""

    @functools.wraps(formula)
    def wide(*args: Array) -> Array:
        return cast(formula(*(cast(x, np.dtype(float)) for x in args)), result_type(*args, 1.0))

    return wide


def per_node(x: Array) -> Array:
    """`x` with one more axis, along which the terms of a sum or the nodes of a quadrature lie."""
    return np.expand_dims(x, -1)
