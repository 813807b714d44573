"""`solve_with`: a call of one of SciPy's solvers, whose callbacks are graphs. It has no derivative.

The solver's arguments and its result are nests of dicts and lists. The op names each leaf by its *path* in them.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.engines import executable
from tracer.graph import Graph
from tracer.ops.primitives import primitive
from tracer.ops.primitives.control.bodies import lifted, parts
from tracer.ops.primitives.control.branching import check_fit
from tracer.ops.primitives.control.loops import one_by_one
from tracer.ops.primitives.subgraphs import cast_like
from tracer.spec import PYTHON_DTYPES, PYTHON_TYPES, Array, Shaped, Spec, shaped
from tracer.tensor import Tensor

Path = tuple[Any, ...]

SOLVERS: dict[str, Callable[..., Any]] = {}
"""All that the op may call, by name."""

TEXT: Path = ("text",)
"""The path of a checksum of all the text in a result, such as its message."""

_answer: ContextVar[Any] = ContextVar("answer", default=None)


def leaves_of(nest: Any, containers: tuple[type, ...] = (dict, list, tuple), path: Path = ()) -> dict[Path, Any]:
    if not (issubclass(type(nest), containers) and len(nest)):
        return {path: nest}
    items = nest.items() if isinstance(nest, dict) else enumerate(nest)
    return {at: leaf for key, part in items for at, leaf in leaves_of(part, containers, (*path, key)).items()}


def with_leaves(nest: Any, leaves: Mapping[Path, Any], path: Path = ()) -> Any:
    """A copy of `nest` with other leaves at these paths."""
    if path in leaves or not issubclass(type(nest), dict | list | tuple):
        return leaves.get(path, nest)
    if not isinstance(nest, dict):
        return type(nest)(with_leaves(part, leaves, (*path, key)) for key, part in enumerate(nest))
    made = copy.copy(nest)
    made.update({key: with_leaves(part, leaves, (*path, key)) for key, part in nest.items()})
    return made


def _nested(leaves: Mapping[Path, Any]) -> Any:
    if () in leaves:
        return leaves[()]
    groups: dict[Any, dict[Path, Any]] = {}
    for path, leaf in leaves.items():
        groups.setdefault(path[0], {})[path[1:]] = leaf
    if all(type(key) is int for key in groups):
        return [_nested(groups[key]) for key in sorted(groups)]
    return {key: _nested(group) for key, group in groups.items()}


def is_numeric(leaf: Any) -> bool:
    kind = type(leaf)
    return kind in PYTHON_DTYPES or (issubclass(kind, np.ndarray | np.generic) and leaf.dtype.kind in "fciub")


def checksum(result: Any) -> int:
    return zlib.crc32("".join(leaf for leaf in leaves_of(result).values() if type(leaf) is str).encode())


def _converter(spec: Shaped) -> Callable[[Any], Array]:
    """What gives a value exactly this type. Anything that would change it more than that is an error."""
    shape, dtype = spec.shape, spec.dtype
    exact: Any = PYTHON_TYPES[dtype.kind] if spec.weak else np.ndarray if shape else dtype.type

    def convert(value: Any) -> Array:
        if type(value) is exact and (not shape or (value.shape == shape and value.dtype == dtype)):
            return value
        array = np.asarray(value).astype(dtype, casting="same_kind").reshape(shape)
        return array.item() if spec.weak else array[()]

    return convert


def as_callback(graph: Graph, captures: Sequence[Array], engine: str) -> Callable[..., Any]:
    """A graph as SciPy calls it. It is compiled when it is first called, since some never are."""
    converters = list(map(_converter, graph.parameters[: len(graph.parameters) - len(captures)]))
    is_single, run = len(graph.results) == 1, None

    def callback(*args: Any) -> Any:
        nonlocal run
        run = run or executable(graph, engine)
        results = run(*[convert(x) for convert, x in zip(converters, args, strict=True)], *captures)
        return results[0] if is_single else tuple(results)

    return callback


def graphs_in(attrs: Attrs) -> dict[Path, Graph]:
    return {path: attrs[f"f{k}"] for k, path in enumerate(attrs["callbacks"])}


def arguments_of(args: Sequence[Array], attrs: Attrs, callback: Callable[[Graph, Sequence[Array]], Any]) -> Attrs:
    """The solver's own arguments. `callback` makes a function of a graph and the captures."""
    operands, captures = parts(args, len(attrs["operands"]))
    given = dict(attrs["options"]) | dict(zip(attrs["operands"], map(copy.copy, operands), strict=True))
    return _nested(given | {path: callback(graph, captures) for path, graph in graphs_in(attrs).items()})  # type: ignore[no-any-return]


def call_solver(args: Sequence[Array], attrs: Attrs) -> Any:
    """What SciPy itself returns."""
    return SOLVERS[attrs["solver"]](**arguments_of(args, attrs, functools.partial(as_callback, engine=attrs["engine"])))


@contextlib.contextmanager
def answered(result: Any) -> Iterator[None]:
    """For recording the op when its solver has just been called, so that it is not called again."""
    token = _answer.set(result)
    try:
        yield
    finally:
        _answer.reset(token)


def _kernel(*args: Array, **attrs: Any) -> tuple[Array, ...]:
    if (result := _answer.get()) is None:
        result = call_solver(args, attrs)
    leaves = leaves_of(result)
    return tuple(
        checksum(result) if path == TEXT else _converter(Shaped(*spec))(leaves[path])
        for path, *spec in attrs["results"]
    )


def _infer(*specs: Shaped, **attrs: Any) -> tuple[Spec, ...]:
    if attrs["solver"] not in SOLVERS or len(specs) < len(attrs["operands"]):
        raise TypeError(f"this is no call of a solver: {attrs['solver']!r}")
    for graph in graphs_in(attrs).values():
        check_captures(graph, specs[len(attrs["operands"]) :])
    return tuple(Spec(*spec) for _, *spec in attrs["results"])


def check_captures(graph: Graph, captures: Sequence[Shaped]) -> None:
    check_fit("the captures of a callback", captures, graph.parameters[len(graph.parameters) - len(captures) :])


solve_op = primitive(
    "solve_with",
    _kernel,
    infer=_infer,
    batch=one_by_one,
    multiple=True,
    raises=lambda *_, quiet=False, **attrs: not quiet,
)
"""Takes the `operands` and then the captures, which each callback takes after its own arguments.

`operands` and `callbacks` hold paths, and the graph of callback `k` is the attribute `f<k>`. `options` pairs paths
with constants. Each of `results` is a path, a shape, a dtype and whether it is a Python number. A `quiet` call can
neither fail nor warn. One that is left `as_is` is not replaced by a loop, and is `rare` if it is only there for
when that loop gives up.
"""


def described(solver: str, arguments: Attrs, engine: str) -> tuple[list[Array], Attrs]:
    """The operands and the attributes of a call, less its `results`."""
    leaves = leaves_of(arguments, (dict, list))
    graphs = {path: leaf for path, leaf in leaves.items() if type(leaf) is Graph}
    operands = {path: leaf for path, leaf in leaves.items() if type(leaf) in (Tensor, np.ndarray)}
    others = {path: leaf for path, leaf in leaves.items() if path not in graphs and path not in operands}
    # An empty list or dict is a leaf, and could not be saved.
    options = tuple((path, () if type(x) is list else x) for path, x in others.items() if type(x) is not dict)
    attrs = {"solver": solver, "engine": engine, "operands": tuple(operands), "callbacks": tuple(graphs)}
    return list(operands.values()), attrs | {"options": options} | {f"f{k}": x for k, x in enumerate(graphs.values())}


def solved(args: Sequence[Array], attrs: Attrs, like: Any, text: bool = False) -> tuple[Any, Array]:
    """Apply the op for a result like `like`, which may hold specs. With `text`, it gives the checksum too."""
    leaves = leaves_of(like)
    specs = {path: shaped(x) for path, x in leaves.items() if isinstance(x, Shaped) or is_numeric(x)}
    specs |= {TEXT: shaped(0)} if text else {}
    results = tuple((path, x.shape, x.dtype, x.weak) for path, x in specs.items())
    found = solve_op(*lifted(args, *graphs_in(attrs).values()), **attrs, results=results)
    values = dict(zip(specs, map(cast_like, found, specs.values()), strict=True))
    return with_leaves(like, values), values.get(TEXT)


def solve(solver: str, arguments: Attrs, captures: Sequence[Array], like: Any, engine: str, **options: Any) -> Any:
    operands, attrs = described(solver, arguments, engine)
    return solved([*operands, *captures], attrs | options, like)[0]
