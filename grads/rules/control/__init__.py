"""Gradients of control flow."""

from tracer.grads.rules.control import branching, custom_vjp, expansion, loops, rewinding  # noqa: F401
