"""The `native` engine: graph, loop IR, LLVM, machine code.

`partition` cuts a graph into kernels and NumPy calls. For each kernel, `lowering` gives the IR of `ir`, `scheduling`
fuses and spreads its loops, `llvm` turns it into machine code, and `calling` makes that a Python function.
"""

from tracer.engines.native.engine import NativeEngine

__all__ = ["NativeEngine"]
