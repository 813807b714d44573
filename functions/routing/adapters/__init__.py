"""What is particular to each library. Each module adds to the tables of `routing`, and imports only NumPy."""

from tracer.functions.routing.adapters import builtins, copies, draws, numba, numpy, pandas, scipy, standard  # noqa: F401
