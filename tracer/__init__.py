"""Gradients and compiled speed for NumPy code as it is already written."""

import importlib
import typing

if typing.TYPE_CHECKING:
    from tracer import distributed, ops
    from tracer.engines import Engine, register_engine, use_engine
    from tracer.engines.xla.placement import devices, to_device
    from tracer.errors import FallbackWarning, NonFiniteError, TracerError
    from tracer.functions.batching import vmap
    from tracer.functions.cache.function import Function, function
    from tracer.functions.control import cond, fori_loop, scan, while_loop
    from tracer.functions.debugging.comparing import compare_engines
    from tracer.functions.debugging.profiling import profile
    from tracer.functions.derivatives.checking import check_grads
    from tracer.functions.derivatives.custom_vjp import custom_vjp
    from tracer.functions.derivatives.forward import hvp, jvp
    from tracer.functions.derivatives.jacobians import hessian, jacobian
    from tracer.functions.derivatives.remat import remat
    from tracer.functions.derivatives.reverse import Tape, grad, stop_gradient, value_and_grad, vjp
    from tracer.functions.derivatives.user_gradients import register_gradient
    from tracer.functions.graphs import trace
    from tracer.functions.replicas.collectives import all_gather, pmean, psum
    from tracer.functions.replicas.parallel import parallel
    from tracer.functions.user_ops import define_op
    from tracer.graph import Graph
    from tracer.passes import register_pass
    from tracer.settings import config
    from tracer.spec import Spec
    from tracer.storage import Checkpoint, load, load_graph, open_checkpoint, save
    from tracer.tensor import Tensor
    from tracer.tracing import TracingContext
else:
    # Each name is imported when first used, so that a program pays only for what it needs.
    _MODULES = {
        "engines": "Engine register_engine use_engine",
        "errors": "FallbackWarning NonFiniteError TracerError",
        "functions.batching": "vmap",
        "functions.derivatives.checking": "check_grads",
        "functions.control": "cond fori_loop scan while_loop",
        "functions.derivatives.custom_vjp": "custom_vjp",
        "functions.debugging.comparing": "compare_engines",
        "functions.debugging.profiling": "profile",
        "functions.derivatives.forward": "hvp jvp",
        "functions.cache.function": "Function function",
        "functions.graphs": "trace",
        "functions.derivatives.jacobians": "hessian jacobian",
        "functions.derivatives.remat": "remat",
        "functions.replicas.collectives": "all_gather pmean psum",
        "functions.replicas.parallel": "parallel",
        "functions.derivatives.reverse": "Tape grad stop_gradient value_and_grad vjp",
        "functions.derivatives.user_gradients": "register_gradient",
        "functions.user_ops": "define_op",
        "graph": "Graph",
        "passes": "register_pass",
        "engines.xla.placement": "devices to_device",
        "settings": "config",
        "spec": "Spec",
        "storage": "Checkpoint load load_graph open_checkpoint save",
        "tensor": "Tensor",
        "tracing": "TracingContext",
    }
    _HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

    def __getattr__(name):
        if name in ("distributed", "functions", "grads", "ops"):
            return importlib.import_module(f"tracer.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'tracer' has no attribute {name!r}")
        # The core knows no particular op, so a tensor or a graph is of no use before the layers above it are in.
        importlib.import_module("tracer.functions.graphs")
        if name == "load_graph":  # a file may name any op
            importlib.import_module("tracer.functions.control")
            importlib.import_module("tracer.functions.replicas.parallel")
        globals()[name] = getattr(importlib.import_module(f"tracer.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "Checkpoint",
    "Engine",
    "FallbackWarning",
    "Function",
    "Graph",
    "NonFiniteError",
    "Spec",
    "Tape",
    "Tensor",
    "TracerError",
    "TracingContext",
    "all_gather",
    "check_grads",
    "compare_engines",
    "cond",
    "config",
    "custom_vjp",
    "define_op",
    "devices",
    "distributed",
    "fori_loop",
    "function",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "load",
    "load_graph",
    "open_checkpoint",
    "ops",
    "parallel",
    "pmean",
    "profile",
    "psum",
    "register_engine",
    "register_gradient",
    "register_pass",
    "remat",
    "save",
    "scan",
    "stop_gradient",
    "to_device",
    "trace",
    "use_engine",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
