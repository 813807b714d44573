"""From a graph to JAX calls. JAX only executes: dtypes and derivatives are settled in our graph."""

from __future__ import annotations

import contextvars
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.engines.xla.fusion import deep_reductions, fence
from tracer.engines.xla.shardings import is_long_double
from tracer.engines.xla.vectors import with_visible_signs
from tracer.errors import TracerTypeError
from tracer.graph import Constant, Graph, Node, Value
from tracer.interop.guard import guard
from tracer.interop.lazy import jax, jnp
from tracer.op import Checked, Op
from tracer.passes import optimise
from tracer.passes.expansion import Caution, expanded
from tracer.spec import PYTHON_TYPES, Array
from tracer.values.snapshots import compact


def _lower_guard(value: Any, expected: Any, *, number: int) -> Checked:
    differs = value != expected
    if value.dtype.kind == "f":
        differs = (differs | (jnp.signbit(value) != jnp.signbit(expected))) & ~(jnp.isnan(value) & jnp.isnan(expected))
    return Checked((), differs)


LOWERINGS: weakref.WeakKeyDictionary[Op, Callable[..., Any]] = weakref.WeakKeyDictionary({guard: _lower_guard})
"""Each op as JAX calls: `(*jax_arrays, **attrs)`. Without an entry, or where it returns `NotImplemented`,
XLA calls the kernel back on the host. Constants arrive as ndarrays, and results are cast for it."""


class Lowered(NamedTuple):
    results: list[Array]
    failures: list[tuple[Node, Array]]
    """For each node that can fail, in order, a scalar that says whether it did."""


_earlier = contextvars.ContextVar[tuple[list[tuple[Node, Array]], ...]]("earlier failures", default=())


def has_failed() -> Array:
    """Whether anything before the node that is being lowered has failed. XLA goes on, but a loop might never end."""
    flags = [flag for failures in _earlier.get() for _, flag in failures]
    return jnp.any(jnp.stack(flags)) if flags else np.False_


def has_long_doubles(graph: Graph) -> bool:
    inner = (value for node in graph.walk() for value in (*node.inputs, *node.outputs))
    return any(map(is_long_double, (*graph.parameters, *graph.results, *inner)))


def needs_numpy(graph: Graph) -> bool:
    """Whether the graph holds numbers that XLA lacks: long doubles, or Python ints beyond 64 bits."""
    values = (*graph.results, *(value for node in graph.walk() for value in node.inputs))
    ints = (value.data for value in values if isinstance(value, Constant) and type(value.data) is int)
    return has_long_doubles(graph) or not all(-(2**63) <= n < 2**63 for n in ints)


def refuse_long_doubles(graph: Graph, remedy: str) -> None:
    if has_long_doubles(graph):
        raise TracerTypeError(f"`{graph.name}` uses long doubles, which XLA lacks.", remedy)


def lower(graph: Graph, args: Sequence[Array], placed: Mapping[Value, Array] | None = None) -> Lowered:
    """Apply the lowering of each node to JAX values. `placed` holds constants that are on the device."""
    graph = expanded(graph, Caution(stacks=False))
    values: dict[Value, Array] = {**dict(zip(graph.parameters, args, strict=True)), **(placed or {})}
    failures: list[tuple[Node, Array]] = []
    fenced, _ = deep_reductions(graph)
    on_host = with_visible_signs(graph)

    def read(value: Value) -> Array:
        if value in values or not isinstance(value, Constant):
            return values[value]
        data = np.asarray(value.data, value.dtype)
        core = compact(data)
        return data if core is data else jnp.broadcast_to(core, data.shape)

    for node in graph.nodes:
        token = _earlier.set((*_earlier.get(), failures))
        try:
            result = (_call_back if node in on_host else _lower_node)(node, [read(value) for value in node.inputs])
        finally:
            _earlier.reset(token)
        if isinstance(result, Checked):
            failures.append((node, jnp.any(result.failed)))
            result = result.value
        for value, array in zip(node.outputs, result if node.op.multiple else (result,), strict=True):
            values[value] = _cast(fence(array) if value in fenced else array, value.dtype)
            if value.dtype.kind in "fc" and node.traps_floats:
                failures.append((node, ~jnp.all(jnp.isfinite(array))))
    return Lowered([jnp.asarray(read(value)) for value in graph.results], failures)


class BodyLowering:
    """Lowers the subgraphs of one op, and notes whether any can fail, which a traced flag does not show."""

    can_fail = False

    def lower(self, graph: Graph, args: Sequence[Array]) -> tuple[list[Array], Array]:
        """The results of a subgraph, and whether anything in it failed."""
        results, failures = lower(graph.derived("for xla", lambda: optimise(graph, "xla")), args)
        self.can_fail |= bool(failures)
        return results, jnp.any(jnp.stack([flag for _, flag in failures])) if failures else np.False_

    def checked(self, results: Sequence[Array], failed: Array) -> Any:
        """The results of the op, with its flag unless that is sure to be false."""
        return Checked(results, failed) if self.can_fail else results


def failure_code(failures: Sequence[tuple[Node, Array]]) -> Array:
    """0 if nothing failed; else, for the first failure, 1 + the number of a guard, or -1."""
    codes = np.array([node.attrs["number"] + 1 if node.op is guard else -1 for node, _ in failures], np.int32)
    flags = jnp.stack([flag for _, flag in failures])
    return jnp.where(jnp.any(flags), jnp.asarray(codes)[jnp.argmax(flags)], np.int32(0))


def _cast(array: Array, dtype: Any) -> Array:
    exact = isinstance(array, jax.Array) and array.dtype == dtype and not jax.typeof(array).weak_type
    return array if exact else jnp.asarray(array, dtype)


def _lower_node(node: Node, args: list[Array]) -> Any:
    operands = args if node.op.ufunc is None else _in_loop_dtypes(node, args)
    result = LOWERINGS[node.op](*operands, **node.attrs) if node.op in LOWERINGS else NotImplemented
    if result is NotImplemented:
        return _call_back(node, args)
    if node.op.ufunc is None:
        return result
    value, failed = result if isinstance(result, Checked) else (result, False)
    if node.outputs[0].weak and (node.may_raise or _may_wrap(node)):
        # Python's own arithmetic raises where NumPy gives infinity or NaN, and its ints never wrap.
        if value.dtype.kind != "i":
            return Checked(value, failed | ~jnp.isfinite(value))
        if "d" * len(args) + "->d" not in node.op.ufunc.types:
            return _call_back(node, args)
        estimate = getattr(jnp, node.op.ufunc.__name__)(*(x.astype(float) for x in operands))
        return Checked(value, failed | ~(abs(estimate) < 2.0**62))
    for spec, arg, operand in zip(node.inputs, args, operands, strict=True):
        if spec.weak and spec.dtype.kind == "i" and operand.dtype.kind in "iu" and operand.dtype != spec.dtype:
            # NumPy refuses a Python int that the array's dtype cannot hold.
            failed = failed | (operand != arg)
    return result if failed is False or failed is np.False_ else Checked(value, failed)


def _may_wrap(node: Node) -> bool:
    return node.outputs[0].dtype.kind == "i" and node.op.ufunc in (np.add, np.subtract, np.negative, np.absolute)


def _in_loop_dtypes(node: Node, args: list[Array]) -> list[Array]:
    """Cast the operands of a ufunc as NumPy would, since JAX promotes differently."""
    ufunc = node.op.ufunc
    if all(value.weak for value in node.inputs) and node.outputs[0].weak and node.outputs[0].dtype != bool:
        dtypes = [np.result_type(*(value.dtype for value in (*node.inputs, *node.outputs)))] * len(args)
    else:
        kinds = (PYTHON_TYPES[v.dtype.kind] if v.weak and v.dtype != bool else v.dtype for v in node.inputs)
        dtypes = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))[: ufunc.nin]
        if node.outputs[0].dtype == bool and all(dtype.kind in "iuO" for dtype in dtypes):
            # NumPy compares with a Python int exactly, even one that the array's dtype cannot hold.
            dtypes = [v.dtype if v.weak or d.kind == "O" else d for v, d in zip(node.inputs, dtypes, strict=True)]
    with np.errstate(over="ignore"):
        return [arg if arg.dtype == dtype else arg.astype(dtype) for arg, dtype in zip(args, dtypes, strict=True)]


def _from_bytes(raw: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind != "c":
        return raw.view(dtype)
    parts = raw.view(np.finfo(dtype).dtype)  # a complex view multiplies by 1j, which turns an infinity into NaN
    return jax.lax.complex(parts[::2], parts[1::2])


def _call_back(node: Node, args: list[Array]) -> Checked:
    """Run the NumPy kernel on the host. An exception becomes a failure, to be raised by the rerun.

    Values cross as bytes, because JAX narrows 64-bit values in a thread where they are not enabled.
    """

    def on_host(*raw: Array) -> tuple[Array, ...]:
        arrays = (np.array(x).reshape(-1).view(v.dtype).reshape(v.shape) for x, v in zip(raw, node.inputs, strict=True))
        try:
            inputs = [x.item() if v.weak else x[()] for x, v in zip(arrays, node.inputs, strict=True)]
            result = node.op.kernel(*inputs, **node.attrs)
            results = zip(result if node.op.multiple else (result,), node.outputs, strict=True)
            flat = [np.array(x, v.dtype).reshape(v.size).view(np.uint8) for x, v in results]
        except Exception:
            return np.array(True), *(np.zeros(shape.shape, np.uint8) for shape in shapes)
        return np.array(False), *flat

    shapes = [jax.ShapeDtypeStruct((v.size * v.dtype.itemsize,), np.uint8) for v in node.outputs]
    raw = (jnp.ravel(x).view(np.uint8) for x in args)
    failed, *flat = jax.pure_callback(on_host, (jax.ShapeDtypeStruct((), bool), *shapes), *raw)
    results = tuple(_from_bytes(x, v.dtype).reshape(v.shape) for x, v in zip(flat, node.outputs, strict=True))
    return Checked(results if node.op.multiple else results[0], failed)
