"""Gradients of control flow."""

from tracer.grads.rules.control import branching, custom_vjp, scanning, while_loops  # noqa: F401
