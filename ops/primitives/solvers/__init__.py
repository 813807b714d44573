"""SciPy's solvers as ops. One op finds a value, and others tie it to the equation that gives its derivative."""

from tracer.ops.primitives.solvers import calls, odes, quadrature, searches, solutions  # noqa: F401
