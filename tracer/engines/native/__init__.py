"""The `native` engine: graph, loop IR, LLVM, machine code.

`partition` cuts a graph into kernels and NumPy calls. For each kernel, `lowering` gives the IR of `ir`, `scheduling`
fuses and spreads its loops, `llvm` turns it into machine code, and `calling` makes that a Python function.
"""

from __future__ import annotations

from tracer.engines.interface import LOOPS, Engine, Executable
from tracer.graph import Graph
from tracer.interop.lazy import LazyModule
from tracer.op import Op

_compiler = LazyModule("tracer.engines.native.engine")  # a short job may never need it


class NativeEngine(Engine):
    name = "native"
    runs_effects = True

    def compile(self, graph: Graph) -> Executable:
        return _compiler.NativeProgram(graph)  # type: ignore[no-any-return]

    def prefers_to_run(self, op: Op) -> bool:
        return op.name in LOOPS
