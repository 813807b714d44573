"""`einsum`, as diagonals, sums and pairwise matrix products."""

from __future__ import annotations

import functools
import math
import operator
import string
import sys
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.interop.overrides import implements, store
from tracer.ops.primitives.casts import asarray, cast, copy_op
from tracer.ops.primitives.indexing import ARRAY, getitem_op, iota, setitem_op
from tracer.ops.primitives.matmul import matmul_op
from tracer.ops.primitives.matrices import nominal_length
from tracer.ops.primitives.reductions import sum_op
from tracer.ops.primitives.shapes import reshape, transpose
from tracer.ops.tensor.views import linked, transposed_view
from tracer.spec import Array, Shape
from tracer.values.sizes import unify

Labels = tuple[str, ...]
"""One for each axis: a letter, or for an axis under an ellipsis its distance from the last such axis."""

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Term(NamedTuple):
    array: Array
    labels: Labels

    def lengths(self, labels: Sequence[str]) -> Shape:
        return tuple(self.array.shape[self.labels.index(label)] if label in self.labels else 1 for label in labels)

    def arranged(self, *groups: Sequence[str]) -> Array:
        """The array with one axis for each group of labels, of length 1 if the term has none of them."""
        axes = [self.labels.index(label) for group in groups for label in group if label in self.labels]
        return reshape(transpose(self.array, axes), tuple(math.prod(self.lengths(group)) for group in groups))


def _spelled(sublist: Any) -> str:
    if not all(label is ... or 0 <= label < len(_LETTERS) for label in sublist):
        raise ValueError(f"subscript is not within the valid range [0, {len(_LETTERS)})")
    return "".join("..." if label is ... else _LETTERS[operator.index(label)] for label in sublist)


def _subscripts_and_arrays(operands: Sequence[Any]) -> tuple[str, list[Array]]:
    if isinstance(operands[0], str):
        return operands[0].replace(" ", ""), [asarray(x) for x in operands[1:]]
    output = "->" + _spelled(operands[-1]) if len(operands) % 2 else ""
    return ",".join(map(_spelled, operands[1::2])) + output, [asarray(x) for x in operands[:-1:2]]


def _labels(text: str, hidden: int) -> Labels:
    before, ellipsis, after = text.partition("...")
    if invalid := set(before + after).difference(_LETTERS):
        raise ValueError(f"invalid subscript {min(invalid)!r} in einstein sum subscripts string")
    return (*before, *map(str, reversed(range(hidden if ellipsis else 0))), *after)


@functools.lru_cache(maxsize=256)
def _parse(subscripts: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    left, arrow, right = subscripts.partition("->")
    texts = left.split(",")
    if len(texts) != len(ranks):
        raise ValueError(f"the subscripts string specifies {len(texts)} operands, but einsum was given {len(ranks)}")
    hidden = [rank - len(text.replace("...", "")) for text, rank in zip(texts, ranks, strict=True)]
    inputs = tuple(map(_labels, texts, hidden))
    for i, labels in enumerate(inputs):
        if len(labels) != ranks[i]:
            raise ValueError(f"operand {i} has {ranks[i]} dimensions, which the subscripts {texts[i]!r} do not fit")
    if not arrow:
        right = "..." + "".join(letter for letter in _LETTERS if left.count(letter) == 1)
    if max(hidden) and "..." not in right:
        raise ValueError("output has more dimensions than subscripts given in einstein sum, but no '...' ellipsis")
    output = _labels(right, max(hidden))
    for label in output:
        if output.count(label) > 1 or not any(label in labels for labels in inputs):
            raise ValueError(f"output subscript {label!r} must appear once in the output, and in some input")
    return inputs, output


class _Diagonal:
    """The elements at which the axes with one label agree. NumPy gives them as a writable view."""

    def __init__(self, term: _Term) -> None:
        self.labels = tuple(dict.fromkeys(term.labels))
        if not all(map(unify, term.lengths(term.labels), term.array.shape)):
            raise ValueError(f"dimensions for a collapsing index don't match in an operand of shape {term.array.shape}")
        self.index = (ARRAY,) * len(term.labels)
        self.arrays = [
            _Term(iota(length), (label,)).arranged(*zip(self.labels))
            for label, length in zip(term.labels, term.array.shape, strict=True)
        ]

    def read(self, base: Array) -> Array:
        return getitem_op(base, *self.arrays, index=self.index)

    def write(self, base: Array, value: Array) -> Array:
        return setitem_op(base, value, *self.arrays, index=self.index)


def _without_repeats(term: _Term) -> _Term:
    if len(set(term.labels)) == len(term.labels):
        return term
    diagonal = _Diagonal(term)
    return _Term(linked(diagonal.read(term.array), term.array, diagonal), diagonal.labels)


def _without_broadcasts(terms: list[_Term]) -> list[_Term]:
    """Drop each axis of length 1 that another term stretches, so that a label has one length."""
    lengths: dict[str, Any] = {}
    for array, labels in terms:
        for label, n in zip(labels, array.shape, strict=True):
            if n != 1 and not unify(lengths.setdefault(label, n), n):
                shapes = [term.array.shape for term in terms]
                raise ValueError(f"operands could not be broadcast together in einsum, with shapes {shapes}")
    result = []
    for term in terms:
        kept = tuple(x for x, n in zip(term.labels, term.array.shape, strict=True) if n != 1 or x not in lengths)
        result.append(_Term(reshape(term.array, term.lengths(kept)), kept))
    return result


def _summed(term: _Term, needed: Collection[str]) -> _Term:
    axes = tuple(i for i, label in enumerate(term.labels) if label not in needed)
    if not axes:
        return term
    total = cast(sum_op(term.array, axis=axes, keepdims=False), term.array.dtype)
    return _Term(total, tuple(label for label in term.labels if label in needed))


def _product(x: _Term, y: _Term, needed: set[str]) -> _Term:
    x, y = _summed(x, needed.union(y.labels)), _summed(y, needed.union(x.labels))
    stack = [label for label in x.labels if label in y.labels and label in needed]
    inner = [label for label in x.labels if label in y.labels and label not in needed]
    rows = [label for label in x.labels if label not in y.labels]
    columns = [label for label in y.labels if label not in x.labels]
    if not inner or (stack and not rows and not columns):  # matmul is slow on a stack of vector products
        labels = (*x.labels, *columns)
        return _summed(_Term(x.arranged(*zip(labels)) * y.arranged(*zip(labels)), labels), needed)
    product = matmul_op(x.arranged(*zip(stack), rows, inner), y.arranged(*zip(stack), inner, columns))
    return _Term(reshape(product, x.lengths(stack + rows) + y.lengths(columns)), (*stack, *rows, *columns))


def _stand_in(x: Array) -> Array:
    return np.broadcast_to(False, tuple(map(nominal_length, x.shape)))


def _path(terms: list[_Term], output: Labels, optimize: Any) -> Sequence[Sequence[int]]:
    """Which terms to take out at each step. Their product joins the end of the list."""
    if len(terms) <= 2:
        return [range(len(terms))]
    known = list(dict.fromkeys(label for term in terms for label in term.labels))
    operands = [part for x, labels in terms for part in (_stand_in(x), list(map(known.index, labels)))]
    if isinstance(optimize, bool | str):  # NumPy's default limit on memory would leave terms unpaired
        optimize = (optimize if isinstance(optimize, str) else "greedy", sys.maxsize)
    path: list[Any] = np.einsum_path(*operands, list(map(known.index, output)), optimize=optimize)[0]
    return path[1:]


def _contracted(terms: list[_Term], output: Labels, optimize: Any) -> Array:
    for step in _path(terms, output, optimize):
        term, *others = [terms[i] for i in step]
        terms = [other for i, other in enumerate(terms) if i not in step]
        while others:
            term = _product(term, others.pop(0), set(output).union(*(rest.labels for rest in terms + others)))
        terms.append(term)
    return _summed(terms[0], output).arranged(*zip(output))


@implements("numpy.einsum", view=True, reorders=True)
def _einsum(
    *operands: Any, out: Any = None, optimize: Any = False, dtype: Any = None, order: Any = "K", casting: Any = "safe"
) -> Array:
    subscripts, arrays = _subscripts_and_arrays(operands)
    inputs, output = _parse(subscripts, tuple(x.ndim for x in arrays))
    terms = [_without_repeats(term) for term in map(_Term, arrays, inputs)]
    if out is None and len(terms) == 1 and len(terms[0].labels) == len(output):
        return transposed_view(terms[0].array, [terms[0].labels.index(label) for label in output])
    if dtype is None:
        dtype = np.result_type(*(x.dtype for x in (arrays if out is None else [*arrays, out])))
    for i, x in enumerate(arrays):
        if not np.can_cast(x.dtype, dtype, casting):
            raise TypeError(f"operand {i} cannot be cast from {x.dtype} to {np.dtype(dtype)} by the rule {casting!r}")
    result = _contracted(_without_broadcasts([_Term(cast(x, dtype), labels) for x, labels in terms]), output, optimize)
    if out is not None:
        return store(result, out, casting)
    return copy_op(result, order=order) if order in ("C", "F") and result.ndim > 1 else result


@implements("numpy.einsum_path")
def _einsum_path(*operands: Any, optimize: Any = "greedy") -> Any:
    subscripts, arrays = _subscripts_and_arrays(operands)
    return np.einsum_path(subscripts, *map(_stand_in, arrays), optimize=optimize)
