"""Gradients of the special functions, by the chapters of SciPy's manual, and of the activations."""

from tracer.grads.rules.special import bessel, distributions, elementary, elliptic, hypergeometric, integrals, zeta  # noqa: F401
