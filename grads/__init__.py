"""The gradient registry, the tape, forward mode, and the rules."""

from tracer.grads import rules  # noqa: F401
