"""What an op is: a NumPy kernel, and what each context and engine needs to know about it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from tracer.context import Attrs, dispatch
from tracer.errors import TracerValueError
from tracer.spec import Array, Shaped

OPS: dict[str, Op] = {}


class Checked(NamedTuple):
    """What an XLA lowering returns when NumPy might raise, or answer otherwise: where `failed`
    is true anywhere, the call is run again on NumPy."""

    value: Any
    failed: Array


@dataclass(eq=False, repr=False)
class Op:
    """A pure function of arrays (positional) and static attributes (keywords).

    Attributes
    ----------
    kernel
        `(*arrays, **attrs)`: computes the result with NumPy.
    infer
        `(*specs, **attrs)`: the result's Spec. Raises what NumPy would for a shape mistake.
    batch
        `(op, batched, *args, **attrs)`: the result with a leading batch axis, where `batched`
        says which args have one. Without it, `vmap` loops.
    multiple
        The result is a tuple.
    raises
        Some values make the kernel raise, so it runs even if its result is unused.
    effect
        The kernel calls out to Python, so it must run once, in order, in the caller's thread.
    fresh
        The result is newly allocated and never shares memory with an operand.
    in_place
        A kernel that overwrites and returns its first operand, for when that is dead.
    takes_over
        The kernel has a keyword `given`: the positions of the operands that it may overwrite, keep or return.
    only_for_derivatives
        It gives its first operand as it is, so a graph that is about to run can do without it.
    ufunc
        An elementwise kernel that accepts `out=`.
    code
        How generated source spells the op, such as `"{0} + {1}"`, if not as a call of the kernel.

    `raises`, `fresh` and `code` may be functions of `(*specs, **attrs)`.
    """

    name: str
    kernel: Callable[..., Any]
    _: KW_ONLY
    infer: Callable[..., Any]
    batch: Callable[..., Any] | None = None
    multiple: bool = False
    raises: bool | Callable[..., bool] = False
    effect: bool = False
    fresh: bool | Callable[..., bool] = False
    in_place: Callable[..., Any] | None = None
    takes_over: bool = False
    only_for_derivatives: bool = False
    ufunc: Any = None
    code: str | Callable[..., str | None] | None = None

    def __call__(self, *args: Array, **attrs: Any) -> Any:
        return dispatch(self, args, attrs)

    def result_specs(self, inputs: Iterable[Shaped], attrs: Attrs) -> tuple[Shaped, ...]:
        """What the shape rule says of each result."""
        specs = self.infer(*inputs, **attrs)
        return tuple(specs) if self.multiple else (specs,)

    def __repr__(self) -> str:
        return f"<op {self.name}>"


def built_in(name: str, kernel: Callable[..., Any], **properties: Any) -> Op:
    """Make a built-in op, which graphs can refer to by name."""
    if name in OPS:
        raise TracerValueError(f"there is already an op named {name!r}.")
    op = OPS[name] = Op(name, kernel, **properties)
    return op


def op_named(name: str) -> Op:
    if name not in OPS:
        raise TracerValueError(f"there is no op named {name!r}.", f"The ops are: {', '.join(sorted(OPS))}.")
    return OPS[name]
