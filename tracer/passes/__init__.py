"""Optimisation passes: functions from a graph to an equivalent graph, run in order."""

from tracer.passes import common_subexpressions, constant_folding, dead_code  # noqa: F401
from tracer.passes.pipeline import PASSES, optimise, register_pass, stages

__all__ = ["PASSES", "optimise", "register_pass", "stages"]
