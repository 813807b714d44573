"""A graph compiled for the `native` engine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tracer.engines.interface import Executable, executable
from tracer.engines.native.calling import CompiledKernel
from tracer.engines.native.host import host
from tracer.engines.native.llvm import jit
from tracer.engines.native.lowering.elementwise import vectorised_functions
from tracer.engines.native.partition import partition
from tracer.engines.native.printing import as_text
from tracer.engines.numpy.generated import Program
from tracer.engines.splitting import COMPILED, split_at_effects
from tracer.graph import Graph, Value
from tracer.interop.guard import GuardFailed, guard
from tracer.passes import optimise
from tracer.spec import Array
from tracer.threads import fork_lock

_EXACT = frozenset(
    """
    add subtract multiply divide negative absolute square sqrt maximum minimum less less_equal greater greater_equal
    equal not_equal where astype item getitem setitem reshape transpose broadcast_to concatenate stack copy max min
    floor ceil trunc rint sign stop_gradient
    """.split()
)
"""Ops whose real floats have NumPy's very bits."""


class NativeProgram:
    def __init__(self, graph: Graph) -> None:
        with fork_lock:  # a child forked halfway through importing llvmlite could never import it
            host()
        self._sizes: list[int] = []
        self._on_numpy: Counter[str] = Counter()
        if any(node.op.effect for node in graph.nodes):
            self.on_host = self._joined(split_at_effects(graph, self._compile_pure))
        else:
            self.on_host = self._compile_pure(graph)

    def __call__(self, *args: Array) -> Sequence[Array]:
        return self.on_host(*args)

    def _compile_pure(self, graph: Graph) -> Executable:
        optimised = optimise(graph, "native")
        vectorised, doubtful = vectorised_functions(optimised), _doubtful_guards(optimised)

        def compile_kernel(part: Graph) -> Executable:
            self._sizes.append(sum(1 for _ in part.walk()))
            self._on_numpy.update((kernel := CompiledKernel(part, vectorised)).called_back)
            return kernel.load()

        def settling_guards(*args: Array) -> Sequence[Array]:
            try:
                return run(*args)
            except GuardFailed as failure:
                if failure.number not in doubtful:
                    raise
            return executable(graph, "graph")(*args)

        run = self._joined(partition(optimised, compile_kernel))
        return settling_guards if doubtful else run

    def _joined(self, graph: Graph) -> Executable:
        self._on_numpy.update(node.op.name for node in graph.nodes if node.op.name != COMPILED)
        if [(n.op.name, n.inputs, n.outputs) for n in graph.nodes] == [(COMPILED, graph.parameters, graph.results)]:
            return graph.nodes[0].op.kernel
        return Program(graph).load()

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
        elif node.subgraphs or any(x.dtype.kind in ("c" if node.op.name in _EXACT else "fc") for x in node.outputs):
            doubtful.update(node.outputs)
    return numbers


def _kernels(graph: Graph) -> list[CompiledKernel]:
    optimised, kernels = optimise(graph, "native"), []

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
