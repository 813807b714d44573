"""Gradients of the ops that change how a value is held."""

from tracer.grads.families import FLAT, Additive
from tracer.grads.registry import define

define("imag", Additive(lambda g, *_: g * -1j))
for _name in ("real", "astype", "copy", "item"):
    define(_name, Additive(lambda g, *_, **__: g))
define("stop_gradient", FLAT)
