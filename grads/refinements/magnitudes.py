"""Powers of a magnitude, such as `abs(w) ** 2` and `norm(w) ** 2`, which are smooth at zero though it is not.

Their derivative is taken through half the square of the magnitude, and so never meets its kink.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from tracer.grads.families import Additive, Elementwise, Gradient, Slot
from tracer.grads.records import OP, PARENTS, Record, Step, steps_of
from tracer.grads.refinements.origins import Origins
from tracer.ops.primitives.casts import known
from tracer.spec import Array, shape_of

HALF_SQUARES: dict[Gradient, Gradient] = {}
"""From the gradient of a magnitude to that of half its square, which may read only the same values."""

MAGNITUDES = frozenset({"absolute", "fabs", "hypot", "euclidean_norm", "square_root", "deviation"})
POWERS = frozenset({"square", "power", "float_power", "multiply"})
_SCALINGS = frozenset({"multiply", "divide", "item", "reshape"})
_MOST_SCALINGS = 3


def bypass_roots(records: list[Record], sources: Collection[Slot]) -> None:
    if not any(map(_may_be_power, records)):
        return
    magnitudes = {
        step.slot: step
        for _, step in steps_of(records, MAGNITUDES)
        if step.gradient in HALF_SQUARES and step.slot not in sources
    }
    origins = Origins(records)
    inserted: dict[int, list[Step]] = {}
    depths: dict[Slot, int] = {}
    for i, record in enumerate(records):
        for _, parent in record[PARENTS]:
            if parent in magnitudes:
                step = Step(*record)
                if (exponent := _exponent(step, origins)) is not None:
                    *inserted[i], records[i] = _through_half_square(step, exponent, magnitudes)
                elif steps := _as_scaled_square(step, magnitudes, origins):
                    *inserted[i], records[i] = steps
                elif depths.get(parent, 0) < _MOST_SCALINGS and _scales(step, magnitudes) and step.slot not in sources:
                    magnitudes[step.slot], depths[step.slot] = step, depths.get(parent, 0) + 1
                break
    if inserted:
        records[:] = [new for i, record in enumerate(records) for new in (*inserted.get(i, ()), record)]


def _may_be_power(record: Record) -> bool:
    name = record[OP].name
    return name in POWERS and (name != "multiply" or len(record[PARENTS]) == 2)


def _exponent(step: Step, origins: Origins) -> float | None:
    """The constant power, of 2 or more, to which a step raises its first input."""
    if step.name not in POWERS or step.slot.dtype.kind != "f":
        return None
    first, second = step.parent(0), step.parent(1)
    if step.name == "multiply":
        return 2 if first and second and origins.number(first) == origins.number(second) else None
    if step.name == "square":
        return 2
    exponent = None if second or shape_of(step.values[1]) else known(step.values[1])
    return float(exponent) if exponent is not None and exponent >= 2 else None


def _scales(step: Step, magnitudes: dict[Slot, Step]) -> bool:
    """Whether a step is a magnitude in another shape, or times a factor."""
    if step.name not in _SCALINGS or step.slot.dtype.kind != "f":
        return False
    positions = [i for i, parent in step.parents if parent in magnitudes]
    return len(positions) == 1 and (step.name, positions[0]) != ("divide", 1)


def _through_half_square(power: Step, exponent: float, magnitudes: dict[Slot, Step]) -> list[Step]:
    """The steps to half the square of the base, and then `power` as a function of that."""
    if power.parents[0][1] not in magnitudes:
        return [power]
    steps, base = _half_square(power.parents[0][1], magnitudes), power.values[0]

    def rule(g: Array, _out: Array, *_: Array) -> Array:
        return g * 2 if exponent == 2 else g * exponent * np.power(base, exponent - 2)

    family = Additive if exponent == 2 else Elementwise
    return [*steps, power._replace(gradient=family(rule), parents=[(0, steps[-1].slot)])]


def _as_scaled_square(product: Step, magnitudes: dict[Slot, Step], origins: Origins) -> list[Step]:
    """The steps for `k * m * m`, which Python groups as `(k * m) * m`, or none if that is not the `product`."""
    first, second = product.parent(0), product.parent(1)
    if product.name != "multiply" or first not in magnitudes or second not in magnitudes:
        return []
    scaling = magnitudes[first]
    twins = [i for i, parent in scaling.parents if origins.number(parent) == origins.number(second)]
    if scaling.name != "multiply" or len(twins) != 1:
        return []
    steps, position = _half_square(second, magnitudes), 1 - twins[0]
    factor = scaling.parent(position)
    return [
        *steps,
        product._replace(
            gradient=Elementwise(lambda g, _out, k, _m: g * 2 * k, lambda g, _out, _k, m: g * m * m),
            values=[scaling.values[position], product.values[1]],
            parents=[(0, steps[-1].slot), *([(1, factor)] if factor else [])],
        ),
    ]


def _half_square(slot: Slot, magnitudes: dict[Slot, Step]) -> list[Step]:
    chain = [magnitudes[slot]]
    while chain[-1].name in _SCALINGS:
        chain.append(next(magnitudes[parent] for _, parent in chain[-1].parents if parent in magnitudes))
    magnitude, *scalings = reversed(chain)
    steps = [magnitude._replace(gradient=HALF_SQUARES[magnitude.gradient], slot=_fresh(magnitude.slot))]
    for inner, step in zip(reversed(chain), scalings, strict=False):
        position = next(i for i, parent in step.parents if parent is inner.slot)
        parents = [(i, steps[-1].slot if i == position else parent) for i, parent in step.parents]
        steps.append(step._replace(gradient=_scaled(step, position), slot=_fresh(step.slot), parents=parents))
    return steps


def _scaled(step: Step, position: int) -> Gradient:
    """The gradient of half the square of a scaled magnitude, in half the square of that and in the factor."""
    if step.name == "divide":
        return Elementwise(lambda g, _out, _x, y: g / y / y, lambda g, out, _x, y: -g * out * out / y)
    if step.name == "multiply" and position == 0:
        return Elementwise(lambda g, _out, _x, y: g * y * y, lambda g, _out, x, y: g * x * x * y)
    if step.name == "multiply":
        return Elementwise(lambda g, _out, x, y: g * y * y * x, lambda g, _out, x, _y: g * x * x)
    return step.gradient  # type: ignore[no-any-return]


def _fresh(slot: Slot) -> Slot:
    return Slot(slot.shape, slot.dtype, slot.weak, True)
