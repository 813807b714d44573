"""Seeing all that a function does: the calls that NumPy's protocols miss, and the state that it reads."""
