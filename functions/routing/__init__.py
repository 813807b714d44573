"""Seeing all that a function does, by compiling it again with hooks."""

from tracer.functions.routing import hooks  # noqa: F401
