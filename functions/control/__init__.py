"""Control flow as ops whose attributes are graphs, so that a branch or a loop body is traced once."""

from tracer.functions.control.branching import cond
from tracer.functions.control.scanning import scan
from tracer.functions.control.while_loops import fori_loop, while_loop

from tracer.functions.control import scan_rules, while_rules  # isort: skip

__all__ = ["cond", "fori_loop", "scan", "scan_rules", "while_loop", "while_rules"]
