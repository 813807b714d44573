"""Rounding is flat between its steps."""

from tracer.grads.families import FLAT
from tracer.grads.registry import define

define("round", FLAT)
