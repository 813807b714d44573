"""Gradients of the ops that join replicas."""

from tracer.grads.families import Linear
from tracer.grads.registry import define
from tracer.ops.primitives.collectives import all_gather_op, psum_op, psum_scatter_op

define(psum_op, Linear(lambda g, _out, _x, index: psum_op(g, index), None))
define(all_gather_op, Linear(lambda g, _out, _x, index, **attrs: psum_scatter_op(g, index, **attrs), None))
define(psum_scatter_op, Linear(lambda g, _out, _x, index, **attrs: all_gather_op(g, index, **attrs), None))
