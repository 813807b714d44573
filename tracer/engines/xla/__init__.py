"""The `xla` engine, and the devices that it runs on."""

from tracer.engines.xla.program import COMPILER_OPTIONS, XlaEngine

__all__ = ["COMPILER_OPTIONS", "XlaEngine"]
