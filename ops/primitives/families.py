"""Ways to define a whole op in a line, for ops that share their shape and batching rules."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.context import dispatch
from tracer.interop.lazy import jnp
from tracer.op import Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.shapes import Batched, batch_leading, broadcast, reduced_shape, with_rank
from tracer.spec import PYTHON_DTYPES, PYTHON_TYPES, Array, Shaped, Spec, broadcast_shapes, shape_of, shaped
from tracer.threads import cached_property
from tracer.values.sizes import unify


def probe(kernel: Callable[..., Any], specs: tuple[Shaped, ...], attrs: dict[str, Any], rank: int | None = None) -> Any:
    """Run a kernel on one element of each operand, to learn the dtypes of its results from NumPy."""
    ones = (
        PYTHON_TYPES[s.dtype.kind](1) if s.weak else np.ones((1,) * (s.ndim if rank is None else rank), s.dtype)
        for s in specs
    )
    with np.errstate(all="ignore"):
        return kernel(*ones, **attrs)


def batch_elementwise(op: Op, batched: Batched, *args: Array, **attrs: Any) -> Any:
    rank = max(len(shape_of(x)) - has for x, has in zip(args, batched, strict=True))
    return op(*(with_rank(x, rank) if has else x for x, has in zip(args, batched, strict=True)), **attrs)


def elementwise(name: str, kernel: Callable[..., Any], **traits: Any) -> Op:
    """An op that broadcasts its operands and treats each element alone."""

    def infer(*specs: Shaped, **attrs: Any) -> Any:
        shape = broadcast_shapes(*(spec.shape for spec in specs))
        sample = probe(kernel, specs, attrs, rank=1)
        if isinstance(sample, tuple):
            return tuple(Spec(shape, part.dtype) for part in sample)
        return Spec(shape, shaped(sample).dtype, type(sample) in PYTHON_DTYPES)

    return primitive(name, kernel, **{"infer": infer, "batch": batch_elementwise, "fresh": True, **traits})


class LazyUfunc:
    """A ufunc of an optional library, such as `"scipy.special.erf"`, imported when first used."""

    def __init__(self, path: str) -> None:
        self.path = path

    @cached_property
    def ufunc(self) -> Any:
        module, _, name = self.path.rpartition(".")
        return getattr(importlib.import_module(module), name)

    def __call__(self, *args: Array, **kwargs: Any) -> Any:
        return self.ufunc(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.ufunc, name)


def reduction(name: str, ufunc: Any, lowering: str) -> Op:
    """An op that folds a ufunc over the axes in the tuple `axis`."""

    def kernel(x: Array, *, axis: tuple[int, ...], keepdims: bool) -> Array:
        return ufunc.reduce(x, axis, None, None, keepdims)

    def infer(x: Shaped, *, axis: tuple[int, ...], keepdims: bool) -> Spec:
        if ufunc.identity is None and any(x.shape[i] == 0 for i in axis):
            raise ValueError(f"zero-size array to reduction operation {ufunc.__name__} which has no identity")
        return Spec(reduced_shape(x.shape, axis, keepdims), ufunc.reduce(np.ones(1, x.dtype)).dtype)

    def xla(x: Array, *, axis: tuple[int, ...], keepdims: bool) -> Array:
        if ufunc.identity is None and x.dtype.kind == "c":
            return NotImplemented
        return getattr(jnp, lowering)(x.astype(ufunc.reduce(np.ones(1, x.dtype)).dtype), axis=axis, keepdims=keepdims)

    return primitive(name, kernel, infer=infer, batch=batch_leading, xla=xla, fresh=True)


CORES: dict[Op, Callable[[dict[str, Any]], list[list[list[str]]]]] = {}
"""For each `stacked` op: from its attrs to the names of the last axes of its operands, and of its results."""


def stacked(name: str, kernel: Callable[..., Any], signature: str | Callable[..., str], **traits: Any) -> Op:
    """An op on the last axes of its operands that broadcasts over the rest, as LAPACK calls do.

    `signature` is written as for a gufunc, `"(m,m),(m,n)->(m,n)"`, or is a function of the attrs that
    gives one. In a result, `k` is the lesser of `m` and `n` if no operand names it.
    """

    def cores(attrs: dict[str, Any]) -> list[list[list[str]]]:
        text = signature(**attrs) if callable(signature) else signature
        return [[re.findall(r"\w+", core) for core in re.findall(r"\((.*?)\)", side)] for side in text.split("->")]

    def infer(*specs: Shaped, **attrs: Any) -> Any:
        inputs, outputs = cores(attrs)
        lengths: dict[str, Any] = {}
        for spec, core in zip(specs, inputs, strict=True):
            tail = spec.shape[spec.ndim - len(core) :]
            if len(tail) != len(core) or not all(
                unify(lengths.setdefault(label, n), n) for label, n in zip(core, tail, strict=True)
            ):
                raise ValueError(f"{name}: shapes {[s.shape for s in specs]} do not fit the core dimensions {inputs}")
        if any("k" in core for core in outputs) and "k" not in lengths:
            lengths["k"] = lengths["m"] if lengths["m"] == lengths["n"] else min(lengths["m"], lengths["n"])
        lead = broadcast_shapes(*(s.shape[: s.ndim - len(core)] for s, core in zip(specs, inputs, strict=True)))
        sample = probe(kernel, specs, attrs)
        samples = sample if traits.get("multiple") else (sample,)
        results = tuple(
            Spec((*lead, *(lengths[label] for label in core)), part.dtype)
            for core, part in zip(outputs, samples, strict=True)
        )
        return results if traits.get("multiple") else results[0]

    def batch(op: Op, batched: Batched, *args: Array, **attrs: Any) -> Any:
        parts = list(zip(args, batched, map(len, cores(attrs)[0]), strict=True))
        lead = max(x.ndim - has - core for x, has, core in parts)
        return op(*(with_rank(x, lead + core) if has else x for x, has, core in parts), **attrs)

    op = primitive(name, kernel, **{"infer": infer, "batch": batch, "fresh": True, **traits})
    CORES[op] = cores
    return op


def batch_by_loop(op: Op, batched: Batched, *args: Array, **attrs: Any) -> Any:
    """The batching rule of last resort."""
    size = args[batched.index(True)].shape[0]
    if size == 0:
        specs = (Spec(x.shape[1:], x.dtype) if has else shaped(x) for x, has in zip(args, batched, strict=True))
        inferred = op.infer(*specs, **attrs)
        empty = [broadcast(np.zeros((), s.dtype), (0, *s.shape)) for s in (inferred if op.multiple else [inferred])]
        return tuple(empty) if op.multiple else empty[0]
    rows = [
        dispatch(op, [x[i] if has else x for x, has in zip(args, batched, strict=True)], attrs) for i in range(size)
    ]
    return tuple(np.stack(column) for column in zip(*rows, strict=True)) if op.multiple else np.stack(rows)
