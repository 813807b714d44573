"""An infinity that a later op flattens, as in `1 / (1 + exp(-x))` past overflow or `ndtr(edge / scale)`.

The flat op gives a cotangent of zero, which the ops before it would multiply by that infinity. Zero is the
limit only if the flat op wins the race. It does not in `log1p(exp(x))` or in `1 / (1 / x)`, which stay NaN.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.grads.cotangents import Masked, split
from tracer.grads.families import Elementwise, Gradient, Rule, Slot
from tracer.grads.records import OP, Record, Step, built_in_name, may_hold
from tracer.op import Op
from tracer.ops.primitives.casts import known
from tracer.ops.primitives.elementwise import keep_op, select, zero_wins
from tracer.spec import Array, Shaped, shaped

_EXPONENTIALS = frozenset({"exp", "exp2", "expm1", "sinh", "cosh", "power", "float_power"})
_POWERS = frozenset({"power", "float_power"})

# Which input each op flattens. The first kind does so faster than any power grows.
_FAST = dict.fromkeys(("exp", "erf", "erfc", "math.erf", "math.erfc", "ndtr", "log_ndtr", "expit", "sigmoid"), 0)
_FAST |= {"gammainc": 1, "gammaincc": 1}
_FLATTENING = _FAST | {"divide": 1, "reciprocal": 0, "tanh": 0, "arctan": 0, "zero_wins": 0}

# An infinite input makes each of these infinite or NaN.
_LINEAR = frozenset(
    """add subtract negative positive multiply divide astype copy item where sum
    reshape transpose broadcast_to getitem stack concatenate""".split()
)
_GROWING = _LINEAR | _POWERS | {"square", "sqrt"}

WATCHED = _EXPONENTIALS | frozenset(_FAST)


def _only_flattened(
    records: Sequence[Record], results: Sequence[Slot], between: frozenset[str], flattens: Callable[[Step, int], bool]
) -> set[Slot]:
    """The slots whose every path to a result goes by ops in `between` to one that flattens it."""
    exposed, flattened = set(results), set[Slot]()
    for record in reversed(records):
        step = Step(*record)
        if not (type(step.slot) is tuple or step.slot in exposed or step.slot in flattened):
            continue
        passes = step.name in between and step.slot not in exposed
        for i, parent in step.parents:
            (flattened if passes or flattens(step, i) else exposed).add(parent)
    return flattened - exposed


def _flattens_fast(step: Step, position: int) -> bool:
    return _FAST.get(step.name) == position


def _flattens(step: Step, position: int) -> bool:
    if step.name in _POWERS:
        return position == 0 and may_hold(np.real(step.values[1]) < 0)
    return _FLATTENING.get(step.name) == position


def _may_be_infinite(x: Array) -> bool:
    """False too for a value that the tape did not keep, since no rule multiplies by it."""
    if type(x) is np.float64 or type(x) is float:
        return math.isinf(x)
    return not isinstance(x, Shaped) and (known(x) is None or may_hold(np.isinf(known(x))))


def _may_saturate(record: Record) -> bool:
    op, _, _, out, values, _, _, _ = record
    if op.name != "exp":
        return _may_be_infinite(values[_FAST[op.name]] if op.name in _FAST else out)
    if type(out) is np.float64:
        return not 0 < out < math.inf
    return _may_be_infinite(out) or may_hold(known(out) == 0)


def _with_rules(step: Step, wrap: Callable[[Rule], Rule], positions: Sequence[int]) -> Step:
    rules = (wrap(rule) if i in positions else rule for i, rule in enumerate(step.gradient.rules))
    return step._replace(gradient=Elementwise(*rules))


def _keeping_zeros(rule: Rule) -> Rule:
    def kept(g: Array, *args: Array) -> Any:
        slope, live = split(rule(g, *args))
        return zero_wins(slope, g) if live is None else Masked(zero_wins(slope, g), live)

    return kept


def _unless_growing(rule: Rule) -> Rule:
    """A power with a positive exponent does not flatten, though its slope at infinity may be zero."""
    return lambda g, out, x, y: rule(g * select(np.isinf(x) & (np.real(y) > 0), g.dtype.type(np.nan), 1), out, x, y)


def keep_zeros(records: list[Record], results: Sequence[Slot]) -> None:
    """Make a cotangent of zero stay zero on its way from a flat op to the infinity that it flattened."""
    if not any(_may_saturate(record) for record in records if record[OP].name in WATCHED):
        return
    after_anything = _only_flattened(records, results, _LINEAR, _flattens_fast)
    after_overflow = _only_flattened(records, results, _GROWING, _flattens)
    overflowing: set[Slot] = set()
    unbounded: set[Slot] = set()
    for i, record in enumerate(records):
        step = Step(*record)
        follows = any(parent in overflowing for _, parent in step.parents)
        if step.slot in after_overflow and (_is_exponential(step) or (follows and step.name in _GROWING)):
            overflowing.add(step.slot)
        elif step.slot in after_anything and step.name in _LINEAR and _takes_infinite_data(step, unbounded):
            unbounded.add(step.slot)
        else:
            if step.name in _POWERS and step.parent(0) in overflowing and may_hold(np.real(step.values[1]) > 0):
                records[i] = _with_rules(step, _unless_growing, (0, 1))
            continue
        if step.gradient.fragile:
            records[i] = _with_rules(step, _keeping_zeros, _steep_inputs(step))


def _takes_infinite_data(step: Step, unbounded: set[Slot]) -> bool:
    """Whether a step may read an infinite constant, such as the open end of a bin, or follows one that may."""
    if any(parent in unbounded for _, parent in step.parents):
        return True
    constants = (x for i, x in enumerate(step.values) if step.parent(i) is None and shaped(x).dtype.kind == "f")
    return any(isinstance(x, Shaped) or _may_be_infinite(x) for x in constants)


def _steep_inputs(step: Step) -> list[int]:
    """The positions in which the slope of a step may be infinite."""
    if step.name == "multiply":
        return [i for i, _ in step.parents if _may_be_infinite(step.values[1 - i])]
    return [i for i, _ in step.parents if (step.name, i) != ("divide", 0)]


def _is_exponential(step: Step) -> bool:
    return step.name in _EXPONENTIALS and (step.name not in _POWERS or step.parent(1) is not None)


Overflows = tuple[tuple[Array, Array], ...]
"""In forward mode, the exponentials that a value grows with: the result of each, and the tangent of its exponent."""

_MOST_OVERFLOWS = 4
FOLLOWED = _EXPONENTIALS | _GROWING | frozenset(_FLATTENING)


def flattened_tangents(
    op: Op, gradient: Gradient, tangents: Sequence[Any], out: Array, overflows: Sequence[Overflows]
) -> tuple[Sequence[Any], Overflows]:
    """The tangents of an op's inputs, zero where it flattens an overflow, and the overflows of its result."""
    name = built_in_name(op, gradient)
    position = 0 if name in _POWERS else _FLATTENING.get(name)
    if position is not None and overflows[position]:
        flat = [np.isinf(value) & np.isfinite(rate) for value, rate in overflows[position]]
        if may_hold(anywhere := functools.reduce(np.logical_or, flat)):
            tangent, live = split(tangents[position])
            tangent = keep_op(tangent, ~(anywhere & np.isfinite(out)))
            tangents = [
                *tangents[:position],
                tangent if live is None else Masked(tangent, live),
                *tangents[position + 1 :],
            ]
    if name in _EXPONENTIALS and tangents[-1] is not None:
        return tangents, ((out, split(tangents[-1])[0]),)
    if name in _GROWING and isinstance(gradient, Elementwise):
        inherited = overflows[0] if name == "divide" else sum(overflows, ())
        return tangents, inherited[-_MOST_OVERFLOWS:]
    return tangents, ()
