"""Engines: the ways to run a graph."""

from tracer.engines.auto import AutoEngine
from tracer.engines.eager import EagerEngine
from tracer.engines.interface import Engine, current_engine, engine_named, executable, register_engine, use_engine
from tracer.engines.native import NativeEngine
from tracer.engines.numpy.generated import GraphEngine
from tracer.engines.xla import XlaEngine

__all__ = ["Engine", "current_engine", "engine_named", "executable", "register_engine", "use_engine"]

for _engine in (EagerEngine, GraphEngine, NativeEngine, XlaEngine, AutoEngine):
    register_engine(_engine())
