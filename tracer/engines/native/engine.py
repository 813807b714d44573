"""A graph compiled for the `native` engine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tracer.engines.interface import Engine, Executable, executable
from tracer.engines.native.calling import CompiledKernel
from tracer.engines.native.llvm import jit
from tracer.engines.native.lowering.elementwise import vectorised_functions
from tracer.engines.native.partition import partition
from tracer.engines.native.printing import as_text
from tracer.engines.numpy.generated import Program
from tracer.graph import Graph, Value
from tracer.interop.guard import GuardFailed, guard
from tracer.passes import optimise
from tracer.spec import Array

_EXACT = frozenset(
    """
    add subtract multiply divide negative absolute square sqrt maximum minimum less less_equal greater greater_equal
    equal not_equal where astype item getitem setitem reshape transpose broadcast_to concatenate stack copy max min
    floor ceil trunc rint sign stop_gradient
    """.split()
)
"""Ops whose real floats have NumPy's very bits."""


class NativeEngine(Engine):
    name = "native"

    def compile(self, graph: Graph) -> Executable:
        return NativeProgram(graph)


class NativeProgram:
    def __init__(self, graph: Graph) -> None:
        self._graph, optimised = graph, optimise(graph, NativeEngine.name)
        self._sizes: list[int] = []
        vectorised = vectorised_functions(optimised)

        def compile_kernel(part: Graph) -> Executable:
            self._sizes.append(sum(1 for _ in part.walk()))
            return CompiledKernel(part, vectorised).load()

        whole = partition(optimised, compile_kernel)
        self._on_numpy = Counter(node.op.name for node in whole.nodes if node.op.name != "compiled")
        is_one_kernel = [(n.op.name, n.inputs, n.outputs) for n in whole.nodes] == [("compiled", whole.parameters, whole.results)]
        self._run = whole.nodes[0].op.kernel if is_one_kernel else Program(whole).load()
        self._doubtful = _doubtful_guards(optimised)
        self.on_host: Executable = self._settling_guards if self._doubtful else self._run

    def __call__(self, *args: Array) -> Sequence[Array]:
        return self.on_host(*args)

    def _settling_guards(self, *args: Array) -> Sequence[Array]:
        try:
            return self._run(*args)
        except GuardFailed as failure:
            if failure.number not in self._doubtful:
                raise
        return executable(self._graph, "graph")(*args)

    def explain(self) -> str:
        kernels = f"{sum(self._sizes)} ops compiled into {len(self._sizes)} kernel{'s' * (len(self._sizes) != 1)}"
        left = ", ".join(name + f" ({count})" * (count > 1) for name, count in self._on_numpy.items())
        return f"native: {kernels}; {'on NumPy: ' + left if left else 'nothing on NumPy'}"


def _doubtful_guards(graph: Graph) -> set[int]:
    """The guards on values whose last bits may not be NumPy's, and so might fail only because of that."""
    doubtful: set[Value] = set()
    numbers = set()
    for node in graph.nodes:
        if not doubtful.isdisjoint(node.inputs):
            doubtful.update(node.outputs)
            numbers |= {node.attrs["number"]} if node.op is guard else set()
        elif any(x.dtype.kind == "c" or (x.dtype.kind == "f" and node.op.name not in _EXACT) for x in node.outputs):
            doubtful.update(node.outputs)
        elif any(isinstance(attr, Graph) for attr in node.attrs.values()):
            doubtful.update(node.outputs)
    return numbers


def _kernels(graph: Graph) -> list[CompiledKernel]:
    optimised, kernels = optimise(graph, NativeEngine.name), []

    def keep(part: Graph) -> Executable:
        kernels.append(CompiledKernel(part, vectorised_functions(optimised)))
        return part.interpret

    partition(optimised, keep)
    return kernels[::-1]


def loop_ir(graph: Graph) -> str:
    return "\n".join(f"kernel {number}:\n{as_text(kernel.block)}" for number, kernel in enumerate(_kernels(graph)))


def llvm_source(graph: Graph, optimised: bool) -> str:
    texts = (text for kernel in _kernels(graph) for text in kernel.modules.texts)
    return "\n".join(map(jit.optimised_text, texts) if optimised else texts)
