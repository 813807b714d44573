"""The front ends of control flow, which trace a branch or a loop body once."""

from tracer.functions.control.flow import cond, fori_loop, scan, while_loop
from tracer.grads.rules import control  # noqa: F401

__all__ = ["cond", "fori_loop", "scan", "while_loop"]
