"""The traced forms of SciPy's solvers. The value is SciPy's, and the derivative comes from the equation."""

from tracer.functions.solvers import minima, odes, quadrature, roots  # noqa: F401
from tracer.functions.solvers.forms import FORMS, call_form
from tracer.grads.rules import solvers  # noqa: F401

__all__ = ["FORMS", "call_form"]
