"""The derivatives of solutions, each from the equation that it satisfies and never from the search that found it."""

from tracer.grads.rules.solvers import odes, quadrature, roots, solutions  # noqa: F401
