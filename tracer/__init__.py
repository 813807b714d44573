"""Gradients and compiled speed for NumPy code as it is already written."""

import importlib

import lazy_loader

# Each name in `__init__.pyi` is imported when first used, so that a program pays only for what it needs.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in ("distributed", "functions", "grads", "ops"):
        return importlib.import_module(f"tracer.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'tracer' has no attribute {name!r}")
    # The core knows no particular op, so a tensor or a graph is of no use before the layers above it are in.
    importlib.import_module("tracer.functions.graphs")
    if name == "load_graph":  # a file may name any op
        importlib.import_module("tracer.functions.control")
        importlib.import_module("tracer.functions.replicas.parallel")
        importlib.import_module("tracer.functions.solvers")
        importlib.import_module("tracer.ops.primitives.control.retired")
    globals()[name] = _load(name)
    return globals()[name]
