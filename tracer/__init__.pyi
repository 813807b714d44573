"""The public names. Type checkers read this file, and so does `__init__.py`."""
# ruff: noqa: I001

from . import distributed as distributed, ops as ops
from .engines import Engine as Engine, register_engine as register_engine, use_engine as use_engine
from .engines.xla.placement import devices as devices, to_device as to_device
from .errors import FallbackWarning as FallbackWarning, NonFiniteError as NonFiniteError, TracerError as TracerError
from .functions.batching import vmap as vmap
from .functions.cache.function import Function as Function, function as function
from .functions.control import cond as cond, fori_loop as fori_loop, scan as scan, while_loop as while_loop
from .functions.debugging.comparing import compare_engines as compare_engines
from .functions.debugging.profiling import profile as profile
from .functions.derivatives.checking import check_grads as check_grads
from .functions.derivatives.custom_vjp import custom_vjp as custom_vjp
from .functions.derivatives.forward import hvp as hvp, jvp as jvp
from .functions.derivatives.implicit import implicit as implicit
from .functions.derivatives.jacobians import hessian as hessian, jacobian as jacobian
from .functions.derivatives.numerical import numerical as numerical
from .functions.derivatives.remat import remat as remat
from .functions.derivatives.reverse import Tape as Tape, grad as grad, stop_gradient as stop_gradient
from .functions.derivatives.reverse import value_and_grad as value_and_grad, vjp as vjp
from .functions.derivatives.user_gradients import register_gradient as register_gradient
from .functions.graphs import trace as trace
from .functions.replicas.collectives import all_gather as all_gather, pmean as pmean, psum as psum
from .functions.replicas.parallel import parallel as parallel
from .functions.substituting import substitute as substitute
from .functions.user_ops import define_op as define_op
from .graph import Graph as Graph
from .passes import register_pass as register_pass
from .settings import config as config
from .spec import Spec as Spec
from .storage import Checkpoint as Checkpoint, load as load, load_graph as load_graph
from .storage import open_checkpoint as open_checkpoint, save as save
from .tensor import Tensor as Tensor
from .tracing import TracingContext as TracingContext
