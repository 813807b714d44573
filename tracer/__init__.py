"""Gradients and compiled speed for NumPy code as it is already written."""

import importlib
import typing

from tracer import distributed, ops
from tracer.engines import Engine, register_engine, use_engine
from tracer.errors import FallbackWarning, NonFiniteError, TracerError
from tracer.functions.batching import vmap
from tracer.functions.checking import check_grads
from tracer.functions.control import cond, fori_loop, scan, while_loop
from tracer.functions.custom_vjp import custom_vjp
from tracer.functions.debugging.comparing import compare_engines
from tracer.functions.debugging.profiling import profile
from tracer.functions.forward import hvp, jvp
from tracer.functions.function import Function, function
from tracer.functions.graphs import trace
from tracer.functions.jacobians import hessian, jacobian
from tracer.functions.remat import remat
from tracer.functions.replicas.collectives import all_gather, pmean, psum
from tracer.functions.replicas.parallel import parallel
from tracer.functions.reverse import Tape, grad, stop_gradient, value_and_grad, vjp
from tracer.functions.user_gradients import register_gradient
from tracer.functions.user_ops import define_op
from tracer.graph import Graph
from tracer.passes import register_pass
from tracer.placement import devices, to_device
from tracer.settings import config
from tracer.spec import Spec
from tracer.tensor import Tensor
from tracer.tracing import TracingContext

if typing.TYPE_CHECKING:
    from tracer.storage import Checkpoint, load, load_graph, open_checkpoint, save
else:

    def __getattr__(name: str) -> object:
        """The public names that are not imported above are those of `storage`, which loads on first use."""
        if name not in __all__:
            raise AttributeError(f"module 'tracer' has no attribute {name!r}")
        return getattr(importlib.import_module("tracer.storage"), name)

    def __dir__() -> list[str]:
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
