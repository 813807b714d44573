"""Ops that change how a value is held but not what it is, and the conversion of arguments and results."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tracer.context import floor
from tracer.errors import TracerTypeError, UntraceableError
from tracer.handles.plain import adopt, outer_memory
from tracer.handles.views import Row, runs_of_rows
from tracer.interop.lazy import jnp
from tracer.interop.overrides import Unsupported, any_traced
from tracer.op import Checked
from tracer.ops.primitives import primitive
from tracer.ops.primitives.families import elementwise
from tracer.ops.primitives.shapes import concatenate_op, stack_op
from tracer.spec import PYTHON_DTYPES, PYTHON_TYPES, Array, Shaped, Spec, is_weak, result_type, shaped
from tracer.tensor import Tensor, detach, is_plain, peek
from tracer.tracing import as_operand
from tracer.values.sizes import Size


def _astype(x: Array, *, dtype: np.dtype[Any]) -> Array:
    return dtype.type(x) if type(x) in PYTHON_DTYPES else x.astype(dtype)


def _lower_astype(x: Array, *, dtype: np.dtype[Any]) -> Any:
    if x.dtype.kind == "f" and dtype.kind in "iu":  # XLA saturates where NumPy gives what the CPU does
        limits = np.iinfo(dtype)
        wide = x.astype(float)
        return Checked(x.astype(dtype), ~((wide > limits.min - 1.0) & (wide < limits.max + 1.0)))
    return x.astype(dtype)


astype_op = elementwise("astype", _astype, xla=_lower_astype)

copy_op = primitive(
    "copy",
    lambda x, *, order: np.array(x, order=order),
    infer=lambda x, *, order: Spec(x.shape, x.dtype),
    batch=lambda op, _, x, *, order: op(x, order=order),
    xla=lambda x, *, order: x,
    fresh=True,
)

# A 0-d array as the Python scalar that `float()` or `.item()` makes of it.
item_op = primitive(
    "item",
    lambda x: x.item(),
    infer=lambda x: Spec((), PYTHON_TYPES[x.dtype.kind], weak=True),
    batch=lambda _op, _, x: cast(x, PYTHON_TYPES[x.dtype.kind]),
    xla=lambda x: Checked(x, x.astype(int) < 0) if x.dtype == np.uint64 else x,
    fresh=True,
)

stop_gradient_op = primitive(
    "stop_gradient",
    lambda x: x,
    infer=lambda x: x.spec,
    batch=lambda op, _, x: op(x),
    xla=lambda x: x,
    code="{0}",
)

real_op = elementwise("real", np.real, xla=lambda x: jnp.real(x), fresh=False)
imag_op = elementwise("imag", np.imag, xla=lambda x: jnp.imag(x), fresh=False)


def cast(x: Array, dtype: Any) -> Array:
    """`x` as a NumPy value of `dtype`. Going from complex to real keeps the real part."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "fciub":
        raise UntraceableError(f"a traced value cannot become an array of dtype {dtype}.", "Use a numeric dtype.")
    if is_weak(x):
        if dtype.kind in "fc" and is_long_int(x):
            return astype_op(x, dtype=dtype.newbyteorder("="))
        x = strong(x)
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = real_op(x)
    return x if x.dtype == dtype else astype_op(x, dtype=dtype.newbyteorder("="))


def _whole(x: Array) -> int:
    return int(x)


def _infer_int(x: Shaped) -> Spec:
    if x.shape or x.dtype.kind == "c":
        raise TypeError(f"int takes a real scalar, not {x}")
    return Spec((), int, weak=True)


# Python's `int`, which raises for what is not finite, and has no bound.
int_op = primitive(
    "int",
    _whole,
    infer=_infer_int,
    batch=lambda _op, _, x: cast(x, int),
    xla=lambda x: Checked(x.astype(int), ~(abs(x.astype(float)) < 2.0**62)),
    raises=True,
    fresh=True,
)


def python_int(x: Array) -> Array:
    """`int(x)`, which stays traced in a rolled loop. Elsewhere its value is guarded, so that it can be a length."""
    is_rolled = getattr(floor.get(), "keeps_values", False) and type(x) is Tensor and peek(x) is None
    if not is_rolled or x.shape or x.dtype.kind == "c":
        return int(x)
    return item_op(strong(x)) if x.dtype.kind == "i" else int_op(stop_gradient_op(x))


def is_long_int(x: Array) -> bool:
    """Whether `x` is a traced Python int whose present value int64 cannot hold."""
    return type(x) is Tensor and type(value := peek(x)) is int and not -(2**63) <= value < 2**63


def strong(x: Array) -> Array:
    """A Python scalar as the NumPy scalar of its default dtype; anything else as it is."""
    if not is_weak(x):
        return x
    if is_long_int(x):
        raise Unsupported("a traced Python int beyond 64 bits cannot become an array.", "Convert it to a float first.")
    return astype_op(x.as_tensor() if type(x) is Size else x, dtype=shaped(x).dtype)


def operand(x: Any) -> Array:
    """An argument of a NumPy call as something that ops take. Python scalars stay weak."""
    kind = type(x)
    if kind is Tensor or kind in PYTHON_DTYPES or (kind is np.ndarray and x.dtype.isnative and x.dtype.kind in "fciub"):
        return x
    if kind is Size:
        return x.as_tensor()
    if issubclass(kind, list | tuple) and any_traced(x):
        rows = stacked_rows(x)
        return stack_op(*promoted([asarray(part) for part in x]), axis=0) if rows is None else rows
    return as_operand(x)


def stacked_rows(parts: Any) -> Array:
    """A list that a rolled loop has filled as one array, without an op for each element. For anything else, `None`."""
    if not isinstance(parts, list | tuple) or len(runs := runs_of_rows(parts)) == len(parts):
        return None
    blocks = [Row.block(parts[i], j - i) if j > i + 1 else stack_op(asarray(parts[i]), axis=0) for i, j in runs]
    return concatenate_op(*promoted(blocks), axis=0) if len({x.shape[1:] for x in blocks}) == 1 else None


def asarray(x: Any) -> Array:
    """An argument of a NumPy call as `np.asarray` would see it: with a shape and a firm dtype."""
    if type(x) is Tensor and not x._spec.weak:
        return x
    return strong(operand(x))


def as_inexact(x: Any) -> Array:
    """Like `asarray`, with integers and booleans converted to float64."""
    x = asarray(x)
    return x if x.dtype.kind in "fc" else cast(x, float)


def promoted(operands: Sequence[Array]) -> list[Array]:
    """The operands, cast to their common dtype."""
    dtypes = {shaped(x).dtype for x in operands}
    dtype = dtypes.pop() if len(dtypes) == 1 else result_type(*operands)
    return [cast(x, dtype) for x in operands]


def known(x: Array) -> Any:
    """The NumPy value of something that is not traced, else `None`. For shortcuts on constants."""
    if type(x) is not Tensor:
        return x
    return x._data if is_plain(x) else None


def number(leaf: Any, what: str) -> Array:
    """A leaf as an operand under a handle of its own."""
    try:
        return as_operand(detach(leaf if (memory := outer_memory.get()) is None else memory.live_array(leaf)))
    except TracerTypeError as error:
        error.withdraw()
        raise TracerTypeError(f"{what}: {error.cause}", error.remedy) from None


def exported(values: Iterable[Any], held: Sequence[Any] = ()) -> list[Any]:
    """Results as their caller should get them: writable, and sharing memory with nothing else.
    `held` lists values that someone else goes on using."""
    taken = set(map(id, held))
    results = []
    for value in values:
        if type(value) is Tensor:
            value = detach(value)
        if type(value) is np.ndarray:
            if value.base is not None or not value.flags.writeable or id(value) in taken:
                value = np.array(value)
            taken.add(id(value))
            value = adopt(value)
        results.append(value)
    return results
