"""Gradients of replicas."""

from tracer.grads.rules import control  # noqa: F401
from tracer.grads.rules.replicas import parallel  # noqa: F401
