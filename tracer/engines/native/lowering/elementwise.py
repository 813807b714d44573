"""Lowering the ops that treat each element alone: NumPy's promotion, Python's errors, and guards."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.engines.native.ir import BOOL, FLOAT, INT, Apply, Check, Const, DType, Expr, Extern, Index, Status
from tracer.engines.native.lowering.arrays import Counted, Elements, Formula, Point, Stored, as_index
from tracer.engines.native.lowering.formulas import C_NAMES, FORMULAS, Libm, Rule
from tracer.engines.native.lowering.scalars import (
    Scalar,
    bits,
    checked,
    constant,
    converted,
    finite,
    is_finite,
    parts,
)
from tracer.engines.native.lowering.scope import CHEAP, DTYPES, Scope, is_lowered, lowers
from tracer.graph import Constant, Graph, Node
from tracer.op import Op
from tracer.passes.expansion import NO_MASKS
from tracer.spec import PYTHON_TYPES, Shaped, Spec, broadcast_shapes, result_type

_PROMOTES = {
    "keep": "r-",
    "where": "-rr",
    "if_defined": "r-",
    "zero_wins": "r-",
    "take_side": "--",
    "tie_share": "rcc-",
}
_PROMOTES |= dict.fromkeys(("astype", "real", "imag", "insist"), "-") | {"isclose": "cccc", "is_complex_power": "ff"}
"""For ops that are not ufuncs. Each operand goes to the dtype of the result (r, the default), to the one that
those so marked have in common (c) or to float64 (f), or stays as it is (-)."""


class Plan(NamedTuple):
    element: Callable[..., Scalar]
    cost: float
    checks: bool
    calls: frozenset[str]


def loop_dtypes(op: Op, specs: Sequence[Shaped], result: Shaped) -> Sequence[DType]:
    if op.ufunc is not None:
        if result.weak:  # Python's operators count with bools, and compare ints as they are
            common = result_type(*specs)
            return [common if result.dtype == BOOL or common.kind == "c" else result.dtype] * len(specs)
        given = [PYTHON_TYPES[s.dtype.kind] if s.weak and s.dtype != BOOL else s.dtype for s in specs]
        given = [spec.dtype for spec in specs] if all(spec.weak for spec in specs) else given
        return op.ufunc.resolve_dtypes((*given, *[None] * op.ufunc.nout))[: len(given)]  # type: ignore[no-any-return]
    roles = _PROMOTES.get(op.name, "r" * len(specs))
    peers = [spec for spec, role in zip(specs, roles, strict=True) if role == "c"]
    dtypes = {"r": result.dtype, "f": FLOAT, "c": result_type(*peers, 0.0)}
    return [dtypes.get(role, spec.dtype) for spec, role in zip(specs, roles, strict=True)]


def promoted(x: Scalar, spec: Shaped, dtype: DType, exactly: bool) -> Scalar:
    if spec.weak and spec.dtype == INT and dtype != INT:
        low, high = (np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**62)) if dtype.kind in "iu" else (-(2**53), 2**53)
        if (dtype.kind in "iu" or exactly) and not (isinstance(x, Const) and low <= x.value <= high):
            x = checked((x >= low) & (x <= high), x)
        x = x.to(FLOAT) if dtype.kind in "fc" and not isinstance(x, Const) else x
    if isinstance(x, Const) and dtype.kind in "fc" and abs(float(x.value)) < 1e38:
        return constant(dtype.type(x.dtype.type(x.value)), dtype)  # formulas look at constant exponents
    return converted(x, dtype)


def _as_in_python(name: str, rule: Rule, m: Libm, *operands: Scalar) -> Scalar:
    """Python raises where NumPy warns, and its ints do not wrap."""
    x, y = operands[0], operands[-1]
    if name in ("left_shift", "right_shift"):
        y = checked((y >= 0) & (y < 63), y)  # first, since LLVM leaves a longer shift undefined
        return checked(((x << y) >> y).eq(x), x << y) if name == "left_shift" else x >> y
    if name in ("divide", "floor_divide", "remainder"):
        return rule(m, x, checked(y.ne(0), y))
    result = rule(m, *operands)
    if x.dtype != INT:
        return finite(result) if name == "power" or (name == "absolute" and x.dtype.kind == "c") else result
    if name in ("add", "subtract", "multiply", "negative", "absolute", "power"):
        estimate = FORMULAS[name, "f"](m, *(operand.to(FLOAT) for operand in operands))
        return checked(abs(estimate) < 2.0**63 - 2.0**12, result)
    return result


@functools.lru_cache(maxsize=4096)
def _plan(op: Op, types: tuple[tuple[DType, bool], ...], attrs: tuple[tuple[str, Any], ...]) -> Plan | None:
    *specs, result = (Spec((), dtype, weak) for dtype, weak in types)
    if any(spec.dtype not in DTYPES for spec in (*specs, result)):
        return None
    dtypes = loop_dtypes(op, specs, result)
    kinds = dtypes[0].kind if op.name != "where" else result.dtype.kind
    rule = FORMULAS.get((op.name, kinds))
    is_mixed = op.ufunc is not None and len(set(dtypes)) > 1
    if rule is None or is_mixed or np.float16 in dtypes or (op.name == "tie_share" and dtypes[1].kind == "c"):
        return None
    in_python = result.weak and op.ufunc is not None
    if in_python:
        rule = functools.partial(_as_in_python, op.name, rule)

    def element(m: Libm, operands: Sequence[Scalar]) -> Scalar:
        exactly = in_python and (result.dtype == BOOL or op.name == "divide")
        inputs = (promoted(*each, exactly) for each in zip(operands, specs, dtypes, strict=True))
        return converted(rule(m, *inputs, **dict(attrs)), result.dtype)

    return Plan(element, *_measured(element(Libm(lambda _: False), [Stored.new((), s.dtype).at([]) for s in specs])))


def _measured(sample: Scalar) -> tuple[float, bool, frozenset[str]]:
    ops = [x.op for part in parts(sample) for x in part.parts() if isinstance(x, Apply)]
    cost = sum(24 if isinstance(op, Extern) else CHEAP + 1 if op in ("div", "sqrt") else 1 for op in ops)
    calls = frozenset(op.name for op in ops if isinstance(op, Extern))
    return max(cost, 1), any(isinstance(op, Check) for op in ops), calls


def plan_for(node: Node) -> Plan | None:
    return _plan(node.op, tuple([(x.dtype, x.weak) for x in node.inputs + node.outputs]), tuple(node.attrs.items()))


_NAMES = frozenset(name for name, _ in FORMULAS)


def vectorised_functions(graph: Graph) -> frozenset[str]:
    """The C functions that arrays go through."""
    nodes = (n for n in graph.walk() if n.op.name in _NAMES and n.outputs and n.outputs[0].shape and is_lowered(n))
    return frozenset().union(*(plan.calls for node in nodes if (plan := plan_for(node))))


def mapped(function: Callable[..., Scalar], arrays: Sequence[Elements], dtype: DType, cost: float = 1) -> Formula:
    """A function of the elements of arrays of one shape."""
    distinct = list(dict.fromkeys(arrays))

    def element(point: Point) -> Scalar:
        elements = {array: array.at(point) for array in distinct}
        return function(*map(elements.__getitem__, arrays))

    reads = frozenset().union(*(array.reads for array in distinct))
    return Formula(arrays[0].shape, dtype, element, reads, cost + sum(array.cost for array in distinct))


def as_dtype(array: Elements, dtype: DType) -> Elements:
    return array if array.dtype == dtype else mapped(functools.partial(converted, dtype=dtype), [array], dtype)


def _affine(name: str, operands: Sequence[Elements]) -> Counted | None:
    """Arithmetic on loop counters stays an index, whose range is known, so that it needs no checks."""
    if not any(isinstance(x, Counted) for x in operands) or any(x.shape or x.dtype != INT for x in operands):
        return None
    match name, *map(as_index, operands):
        case "astype" | "positive", Index() as x:
            result = x
        case "negative", Index() as x:
            result = x * -1
        case "add" | "subtract", Index() as x, Index() as y:
            result = x.plus([y], [1 if name == "add" else -1])
        case "multiply", Index() as x, Index() as y if not (x.terms and y.terms):
            result = x * y.offset if x.terms else y * x.offset
        case _:
            return None
    return Counted((), INT, result) if max(map(abs, result.bounds)) < 2**63 - 1 else None


@lowers(_NAMES, lambda node: plan_for(node) is not None, ragged=True)
def _elementwise(scope: Scope, node: Node) -> Elements:
    plan, (result,) = plan_for(node), node.outputs
    assert plan is not None
    if result.dtype == INT and (counted := _affine(node.op.name, [scope[value] for value in node.inputs])):
        return counted
    m = Libm(lambda name: name in scope.shared.vectorised and not result.weak)
    operands = [scope.broadcast(value, result.shape) for value in node.inputs]
    is_square = node.op.name == "power" and getattr(operands[1], "value", None) == 2
    formula = mapped(lambda *xs: plan.element(m, xs), operands, result.dtype, 1 if is_square else plan.cost)
    return scope.copy(formula) if plan.checks else formula  # even elements that nothing reads are checked


def _checked_function(node: Node) -> str | None:
    name = {c_name: name for name, c_name in C_NAMES.items()}.get(node.attrs["function"], node.attrs["function"])
    name = "float_power" if name == "pow" else name
    is_real = node.attrs["module"] == "math" and all(value.dtype.kind != "c" for value in node.inputs)
    return name if is_real and (name, "f") in FORMULAS else None


@lowers("domain_check", lambda node: _checked_function(node) is not None)
def _domain_check(scope: Scope, node: Node) -> tuple[()]:
    """Python raises only where the result would not be finite. The call is the op's own, so it is made once."""
    shape, rule = broadcast_shapes(*(x.shape for x in node.inputs)), FORMULAS[str(_checked_function(node)), "f"]
    m, operands = Libm(scope.shared.vectorised.__contains__), [scope.broadcast(x, shape) for x in node.inputs]

    def check(*xs: Expr) -> Scalar:
        return checked(is_finite(rule(m, *(x.to(FLOAT) for x in xs))), Const(True, BOOL))

    scope.copy(mapped(check, operands, BOOL))
    return ()


def _has_one_type(node: Node) -> bool:
    value, expected = node.inputs
    return (value.shape, value.dtype) == (expected.shape, expected.dtype) and type(expected) is Constant


@lowers("guard", _has_one_type)
def _guard(scope: Scope, node: Node) -> tuple[()]:
    def same(x: Scalar, y: Scalar) -> Scalar:
        pairs = zip(parts(x), parts(y), strict=True)
        return functools.reduce(
            Expr.__and__, (bits(a).eq(bits(b)) if a.dtype.kind == "f" else a.eq(b) for a, b in pairs)
        )

    agrees: Elements = mapped(same, [scope[value] for value in node.inputs], BOOL)
    if agrees.shape:
        everywhere = scope.copy(Formula((), BOOL, lambda _: Const(True, BOOL), frozenset(), 1))
        scope.assign(everywhere.viewed(agrees.shape, lambda _: []), agrees, "and")
        agrees = everywhere
    scope.require(agrees.at([]), Status.GUARD + node.attrs["number"])
    return ()


@lowers("assume", lambda node: (node.inputs[0].shape, node.inputs[0].dtype) == ((), BOOL))
def _assume(scope: Scope, node: Node) -> tuple[()]:
    scope.require(
        scope[node.inputs[0]].at([]), Status.NEEDS_MASKS if node.attrs["reason"] == NO_MASKS else Status.FAILED
    )
    return ()
