"""Lowering matrix products. Thin ones are sums of products like any other, and the rest go tile by tile."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tracer.engines.native.host import host
from tracer.engines.native.ir import BOOL, Const, Index, Position, computed
from tracer.engines.native.lowering.arrays import Elements, Shape, Stored, dense_strides
from tracer.engines.native.lowering.elementwise import as_dtype, mapped
from tracer.engines.native.lowering.formulas import FORMULAS
from tracer.engines.native.lowering.ragged import extents_in, is_ragged
from tracer.engines.native.lowering.reductions import folded
from tracer.engines.native.lowering.scalars import applied
from tracer.engines.native.lowering.scope import Scope, lowers
from tracer.engines.native.lowering.views import transposed, with_unit_axes
from tracer.engines.native.scheduling.spreading import WORTH_THREADS
from tracer.graph import Node, Value

_MOST_PRODUCTS, _LONGEST_SUM = 1 << 27, 4096  # beyond these the operands leave the cache, which BLAS knows how to block
_MOST_UNTILED, _MOST_RELAID = 4096, 1 << 16
_UNPACKED_BYTES = 32 << 10


def _lengths(node: Node) -> tuple[int, int, int]:
    x, y = node.inputs
    return x.shape[-2] if x.ndim > 1 else 1, x.shape[-1], y.shape[-1] if y.ndim > 1 else 1


def _is_tiled(node: Node) -> bool:
    m, k, n = _lengths(node)
    return (
        node.outputs[0].dtype.kind == "f"
        and not extents_in(node)
        and min(m, n) >= 2
        and n >= 4
        and m * k * n >= 256
        and k <= _LONGEST_SUM
    )


def _is_small_or_thin(node: Node) -> bool:
    m, k, n = _lengths(node)
    return (
        m * k * n <= (_MOST_PRODUCTS if _is_tiled(node) else _MOST_UNTILED)
        or min(m, k, n) <= 3
        or bool(extents_in(node))
    )


@lowers("matmul", _is_small_or_thin, ragged=True)
def _matmul(scope: Scope, node: Node) -> Elements:
    (x, y), (result,), (m, k, n) = node.inputs, node.outputs, _lengths(node)
    batch = result.shape[: result.ndim - (x.ndim > 1) - (y.ndim > 1)]
    reread = [value.size != math.prod((*batch, m, k, n)) for value in (x, y)]
    a, b = (scope.settled(value) if many else scope[value] for value, many in zip((x, y), reread, strict=True))
    a, b = as_dtype(a, result.dtype), as_dtype(b, result.dtype)
    if _is_tiled(node) and result.size:
        return _tiled(scope, a.broadcast((*batch, m, k)), b.broadcast((*batch, k, n)))
    a = with_unit_axes(a, (*x.shape[:-2], m, k, 1)).broadcast((*batch, m, k, n))
    b = with_unit_axes(b, (*y.shape[:-2], 1, k, n)).broadcast((*batch, m, k, n))
    products = mapped(lambda u, v: FORMULAS["multiply", result.dtype.kind](None, u, v), [a, b], result.dtype)
    return with_unit_axes(
        folded(scope, products, [len(batch) + 1], "or" if result.dtype == BOOL else "add"), result.shape
    )


def laid_for_reuse(scope: Scope, array: Elements, value: Value, product: Node) -> Elements:
    """A matrix that a loop multiplies by again and again, in the layout in which vectors run across the totals."""
    if len(array.shape) != 2 or is_ragged(array.shape) or not 16 < array.size <= _MOST_RELAID:
        return array
    axes = [0, 1] if product.inputs[1] is value or product.inputs[1].ndim > 1 else [1, 0]
    if isinstance(array, Stored) and array.strides[axes[1]] == 1:
        return array
    return transposed(scope.copy(transposed(array, axes)), axes)


def _unravelled(index: Index, shape: Shape) -> list[Index]:
    strides = dense_strides(shape)
    return [computed(Position(index) / s % n, n) if n > 1 else Index() for n, s in zip(shape, strides, strict=True)]


def _tile_start(tile: Index, width: int, length: int) -> Index:
    """The last tile is moved back to fit. It then computes some elements again, to the same bits."""
    if length % width == 0:
        return tile * width
    return computed((Position(tile) * width).min(length - width), length - width + 1)


def _tile_shape(m: int, n: int, itemsize: int) -> tuple[int, int]:
    """As many rows and columns of totals as the registers hold beside one row of `b`, with least wasted."""
    lanes, registers = host().vector_bytes // itemsize, host().vector_registers

    def time(tile: tuple[int, int]) -> float:
        rows, vectors = tile[0], -(-tile[1] // lanes)
        return -(-m // rows) * -(-n // tile[1]) * (max(rows * vectors, 10) + 0.4 * (rows + vectors))

    options = [
        (rows, vectors) for vectors in (1, 2, 3, 4) for rows in range(1, 13) if (rows + 1) * vectors < registers - 1
    ]
    return min(((min(rows, m), min(vectors * lanes, n)) for rows, vectors in options), key=time)


def _tiled(scope: Scope, a: Elements, b: Elements) -> Stored:
    (*batch, m, k), n, dtype = a.shape, b.shape[-1], a.dtype
    height, width = _tile_shape(m, n, dtype.itemsize)
    row_tiles, column_tiles = -(-m // height), -(-n // width)
    panels = _panels(scope, b, width)
    result = scope.new((*batch, m, n), dtype)
    totals = Stored.new((height, width), dtype, "local")
    tasks = (*batch, column_tiles, row_tiles)
    kind = "parallel" if math.prod(tasks) * height * width * k >= 2 * WORTH_THREADS else "for"
    per_piece = -(-math.prod(tasks) // 64)
    rows = list(map(Index, range(height)))
    with (
        scope.loop(-(-math.prod(tasks) // per_piece), kind=kind, private=frozenset([totals.buffer])) as piece,
        scope.loop(math.prod(tasks), start=piece * per_piece, stop=piece * per_piece + per_piece) as task,
    ):
        *matrix, column_tile, row_tile = _unravelled(task, tasks)
        top, left = _tile_start(row_tile, height, m), _tile_start(column_tile, width, n)
        with scope.loop(width, kind="lanes") as j:
            scope.block += [s for i in rows for s in totals.stores([i, j], Const(0, dtype))]
        with scope.loop(k, start=Index()) as p, scope.loop(width, kind="lanes") as j:
            y = b.at([*matrix, p, left + j]) if panels is None else panels.at([*matrix, column_tile, p, j])
            for i in rows:
                total = applied("fmuladd", a.at([*matrix, top + i, p]), y, totals.at([i, j]))
                scope.store(totals, [i, j], total)
        with scope.loop(width, kind="lanes") as j:
            scope.block += [s for i in rows for s in result.stores([*matrix, top + i, left + j], totals.at([i, j]))]
    return result


def _panels(scope: Scope, b: Elements, width: int) -> Elements | None:
    """`b` copied so that the columns of each tile lie together, unless it is as good as it is."""
    *batch, k, n = b.shape
    if (
        isinstance(b, Stored)
        and b.strides[-1] == 1
        and (b.strides[-2] == width or k * b.strides[-2] * b.dtype.itemsize <= _UNPACKED_BYTES)
    ):
        return None
    source = b if isinstance(b, Stored) else scope.copy(b)
    shared = [n == 1 or stride == 0 for n, stride in zip(batch, source.strides, strict=False)]
    panels = scope.new(
        (*(1 if same else n for n, same in zip(batch, shared, strict=True)), -(-n // width), k, width), b.dtype
    )

    def pack(point: Sequence[Index]) -> None:
        *matrix, tile, p, j = point
        scope.store(panels, point, source.at([*matrix, p, _tile_start(tile, width, n) + j]))

    scope.each(panels.shape, pack)
    return panels.broadcast((*batch, *panels.shape[-3:]))
