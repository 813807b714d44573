import numpy as np

import tracer
from tracer.engines import executable
from tracer.engines.native import calling


def graph_of(f, *args):
    return tracer.trace(f, *(tracer.Spec(np.shape(x), np.result_type(x), weak=not hasattr(x, "dtype")) for x in args))


def compiled(f, *args):
    return executable(graph_of(f, *args), "native")


def natively(f, *args):
    """The flat results of `f`, which machine code must have computed all by itself."""
    program = compiled(f, *args)
    assert "nothing on NumPy" in program.explain()
    original = calling.Recovery.on_numpy
    calling.Recovery.on_numpy = None
    try:
        with np.errstate(all="ignore"):
            return program(*args)
    finally:
        calling.Recovery.on_numpy = original
